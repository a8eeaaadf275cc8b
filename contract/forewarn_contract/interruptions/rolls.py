"""Each roll that history tells of, and what became of its VMs. Pure."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Final

from forewarn_contract.interruptions.period import Period
from forewarn_contract.moment import Moment
from forewarn_contract.records import Record
from forewarn_contract.rolls import OVER, RollState, VmOutcome
from forewarn_protocol.steps import Step
from forewarn_protocol.work import PackageChange, package_changes_in

_STATE_AFTER: Final = {
    Step.ROLL_STARTED: RollState.RUNNING,
    Step.ROLL_RESUMED: RollState.RUNNING,
    Step.ROLL_PAUSED: RollState.PAUSED,
    Step.ROLL_HALTED: RollState.HALTED,
    Step.ROLL_CANCELLED: RollState.CANCELLED,
    Step.ROLL_DONE: RollState.DONE,
}
_OF_A_TURN: Final = (
    *(Step.TURN_PLANNED, Step.WORK_ORDERED),
    *(Step.TURN_DONE, Step.TURN_FAILED, Step.TURN_SKIPPED),
)
STEPS: Final = (*_STATE_AFTER, *_OF_A_TURN, Step.OPERATOR_DRAIN, Step.OPERATOR_UNDRAIN)
# What an attempt did. Only the evidence for a change needs these.
DETAIL_STEPS: Final = (Step.TASK_DONE, Step.REBOOTED, Step.NOTED, Step.PACKAGES_CHANGED)

_STARTED: Final = re.compile(r" began to roll (the task \S+|a command) over [^:]*: (.*)", re.DOTALL)
_NO_TURN_YET: Final = "The roll did not reach this VM."


class AttemptOutcome(StrEnum):
    UNDER_WAY = "under_way"
    DONE = "done"
    FAILED = "failed"
    LEFT = "left"


@dataclass(frozen=True, kw_only=True)
class Attempt:
    event_id: str
    # None: the drain failed, so the work never began.
    started_at: Moment | None
    # When the VM served again, or the attempt failed.
    ended_at: Moment | None = None
    outcome: AttemptOutcome = AttemptOutcome.UNDER_WAY
    # How it failed.
    problem: str = ""
    rebooted: bool = False
    # The last line that the work printed after `forewarn:`.
    last_line: str = ""
    packages: tuple[PackageChange, ...] = ()


@dataclass(kw_only=True)
class Turn:
    """One VM's part in one roll."""

    vm: str
    vm_id: str
    outcome: VmOutcome = VmOutcome.NOT_REACHED
    # Why it is not done.
    why: str = _NO_TURN_YET
    attempts: list[Attempt] = field(default_factory=list)


@dataclass(kw_only=True)
class RollStory:
    first: Record
    state: RollState = RollState.RUNNING
    until: Moment | None = None
    # By `vm_id`, in the order of the roll.
    turns: dict[str, Turn] = field(default_factory=dict)
    # What people did after it began.
    deeds: list[Record] = field(default_factory=list)
    # Each failure and skip, even if a retry mended it.
    notes: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return self.first.step == Step.ROLL_STARTED

    @property
    def work(self) -> str:
        """Such as "the task patch"."""
        found = _STARTED.search(self.first.message)
        return found[1] if found else ""


@dataclass(frozen=True, kw_only=True)
class RollLine:
    """Whole, though it may cross an edge of the period."""

    time: Moment
    group: str
    actor: str
    reason: str
    # Who began it, over how many VMs, and why.
    message: str
    outcome: RollState
    until: Moment | None
    # The VMs, by their outcomes.
    done: tuple[str, ...]
    failed: tuple[str, ...]
    skipped: tuple[str, ...]
    not_reached: tuple[str, ...]
    left: tuple[str, ...]
    joined_later: tuple[str, ...]
    notes: tuple[str, ...]


def change_of(record: Record) -> str:
    """The reason that its roll was given. Forewarn 0.2.0 kept that only in the first message."""
    found = _STARTED.search(record.message) if record.step == Step.ROLL_STARTED else None
    return record.change or (found[2] if found else "")


def stories_in(records: Iterable[Record]) -> list[RollStory]:
    """`records` are oldest first."""
    stories: list[RollStory] = []
    latest: dict[str, RollStory] = {}
    drains: set[str] = set()
    # One pass writes a roll's start and its first turns at the same instant.
    for record in sorted(records, key=lambda each: (each.time, each.step != Step.ROLL_STARTED)):
        if record.step == Step.OPERATOR_DRAIN:
            drains.add(record.event_id)
        story = latest.get(record.group)
        is_a_rolls = record.roll_id or (record.step in STEPS and record.event_id not in drains)
        if record.step == Step.ROLL_STARTED or (story is None and _begins_in_the_middle(record)):
            stories.append(story := RollStory(first=record))
            latest[record.group] = story
        if story and record.step in DETAIL_STEPS:
            _add_detail(story, record)
        elif story and is_a_rolls and story.first.roll_id in ("", record.roll_id):
            _take(story, record)
    return stories


