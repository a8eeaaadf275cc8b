"""Coming back: `recover`, then `health` returns the traffic, and `ready` the slot."""

from typing import Final

from forewarn_agent.lifecycle import drains, flag, hooks, needs
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Hook, HookFinished, SetTraffic
from forewarn_agent.lifecycle.state import Backoff, Health, Run, Saved, Settings, VmStage
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain, Mark, Phase, Picture

FAILURES_UNTIL_UNHEALTHY: Final = 3
# In units of `retry_s`.
FIRST_RETRY_UNITS: Final = 2
MAX_RETRY_UNITS: Final = 60

_PHASES: Final = {
    VmStage.SERVING: Phase.SERVING,
    VmStage.RECOVERING: Phase.RECOVERING,
    VmStage.WARMING: Phase.RECOVERING,
    VmStage.REJOINING: Phase.REJOINING,
}


def advance(context: Context) -> None:
    saved = context.saved
    if saved.stage in (VmStage.OUT, VmStage.RECOVERING) and _may_recover(context):
        _recover(context)
    if saved.stage == VmStage.OUT and is_stranded(context):
        saved.stuck = True
    saved.recover_running = bool(context.running(Hook.RECOVER))
    if saved.stage == VmStage.WARMING and not context.has_hook(Hook.HEALTH):
        _enter(context, VmStage.REJOINING)
    is_flagged = saved.stage == VmStage.REJOINING and (
        flag.is_pending(context) or flag.trouble(context)
    )
    if saved.stage == VmStage.REJOINING and not is_flagged and not context.has_hook(Hook.READY):
        _enter(context, VmStage.SERVING)
    # A drained service is expected to fail its check, so none is run.
    if saved.stage in (VmStage.WARMING, *VmStage.IN_TRAFFIC) and _is_time_for(context, Hook.HEALTH):
        hooks.start(context, Hook.HEALTH)
    if _awaits_ready(saved) and not is_flagged and is_healthy(context.settings, saved.health):
        if not context.has_hook(Hook.READY):
            saved.ready, saved.stuck = True, False
        elif _is_time_for(context, Hook.READY):
            hooks.start(context, Hook.READY)


def on_boot(saved: Saved) -> None:
    saved.health, saved.ready, saved.stuck = Health.UNKNOWN, False, False


def on_drain_remembered(context: Context, told: Picture, stopped_in: str) -> None:
    """The control plane knows of a drain that this state does not, unless `told` is out of date."""
    saved = context.saved
    was_serving = told.phase == Phase.SERVING and told.recovered == saved.recovered
    if not was_serving or saved.stage != VmStage.SERVING:
        return
    if context.settings.facts.observe:
        _enter(context, VmStage.REJOINING)
    else:
        drains.assume_drained(context)
        if stopped_in == context.boot_name:
            drains.assume_stopped(context)


def on_recover_finished(context: Context, run: Run, result: HookFinished) -> None:
    if not result.ok:
        hooks.record_failure(context, Step.RECOVER_FAILED, run, result)
    if run.void:
        # It ran beside a drain that could not wait, and may have undone that drain's work.
        for tracked in context.saved.events.values():
            drains.invalidate(context, tracked)
    elif result.ok:
        _enter(context, VmStage.WARMING)
    else:
        context.saved.stuck = True
        retry_s = context.settings.timings.retry_s
        wait = context.live.hook_waits.setdefault(Hook.RECOVER, Backoff())
        wait.fail(context.now.mono, FIRST_RETRY_UNITS * retry_s, MAX_RETRY_UNITS * retry_s)


def on_health_finished(context: Context, run: Run, result: HookFinished) -> None:
    saved, live = context.saved, context.live
    if run.void:
        return
    live.health_failures = 0 if result.ok else live.health_failures + 1
    if result.ok:
        saved.health = Health.PASSING
    elif saved.health == Health.UNKNOWN or live.health_failures >= FAILURES_UNTIL_UNHEALTHY:
        saved.health = Health.FAILING
    if saved.stage == VmStage.WARMING and not result.ok:
        _check_again_soon(context, Hook.HEALTH)
        return
    if saved.stage == VmStage.WARMING:
        _enter(context, VmStage.REJOINING)
    # A check that hangs has done its waiting, and must not put off the verdict.
    since = context.now.mono if result.ok else run.started_at
    live.hook_waits[Hook.HEALTH] = Backoff(at=since + context.settings.timings.health_s)


