"""Approving Azure's events. An approval covers every VM that the event names, and is final."""

from typing import Final

from forewarn_agent.lifecycle import journal, needs, sparing
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import ApprovalFinished, SendApproval
from forewarn_agent.lifecycle.stages import Stage, stage_of
from forewarn_agent.lifecycle.state import Backoff, Relayed, Sending, Tracked
from forewarn_protocol.events import APPROVABLE_TYPES, Event, EventSource, EventStatus
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Approval, Drain, Relay
from forewarn_protocol.work import Work

# Azure may take an approval and do nothing. Saying it again is harmless.
RESEND_S: Final = 60.0
# In units of `retry_s`.
MAX_RETRY_UNITS: Final = 10


def advance(context: Context) -> None:
    for tracked in context.listed:
        if tracked.event.is_maintenance or not (tracked.approval or tracked.drains_offline):
            continue
        if not any(each.key == tracked.event.key for each in _approvable_now(context)):
            continue
        drained = needs.drain_of(context, tracked) == Drain.DONE
        is_idle = context.saved.work.state != Work.RUNNING
        is_offline = needs.may_approve_offline(context, tracked)
        if is_offline and is_idle and _awaits_approval(context, tracked):
            _approve_offline(context, tracked)
        approval = tracked.approval
        if approval is None or approval.terms != tracked.event.terms:
            continue
        # A User event may be the very restart that the work is waiting for.
        may_go = drained and (is_idle or tracked.event.source == EventSource.USER)
        if approval.forced or (may_go and sparing.allows_release(context, tracked)):
            _send(context, tracked)


def take(tracked: Tracked, approval: Approval | None) -> None:
    """What the control plane now says, which may be that it has taken its approval back."""
    if tracked.event.is_maintenance:
        if not tracked.committed:
            tracked.approval = approval
    elif approval:
        # An approval for other terms is no reason to drain: it may not even name this VM.
        tracked.approval = approval
        tracked.committed |= approval.terms == tracked.event.terms
    elif not tracked.self_approved:
        tracked.approval = None


def on_listed_again(tracked: Tracked) -> None:
    """If this VM never sent its approval, its slot may since have gone to another."""
    if not tracked.event.started and tracked.sending == Sending.NONE:
        tracked.committed = False


def commit_maintenance(context: Context) -> None:
    """From here `begin` may return and patching start, so no later answer may undo the drain."""
    for tracked in context.listed:
        approval = tracked.approval
        if not tracked.event.is_maintenance or tracked.committed or approval is None:
            continue
        fits = approval.terms == tracked.event.terms and needs.is_admitted(context, tracked)
        is_spared = approval.forced or sparing.allows_release(context, tracked)
        tracked.committed = fits and is_spared and _awaits_approval(context, tracked)
        if tracked.committed:
            sparing.on_go_ahead_used(tracked)
        else:
            # A go-ahead speaks for the group as it is now, so it is not kept for a later drain.
            tracked.approval = None


def on_finished(context: Context, result: ApprovalFinished) -> None:
    key = result.event_id.upper()
    if relayed := context.live.relayed.get(key):
        _on_relay_finished(context, relayed, result.ok)
    tracked, wait = context.saved.events.get(key), context.live.approval_waits.get(key)
    if tracked is None or wait is None:
        return
    if result.problem:
        context.live.approval_problems[key] = result.problem
    else:
        context.live.approval_problems.pop(key, None)
    if not result.ok:
        retry_s = context.settings.timings.retry_s
        wait.fail(context.now.mono, retry_s, MAX_RETRY_UNITS * retry_s)
    if tracked.sending == Sending.UNCONFIRMED and result.ok:
        _record_sent(context, tracked, "accepted", "Azure accepted the approval.")
    elif tracked.sending == Sending.UNCONFIRMED:
        tracked.sending = Sending.NONE


def settle_unconfirmed(context: Context, tracked: Tracked) -> None:
    """The event has moved on before the agent learnt what became of its POST."""
    if tracked.sending == Sending.UNCONFIRMED:
        message = (
            "The approval was sent, and the event started or left the feed before the agent had "
            "read Azure's reply."
        )
        _record_sent(context, tracked, "unconfirmed", message)


def relay(context: Context, order: Relay) -> None:
    """Approve for a hung VM of the same set, on an operator's order."""
    relayed, approvable = context.live.relayed, _approvable_now(context)
    for key in relayed.keys() - {event.key for event in approvable}:
        if relayed[key].confirmed:
            del relayed[key]
    for event in approvable:
        if order.event_id:
            is_as_forced = event.names(order.vm_name) and order.terms == event.terms
            matches = event.key == order.event_id.upper() and is_as_forced
        else:
            matches = event.terms.vms == (order.vm_name.lower(),)
        if matches and event.key not in relayed:
            relayed[event.key] = Relayed(order.vm_id, order.vm_name, event)
            context.actions.append(SendApproval(event.id, event.terms))


def _approvable_now(context: Context) -> list[Event]:
    """Only the latest poll counts: an event may have changed behind one that failed."""
    live = context.live
    may_act = not (context.settings.facts.observe or context.saved.is_unconfirmed)
    if not may_act or live.feed is None or live.feed_outage:
        return []
    return [
        event
        for event in live.feed.events
        if event.status == EventStatus.SCHEDULED
        and event.type in APPROVABLE_TYPES
        and event.source != EventSource.LOCAL
    ]


def _awaits_approval(context: Context, tracked: Tracked) -> bool:
    return stage_of(tracked) is Stage.DRAINED and needs.drain_of(context, tracked) == Drain.DONE


def _approve_offline(context: Context, tracked: Tracked) -> None:
    tracked.approval = Approval(terms=tracked.event.terms)
    tracked.committed = tracked.self_approved = True
    message = "The control plane is out of reach, so the drained VM approves its own Terminate."
    journal.record(context, Step.APPROVED, "offline", message, tracked.event)


def _send(context: Context, tracked: Tracked) -> None:
    wait = context.live.approval_waits.setdefault(tracked.event.key, Backoff())
    if not context.reached_or_wake(wait.at):
        return
    wait.at = context.now.mono + RESEND_S
    context.wake_by(wait.at)
    if tracked.sending == Sending.NONE:
        tracked.sending = Sending.UNCONFIRMED
    context.actions.append(SendApproval(tracked.event.id, tracked.event.terms))


def _record_sent(context: Context, tracked: Tracked, reason: str, message: str) -> None:
    tracked.sending = Sending.CONFIRMED
    journal.record(context, Step.APPROVAL_SENT, reason, message, tracked.event)


def _on_relay_finished(context: Context, relayed: Relayed, ok: bool) -> None:
    if relayed.confirmed:
        return
    if not ok:
        # The control plane repeats the order until the journal shows it carried out.
        del context.live.relayed[relayed.event.key]
        return
    relayed.confirmed = True
    message = f"Azure accepted the approval that an operator forced for {relayed.vm_name}."
    journal.record(context, Step.APPROVAL_SENT, "relayed", message, relayed.event, relayed.vm_id)