def turn_outcomes(
    records: Iterable[Record], stories: Iterable[RollStory]
) -> dict[str, AttemptOutcome | None]:
    ordered = dict.fromkeys(each.event_id for each in records if each.change)
    turns = (turn for story in stories for turn in story.turns.values())
    return ordered | {each.event_id: each.outcome for turn in turns for each in turn.attempts}


def lines_of(stories: Iterable[RollStory], period: Period) -> Iterator[RollLine]:
    for line in map(line_of, stories):
        if line.time < period.end and (line.until or period.end) >= period.start:
            yield line


def line_of(story: RollStory) -> RollLine:
    def ending(outcome: VmOutcome) -> tuple[str, ...]:
        return tuple(each.vm for each in story.turns.values() if each.outcome is outcome)

    first, is_whole = story.first, story.is_whole
    return RollLine(
        time=first.time,
        group=first.group,
        actor=first.actor if is_whole else "",
        reason=change_of(first),
        message=first.message
        if is_whole
        else "The roll began over a week before this period, so only its end is shown.",
        outcome=story.state,
        until=story.until,
        done=ending(VmOutcome.DONE),
        failed=ending(VmOutcome.FAILED),
        skipped=ending(VmOutcome.SKIPPED),
        not_reached=ending(VmOutcome.NOT_REACHED),
        left=ending(VmOutcome.LEFT),
        joined_later=ending(VmOutcome.JOINED_LATER),
        notes=tuple(story.notes),
    )


def _begins_in_the_middle(record: Record) -> bool:
    return record.step in (*_STATE_AFTER, Step.TURN_DONE, Step.TURN_FAILED, Step.TURN_SKIPPED)


def _take(story: RollStory, record: Record) -> None:
    if record.is_by_a_person and record.step not in (Step.ROLL_STARTED, Step.TURN_PLANNED):
        story.deeds.append(record)
    if record.step in _STATE_AFTER:
        story.state = _STATE_AFTER[record.step]
        story.until = record.time if story.state in OVER else None
    elif record.step in _OF_A_TURN:
        turn = story.turns.setdefault(record.vm_id, Turn(vm=record.vm, vm_id=record.vm_id))
        _advance(turn, record)
        if record.step in (Step.TURN_FAILED, Step.TURN_SKIPPED):
            story.notes.append(f"{record.vm}: {_first_line(record)}")


def _advance(turn: Turn, record: Record) -> None:
    """Only a later attempt that succeeds undoes a failure."""
    has_failed = turn.outcome is VmOutcome.FAILED
    match record.step:
        case Step.TURN_PLANNED if not has_failed:
            turn.outcome, turn.why = VmOutcome.NOT_REACHED, _NO_TURN_YET
        case Step.WORK_ORDERED:
            turn.attempts.append(Attempt(event_id=record.event_id, started_at=record.time))
            if not has_failed:
                turn.why = "Its turn is under way."
        case Step.TURN_DONE:
            turn.outcome, turn.why = VmOutcome.DONE, ""
            _end_attempt(turn, record, AttemptOutcome.DONE)
        case Step.TURN_FAILED:
            turn.outcome, turn.why = VmOutcome.FAILED, _first_line(record)
            _end_attempt(turn, record, AttemptOutcome.FAILED, turn.why)
        case Step.TURN_SKIPPED if not has_failed:
            turn.outcome, turn.why = _why_skipped(record), _first_line(record)
            if _is_under_way(turn.attempts):
                _end_attempt(turn, record, AttemptOutcome.LEFT, turn.why)


def _why_skipped(record: Record) -> VmOutcome:
    if record.reason in (VmOutcome.LEFT, VmOutcome.JOINED_LATER):
        return VmOutcome(record.reason)
    # Forewarn 0.2.0 gave every skip one reason.
    if record.message.endswith(" has left the group."):
        return VmOutcome.LEFT
    is_failure = record.message.startswith("Its turn did not succeed")
    return VmOutcome.FAILED if is_failure else VmOutcome.SKIPPED


def _is_under_way(attempts: Sequence[Attempt]) -> bool:
    return bool(attempts) and attempts[-1].outcome is AttemptOutcome.UNDER_WAY


def _end_attempt(turn: Turn, record: Record, outcome: AttemptOutcome, problem: str = "") -> None:
    if not _is_under_way(turn.attempts):
        turn.attempts.append(Attempt(event_id=record.event_id, started_at=None))
    last = turn.attempts[-1]
    turn.attempts[-1] = replace(last, ended_at=record.time, outcome=outcome, problem=problem)


def _add_detail(story: RollStory, record: Record) -> None:
    attempts = story.turns[record.vm_id].attempts if record.vm_id in story.turns else []
    if not attempts or attempts[-1].event_id != record.event_id:
        return
    last = attempts[-1]
    if record.step == Step.PACKAGES_CHANGED:
        attempts[-1] = replace(last, packages=(*last.packages, *package_changes_in(record.message)))
    # A `noted` step's reason says what printed the line, which may also be a hook.
    elif record.step == Step.NOTED and record.reason in ("task", "command"):
        attempts[-1] = replace(last, last_line=record.message)
    elif Step.REBOOTED in (record.step, record.reason):
        attempts[-1] = replace(last, rebooted=True)


def _first_line(record: Record) -> str:
    return record.message.partition("\n")[0].partition(" Its output ended:")[0]
