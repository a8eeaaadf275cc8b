"""Draining: leave the traffic, wait for the load balancer, then run the hook for each event."""

from typing import Final

from forewarn_agent.lifecycle import flag, hooks, journal, needs
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Hook, HookFinished
from forewarn_agent.lifecycle.stages import Stage, stage_of
from forewarn_agent.lifecycle.state import LONG_AGO, Backoff, Run, Tracked, VmStage
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain

# In units of `retry_s`. Three failures give a slot back, so they should not come in a rush.
FIRST_RETRY_UNITS: Final = 5
MAX_RETRY_UNITS: Final = 60


def advance(context: Context) -> None:
    if not context.polled_or_wake():
        return
    causes = [(each, needs.cause_to_drain(context, each)) for each in context.saved.events.values()]
    for tracked, cause in causes:
        if cause is None and _awaits_hook(context, tracked) and not _overtaken(tracked):
            tracked.drain = Drain.NONE
    causes.sort(key=lambda pair: (pair[1] is not needs.PREEMPT, pair[0].event.last_moment(0)))
    for tracked, cause in causes:
        if cause and _may_begin(context, tracked):
            _begin(context, tracked, cause)
        if _awaits_hook(context, tracked) and (
            cause is needs.PREEMPT or _traffic_has_gone(context)
        ):
            _run_hook(context, tracked)


def on_finished(context: Context, run: Run, result: HookFinished) -> None:
    context.live.leader_due_at = LONG_AGO
    tracked = context.saved.events.get(run.event.key) if run.event else None
    if tracked is None:
        return
    if not result.ok:
        hooks.record_failure(context, Step.DRAIN_FAILED, run, result)
    if run.void:
        tracked.drain = Drain.NONE
    elif result.ok:
        _finish(context, tracked, "hook_succeeded", "The drain hook succeeded.")
    else:
        tracked.drain = Drain.FAILED
        tracked.failures += 1
        retry_s = context.settings.timings.retry_s
        wait = context.live.drain_waits.setdefault(tracked.event.key, Backoff())
        wait.fail(context.now.mono, FIRST_RETRY_UNITS * retry_s, MAX_RETRY_UNITS * retry_s)


def on_restart(context: Context) -> None:
    for tracked in context.saved.events.values():
        # A `recover` that the agent did not see to its end may have undone the drain.
        if context.saved.recover_running and tracked.drain == Drain.DONE:
            tracked.drain = Drain.NONE


def on_boot(context: Context) -> None:
    context.saved.drain_ran = False
    for tracked in context.saved.events.values():
        tracked.drained_before_boot |= tracked.drain == Drain.DONE
        tracked.drain = Drain.NONE


def assume_drained(context: Context, tracked: Tracked | None = None) -> None:
    """A needless `recover` is harmless; a VM left drained for ever is not."""
    _leave_service(context)
    if tracked:
        tracked.owes_recovery = True


def assume_stopped(context: Context) -> None:
    context.saved.drain_ran = True


def on_vouched_for(context: Context) -> None:
    """A person says that the service is as it should be."""
    context.saved.drain_ran = False


def forget_boot(tracked: Tracked) -> None:
    tracked.drained_before_boot = False


def on_recovering(context: Context) -> None:
    context.saved.drain_ran = False
    context.live.drain_waits.clear()
    for tracked in context.saved.events.values():
        tracked.drain, tracked.drained_before_boot = Drain.NONE, False


def on_serving(context: Context) -> None:
    for tracked in context.saved.events.values():
        if tracked.owes_recovery:
            tracked.owes_recovery = tracked.forced = False
            message = "The VM is back in service."
            journal.record(context, Step.RECOVERED, "serving", message, tracked.event)


def invalidate(context: Context, tracked: Tracked) -> None:
    """What has been done for this event no longer counts, and nor does a drain still running."""
    context.live.drain_waits.pop(tracked.event.key, None)
    runs = context.running(Hook.DRAIN, tracked.event)
    for run in runs:
        run.void = True
    if not runs:
        tracked.drain = Drain.NONE


