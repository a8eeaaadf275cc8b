"""A scheduled event, and the handling that agent and control plane must agree on."""

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Final

from forewarn_protocol.limits import MAX_VMS_PER_EVENT, NAME, TIME, Message


# Types, statuses and sources are open strings, because Azure adds to them.
class EventType:
    FREEZE: Final = "Freeze"
    REBOOT: Final = "Reboot"
    REDEPLOY: Final = "Redeploy"
    PREEMPT: Final = "Preempt"
    TERMINATE: Final = "Terminate"
    MAINTENANCE: Final = "Maintenance"


# The OS is going down, with no event of Azure's. The agent raises it, and tells only its journal.
SHUTDOWN_TYPE: Final = "Shutdown"
# Azure's hint that a Spot VM may soon be evicted. It is only recorded, and `notify` runs.
ADVISORY_TYPE: Final = "SpotRebalanceRecommendation"


class EventStatus:
    SCHEDULED: Final = "Scheduled"
    STARTED: Final = "Started"


class EventSource:
    PLATFORM: Final = "Platform"
    USER: Final = "User"
    # Raised by `forewarn-agent maintenance begin`. Never taken from Azure's feed.
    LOCAL: Final = "Local"
    # Ordered by the control plane, for `forewarn roll` and `forewarn drain`.
    ROLL: Final = "Roll"
    DRAIN: Final = "Drain"


ORDERED_SOURCES: Final = (EventSource.ROLL, EventSource.DRAIN)
_OWN_SOURCES: Final = (EventSource.LOCAL, *ORDERED_SOURCES)


class Handling(Enum):
    DRAIN_NOW = "drain_now"  # with no slot, no wait and no approval
    DRAIN = "drain"  # when it gets a slot, and at the last moment regardless
    DRAIN_IF_ROOM = "drain_if_room"  # only when it gets a slot
    RIDE_OUT = "ride_out"
    UNKNOWN = "unknown"  # recorded, but neither drained for nor approved


class LongFreeze:
    DRAIN: Final = "drain"
    DRAIN_IF_ROOM: Final = "drain_if_room"
    RIDE_OUT: Final = "ride_out"


class Rejoin:
    """When a VM that was drained for a Reboot or Redeploy recovers."""

    AFTER_EVENT: Final = "after_event"
    AFTER_BOOT: Final = "after_boot"


# A new type of Azure's goes here, and the lists below follow. A Freeze is handled by its length.
_HANDLING_BY_TYPE: Final = {
    EventType.REBOOT: Handling.DRAIN,
    EventType.REDEPLOY: Handling.DRAIN,
    EventType.TERMINATE: Handling.DRAIN,
    EventType.PREEMPT: Handling.DRAIN_NOW,
}
_ENDING_TYPES: Final = (EventType.TERMINATE, EventType.PREEMPT)
# Those that an agent may ask Azure to start.
APPROVABLE_TYPES: Final = (
    EventType.FREEZE,
    *(kind for kind, handling in _HANDLING_BY_TYPE.items() if handling is Handling.DRAIN),
)
# The Platform events that the policy's `approval` governs.
GOVERNED_TYPES: Final = tuple(kind for kind in APPROVABLE_TYPES if kind not in _ENDING_TYPES)


@dataclass(frozen=True, kw_only=True)
class Terms(Message):
    """What a slot or approval was decided on. The decision is void if the event then differs."""

    type: str = field(metadata=NAME)
    # In lower case, sorted.
    vms: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Event(Message):
    # As Azure spelt it, since an approval must echo it. Compare events by `key`.
    id: str = field(metadata=NAME)
    type: str = field(metadata=NAME)
    status: str = field(metadata=NAME)
    resources: tuple[str, ...] = field(metadata={"min_length": 1, "max_length": MAX_VMS_PER_EVENT})
    source: str = field(default=EventSource.PLATFORM, metadata=NAME)
    # Seconds since the Unix epoch, like every time in the protocol. None: missing or unreadable.
    not_before: float | None = field(default=None, metadata=TIME)
    # None: unknown.
    duration_s: int | None = field(default=None, metadata={"ge": 0, "le": 2**31})
    description: str = ""

    @cached_property
    def key(self) -> str:
        return self.id.upper()

    @cached_property
    def terms(self) -> Terms:
        return Terms(type=self.type, vms=tuple(sorted({name.lower() for name in self.resources})))

    @cached_property
    def started(self) -> bool:
        return self.status == EventStatus.STARTED

    @cached_property
    def is_maintenance(self) -> bool:
        return self.type == EventType.MAINTENANCE and self.source in _OWN_SOURCES

    @cached_property
    def is_ordered(self) -> bool:
        return self.is_maintenance and self.source in ORDERED_SOURCES

    @cached_property
    def is_shutdown(self) -> bool:
        return self.type == SHUTDOWN_TYPE and self.source == EventSource.LOCAL

    @cached_property
    def is_advisory(self) -> bool:
        return self.type.lower() == ADVISORY_TYPE.lower()

    @property
    def ends_vm(self) -> bool:
        """Whether the VM may never be heard from again."""
        return self.type in _ENDING_TYPES

    def names(self, vm_name: str) -> bool:
        return vm_name.lower() in self.terms.vms

    def last_moment(self, drain_lead_s: float) -> float:
        """The time by which a drain must start. With no readable deadline it is long past."""
        if self.is_maintenance:
            return float("inf")
        return 0.0 if self.not_before is None else self.not_before - drain_lead_s


@dataclass(frozen=True, kw_only=True)
class AgentPolicy(Message):
    """The policy values that an agent needs when it cannot reach the control plane."""

    version: int = 0
    ride_out_freeze_s: float = 10
    long_freeze: str = LongFreeze.DRAIN_IF_ROOM
    min_available: int | None = None
    heartbeat_s: float = 300
    rejoin: str = Rejoin.AFTER_EVENT


_HANDLING_OF_LONG_FREEZE: Final = {
    LongFreeze.DRAIN: Handling.DRAIN,
    LongFreeze.RIDE_OUT: Handling.RIDE_OUT,
}


def handling_of(event: Event, policy: AgentPolicy) -> Handling:
    if event.status not in (EventStatus.SCHEDULED, EventStatus.STARTED):
        return Handling.UNKNOWN
    if event.is_maintenance:
        return Handling.DRAIN_IF_ROOM
    if event.is_shutdown:
        return Handling.DRAIN_NOW
    if event.type != EventType.FREEZE:
        return _HANDLING_BY_TYPE.get(event.type, Handling.UNKNOWN)
    if event.duration_s is not None and event.duration_s <= policy.ride_out_freeze_s:
        return Handling.RIDE_OUT
    return _HANDLING_OF_LONG_FREEZE.get(policy.long_freeze, Handling.DRAIN_IF_ROOM)
