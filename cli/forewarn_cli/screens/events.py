"""Open events, a row each."""

import math
from collections.abc import Mapping, Sequence
from typing import Final

from rich.text import Text

from forewarn_cli.output import styled
from forewarn_cli.screens.screen import BAD, FAINT, GOOD, WARN, Cell, Screen
from forewarn_cli.screens.words import in_natural_order, more, names_cell, relative, roughly
from forewarn_contract.answers import EventView, GroupView
from forewarn_contract.attention import failing_vms, needs_person
from forewarn_contract.reasons import Reason
from forewarn_contract.stages import Stage
from forewarn_contract.wording import counted, listed
from forewarn_protocol.events import EventType
from forewarn_protocol.sync import Drain

HEADINGS: Final = ("EVENT", "TYPE", "VMS", "DUE IN", "STATE")

_STYLES: Final = {
    Stage.APPROVED: GOOD,
    Stage.RECOVERING: GOOD,
    Stage.UNSLOTTED: BAD,
    Stage.UNKNOWN: WARN,
    Stage.RIDDEN_OUT: FAINT,
}


def next_deadline(group: GroupView) -> float:
    draining = (event for event in group.events if event.stage is not Stage.RIDDEN_OUT)
    return min((event.not_before or math.inf for event in draining), default=math.inf)


def gist(event: EventView) -> str:
    """Its state in a word or two, by which events are counted."""
    if failing_vms(event):
        return "drain failed"
    drain = "drained" if all(vm.drain == Drain.DONE for vm in event.vms) else "draining"
    match event.stage:
        case Stage.WAITING:
            return "queued" if event.queue_position else event.reason
        case Stage.ADMITTED:
            return drain
        case Stage.UNSLOTTED:
            return "being evicted" if event.type == EventType.PREEMPT else f"{drain} anyway"
    return event.stage.replace("_", " ")


def state(event: EventView, now: float) -> Text:
    if failing := failing_vms(event):
        tries = counted(max(1, *(vm.failures for vm in event.vms)), "time")
        where = f" on {listed(failing)}" if len(event.vms) > 1 else ""
        return styled(f"drain failed {tries}{where}", BAD)
    if event.stage is Stage.WAITING:
        why = f"queued #{event.queue_position}" if event.queue_position else event.reason
        if event.expected_at is not None:
            turn = "gives way" if event.gives_way and not event.queue_position else "slot"
            why += f", {turn} {_ahead(event.expected_at, now)}"
        elif event.last_moment is not None and _is_forced_at_last(event):
            # The shorter form keeps the longest usual reason on one line of an 80-column terminal.
            drains = "else drains" if why == Reason.NEEDS_CONSENT else "drains anyway"
            why += f", {drains} {_ahead(event.last_moment, now)}"
        return styled(why, WARN if needs_person(event) else "")
    return styled(gist(event) + _detail(event), _STYLES.get(event.stage, ""))


def _ahead(time: float, now: float) -> str:
    return relative(time, now) if time > now else "now"


def _is_forced_at_last(event: EventView) -> bool:
    # Only the policy could say whether a VM will drain for a Freeze.
    return event.type != EventType.FREEZE and event.reason != Reason.OBSERVING


def _detail(event: EventView) -> str:
    pending = [vm.name for vm in event.vms if vm.drain != Drain.DONE]
    if event.stage is Stage.ADMITTED and event.reason not in (Reason.DRAINING, Reason.FITS):
        return f", {event.reason}"
    if event.stage is Stage.ADMITTED and 0 < len(pending) < len(event.vms):
        return f", waits for {listed(pending)}"
    if event.stage is Stage.UNSLOTTED and event.type != EventType.PREEMPT:
        return ", with no slot"
    if event.reason == Reason.IN_MAINTENANCE:
        return ", in maintenance"
    return ", waits for Azure" if event.stage is Stage.APPROVED else ""


def due(event: EventView, now: float) -> str:
    if event.not_before is None or event.stage in (Stage.STARTED, Stage.RECOVERING):
        return ""
    return roughly(event.not_before - now) if event.not_before > now else "overdue"


def event_row(screen: Screen, event: EventView, ids: Mapping[str, str], now: float) -> list[Cell]:
    vms = names_cell(screen, in_natural_order(vm.name for vm in event.vms))
    return [ids[event.id], event.type, vms, due(event, now), state(event, now)]


def more_row(rest: Sequence[EventView]) -> list[Cell]:
    return [styled(more(list(map(gist, rest))), FAINT)]
