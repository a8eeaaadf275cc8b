"""`forewarn explain`: where an event stands, what keeps it back, and how it came there."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Final

from rich.text import Text

from forewarn_cli.output import styled
from forewarn_cli.screens.events import state
from forewarn_cli.screens.history import (
    DAY,
    MIN_MESSAGE_CELLS,
    TIME_OF_DAY,
    message_cell,
    step_cell,
)
from forewarn_cli.screens.screen import FAINT, INDENT, STRONG, WARN, Cell, Screen
from forewarn_cli.screens.words import in_natural_order, names_cell, relative, short_ids, utc
from forewarn_contract.answers import EventView, EventVm, Explanation
from forewarn_contract.attention import has_drain_failed
from forewarn_contract.records import Record
from forewarn_contract.remedies.waits import steps_for_event
from forewarn_contract.stages import Stage
from forewarn_contract.wording import listed
from forewarn_protocol.clock import format_duration
from forewarn_protocol.sync import Drain

# VMs that take the same step within this time share a line of the story.
SAME_MOMENT_S: Final = 5
_DRAIN_WORDS: Final = {
    Drain.NONE: "not drained",
    Drain.RUNNING: "draining",
    Drain.FAILED: "drain failed",
    Drain.DONE: "drained",
}


def write_explanation(screen: Screen, explanation: Explanation) -> None:
    event, records = explanation.event, explanation.records
    if event:
        screen.say(styled(f"{event.type} {event.id} in {event.group}", STRONG))
        screen.table((), _facts(event, explanation.time))
        _write_blockers(screen, explanation, event)
    elif records:
        last = records[-1]
        screen.say(styled(f"{last.event_type} {explanation.event_id} in {last.group}", STRONG))
        took = format_duration(last.time - records[0].time)
        ended = relative(last.time, explanation.time)
        screen.say(f"It is over. Its last step was {ended}, {took} after its first.", indent=INDENT)
    for day, moments in groupby(_moments(records), key=lambda each: utc(each[0].time, DAY)):
        screen.heading(f"What happened on {day}")
        screen.table(
            (), (_story_row(screen, each) for each in moments), least_room=MIN_MESSAGE_CELLS
        )


def _facts(event: EventView, now: float) -> Iterator[list[Cell]]:
    yield ["State", state(event, now)]
    standings: dict[str, list[str]] = {}
    for vm in event.vms:
        standings.setdefault(_standing(event, vm), []).append(vm.name)
    for standing, names in standings.items():
        yield ["VM" if len(names) == 1 else "VMs", f"{listed(names)}: {standing}"]
    lasts = f", lasts {format_duration(event.duration_s)}" if event.duration_s else ""
    yield ["Source", f"{event.source or 'not given'}{lasts}. {event.description}"]
    if event.expected_at is not None:
        early = ", early so that no limit breaks" if event.gives_way else ""
        when = relative(event.expected_at, now) if event.expected_at > now else "now"
        yield ["Slot expected", f"{utc(event.expected_at)}, {when}{early}"]
    if event.stage in (Stage.WAITING, Stage.ADMITTED) and event.last_moment is not None:
        yield ["Last moment", f"{utc(event.last_moment)}, {relative(event.last_moment, now)}"]
    if event.not_before is not None:
        yield ["Due", f"{utc(event.not_before)}, {relative(event.not_before, now)}"]


def _standing(event: EventView, vm: EventVm) -> str:
    drain = Drain.FAILED if has_drain_failed(vm.drain, vm.failures) else vm.drain
    words = [_DRAIN_WORDS.get(drain, drain) if vm.reported else "has not reported the event"]
    if event.stage is Stage.RECOVERING:
        words = ["past the event"]
    words += ["reached its last moment"] if vm.forced else []
    words += ["has a slot"] if vm.holds_slot else []
    return ", ".join(words)


def _write_blockers(screen: Screen, explanation: Explanation, event: EventView) -> None:
    if not explanation.blockers:
        screen.heading("Where it stands")
        screen.say(event.message, indent=INDENT)
        return
    screen.heading("What keeps it back")
    rows: list[list[Cell]] = []
    for reason, alike in groupby(explanation.blockers, key=lambda blocker: blocker.reason):
        rows.append([styled(reason, WARN), Text("\n").join(styled(each.message) for each in alike)])
    screen.table((), rows)
    reasons = {blocker.reason for blocker in explanation.blockers}
    if steps := steps_for_event(event, reasons):
        screen.heading("What you can do")
        screen.steps(steps, short_ids(screen, [event.id]), INDENT)


def _moments(records: Sequence[Record]) -> list[list[Record]]:
    """History has a record for each VM. Those that say the same thing at once are told once."""
    moments: list[list[Record]] = []
    latest: dict[tuple[str, ...], tuple[list[Record], set[str]]] = {}
    for record in records:
        key = (record.step, record.reason, record.message, record.actor)
        moment, vms = latest.get(key, ([], set()))
        if not moment or record.vm in vms or record.time - moment[0].time > SAME_MOMENT_S:
            moment, vms = latest[key] = [], set()
            moments.append(moment)
        moment.append(record)
        vms.add(record.vm)
    return moments


def _story_row(screen: Screen, moment: Sequence[Record]) -> list[Cell]:
    first = moment[0]
    vms = names_cell(screen, in_natural_order(record.vm for record in moment))
    message = message_cell(first, footnoted=first.is_by_a_person)
    return [styled(utc(first.time, TIME_OF_DAY), FAINT), step_cell(first), vms, message]
