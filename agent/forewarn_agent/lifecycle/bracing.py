"""A Freeze that is ridden out: `brace` ahead of it, `unbrace` after, and who leads meanwhile."""

from typing import Final

from forewarn_agent.lifecycle import clocks, hooks, journal, needs, sparing
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Hook, HookFinished
from forewarn_agent.lifecycle.state import LONG_AGO, Backoff, Run, Tracked
from forewarn_protocol.events import EventType, Handling
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain

# In units of `retry_s`. A `brace` may be waiting for a peer's Freeze, which takes seconds.
FIRST_RETRY_UNITS: Final = 2
MAX_BRACE_RETRY_UNITS: Final = 5
MAX_UNBRACE_RETRY_UNITS: Final = 60
# The control plane is asked about the peers this long before each try, and is not waited for.
ASK_AHEAD_UNITS: Final = 2


def advance(context: Context) -> None:
    if context.has_hook(Hook.LEADER):
        _ask_who_leads(context)
    else:
        context.saved.leader = False
    if not context.polled_or_wake():
        return
    freezes = [each for each in context.listed if _is_ridden_out(context, each)]
    for tracked in context.saved.events.values():
        tracked.braced &= tracked.due and tracked in freezes
    for tracked in freezes:
        if context.has_hook(Hook.BRACE) and not tracked.braced:
            _brace(context, tracked)
    may_be_due = (each.due or clocks.awaits_time_or_wake(context, each.event) for each in freezes)
    if context.saved.owes_unbrace and not any(may_be_due):
        _unbrace(context)


def on_boot(context: Context) -> None:
    context.saved.leader = False
    _brace_again(context)


def is_stuck(context: Context) -> bool:
    """Whether `unbrace` is failing. What `brace` did may then keep the VM from serving."""
    return context.saved.owes_unbrace and context.live.unbrace_wait.attempts > 0


def on_brace_finished(context: Context, run: Run, result: HookFinished) -> None:
    context.live.leader_due_at = LONG_AGO
    tracked = context.saved.events.get(run.event.key) if run.event else None
    if tracked is None or run.event is None:
        return
    tracked.braced = result.ok or run.event.started
    if result.ok:
        context.live.brace_waits.pop(run.event.key, None)
        journal.record(context, Step.BRACED, "hook_succeeded", "The VM is braced.", run.event)
        return
    wait = context.live.brace_waits.setdefault(run.event.key, Backoff())
    if not wait.attempts or run.event.started:
        hooks.record_failure(context, Step.BRACE_FAILED, run, result)
    _back_off(context, wait, MAX_BRACE_RETRY_UNITS)


def on_unbrace_finished(context: Context, run: Run, result: HookFinished) -> None:
    if result.ok:
        context.saved.owes_unbrace, context.live.unbrace_wait = False, Backoff()
        message = "The VM is no longer braced."
        journal.record(context, Step.UNBRACED, "hook_succeeded", message, run.event)
    else:
        hooks.record_failure(context, Step.UNBRACE_FAILED, run, result)
        _back_off(context, context.live.unbrace_wait, MAX_UNBRACE_RETRY_UNITS)


def on_leader_finished(context: Context, run: Run, result: HookFinished) -> None:
    if result.ok and not context.saved.leader:
        _brace_again(context)
        sparing.on_leading_again(context)
    context.saved.leader = result.ok


def _brace_again(context: Context) -> None:
    for tracked in context.listed:
        tracked.braced &= tracked.event.started


def _ask_who_leads(context: Context) -> None:
    live = context.live
    if not context.running(Hook.LEADER) and context.reached_or_wake(live.leader_due_at):
        live.leader_due_at = context.now.mono + context.settings.timings.health_s
        hooks.start(context, Hook.LEADER)


def _is_ridden_out(context: Context, tracked: Tracked) -> bool:
    return (
        tracked.event.type == EventType.FREEZE
        and context.handling(tracked.event) is not Handling.UNKNOWN
        and not context.settings.facts.observe
        and tracked.drain in (Drain.NONE, Drain.FAILED)
        and not needs.cause_to_drain(context, tracked)
    )


def _is_busy(context: Context) -> bool:
    """Two hooks that moved the same role at once could undo each other."""
    return any(map(context.running, (Hook.BRACE, Hook.UNBRACE, Hook.DRAIN, Hook.RECOVER)))


def _brace(context: Context, tracked: Tracked) -> None:
    event, wait = tracked.event, context.live.brace_waits.get(tracked.event.key, Backoff())
    if not event.started:
        left_s = event.last_moment(context.settings.facts.drain_lead_s) - context.deadline_time
        _ask_about_peers(context, wait.at if tracked.due else context.now.mono + left_s)
    if (
        tracked.due
        and not _is_busy(context)
        and (event.started or context.reached_or_wake(wait.at))
    ):
        context.saved.owes_unbrace = True
        context.saved.braced_for = event
        hooks.start(context, Hook.BRACE, event)


def _ask_about_peers(context: Context, try_at: float) -> None:
    link = context.live.link
    ask_at = try_at - ASK_AHEAD_UNITS * context.settings.timings.retry_s
    # With slack, since an answer that came just then would otherwise ask for another.
    if link.answered_at is not None and link.answered_at < ask_at - 1 and not link.outage:
        link.next_call.at = min(link.next_call.at, ask_at)


def _unbrace(context: Context) -> None:
    if _is_busy(context):
        return
    if not context.has_hook(Hook.UNBRACE):
        context.saved.owes_unbrace = False
    elif context.reached_or_wake(context.live.unbrace_wait.at):
        event = context.saved.braced_for
        tracked = context.saved.events.get(event.key) if event else None
        hooks.start(context, Hook.UNBRACE, hooks.as_told(tracked) if tracked else event)


def _back_off(context: Context, wait: Backoff, max_units: int) -> None:
    retry_s = context.settings.timings.retry_s
    wait.fail(context.now.mono, FIRST_RETRY_UNITS * retry_s, max_units * retry_s)
