"""The Scheduled Events of one set of VMs, as a pure model: every call is given the time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from email.utils import formatdate
from enum import Enum
from http import HTTPStatus
from random import Random
from typing import Any, Final
from uuid import UUID

from forewarn_protocol.events import EventSource, EventStatus, EventType

API_VERSIONS: Final = (
    "2020-07-01",
    "2019-08-01",
    "2019-04-01",
    "2019-01-01",
    "2017-11-01",
    "2017-08-01",
    "2017-03-01",
)
# The version that first showed each event type and field.
_SINCE: Final = {
    EventType.PREEMPT: "2017-11-01",
    EventType.TERMINATE: "2019-01-01",
    "Description": "2019-04-01",
    "EventSource": "2019-08-01",
    "DurationInSeconds": "2020-07-01",
}
DOCUMENTED_NOTICE_S: Final = {
    EventType.FREEZE: 900,
    EventType.REBOOT: 900,
    EventType.REDEPLOY: 600,
    EventType.TERMINATE: 300,
    EventType.PREEMPT: 30,
}
TYPICAL_STARTED_S: Final = 600
UNKNOWN_DURATION: Final = -1


@dataclass(frozen=True, kw_only=True)
class Quirks:
    """What Azure's documentation leaves open. The product must survive every setting."""

    first_incarnation: int = 1
    # For an id that is unknown, finished or cancelled.
    unknown_approval_status: int = HTTPStatus.BAD_REQUEST
    started_approval_status: int = HTTPStatus.OK
    ids_case_sensitive: bool = True
    one_bad_id_spoils_the_list: bool = True
    approval_starts_preempt: bool = False
    # False: a VM's own Terminate or Preempt looks Scheduled to it until the end.
    shows_own_end: bool = True
    # False: a VM receives only the events that name it, as may be so in a Flexible set.
    broadcasts: bool = True
    # True: `Resources` differs in letter case from the VM's own name.
    upper_case_names: bool = False


@dataclass(frozen=True, kw_only=True)
class FeedEvent:
    id: str
    type: str
    resources: tuple[str, ...]
    source: str
    not_before: float
    duration_s: int
    description: str
    # How long it stays listed once Started. Infinite: until `Feed.finish`.
    started_for_s: float
    # As on a shared host, where Azure also waits for other tenants.
    ignores_approval: bool
    approved_at: float | None = None
    started_at: float | None = None

    @property
    def ends_vm(self) -> bool:
        return self.type in (EventType.TERMINATE, EventType.PREEMPT)

    def names(self, vm_name: str) -> bool:
        return vm_name.lower() in (name.lower() for name in self.resources)


class Change(Enum):
    SCHEDULED = "scheduled"
    CHANGED = "changed"
    STARTED = "started"
    FINISHED = "finished"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Transition:
    time: float
    change: Change
    event: FeedEvent


@dataclass(frozen=True)
class ApprovalAttempt:
    time: float
    vm: str
    event_id: str
    # The event as it stood when the approval arrived. None: not in that VM's feed.
    event: FeedEvent | None
    status: int


class FeedError(ValueError):
    """Azure would never do this."""


