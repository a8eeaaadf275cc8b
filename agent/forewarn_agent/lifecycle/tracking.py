"""Following this VM's events through the feed: seen, changed, started, gone."""

from dataclasses import replace
from typing import Final

from forewarn_agent.lifecycle import (
    approvals,
    clocks,
    drains,
    hooks,
    journal,
    needs,
    neighbours,
    recovery,
)
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.feed import Feed, Unreadable
from forewarn_agent.lifecycle.stages import Stage, stage_of
from forewarn_agent.lifecycle.state import Outage, Tracked
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import Event, EventSource, EventType, Handling
from forewarn_protocol.limits import MAX_NAME_CHARS
from forewarn_protocol.steps import AgentReason, Step
from forewarn_protocol.sync import Decision, Drain

# Finished events are remembered, so that one which is listed again is not taken for new.
MAX_FINISHED_EVENTS: Final = 8
MAX_MALFORMED_REPORTS: Final = 8
# A clock corrected by less than this does not undo a drain that began at its last moment.
DUE_HYSTERESIS_S: Final = 120.0


def on_poll(context: Context, feed: Feed) -> None:
    saved = context.saved
    own = {each.key: _from_azure(each) for each in feed.events if each.names(saved.vm.name)}
    _follow_new_ids(context, own)
    context.live.feed, context.live.feed_outage = feed, None
    unreadable = [each for each in feed.unreadable if each.may_name(saved.vm.name)]
    for tracked in context.listed:
        event = tracked.event
        if event.is_maintenance or event.is_shutdown:
            own.pop(event.key, None)
        elif event.key not in own and not any(each.may_be(event) for each in unreadable):
            _leave_feed(context, tracked, feed)
    for key, event in own.items():
        if key in saved.events:
            update(context, saved.events[key], event)
        else:
            begin(context, event)
    _report_unreadable(context, unreadable)
    neighbours.note_roll_calls(context)
    neighbours.trust_the_feed(context)
    saved.just_booted = saved.is_new = False


def on_poll_failed(context: Context, problem: str) -> None:
    outage = context.live.feed_outage
    context.live.feed_outage = Outage(outage.since if outage else context.now.mono, problem)


def on_boot(context: Context) -> None:
    context.saved.just_booted = True
    for tracked in context.saved.events.values():
        event = tracked.event
        tracked.spans_boot = True
        # A boot before the event was seen to start may be a crash, with the event still to come.
        tracked.booted = event.started and event.type in (EventType.REBOOT, EventType.REDEPLOY)


def on_asked_again(context: Context, own: Tracked) -> None:
    """A one-way `drain` is left out after a boot, but whoever says `begin` expects it to run."""
    if own.committed and own.spans_boot and context.settings.facts.drain_is_one_way:
        own.spans_boot = False
        drains.invalidate(context, own)


def on_decision(tracked: Tracked, decision: Decision) -> None:
    if decision.admission != tracked.admission:
        tracked.failures = 0
    tracked.reason, tracked.message = decision.reason, decision.message
    tracked.admission, tracked.terms = decision.admission, decision.terms
    tracked.question, tracked.drains_offline = decision.question, False
    approvals.take(tracked, decision.approval)


def begin(context: Context, event: Event) -> Tracked:
    saved = context.saved
    # With no state, nothing shows that the event is behind the VM, and it may have been drained.
    struck_unseen = saved.is_new and event.started and needs.takes_memory(context, event)
    tracked = saved.events[event.key] = Tracked(
        event=event,
        sick=recovery.is_sick(context),
        spans_boot=saved.just_booted and event.started and not (saved.is_new and event.ends_vm),
    )
    known = context.handling(event) is not Handling.UNKNOWN
    reason = event.status.lower() if known else "unknown_event"
    journal.record(context, Step.SEEN, reason, f"Saw {_describe(event)}", event)
    hooks.queue_notice(context, tracked)
    if event.started:
        _record_start(context, tracked)
    if struck_unseen and not context.settings.facts.observe:
        drains.assume_drained(context, tracked)
    if not event.is_maintenance:
        context.spread_next_call()
    return tracked


