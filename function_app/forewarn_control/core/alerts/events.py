"""The trouble that an event can be in, apart from its drains."""

from collections.abc import Iterator

from forewarn_contract.alerts import AlertKind, Situation
from forewarn_contract.reasons import IN_THE_QUEUE, Reason
from forewarn_contract.stages import Stage
from forewarn_contract.wording import counted
from forewarn_control.core.alerts.drains import is_due_soon
from forewarn_control.core.alerts.members import why_out
from forewarn_control.core.alerts.queueing import queue_troubles
from forewarn_control.core.alerts.trouble import Trouble, Why
from forewarn_control.core.queue.estimates import Estimates
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import lead_needed_s
from forewarn_control.core.state.rows import No, TrackedEvent
from forewarn_control.core.state.stages import stage_of
from forewarn_protocol.clock import iso_time
from forewarn_protocol.peers import Asked


def event_troubles(outlook: Outlook, estimates: Estimates) -> Iterator[Trouble]:
    draft = outlook.draft
    for tracked in draft.events.values():
        event = tracked.event
        for kind in (*_of_stage(draft, tracked), *queue_troubles(outlook, estimates, tracked)):
            # An optional event waits or is ridden out, and so breaks no limit.
            is_error = kind is AlertKind.NEVER_FITS and not draft.is_optional(tracked)
            yield Trouble(kind, event.resources, _why(outlook, tracked, kind), event, is_error)
        if (no := tracked.no) and _is_lasting(draft, tracked, no):
            is_error = not draft.is_optional(tracked) and is_due_soon(draft, event)
            yield Trouble(AlertKind.CANNOT_SPARE, [no.vm], _why_no(no), event, is_error)


def _of_stage(draft: Draft, tracked: TrackedEvent) -> Iterator[AlertKind]:
    timings, stage, admission = draft.rules.timings, stage_of(draft, tracked), tracked.admission
    if admission and admission.gave_way in (Reason.HELD, Reason.BLACKOUT):
        yield AlertKind.HOLD_GAVE_WAY
    if stage is Stage.UNKNOWN:
        yield AlertKind.UNKNOWN_EVENT
    elif stage is Stage.APPROVED and admission and tracked.approval:
        if not tracked.event.is_maintenance:
            if draft.now - tracked.approval.at >= timings.approved_unstarted_s:
                yield AlertKind.APPROVED_NOT_STARTED
        elif draft.now - admission.at >= timings.maintenance_overdue_s:
            yield AlertKind.MAINTENANCE_OVERDUE


def _is_lasting(draft: Draft, tracked: TrackedEvent, no: No) -> bool:
    """Whether the no has lasted long enough to alert.

    A healthy cluster says no while a peer takes its turn, so that time does not count. But an alert
    that is already open stays open through a later turn.
    """
    known = draft.before.alerts.get(AlertKind.CANNOT_SPARE)
    if known and tracked.key in known.events:
        return True
    return draft.now - (no.alone_since or draft.now) >= draft.rules.timings.settling_s


def _why_no(no: No) -> Why:
    when = "before" if no.when == Asked.BEFORE_DRAIN else "after"
    cause = (
        f"The service cannot spare {no.vm}, according to the `can_spare` check {when} the drain."
    )
    return Why(cause, Situation.REFUSED, no.why, no.vm)


def _why(outlook: Outlook, tracked: TrackedEvent, kind: AlertKind) -> Why:
    draft, budget, event = outlook.draft, outlook.budget, tracked.event
    vms = [each for each in draft.named_by(tracked).values() if each]
    match kind:
        case AlertKind.QUEUE_TOO_LONG:
            return _why_no_slot(outlook, tracked)
        case AlertKind.NEVER_FITS:
            named, size = counted(len(event.resources), "VM"), len(budget.members)
            return Why(f"The {event.type} would take out {named} at once, in a group of {size}.")
        case AlertKind.NEEDS_PERSON if len(budget.members) <= len(event.resources):
            return Why(f"No other VM of the group would serve during the {event.type}.")
        case AlertKind.NEEDS_PERSON:
            return Why(f"The policy's `approval` is `manual` for a {event.type}.")
        case AlertKind.LEAD_TOO_SHORT:
            lead_s = lead_needed_s(draft, draft.recent_drain_s)
            return Why(
                f"Recent drains took longer than drain_lead_s. Set it to {lead_s} on these VMs."
            )
        case AlertKind.HOLD_GAVE_WAY:
            return Why("Had the event waited any longer, a limit would have broken.")
        case AlertKind.UNKNOWN_EVENT:
            what = f"the type {event.type} and the status {event.status}"
            return Why(f"This version of Forewarn cannot handle an event with {what}.")
        case AlertKind.APPROVED_NOT_STARTED if tracked.approval:
            return Why(f"The {event.type} was approved at {iso_time(int(tracked.approval.at))}.")
        case AlertKind.MAINTENANCE_OVERDUE if vms:
            return why_out(draft, vms[0])
        case AlertKind.DRAIN_FAILED if vms:
            failed = max(vms, key=lambda each: each.failed_drain)
            cause = "After repeated tries, the event gave its slots back."
            return Why(cause, Situation.BACKING_OFF, failed.failed_drain, failed.name)
    return Why(f"The {event.type} is {tracked.reason}.")


def _why_no_slot(outlook: Outlook, tracked: TrackedEvent) -> Why:
    """A cause that a person can act on. Never the event's own message, which may quote a hook."""
    draft, budget = outlook.draft, outlook.budget
    strict = next((each for each in draft.rules.holds if each.strict), None)
    if strict and tracked.reason == Reason.HELD:
        cause = f"{strict.actor} placed a strict hold on {strict.match} ({strict.reason})."
        return Why(cause, Situation.HELD, hold=strict.match)
    if tracked.no:
        return _why_no(tracked.no)
    if tracked.reason == Reason.NEEDS_CONSENT:
        return Why("The event waits for a person's consent.", Situation.NEEDS_CONSENT)
    if tracked.reason == Reason.BACKING_OFF:
        return Why("The event gave its slots back, and waits to try again.", Situation.BACKING_OFF)
    for vm_id in outlook.lasting:
        if (why := why_out(draft, budget.vms[vm_id])).situation:
            return why
    if tracked.reason in IN_THE_QUEUE:
        slots = counted(budget.slots, "slot")
        return Why(f"With {slots}, there is too little time for every waiting VM to have a turn.")
    return Why(f"The event waits, with the reason `{tracked.reason}`.")
