"""What an open event asks of a person. The terminal and the browser both go by these."""

from typing import Final

from forewarn_contract.answers import EventView
from forewarn_contract.reasons import Reason
from forewarn_contract.stages import Stage
from forewarn_protocol.events import APPROVABLE_TYPES
from forewarn_protocol.sync import Drain

_ENDED_BY_APPROVAL: Final = (Reason.NEEDS_CONSENT, Reason.LAST_SERVING, Reason.BACKING_OFF)


def has_drain_failed(drain: str, failures: int) -> bool:
    """It stays so while the drain is tried again."""
    return drain == Drain.FAILED or (drain == Drain.RUNNING and failures > 0)


def failing_vms(event: EventView) -> list[str]:
    return [vm.name for vm in event.vms if has_drain_failed(vm.drain, vm.failures)]


def is_approvable(event: EventView) -> bool:
    unapproved = event.stage in (Stage.WAITING, Stage.ADMITTED, Stage.UNSLOTTED)
    return unapproved and event.type in APPROVABLE_TYPES


def awaits_approval(event: EventView) -> bool:
    """Whether `forewarn approve`, with no force, would end its wait."""
    return event.reason in _ENDED_BY_APPROVAL


def needs_person(event: EventView) -> bool:
    forced = any(vm.forced for vm in event.vms)
    stuck = awaits_approval(event) or event.reason == Reason.NEVER_FITS
    return forced or stuck or bool(failing_vms(event))
