"""Giving events their slots, in the order of the queue."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import IN_THE_QUEUE, Reason, Verdict
from forewarn_contract.records import CONTROL_PLANE
from forewarn_control.core.blockers import QUEUED, Ahead, blockers, others_are_busy
from forewarn_control.core.budget import Budget
from forewarn_control.core.conditions import is_beyond_budget
from forewarn_control.core.draft import Draft
from forewarn_control.core.stages import admission_stands, needs_no_slot
from forewarn_control.core.state import Admission, TrackedEvent
from forewarn_protocol.events import EventSource, EventType
from forewarn_protocol.steps import Step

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
    ahead = Ahead()
    for tracked in in_queue_order(draft, candidates):
        blocker = next(blockers(draft, budget, tracked, ahead), None)
        if verdict := _cause_to_admit(draft, tracked, blocker):
            budget.take(admit(draft, tracked, verdict).holders)
        elif blocker:
            in_queue = blocker.reason in IN_THE_QUEUE
            ahead.events.append(
                wait(draft, tracked, QUEUED if in_queue and ahead.stops_queue else blocker)
            )
            ahead.stops_queue |= in_queue and not _stands_aside(draft, budget, tracked)


def _cause_to_admit(draft: Draft, tracked: TrackedEvent, blocker: Verdict | None) -> Verdict | None:
    if blocker is None and is_beyond_budget(draft, tracked):
        return Verdict(Reason.TERMINATE, "A Terminate needs no room in the budget.")
    if blocker is None:
        return Verdict(Reason.FITS, "The group has room, and no more urgent event waits.")
    lacks_room = blocker.reason in IN_THE_QUEUE or blocker.reason is Reason.NEVER_FITS
    if lacks_room and _restarts_sick_vms(draft, tracked):
        message = "Its VMs were already unhealthy, so restarting them costs nothing."
        return Verdict(Reason.SICK, message)
    return None


def _stands_aside(draft: Draft, budget: Budget, tracked: TrackedEvent) -> bool:
    """Or a sick VM's own repair could queue for days behind an event that its sickness blocks."""
    distant = draft.last_moment(tracked) - draft.now > draft.rules.timings.distant_event_s
    return distant and budget.waits_on_the_ailing(tracked)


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
