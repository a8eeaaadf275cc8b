"""What a VM is told, from the stored decisions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import Reason, Standing
from forewarn_control.core.state.rows import GroupRow, Member, RelayOrder, TrackedEvent
from forewarn_control.core.state.timings import Timings
from forewarn_protocol.events import Handling, handling_of
from forewarn_protocol.peers import Question
from forewarn_protocol.sync import (
    Approval,
    Decision,
    Drain,
    EventReport,
    Relay,
)

# At about six rows a report, this is a third of the 2,000 a second that Azure allows a partition.
FIRST_REPORTS_PER_S: Final = 120
MAX_SPREAD_S: Final = 8
SOONEST_CALL_S: Final = 0.4
# At three or four rows a call, this is another third of what Azure allows.
WAVE_CALLS_PER_S: Final = 200
# While a wave arrives, its reports come spread out already.
WAVE_SPREAD_SHARE: Final = 0.25


def decision_for(member: Member, tracked: TrackedEvent) -> Decision:
    admission = tracked.admission if member.vm_id in tracked.holders else None
    admission = None if admission and admission.awaits_yes else admission
    # If any VM has to drain again, as after a boot, agents are not told to approve until it has.
    all_drained = admission is not None and admission.drained_at is not None
    approval = tracked.approval if tracked.is_approved and not tracked.event.started else None
    # A VM that Azure has just taken off the event must not drain for the approval.
    approval = approval if approval and member.name.lower() in approval.terms.vms else None
    return Decision(
        event_id=tracked.key,
        reason=tracked.reason,
        message=tracked.message,
        admission=admission.number if admission else None,
        terms=admission.terms if admission else None,
        approval=Approval(terms=approval.terms, forced=approval.forced)
        if approval and (approval.forced or all_drained)
        else None,
        question=_question_for(member, tracked),
    )


def _question_for(member: Member, tracked: TrackedEvent) -> Question | None:
    question, own = tracked.question, member.as_peer()
    if question is None or not member.picture.agent.is_asked:
        return None
    return replace(question, going=tuple(each for each in question.going if each != own))


def relays_for(member: Member, order: RelayOrder, now: float) -> Iterator[Relay]:
    if order.scope == member.scope and order.vm_id != member.vm_id and now < order.until:
        for event_id, terms in (*order.events.items(), ("", None)):
            yield Relay(vm_id=order.vm_id, vm_name=order.vm_name, event_id=event_id, terms=terms)


def awaits_decision(member: Member, report: EventReport) -> bool:
    event = report.event
    drains = handling_of(event, member.policy) in (Handling.DRAIN, Handling.DRAIN_IF_ROOM)
    left_out = member.standing is Standing.LEFT or member.picture.agent.observe
    return drains and not (event.started or left_out)


def call_interval_s(
    member: Member, events: Mapping[str, TrackedEvent], rows: int, timings: Timings, now: float
) -> float:
    intervals = [member.call_due_at - member.last_heard]
    for report in member.picture.events:
        event, tracked = report.event, events.get(report.event.key)
        # Own work has no deadline, but someone is waiting for it, so it never counts as distant.
        distant = (event.not_before or now) - now > timings.distant_event_s
        in_maintenance = event.is_maintenance and tracked is not None and tracked.is_approved
        if not awaits_decision(member, report) or (in_maintenance and not event.is_ordered):
            intervals += [] if event.started else [timings.distant_call_s]
            continue
        is_idle = report.drain == Drain.NONE
        if is_idle and distant:
            intervals.append(timings.distant_call_s)
        elif is_idle and tracked and tracked.is_far_back:
            intervals.append(timings.far_back_call_s)
        else:
            intervals.append(timings.waiting_call_s)
        # A VM that stays drained after it failed in a roll is not about to get a go-ahead.
        if tracked and not tracked.is_approved and tracked.reason != Reason.IN_MAINTENANCE:
            intervals += _sooner_calls_s(tracked, rows, timings, now)
    return min(intervals)


def _sooner_calls_s(
    tracked: TrackedEvent, rows: int, timings: Timings, now: float
) -> Iterator[float]:
    """Shorter waits, for an event that another VM's call may unblock at any moment."""
    admission = tracked.admission
    if tracked.next_up or (admission and (admission.drained_at or admission.awaits_yes)):
        yield timings.awaiting_heartbeats_call_s
    # The set's other VMs report a new event within a second or two, or within `spread_s`. After
    # that, the wait grows with the event's age.
    if tracked.next_up or len(tracked.parties) < len(tracked.event.terms.vms):
        yield max(SOONEST_CALL_S, spread_s(rows), (now - tracked.first_seen) / 2)


def spread_s(group_rows: int) -> float:
    """Over how many seconds a group's VMs spread their reports of a new event.

    Whole seconds make it zero for a small group, and seldom change in a large group.
    """
    return min(MAX_SPREAD_S, group_rows // FIRST_REPORTS_PER_S)


def wave_call_s(member: Member, previous: Member | None, group_row: GroupRow) -> float | None:
    """How often a VM of a large set calls while events for the set's other VMs keep appearing.

    A call for each event would load storage more, and answer the roll call less evenly.
    """
    new = set(member.neighbours_events).difference(previous.neighbours_events if previous else ())
    if len(new) < 2 or not spread_s(group_row.rows) or group_row.has_long_queue:
        return None
    return min(MAX_SPREAD_S, group_row.rows / WAVE_CALLS_PER_S)
