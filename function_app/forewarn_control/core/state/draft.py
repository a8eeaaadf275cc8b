"""A group's state while a pass works on it, and the changes that come of that."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Final, TypeVar

from forewarn_contract.reasons import Verdict
from forewarn_contract.records import CONTROL_PLANE, Record
from forewarn_contract.rolls import TurnState
from forewarn_control.core.state.rows import (
    Alert,
    GroupState,
    Member,
    RelayOrder,
    TrackedEvent,
    present,
)
from forewarn_control.core.state.rules import Rules
from forewarn_control.core.state.tickets import Roll, Ticket, ticket_key
from forewarn_protocol.events import ORDERED_SOURCES, Event, EventSource, Handling, handling_of
from forewarn_protocol.sync import EventReport

T = TypeVar("T")

RECENT_DRAINS: Final = 3

Subject = Member | RelayOrder | TrackedEvent | Alert | Roll | Ticket


@dataclass(frozen=True)
class Change:
    """One row, with the history that explains it. They commit together."""

    kind: type[Subject]
    key: str
    # None deletes the row.
    value: Subject | None
    records: tuple[Record, ...]


@dataclass(frozen=True)
class Reporter:
    member: Member
    report: EventReport


def remembered(
    work_out: Callable[["Draft", TrackedEvent], T],
) -> Callable[["Draft", TrackedEvent], T]:
    """Cache a result that depends only on an event's row and the group's VMs."""

    @wraps(work_out)
    def recall(draft: "Draft", tracked: TrackedEvent) -> T:
        key = work_out, id(tracked)
        if (known := draft.worked_out.get(key)) is None:
            # Keep a reference to the row, so that Python cannot reuse its `id`.
            known = draft.worked_out[key] = work_out(draft, tracked), tracked
        result: T = known[0]
        return result

    return recall


class Draft:
    """A private copy. The steps of a pass change it; the state that it was made from stays."""

    def __init__(self, state: GroupState, rules: Rules) -> None:
        self.before = state
        self.rules = rules
        self.now = rules.now
        self.group_row = state.group_row
        self.members = dict(state.members)
        self.events = dict(state.events)
        self.relays = dict(state.relays)
        self.alerts = dict(state.alerts)
        self.roll = state.roll
        self.tickets = dict(state.tickets)
        # The command line that does a roll's work is the caller of this pass.
        self.has_runner = False
        # Following the clock keeps versions rising even if the group row is lost and made anew.
        self.version = max(state.group_row.version + 1, int(rules.now * 1000))
        self.worked_out: dict[tuple[object, int], tuple[Any, TrackedEvent]] = {}
        self._records: defaultdict[tuple[type[Subject], str], list[Record]] = defaultdict(list)

    def put_member(self, member: Member) -> None:
        self.members[member.vm_id] = member
        self.worked_out.clear()
        for index in ("reporters", "_by_name", "size", "driver_counts"):
            self.__dict__.pop(index, None)

    def update(self, tracked: TrackedEvent) -> TrackedEvent:
        self.events[tracked.key] = tracked
        return tracked

    def explain(self, tracked: TrackedEvent, verdict: Verdict) -> TrackedEvent:
        if (tracked.reason, tracked.message) != (verdict.reason, verdict.message):
            tracked = replace(tracked, reason=verdict.reason, message=verdict.message)
        return self.update(tracked)

    def put_ticket(self, ticket: Ticket) -> Ticket:
        self.tickets[ticket.key] = ticket
        return ticket

    def ticket_of(self, tracked: TrackedEvent) -> Ticket | None:
        """The ticket that ordered the event, unless it has moved on to another."""
        for vm_id in tracked.parties if tracked.event.is_ordered else ():
            ticket = self.tickets.get(ticket_key(vm_id, tracked.event.source))
            if ticket and ticket.event and ticket.event.key == tracked.key:
                return ticket
        return None

    def active_ticket_of(self, vm_id: str) -> Ticket | None:
        tickets = (self.tickets.get(ticket_key(vm_id, source)) for source in ORDERED_SOURCES)
        return next((each for each in tickets if each and each.is_active), None)

    def has_use_for_release(self, tracked: TrackedEvent) -> bool:
        """Whether a go-ahead is of use now: not during an attempt, or for a failed VM."""
        if not tracked.event.is_ordered:
            return True
        ticket = self.ticket_of(tracked)
        return ticket is not None and ticket.awaits_release(self.members[ticket.vm_id].picture)

    def worker_for(self, ticket: Ticket) -> str | None:
        """The run of an agent or command line that would use a go-ahead at once, if any."""
        picture, roll = self.members[ticket.vm_id].picture, self.roll
        if picture.shutting_down or not ticket.awaits_release(picture):
            return None
        if ticket.source == EventSource.DRAIN or ticket.state is not TurnState.CALLED:
            return ticket.run
        if roll and roll.task:
            return (picture.work and picture.work.run) or None
        return roll.runner if roll and self.has_runner else None

    def present_members(self) -> list[Member]:
        return present(self.members.values())

    @cached_property
    def size(self) -> int:
        return len(self.present_members())

    @cached_property
    def driver_counts(self) -> Mapping[str, int]:
        agents = (each.picture.agent for each in self.present_members())
        return Counter(name for agent in agents for name in agent.all_drivers)

    @cached_property
    def asks_service(self) -> bool:
        """Whether any VM has a `can_spare` hook."""
        return any(each.picture.agent.is_asked for each in self.present_members())

    @cached_property
    def has_own_can_spare(self) -> bool:
        return any(each.picture.agent.has_own_can_spare for each in self.present_members())

    @property
    def has_floor(self) -> bool:
        """Whether a delete must wait for room, like any other event."""
        return self.rules.policy.min_available is not None or self.asks_service

    @cached_property
    def recent_drain_s(self) -> float:
        drains = (each.last_drain for each in self.present_members() if each.last_drain)
        recent = heapq.nlargest(RECENT_DRAINS, drains, key=lambda each: each.at)
        return max((each.took_s for each in recent), default=0)

    @cached_property
    def reporters(self) -> Mapping[str, Mapping[str, Reporter]]:
        """For each event, the VMs whose pictures show it, by lower-case name."""
        found: dict[str, dict[str, Reporter]] = {}
        reporting = (member for member in self.present_members() if member.picture.events)
        # Where a name was reused, the newer VM comes last and so wins.
        for member in sorted(reporting, key=lambda each: each.first_heard):
            for report in member.picture.events:
                if report.event.names(member.name):
                    by_name = found.setdefault(report.event.key, {})
                    by_name[member.name.lower()] = Reporter(member, report)
        return found

    @cached_property
    def _by_name(self) -> Mapping[tuple[str, str], Member]:
        oldest_first = sorted(self.present_members(), key=lambda each: each.first_heard)
        return {(member.scope, member.name.lower()): member for member in oldest_first}

    def reporters_of(self, tracked: TrackedEvent) -> Mapping[str, Reporter]:
        return self.reporters.get(tracked.key, {})

    @remembered
    def reporter_ids(self, tracked: TrackedEvent) -> frozenset[str]:
        """The `vm_id` of each VM whose picture shows the event."""
        return frozenset(each.member.vm_id for each in self.reporters_of(tracked).values())

    @remembered
    def named_by(self, tracked: TrackedEvent) -> Mapping[str, Member | None]:
        """Each name in the event as Azure spelt it, and the VM that answers to it, if any."""
        reporters = self.reporters_of(tracked)
        spellings = {name.lower(): name for name in tracked.event.resources}
        return {
            spelt: reporters[name].member
            if name in reporters
            else self._by_name.get((tracked.scope, name))
            for name, spelt in spellings.items()
        }

    @remembered
    def vm_ids(self, tracked: TrackedEvent) -> frozenset[str]:
        """Of the VMs that the event names, whether or not they have reported it."""
        return frozenset(each.vm_id for each in self.named_by(tracked).values() if each)

    def handling(self, event: Event) -> Handling:
        return handling_of(event, self.rules.agent_policy)

    @remembered
    def is_optional(self, tracked: TrackedEvent) -> bool:
        """Whether the event never drains without a slot: a long Freeze, or own work."""
        return self.handling(tracked.event) is Handling.DRAIN_IF_ROOM

    @remembered
    def lead_s(self, tracked: TrackedEvent) -> float:
        reporters = self.reporters_of(tracked).values()
        return max((each.member.picture.agent.drain_lead_s for each in reporters), default=0)

    @remembered
    def is_forced(self, tracked: TrackedEvent) -> bool:
        """Whether all the event's VMs are past their last moment, and it is not approved or due."""
        event, reporters = tracked.event, self.reporters_of(tracked).values()
        lead_s = min((each.member.picture.agent.drain_lead_s for each in reporters), default=0)
        return (
            event.last_moment(lead_s) <= self.now < event.last_moment(0)
            and self.handling(event) is Handling.DRAIN
            and not (event.started or tracked.approval)
        )

    def last_moment(self, tracked: TrackedEvent) -> float:
        return tracked.event.last_moment(self.lead_s(tracked))

    def record(
        self,
        row: tuple[type[Subject], str],
        step: str,
        reason: str,
        message: str,
        *,
        vm: str = "",
        vm_id: str = "",
        event: Event | None = None,
        actor: str = CONTROL_PLANE,
        severity: str = "",
    ) -> None:
        # Pages follow alerts' records in order of time, and instances' clocks can disagree.
        time = max(self.now, self.version / 1000) if row[0] is Alert else self.now
        source = self.tickets[row[1]].source if row[0] is Ticket else event and event.source
        roll = self.roll if row[0] is Roll or source == EventSource.ROLL else None
        self._records[row].append(
            Record(
                time=time,
                group=self.before.name,
                vm=vm,
                vm_id=vm_id,
                event_id=event.key if event else "",
                event_type=event.type if event else "",
                not_before=event.not_before if event else None,
                step=step,
                reason=reason,
                message=message,
                actor=actor,
                policy_version=self.rules.policy_version,
                change=roll.reason if roll else "",
                roll_id=roll.id if roll else "",
                severity=severity,
            )
        )

    def record_for_each_vm(
        self, tracked: TrackedEvent, step: str, verdict: Verdict, actor: str = CONTROL_PLANE
    ) -> None:
        for name, member in self.named_by(tracked).items():
            self.record(
                (TrackedEvent, tracked.key),
                step,
                verdict.reason,
                verdict.message,
                vm=member.name if member else name,
                vm_id=member.vm_id if member else "",
                event=tracked.event,
                actor=actor,
            )

    def changes(self) -> Iterator[Change]:
        """In an order in which any prefix is safe to commit without the rest.

        Whatever makes room, a VM that leaves or a slot that returns, comes before what may use it.
        """
        before = self.before
        yield from self._differences(Member, before.members, self.members)
        events = self._differences(TrackedEvent, before.events, self.events)
        for change in sorted(events, key=self._order_of_deciding):
            if isinstance(change.value, TrackedEvent):
                yield replace(change, value=replace(change.value, version=self.version))
            else:
                yield change
        yield from self._differences(Ticket, before.tickets, self.tickets)
        if self.roll != before.roll:
            yield Change(Roll, "", self.roll, tuple(self._records.get((Roll, ""), ())))
        yield from self._differences(RelayOrder, before.relays, self.relays)
        yield from self._differences(Alert, before.alerts, self.alerts)

    def _order_of_deciding(self, change: Change) -> tuple[bool, int]:
        """Rows with no new decision, then this pass's admissions in turn, then its approvals."""
        tracked, old = change.value, self.before.events.get(change.key)
        if not isinstance(tracked, TrackedEvent):
            return False, 0
        number = tracked.admission.number if tracked.admission else 0
        approved = tracked.approval is not None and (
            old is None or old.approval != tracked.approval
        )
        return approved, max(0, number - self.before.group_row.admissions)

    def _differences(
        self, kind: type[Subject], before: Mapping[str, Subject], after: Mapping[str, Subject]
    ) -> Iterator[Change]:
        for key in {**before, **after}:
            old, new = before.get(key), after.get(key)
            if old is not new and old != new:
                yield Change(kind, key, new, tuple(self._records.get((kind, key), ())))
