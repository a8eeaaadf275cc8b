"""What needs a person's attention. The command line and the dashboard share these rules."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple

from forewarn_contract.answers import EventView, GroupView, Status, UnavailableVm
from forewarn_contract.reasons import Cause, Reason
from forewarn_contract.rolls import RollState
from forewarn_contract.stages import Stage
from forewarn_contract.wording import counted
from forewarn_protocol.events import APPROVABLE_TYPES, EventType
from forewarn_protocol.sync import Drain

UNHEARD: Final = (Cause.LATE, Cause.SILENT)
_ENDED_BY_APPROVAL: Final = (Reason.NEEDS_CONSENT, Reason.LAST_SERVING, Reason.BACKING_OFF)
_NOT_UNDER_WAY: Final = (Stage.WAITING, Stage.RIDDEN_OUT, Stage.UNKNOWN)


def has_drain_failed(drain: str, failures: int) -> bool:
    """A failed drain still counts as failed while it is being retried."""
    return drain == Drain.FAILED or (drain == Drain.RUNNING and failures > 0)


def failing_vms(event: EventView) -> list[str]:
    return [vm.name for vm in event.vms if has_drain_failed(vm.drain, vm.failures)]


def is_approvable(event: EventView) -> bool:
    if event.type == EventType.MAINTENANCE:
        return event.reason == Reason.LAST_SERVING
    unapproved = event.stage in (Stage.WAITING, Stage.ADMITTED, Stage.UNSLOTTED)
    return unapproved and event.type in APPROVABLE_TYPES


def awaits_approval(event: EventView) -> bool:
    """Whether `forewarn approve`, with no force, would end its wait."""
    return event.reason in _ENDED_BY_APPROVAL


def needs_person(event: EventView) -> bool:
    forced = any(vm.forced for vm in event.vms)
    stuck = awaits_approval(event) or event.reason == Reason.NEVER_FITS
    return forced or stuck or bool(failing_vms(event))


def out_for_no_event(group: GroupView) -> list[UnavailableVm]:
    under_way = (event for event in group.events if event.stage not in _NOT_UNDER_WAY)
    explained = {vm.vm_id for event in under_way for vm in event.vms}
    return [vm for vm in group.unavailable if vm.vm_id not in explained]


def lacks_its_peers(group: GroupView) -> bool:
    """A group of one whose driver sees peers. It says no to every event until it is tagged."""
    return bool(group.outsiders) and group.members + group.joining == 1


class Doubt(NamedTuple):
    headline: str
    groups: list[str]


def doubts(status: Status) -> list[Doubt]:
    """What rules out an all-clear, though its alert may be minutes away."""
    found: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for group in status.groups:
        for kind in _doubts_of(group):
            found[kind].append(group.name)
    return [
        Doubt(f"{counted(len(groups), noun)} {words}", sorted(set(groups)))
        for (noun, words), groups in sorted(found.items(), key=lambda each: each[0][0] != "group")
    ]


def _doubts_of(group: GroupView) -> Iterator[tuple[str, str]]:
    # A VM that has only missed its calls may be serving, as after an outage of the control plane.
    unheard = sum(vm.cause in UNHEARD for vm in out_for_no_event(group))
    if len(group.unavailable) - unheard > group.slots:
        yield "group", "over budget"
    elif group.available + unheard < (group.min_available or 0):
        yield "group", "below min_available"
    elif group.breaks_at is not None:
        yield "group", "expected to break a limit"
    if lacks_its_peers(group):
        yield "VM", "not grouped with its cluster"
    if group.roll and group.roll.state == RollState.HALTED:
        yield "roll", "halted"
    yield from (("VM", vm.cause.replace("_", " ")) for vm in out_for_no_event(group))
    yield from (("event", "needing a person") for event in group.events if needs_person(event))
