"""Keeping each event's row in step with what its VMs report."""

from collections.abc import Collection
from dataclasses import replace
from typing import Final

from forewarn_contract.alerts import AlertKind
from forewarn_contract.reasons import Reason, Standing
from forewarn_control.core.members.journal import was_drained
from forewarn_control.core.members.membership import with_incident
from forewarn_control.core.state.draft import Draft, Reporter
from forewarn_control.core.state.rows import DatedApproval, Member, TrackedEvent
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain, Phase

CLOSED_EVENTS_KEPT: Final = 8


def track_events(draft: Draft) -> None:
    for key, reporters in draft.reporters.items():
        draft.update(_as_reported(draft, draft.events.get(key), reporters.values()))
    for tracked in list(draft.events.values()):
        if _is_over_for_good(draft, tracked):
            _close(draft, tracked)


def _as_reported(
    draft: Draft, tracked: TrackedEvent | None, reporters: Collection[Reporter]
) -> TrackedEvent:
    # Polls differ for a second when an event changes. Azure's states never go backwards.
    best = max(
        reporters,
        key=lambda each: (
            each.report.event.started,
            each.member.picture.feed_ok,
            each.member.changed_at,
        ),
    )
    event = best.report.event
    tracked = tracked or TrackedEvent(event=event, scope=best.member.scope, first_seen=draft.now)
    if event != tracked.event:
        # A person agreed to the event as it was then.
        consent_by = tracked.consent_by if event.terms == tracked.event.terms else ""
        tracked = replace(tracked, event=event, consent_by=consent_by)
    if event.started and tracked.started_at is None:
        tracked = replace(tracked, started_at=draft.now)
    if tracked.approval is None and any(each.report.self_approved for each in reporters):
        tracked = replace(tracked, approval=DatedApproval(terms=event.terms, at=draft.now))
    if newcomers := {each.member.vm_id for each in reporters}.difference(tracked.parties):
        tracked = replace(tracked, parties=(*tracked.parties, *sorted(newcomers)))
        # The event has its go-ahead, so a VM that reports it late must not send it back to the
        # queue.
        if tracked.admission and tracked.approval and tracked.approval.terms == event.terms:
            tracked = replace(tracked, holders=tuple(sorted(newcomers.union(tracked.holders))))
    return tracked


def _is_over_for_good(draft: Draft, tracked: TrackedEvent) -> bool:
    """A deleted or evicted VM never reports the end, so the clock has to."""
    event, timings = tracked.event, draft.rules.timings
    if not event.ends_vm:
        return False
    if tracked.started_at is not None:
        return draft.now >= tracked.started_at + timings.close_started_s
    if event.not_before is None:
        return draft.now >= tracked.first_seen + timings.close_undated_s
    return draft.now >= max(event.not_before, tracked.first_seen) + timings.close_due_s


def _close(draft: Draft, tracked: TrackedEvent) -> None:
    went_ahead = tracked.started_at is not None or tracked.approval is not None
    for vm_id in tracked.parties:
        member = unfinished(draft, tracked, vm_id)
        report = member.report_of(tracked.key) if member else None
        # A VM that saw the event vanish before it could start is recovering from a cancellation.
        if member is None or not (report or went_ahead):
            continue
        is_undrained = (
            report and report.drain != Drain.DONE and not was_drained(member, tracked.key)
        )
        if is_undrained and not member.picture.agent.observe:
            member = with_incident(member, AlertKind.HIT_UNDRAINED, draft.now)
            member = replace(member, incident_event=tracked.event)
        closed = (*member.closed_events, tracked.key)[-CLOSED_EVENTS_KEPT:]
        draft.put_member(replace(member, standing=Standing.LEFT, closed_events=closed))
        draft.record(
            (Member, vm_id),
            Step.CLOSED,
            Reason.ENDED,
            f"The {tracked.event.type} is assumed to be over, and {member.name} has left the "
            "group.",
            vm=member.name,
            vm_id=vm_id,
            event=tracked.event,
        )


def unfinished(draft: Draft, tracked: TrackedEvent, vm_id: str) -> Member | None:
    """The VM, unless it has left, or has seen the event go and is serving again."""
    member = draft.members.get(vm_id)
    if member is None or member.standing is Standing.LEFT:
        return None
    picture = member.picture
    settled = picture.phase == Phase.SERVING and picture.feed_ok
    return None if settled and member.report_of(tracked.key) is None else member
