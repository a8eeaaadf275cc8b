"""Keeping slots in step with what VMs report. Rule 5: a slot comes back when its VM serves."""

from dataclasses import replace

from forewarn_contract.reasons import Reason, Verdict
from forewarn_control.core.guard.sparing import standing_no
from forewarn_control.core.members.tracking import unfinished
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import learn_turn
from forewarn_control.core.state.rows import Member, TrackedEvent
from forewarn_control.core.state.stages import needs_no_slot, standing_admission
from forewarn_protocol.peers import Asked
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain, Phase


def withdraw(draft: Draft, tracked: TrackedEvent, verdict: Verdict) -> TrackedEvent:
    """End the admission. Each slot stays taken until its VM has recovered."""
    draft.record_for_each_vm(tracked, Step.GIVEN_BACK, verdict)
    # Agents are not told of their slots until every VM has said yes to `can_spare`. Before that,
    # there is no need to wait for them to hear of the withdrawal.
    was_told = not (tracked.admission and tracked.admission.awaits_yes)
    version = draft.version if was_told else tracked.withdrawn_version
    draft.update(replace(tracked, admission=None, withdrawn_version=version))
    return _return_slots(draft, draft.events[tracked.key])


def return_slots(draft: Draft) -> None:
    for tracked in list(draft.events.values()):
        if not _return_slots(draft, tracked).parties and not draft.events[tracked.key].holders:
            del draft.events[tracked.key]


def _return_slots(draft: Draft, tracked: TrackedEvent) -> TrackedEvent:
    involved = {
        vm_id: member
        for vm_id in (*tracked.parties, *tracked.holders)
        if (member := unfinished(draft, tracked, vm_id))
    }
    parties = tuple(vm_id for vm_id in tracked.parties if vm_id in involved)
    holders = tuple(
        vm_id
        for vm_id in tracked.holders
        if vm_id in involved and _keeps_slot(tracked, involved[vm_id])
    )
    if tracked.holders and not holders:
        learn_turn(draft, tracked)
    if (parties, holders) == (tracked.parties, tracked.holders):
        return tracked
    return draft.update(replace(tracked, parties=parties, holders=holders))


def _keeps_slot(tracked: TrackedEvent, member: Member) -> bool:
    if tracked.admission or tracked.approval:
        return not member.has_rejoined(tracked.key)
    # The admission was withdrawn, but the VM may still start to drain until it has heard that. So
    # it keeps its slot until then.
    report = member.report_of(tracked.key)
    return (
        member.picture.phase != Phase.SERVING
        or member.version_seen < tracked.withdrawn_version
        or (report is not None and report.admission is not None)
    )


def undrained(draft: Draft, tracked: TrackedEvent) -> list[str]:
    """The names of the event's VMs that have not reported a finished drain for this admission."""
    admission = tracked.admission
    drained = {
        name
        for name, each in draft.reporters_of(tracked).items()
        if admission
        and each.report.drain == Drain.DONE
        and each.report.admission == admission.number
        and each.report.event.terms == admission.terms
    }
    return [name for name in tracked.event.resources if name.lower() not in drained]


def review_admissions(draft: Draft) -> None:
    for tracked in list(draft.events.values()):
        if (tracked.admission or tracked.question) and draft.reporters_of(tracked):
            for step in (_end_if_changed, _end_used_release, _note_drains, _hear_no):
                tracked = step(draft, tracked)
            draft.update(tracked)


def _end_if_changed(draft: Draft, tracked: TrackedEvent) -> TrackedEvent:
    if not tracked.admission or tracked.approval or tracked.event.started:
        return tracked
    if standing_admission(draft, tracked) and not needs_no_slot(draft, tracked):
        return tracked
    message = "The event, or the policy for it, has changed, so Forewarn decides about it again."
    return withdraw(draft, tracked, Verdict(Reason.EVENT_CHANGED, message))


def _end_used_release(draft: Draft, tracked: TrackedEvent) -> TrackedEvent:
    """A go-ahead covers one attempt at own work. A retry, or the task's reboot, needs another."""
    ticket, admission = draft.ticket_of(tracked), tracked.admission
    if not (ticket and admission and tracked.approval):
        return tracked
    if not ticket.has_used_release(draft.members[ticket.vm_id].picture):
        return tracked
    admission = replace(admission, drained_at=None, blocked_since=None)
    return replace(tracked, admission=admission, approval=None, question=None, recorded_waits=())


def _note_drains(draft: Draft, tracked: TrackedEvent) -> TrackedEvent:
    admission = tracked.admission
    if admission is None or tracked.event.started:
        return tracked
    drained_at = None if undrained(draft, tracked) else (admission.drained_at or draft.now)
    if drained_at == admission.drained_at:
        return tracked
    return replace(tracked, admission=replace(admission, drained_at=drained_at))


def _hear_no(draft: Draft, tracked: TrackedEvent) -> TrackedEvent:
    """Take in a no from `can_spare`. After a no before the drain, the event waits with no slots."""
    no = standing_no(draft, tracked)
    # An unbroken run of noes is recorded in history only once.
    others = tuple(each for each in tracked.recorded_waits if each != Reason.CANNOT_SPARE)
    if no is None:
        is_same = (tracked.no, tracked.recorded_waits) == (None, others)
        return tracked if is_same else replace(tracked, no=None, recorded_waits=others)
    tracked = replace(tracked, no=no)
    if no.when != Asked.BEFORE_DRAIN:
        return tracked
    if tracked.admission and tracked.admission.awaits_yes:
        tracked = withdraw(draft, tracked, no.verdict)
        return replace(tracked, recorded_waits=(*others, Reason.CANNOT_SPARE))
    # This no already prevents a useless drain, so drop the back-off. The event can then go on as
    # soon as the cluster is mended.
    return replace(tracked, retry_at=None)
