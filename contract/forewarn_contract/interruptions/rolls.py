"""Each roll that history tells of, and what became of its VMs. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Final

from forewarn_contract.interruptions.period import Period
from forewarn_contract.moment import Moment
from forewarn_contract.records import Record
from forewarn_contract.rolls import OVER, RollState
from forewarn_protocol.steps import Step

_STATE_AFTER: Final = {
    Step.ROLL_STARTED: RollState.RUNNING,
    Step.ROLL_RESUMED: RollState.RUNNING,
    Step.ROLL_PAUSED: RollState.PAUSED,
    Step.ROLL_HALTED: RollState.HALTED,
    Step.ROLL_CANCELLED: RollState.CANCELLED,
    Step.ROLL_DONE: RollState.DONE,
}
STEPS: Final = (*_STATE_AFTER, Step.TURN_DONE, Step.TURN_FAILED, Step.TURN_SKIPPED)


@dataclass(frozen=True, kw_only=True)
class RollLine:
    """Whole, though it may cross an edge of the period."""

    time: Moment
    group: str
    actor: str
    # Who began it, over how many VMs, and why.
    message: str
    outcome: RollState
    until: Moment | None
    # The VMs, by how each one's last try ended.
    done: tuple[str, ...]
    failed: tuple[str, ...]
    skipped: tuple[str, ...]
    # Each failure and skip, even if a retry mended it.
    notes: tuple[str, ...]


def rolls_in(records: Iterable[Record], period: Period) -> Iterator[RollLine]:
    own = (each for each in records if each.step in STEPS)
    ordered = sorted(own, key=lambda each: (each.group, each.time, each.step != Step.ROLL_STARTED))
    for _, of_group in groupby(ordered, lambda each: each.group):
        rolls: list[list[Record]] = []
        for record in of_group:
            if record.step == Step.ROLL_STARTED or not rolls:
                rolls.append([])
            rolls[-1].append(record)
        for line in map(_line, rolls):
            if line.time < period.end and (line.until or period.end) >= period.start:
                yield line


def _line(records: Sequence[Record]) -> RollLine:
    first, turns = records[0], [each for each in records if each.vm]
    moves = [each for each in records if each.step in _STATE_AFTER]
    state = _STATE_AFTER[moves[-1].step] if moves else RollState.RUNNING
    last_steps = {each.vm: each.step for each in turns}

    def ending_in(step: str) -> tuple[str, ...]:
        return tuple(vm for vm, last in last_steps.items() if last == step)

    is_whole = first.step == Step.ROLL_STARTED
    return RollLine(
        time=first.time,
        group=first.group,
        actor=first.actor if is_whole else "",
        message=first.message if is_whole else "It began over a week before, so this is its end.",
        outcome=state,
        until=moves[-1].time if state in OVER else None,
        done=ending_in(Step.TURN_DONE),
        failed=ending_in(Step.TURN_FAILED),
        skipped=ending_in(Step.TURN_SKIPPED),
        notes=tuple(
            f"{each.vm}: {each.message.splitlines()[0]}"
            for each in turns
            if each.step != Step.TURN_DONE and each.message
        ),
    )