def end(context: Context, tracked: Tracked, reason: str, message: str) -> None:
    tracked.gone_at = context.now.mono
    tracked.admission = tracked.terms = tracked.approval = tracked.question = None
    journal.record(context, Step.GONE, reason, message, tracked.event)
    hooks.queue_notice(context, tracked)


def end_as_struck(context: Context, tracked: Tracked) -> None:
    if tracked.event.started:
        end(context, tracked, "finished", "The event has finished.")
    else:
        reason, how = _hit(context, tracked)
        end(
            context,
            tracked,
            reason,
            "The VM has booted and the event has left the feed, so Azure must have started the "
            f"event {how}.",
        )


def watch_deadlines(context: Context) -> None:
    for tracked in context.listed:
        if not clocks.awaits_time_or_wake(context, tracked.event):
            _watch_deadline(context, tracked)
        if not tracked.drains_offline:
            tracked.drains_offline = needs.may_approve_offline(context, tracked)
        _record_riding_out(context, tracked)


def forget_finished(context: Context) -> None:
    events = context.saved.events
    finished = [key for key, each in events.items() if stage_of(each) is Stage.FINISHED]
    for key in finished[:-MAX_FINISHED_EVENTS]:
        del events[key]
        context.live.drain_waits.pop(key, None)
        context.live.brace_waits.pop(key, None)
        context.live.approval_waits.pop(key, None)
        context.live.approval_problems.pop(key, None)


def _watch_deadline(context: Context, tracked: Tracked) -> None:
    event = tracked.event
    left_s = event.last_moment(context.settings.facts.drain_lead_s) - context.deadline_time
    if tracked.due:
        tracked.due = event.started or left_s < DUE_HYSTERESIS_S
    if not tracked.due and (event.started or context.reached_or_wake(context.now.mono + left_s)):
        tracked.due = True
        context.live.drain_waits.pop(event.key, None)


def _follow_new_ids(context: Context, own: dict[str, Event]) -> None:
    """Azure may start an event under a new id.

    If the old id leaves the feed in the same poll, treat the two as one event, under the old id.
    """
    events = context.saved.events
    for key, event in list(own.items()):
        if key in events or not event.started:
            continue
        missing = [each for each in events.values() if each.event.key not in own]
        same = [each for each in missing if each.alias == key] or [
            each
            for each in missing
            if each.listed and each.event.terms == event.terms and each.alias not in own
            if each.event.source == event.source
            # An event that had started under its own id has ended, so this is a different event.
            # The same may have happened unseen while polls were failing.
            if each.alias or not (each.event.started or context.live.feed_outage)
        ]
        if same:
            same[0].alias = key
            own[same[0].event.key] = replace(own.pop(key), id=same[0].event.id)


def _from_azure(event: Event) -> Event:
    """Only `maintenance begin` raises own work. In the feed, such an event counts as unknown."""
    if event.source != EventSource.LOCAL and event.type != EventType.MAINTENANCE:
        return event
    return replace(event, type=f"Unknown:{event.type}"[:MAX_NAME_CHARS], source="Unknown")


def update(context: Context, tracked: Tracked, event: Event) -> None:
    old, returned = tracked.event, not tracked.listed
    tracked.event, tracked.gone_at = event, None
    if returned:
        approvals.on_listed_again(tracked)
    if not event.started:
        tracked.spans_boot = False
        drains.forget_boot(tracked)
    if not event.started or event.type != old.type:
        tracked.booted = False
    if event.not_before != old.not_before and not event.started:
        tracked.due = False
    if event.type != old.type:
        drains.invalidate(context, tracked)
        tracked.drains_offline = tracked.ridden_out = False
    if event.terms != old.terms:
        tracked.drains_offline = False
    just_started = event.started and not old.started
    changes = ["listed again"] if returned else _changes(old, event)
    if changes:
        reason = "unknown_event" if context.handling(event) is Handling.UNKNOWN else "changed"
        message = f"The event changed ({', '.join(changes)}). It is now {_describe(event)}"
        journal.record(context, Step.CHANGED, reason, message, event)
    if just_started:
        approvals.settle_unconfirmed(context, tracked)
        _record_start(context, tracked)
    if returned or event.status != old.status:
        hooks.queue_notice(context, tracked)