def on_ready_finished(context: Context, run: Run, result: HookFinished) -> None:
    if run.void:
        return
    if not result.ok:
        _check_again_soon(context, Hook.READY)
        return
    context.saved.ready, context.saved.stuck = True, False
    if context.saved.stage == VmStage.REJOINING:
        _enter(context, VmStage.SERVING)


def phase_of(context: Context) -> str:
    if context.saved.stage != VmStage.OUT:
        return _PHASES[context.saved.stage]
    for tracked in context.saved.events.values():
        drain = needs.drain_of(context, tracked)
        if drain == Drain.RUNNING or (
            drain == Drain.FAILED and needs.keeps_drained(context, tracked)
        ):
            return Phase.DRAINING
        if drain == Drain.NONE and needs.cause_to_drain(context, tracked):
            return Phase.DRAINING
    return Phase.STRANDED if is_stranded(context) else Phase.DRAINED


def is_stopped_for_good(context: Context) -> bool:
    return context.saved.drain_ran and context.settings.facts.drain_is_one_way


def is_stranded(context: Context) -> bool:
    return is_stopped_for_good(context) and _is_let_go(context) and not context.is_going_down


def is_sick(context: Context) -> bool:
    saved = context.saved
    is_failing = saved.health == Health.FAILING and saved.stage in VmStage.IN_TRAFFIC
    return is_failing or saved.stuck


def is_healthy(settings: Settings, health: str) -> bool:
    return Hook.HEALTH not in settings.facts.hooks or health == Health.PASSING


def traffic_of(settings: Settings, stage: str, health: str) -> SetTraffic:
    drained = stage not in VmStage.IN_TRAFFIC
    return SetTraffic(drained=drained, probe_ok=not drained and is_healthy(settings, health))


def traffic_at_start(settings: Settings, saved: Saved | None, boot_id: str) -> SetTraffic:
    """What the flag file and probe show before IMDS has said which VM this is."""
    if saved is None:
        return traffic_of(settings, VmStage.SERVING, Health.UNKNOWN)
    health = saved.health if saved.boot_id == boot_id else Health.UNKNOWN
    return traffic_of(settings, saved.stage, health)


def _awaits_ready(saved: Saved) -> bool:
    return saved.stage == VmStage.REJOINING or (saved.stage == VmStage.SERVING and not saved.ready)


def _may_recover(context: Context) -> bool:
    return (
        context.polled_or_wake()
        and not (context.is_going_down or context.saved.is_unconfirmed)
        and _is_let_go(context)
        and not is_stopped_for_good(context)
    )


def _is_let_go(context: Context) -> bool:
    return not any(
        map(context.running, (Hook.DRAIN, Hook.RECOVER, Hook.BRACE, Hook.UNBRACE))
    ) and not any(needs.keeps_drained(context, each) for each in context.saved.events.values())


def _recover(context: Context) -> None:
    events = context.saved.events.values()
    if context.saved.stage == VmStage.OUT:
        _enter(context, VmStage.RECOVERING)
    if not context.has_hook(Hook.RECOVER):
        _enter(context, VmStage.WARMING)
    elif _is_time_for(context, Hook.RECOVER):
        drained_for = [hooks.as_told(each) for each in events if each.owes_recovery]
        hooks.start(context, Hook.RECOVER, drained_for[-1] if drained_for else None)


def _enter(context: Context, stage: str) -> None:
    context.saved.stage, context.saved.stuck = stage, False
    if stage == VmStage.RECOVERING:
        context.live.hook_waits.clear()
        drains.on_recovering(context)
    elif stage == VmStage.SERVING:
        context.saved.recovered = Mark(context.saved.epoch, context.live.link.seq + 1)
        drains.on_serving(context)
    context.note_moves()


def _is_time_for(context: Context, hook: str) -> bool:
    if not context.has_hook(hook) or context.running(hook):
        return False
    wait = context.live.hook_waits.get(hook)
    return wait is None or context.reached_or_wake(wait.at)


def _check_again_soon(context: Context, hook: str) -> None:
    context.saved.stuck = True
    timings = context.settings.timings
    wait = context.live.hook_waits.setdefault(hook, Backoff())
    wait.fail(context.now.mono, timings.retry_s, timings.health_s)
