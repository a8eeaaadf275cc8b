"""Giving events their slots, in the order of the queue."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import IN_THE_QUEUE, Reason, Verdict
from forewarn_contract.records import CONTROL_PLANE
from forewarn_control.core.budget import Budget
from forewarn_control.core.conditions import is_beyond_budget, unmet_conditions
from forewarn_control.core.draft import Draft
from forewarn_control.core.state import Admission, TrackedEvent
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import EventSource, EventType, Handling
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain

# It names no other event, so that one admission does not rewrite every row in the queue.
QUEUED: Final = Verdict(Reason.QUEUED, "Waiting its turn behind more urgent events.")
# These last a second or two in the normal course, or the agent's journal tells of them.
_UNRECORDED_WAITS: Final = frozenset({Reason.NOT_REPORTED, Reason.AWAITING_HEARTBEATS})


def explain(draft: Draft, tracked: TrackedEvent, verdict: Verdict) -> TrackedEvent:
    if (tracked.reason, tracked.message) != (verdict.reason, verdict.message):
        tracked = replace(tracked, reason=verdict.reason, message=verdict.message)
    return draft.update(tracked)


def wait(draft: Draft, tracked: TrackedEvent, verdict: Verdict) -> TrackedEvent:
    if verdict.reason not in _UNRECORDED_WAITS and verdict.reason not in tracked.recorded_waits:
        draft.record_for_each_vm(tracked, Step.WAITING, verdict)
        tracked = replace(tracked, recorded_waits=(*tracked.recorded_waits, verdict.reason))
    return explain(draft, tracked, verdict)


def needs_no_slot(draft: Draft, tracked: TrackedEvent) -> Verdict | None:
    event, handling = tracked.event, draft.handling(tracked.event)
    if not draft.reporters_of(tracked):
        return Verdict(Reason.RECOVERING, "The event is over, and its VMs are recovering.")
    if handling is Handling.UNKNOWN:
        message = f"{event.type} ({event.status}) is not known, so nothing drains or approves it."
        return Verdict(Reason.UNKNOWN_EVENT, message)
    if handling is Handling.RIDE_OUT:
        return Verdict(Reason.RIDDEN_OUT, "The Freeze is ridden out, with no drain.")
    if event.started:
        return Verdict(Reason.STARTED, f"Azure has started the {event.type}.")
    if handling is Handling.DRAIN_NOW:
        return Verdict(Reason.PREEMPT, "A Preempt drains at once, and is never approved.")
    return None


def admission_stands(draft: Draft, tracked: TrackedEvent) -> bool:
    return (
        tracked.admission is not None
        and tracked.admission.terms == tracked.event.terms
        and draft.reporter_ids(tracked).issubset(tracked.holders)
    )


def withdraw(draft: Draft, tracked: TrackedEvent, verdict: Verdict) -> TrackedEvent:
    """End the admission. Each slot stays taken until its VM has recovered."""
    draft.record_for_each_vm(tracked, Step.GIVEN_BACK, verdict)
    return draft.update(replace(tracked, admission=None, withdrawn_version=draft.version))


def withdraw_changed(draft: Draft) -> None:
    for tracked in list(draft.events.values()):
        unapproved = tracked.admission is not None and tracked.approval is None
        if not unapproved or tracked.event.started or not draft.reporters_of(tracked):
            continue
        if needs_no_slot(draft, tracked) or not admission_stands(draft, tracked):
            message = "The event or its handling has changed, so it is decided afresh."
            withdraw(draft, tracked, Verdict(Reason.EVENT_CHANGED, message))


def in_queue_order(draft: Draft, events: Iterable[TrackedEvent]) -> list[TrackedEvent]:
    return sorted(
        events,
        key=lambda tracked: (
            tracked.event.is_maintenance,
            tracked.event.type == EventType.FREEZE,
            draft.last_moment(tracked),
            tracked.first_seen,
            tracked.key,
        ),
    )


def last_chance(draft: Draft, tracked: TrackedEvent) -> float:
    """The time after which waiting has failed: the event is then forced or ridden out."""
    last_moment = draft.last_moment(tracked)
    optional = draft.handling(tracked.event) is Handling.DRAIN_IF_ROOM
    return last_moment - draft.lead_s(tracked) if optional else last_moment


def out_of_the_queue(draft: Draft, budget: Budget, tracked: TrackedEvent) -> Iterator[Verdict]:
    """Why the event neither gets a slot nor holds up those behind it."""
    optional = draft.handling(tracked.event) is Handling.DRAIN_IF_ROOM
    if optional and draft.now >= last_chance(draft, tracked):
        yield Verdict(Reason.TOO_LATE, "No slot came in time, so the Freeze is ridden out.")
    yield from unmet_conditions(draft, budget, tracked)
    if tracked.retry_at is not None:
        # A Freeze that would be ridden out needs its last try while it can still be admitted.
        last_try = last_chance(draft, tracked) - (draft.lead_s(tracked) if optional else 0)
        if draft.now < (retry_at := min(tracked.retry_at, last_try)):
            message = f"It gave its slots back, and tries again at {iso_time(retry_at)}."
            yield Verdict(Reason.BACKING_OFF, message)


def others_are_busy(draft: Draft, tracked: TrackedEvent) -> bool:
    """Whether another event holds a slot or a drain, on some other VM."""
    own = draft.reporter_ids(tracked)
    return any(
        not own.issuperset(other.holders)
        or any(
            each.report.drain != Drain.NONE and each.member.vm_id not in own
            for each in draft.reporters_of(other).values()
        )
        for other in draft.events.values()
        if other.key != tracked.key
    )


def _restarts_sick_vms(draft: Draft, tracked: TrackedEvent) -> bool:
    # A VM that has since got better is serving, and must not be taken from a full budget.
    return (
        tracked.event.source == EventSource.USER
        and all(
            each.report.sick and not each.member.picture.healthy
            for each in draft.reporters_of(tracked).values()
        )
        and not others_are_busy(draft, tracked)
    )


def admit_events(draft: Draft, budget: Budget) -> None:
    candidates = []
    for tracked in list(draft.events.values()):
        if verdict := needs_no_slot(draft, tracked):
            explain(draft, tracked, verdict)
        elif not admission_stands(draft, tracked):
            candidates.append(tracked)
    queue_has_stopped = False
    passed_over: list[TrackedEvent] = []
    for tracked in in_queue_order(draft, candidates):
        if verdict := next(out_of_the_queue(draft, budget, tracked), None):
            passed_over.append(wait(draft, tracked, verdict))
        elif is_beyond_budget(draft, tracked):
            message = "A Terminate needs no room in the budget."
            budget.take(admit(draft, tracked, Verdict(Reason.TERMINATE, message)).holders)
        elif not (verdict := _blocked(draft, budget, tracked, passed_over, queue_has_stopped)):
            message = "The group has room, and no more urgent event waits."
            budget.take(admit(draft, tracked, Verdict(Reason.FITS, message)).holders)
        elif _restarts_sick_vms(draft, tracked):
            message = "Its VMs were already unhealthy, so restarting them costs nothing."
            budget.take(admit(draft, tracked, Verdict(Reason.SICK, message)).holders)
        else:
            passed_over.append(wait(draft, tracked, verdict))
            if verdict.reason in IN_THE_QUEUE and not queue_has_stopped:
                queue_has_stopped = not _stands_aside(draft, budget, tracked)


def _stands_aside(draft: Draft, budget: Budget, tracked: TrackedEvent) -> bool:
    """Or a sick VM's own repair could queue for days behind an event that its sickness blocks."""
    distant = draft.last_moment(tracked) - draft.now > draft.rules.timings.distant_event_s
    return distant and budget.waits_on_the_ailing(tracked)