def _changes(old: Event, new: Event) -> list[str]:
    differs = {
        "type": old.type != new.type,
        "VMs": old.terms.vms != new.terms.vms,
        # Starting is a step of its own, and blanks the deadline.
        "status": old.status != new.status and not new.started,
        "deadline": old.not_before != new.not_before and not new.started,
        "duration": old.duration_s != new.duration_s and not new.started,
    }
    return [name for name, changed in differs.items() if changed]


def _leave_feed(context: Context, tracked: Tracked, feed: Feed) -> None:
    event = tracked.event
    approvals.settle_unconfirmed(context, tracked)
    if any(each.key == event.key for each in feed.events):
        end(context, tracked, "no_longer_named", "The event no longer names this VM.")
    elif event.started or (tracked.spans_boot and needs.takes_memory(context, event)):
        end_as_struck(context, tracked)
    else:
        end(context, tracked, "left_feed", "The event left the feed without being seen to start.")


def _record_start(context: Context, tracked: Tracked) -> None:
    tracked.due = True
    context.live.drain_waits.pop(tracked.event.key, None)
    _record_riding_out(context, tracked)
    if context.handling(tracked.event) is Handling.UNKNOWN:
        reason, how = "unknown_event", "with no drain, since its type is unknown"
    elif tracked.ridden_out and not tracked.owes_recovery:
        reason, how = "ridden_out", "and is being ridden out"
    else:
        reason, how = _hit(context, tracked)
    journal.record(context, Step.STARTED, reason, f"The event started {how}.", tracked.event)


def _hit(context: Context, tracked: Tracked) -> tuple[str, str]:
    if tracked.drained_before_boot or needs.drain_of(context, tracked) == Drain.DONE:
        return AgentReason.HIT_DRAINED, "with the VM drained"
    return AgentReason.HIT_UNDRAINED, "before the VM had drained"


def _record_riding_out(context: Context, tracked: Tracked) -> None:
    event = tracked.event
    if event.type != EventType.FREEZE or tracked.ridden_out or tracked.owes_recovery:
        return
    handling = context.handling(event)
    if needs.cause_to_drain(context, tracked):
        return
    if handling is Handling.RIDE_OUT:
        reason, message = (
            "by_policy",
            "The policy says to ride out a Freeze of this length, with no drain.",
        )
    elif handling is Handling.DRAIN_IF_ROOM and tracked.due:
        reason, message = "no_slot", "The Freeze got no slot in time, so it is ridden out."
    else:
        return
    tracked.ridden_out = True
    journal.record(context, Step.RIDDEN_OUT, reason, message, event)


def _report_unreadable(context: Context, unreadable: list[Unreadable]) -> None:
    messages = dict.fromkeys(
        f"The feed holds an entry that cannot be acted on: {each.problem} "
        f"(id {each.id or 'unknown'}, type {each.type or 'unknown'})."
        for each in unreadable[:MAX_MALFORMED_REPORTS]
    )
    for message in messages:
        if message not in context.saved.malformed:
            journal.record(context, Step.MALFORMED, "unreadable_event", message)
    context.saved.malformed = tuple(messages)


def _describe(event: Event) -> str:
    if event.is_shutdown:
        return "that the OS is shutting down."
    if event.is_maintenance:
        return f"a request for own work: {event.description or 'no reason given'}."
    deadline = "" if event.not_before is None else f", due at {iso_time(event.not_before)}"
    others = len(event.terms.vms) - 1
    shared = f", shared with {others} more VM{'s' if others > 1 else ''}" if others else ""
    return f"a {event.source} {event.type} ({event.status}){deadline}{shared}."