def _awaits_hook(context: Context, tracked: Tracked) -> bool:
    """It is waiting for the load balancer, or its hook died with the last run of the agent."""
    return tracked.drain == Drain.RUNNING and not context.running(Hook.DRAIN, tracked.event)


def _overtaken(tracked: Tracked) -> bool:
    """A Freeze that starts during the traffic wait: the drain that began is seen through."""
    return stage_of(tracked) is Stage.STARTED and tracked.event.type == EventType.FREEZE


def _may_begin(context: Context, tracked: Tracked) -> bool:
    event = tracked.event
    if tracked.drain in (Drain.RUNNING, Drain.DONE):
        return False
    if event.is_shutdown:
        return tracked.drain != Drain.FAILED
    if tracked.spans_boot and not event.is_maintenance and not _still_ahead(context, tracked):
        return False
    wait = context.live.drain_waits.get(event.key)
    if wait and not context.reached_or_wake(wait.at):
        return False
    if tracked.due or event.type == EventType.PREEMPT:
        return True
    others = context.saved.events.values()
    is_busy = any(map(context.running, (Hook.RECOVER, Hook.BRACE, Hook.UNBRACE)))
    return not is_busy and all(each.drain != Drain.RUNNING for each in others)


def _still_ahead(context: Context, tracked: Tracked) -> bool:
    """Whether the event is surely still to come, and did not cause the boot. Needs no poll."""
    return not tracked.committed and (tracked.event.not_before or 0) > context.deadline_time


def _leave_service(context: Context) -> None:
    saved = context.saved
    if saved.stage in VmStage.IN_TRAFFIC:
        saved.traffic_gone = False
        context.live.left_traffic_at = context.now.mono
    saved.stage, saved.stuck = VmStage.OUT, False
    for run in context.live.runs.values():
        run.void = run.void or run.hook in (Hook.RECOVER, Hook.HEALTH, Hook.READY)


def _begin(context: Context, tracked: Tracked, cause: needs.Cause) -> None:
    _leave_service(context)
    tracked.drain = Drain.RUNNING
    tracked.owes_recovery = True
    tracked.forced = tracked.forced or cause is needs.FORCED
    journal.record(context, Step.DRAIN_STARTED, cause.reason, cause.message, tracked.event)
    context.note_moves()


def _traffic_has_gone(context: Context) -> bool:
    traffic, live = context.settings.facts.traffic, context.live
    if traffic and not context.saved.traffic_gone and not flag.is_pending(context):
        # The last run may have died before the load balancer was told, so the wait starts over.
        left_at = live.started_at if live.left_traffic_at is None else live.left_traffic_at
        context.saved.traffic_gone = context.reached_or_wake(left_at + traffic.wait_s)
    return traffic is None or context.saved.traffic_gone


def _run_hook(context: Context, tracked: Tracked) -> None:
    if context.has_hook(Hook.DRAIN) and not _would_stop_for_good(context, tracked):
        context.saved.drain_ran = True
        hooks.start(context, Hook.DRAIN, tracked.event)
    elif context.settings.facts.traffic:
        _finish(context, tracked, "traffic_left", "The VM has left the load balancer.")
    elif context.has_hook(Hook.DRAIN):
        message = (
            "The drain hook was not run, since no boot is coming and no hook would start the "
            "service again."
        )
        _finish(context, tracked, "nothing_to_do", message)
    else:
        _finish(context, tracked, "nothing_to_do", "The VM has no drain hook and no [traffic].")


def _would_stop_for_good(context: Context, tracked: Tracked) -> bool:
    """Whether only a boot would undo this VM's `drain` hook, and no boot is coming."""
    event = tracked.event
    no_boot_ahead = event.type == EventType.FREEZE or (event.is_maintenance and tracked.spans_boot)
    return context.settings.facts.drain_is_one_way and no_boot_ahead


def _finish(context: Context, tracked: Tracked, reason: str, message: str) -> None:
    tracked.drain = Drain.DONE
    context.live.drain_waits.pop(tracked.event.key, None)
    # A drain that overlaps a `recover` does not count, and runs again when `recover` ends.
    if not context.running(Hook.RECOVER):
        journal.record(context, Step.DRAINED, reason, message, tracked.event)