def _blocked(
    draft: Draft,
    budget: Budget,
    tracked: TrackedEvent,
    passed_over: list[TrackedEvent],
    queue_has_stopped: bool,
) -> Verdict | None:
    if verdict := budget.never_fits(tracked) or (QUEUED if queue_has_stopped else None):
        return verdict
    looming = (other for other in passed_over if _is_better_waited_out(draft, other, tracked))
    return budget.no_room(tracked) or (QUEUED if budget.no_room(tracked, looming) else None)


def _is_better_waited_out(draft: Draft, other: TrackedEvent, tracked: TrackedEvent) -> bool:
    """The other would be forced during this event's turn, and be over before its last chance."""
    over_at = max(draft.now, other.event.not_before or 0) + draft.turn_s
    return (
        draft.handling(other.event) is Handling.DRAIN
        and draft.last_moment(other) < draft.now + draft.turn_s
        and over_at < last_chance(draft, tracked)
    )


def admit(
    draft: Draft, tracked: TrackedEvent, verdict: Verdict, actor: str = CONTROL_PLANE
) -> TrackedEvent:
    """Give the event slots for all its VMs at once, under a new number."""
    draft.group_row = replace(draft.group_row, admissions=draft.group_row.admissions + 1)
    admission = Admission(
        number=draft.group_row.admissions,
        terms=tracked.event.terms,
        at=draft.now,
        as_sick=verdict.reason is Reason.SICK,
    )
    vm_ids = draft.reporter_ids(tracked)
    holders = tuple(sorted(vm_ids.union(tracked.holders)))
    draft.record_for_each_vm(tracked, Step.ADMITTED, verdict, actor)
    admitted = replace(tracked, admission=admission, holders=holders, retry_at=None)
    return explain(draft, admitted, verdict)