class Feed:
    def __init__(self, quirks: Quirks | None = None, rng: Random | None = None) -> None:
        self.quirks = quirks or Quirks()
        # It can be set back: Azure restarts the count after a day without polls.
        self.incarnation = self.quirks.first_incarnation
        self.events: dict[str, FeedEvent] = {}
        self.approvals: list[ApprovalAttempt] = []
        self._rng = rng or Random()
        self._clock = -math.inf
        self._unreported: list[Transition] = []

    def schedule(
        self,
        now: float,
        type: str,
        resources: Sequence[str],
        *,
        notice_s: float | None = None,
        duration_s: int = UNKNOWN_DURATION,
        source: str = EventSource.PLATFORM,
        description: str = "",
        started_for_s: float = TYPICAL_STARTED_S,
        ignores_approval: bool = False,
    ) -> FeedEvent:
        """Announce an event. With a notice of 0 it is born Started, as after a host failure."""
        self._catch_up(now)
        if notice_s is None:
            notice_s = DOCUMENTED_NOTICE_S.get(type, max(DOCUMENTED_NOTICE_S.values()))
        event = FeedEvent(
            id=str(UUID(int=self._rng.getrandbits(128), version=4)).upper(),
            type=type,
            resources=tuple(resources),
            source=source,
            # The document has whole seconds, and nothing starts before the time that it shows.
            not_before=math.ceil(now + notice_s),
            duration_s=duration_s,
            description=description,
            started_for_s=started_for_s,
            ignores_approval=ignores_approval,
            started_at=None if notice_s else now,
        )
        self._apply(Change.SCHEDULED if notice_s else Change.STARTED, event)
        return event

    def change(self, now: float, event_id: str, **fields: Any) -> FeedEvent:
        """Change fields of a Scheduled event, such as `not_before`, `resources` or `type`."""
        event = self._listed(now, event_id, started=False)
        if "not_before" in fields:
            if event.type == EventType.TERMINATE:
                raise FeedError("a Terminate's deadline is fixed")
            fields["not_before"] = math.ceil(fields["not_before"])
        changed = replace(event, **fields)
        changed = replace(changed, resources=tuple(changed.resources))
        self._apply(Change.CHANGED, changed)
        return changed

    def start(self, now: float, event_id: str) -> None:
        """Start a Scheduled event now, as when something else on the VM approves it."""
        event = self._listed(now, event_id, started=False)
        self._apply(Change.STARTED, replace(event, started_at=self._clock))

    def cancel(self, now: float, event_id: str) -> None:
        self._apply(Change.CANCELLED, self._listed(now, event_id, started=False))

    def finish(self, now: float, event_id: str) -> None:
        self._apply(Change.FINISHED, self._listed(now, event_id, started=True))

    def approve(self, now: float, vm: str, *event_ids: str) -> int:
        """Approve events for every VM that they name, whoever asks. Returns the HTTP status."""
        self._catch_up(now)
        found = [(event_id, self._find(vm, event_id)) for event_id in event_ids]
        status = max((self._approval_status(event) for _, event in found), default=HTTPStatus.OK)
        spoilt = status != HTTPStatus.OK and self.quirks.one_bad_id_spoils_the_list
        for event_id, event in found:
            self.approvals.append(ApprovalAttempt(now, vm, event_id, event, status))
            if event and event.approved_at is None and not spoilt:
                self.events[event.id] = replace(event, approved_at=now)
        self._catch_up(now)
        return status

    def document(self, now: float, vm: str, api_version: str = API_VERSIONS[0]) -> dict[str, Any]:
        """What `GET /metadata/scheduledevents` shows to one VM."""
        self._catch_up(now)
        events = [
            self._render(event, vm, api_version)
            for event in self._received_by(vm)
            if _SINCE.get(event.type, "") <= api_version
        ]
        return {"DocumentIncarnation": self.incarnation, "Events": events}

    def advance(self, now: float) -> list[Transition]:
        """Everything that has happened by `now` and was not returned before, in order."""
        self._catch_up(now)
        transitions, self._unreported = self._unreported, []
        return transitions

    def next_change(self) -> float:
        """When `advance` next has something to return. Infinite if never."""
        if self._unreported:
            return self._clock
        return min(map(self._due, self.events.values()), default=math.inf)

    def _catch_up(self, now: float) -> None:
        while self.events:
            event = min(self.events.values(), key=self._due)
            if (due := self._due(event)) > now:
                break
            self._clock = due
            if event.started_at is None:
                self._apply(Change.STARTED, replace(event, started_at=due))
            else:
                self._apply(Change.FINISHED, event)
        self._clock = max(self._clock, now)

    def _due(self, event: FeedEvent) -> float:
        if event.started_at is not None:
            return event.started_at + event.started_for_s
        return self._clock if self._released(event) else max(self._clock, event.not_before)

    def _released(self, event: FeedEvent) -> bool:
        if event.approved_at is None or event.ignores_approval:
            return False
        if event.type == EventType.PREEMPT:
            return self.quirks.approval_starts_preempt
        # An approved deletion waits until the set's other deletions are approved or time out.
        return event.type != EventType.TERMINATE or not any(
            other.type == EventType.TERMINATE
            and other.approved_at is None
            and other.started_at is None
            for other in self.events.values()
        )

    def _apply(self, change: Change, event: FeedEvent) -> None:
        if change in (Change.FINISHED, Change.CANCELLED):
            del self.events[event.id]
        else:
            self.events[event.id] = event
        self.incarnation += 1
        self._unreported.append(Transition(self._clock, change, event))

    def _listed(self, now: float, event_id: str, *, started: bool) -> FeedEvent:
        self._catch_up(now)
        event = self.events.get(event_id)
        if event is None:
            raise FeedError(f"event {event_id} is not in the feed")
        if (event.started_at is not None) != started:
            raise FeedError(f"event {event_id} has {'not' if started else 'already'} started")
        return event

    def _received_by(self, vm: str) -> list[FeedEvent]:
        return [e for e in self.events.values() if self.quirks.broadcasts or e.names(vm)]

    def _find(self, vm: str, event_id: str) -> FeedEvent | None:
        wanted = event_id if self.quirks.ids_case_sensitive else event_id.upper()
        return next((event for event in self._received_by(vm) if event.id == wanted), None)

    def _approval_status(self, event: FeedEvent | None) -> int:
        if event is None:
            return self.quirks.unknown_approval_status
        return HTTPStatus.OK if event.started_at is None else self.quirks.started_approval_status

    def _render(self, event: FeedEvent, vm: str, api_version: str) -> dict[str, Any]:
        hidden = event.ends_vm and not self.quirks.shows_own_end and event.names(vm)
        started = event.started_at is not None and not hidden
        prefix = "_" if api_version == API_VERSIONS[-1] else ""
        names = [name.upper() if self.quirks.upper_case_names else name for name in event.resources]
        fields = {
            "EventId": event.id,
            "EventStatus": EventStatus.STARTED if started else EventStatus.SCHEDULED,
            "EventType": event.type,
            "ResourceType": "VirtualMachine",
            "Resources": [prefix + name for name in names],
            "NotBefore": "" if started else formatdate(event.not_before, usegmt=True),
            "Description": event.description,
            "EventSource": event.source,
            "DurationInSeconds": event.duration_s,
        }
        return {key: value for key, value in fields.items() if _SINCE.get(key, "") <= api_version}
