"""What an agent must do around a Freeze that it rides out, and before its OS shuts down."""

from collections.abc import Iterator

from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.duties import Duty, started_up_at
from forewarn_sim.virtual.checker.exemptions import CLOCK_SLACK_S
from forewarn_sim.virtual.checker.shown import Shown


def to_brace(vm: Conduct) -> Iterator[Duty]:
    is_busy = vm.draining or vm.recovering or vm.moving
    if "brace" not in vm.hooks or vm.observe or vm.out or is_busy:
        return
    if vm.awake_since is None or not vm.polled_since_boot:
        return
    for event in vm.own.values():
        if vm.rides_out(event) and event.id not in vm.braced_for:
            last_moment = (event.not_before or 0) - vm.lead_s + vm.slow_s + CLOCK_SLACK_S
            news = (vm.shown_at[event.id], vm.hook_ended_at, vm.moved_at, vm.answered_at)
            by = max(last_moment, started_up_at(vm, vm.awake_since), *news)
            yield Duty(by, f"{vm.name} has not braced in time for the Freeze {event.id[:8]}")


def against_bracing(vm: Conduct, event_id: str, now: float) -> Iterator[str]:
    event = vm.own.get(event_id)
    if vm.observe:
        yield "its agent is set only to observe"
    elif vm.knows_feed and not (event and event.type == "Freeze"):
        yield "no such Freeze names the VM"
    elif vm.knows_feed and event and event.not_before and not vm.is_due(event, now):
        yield "the Freeze's last moment has not come"


def against_unbracing(vm: Conduct, now: float) -> Iterator[str]:
    for event in vm.own.values() if vm.polled_since_boot else ():
        if event.id in vm.braced_for and vm.rides_out(event) and _is_surely_due(vm, event, now):
            yield f"the Freeze {event.id[:8]} is still listed"


def to_let_go(vm: Conduct) -> Iterator[Duty]:
    if vm.held_at is not None and vm.awake_since is not None:
        by = max(vm.held_at + vm.lead_s, vm.awake_since)
        yield Duty(by, f"{vm.name} delays its shutdown for longer than `drain_lead_s`")


def against_shutting_down(vm: Conduct, now: float) -> Iterator[str]:
    can_drain = "drain" in vm.hooks or vm.traffic_wait_s
    if vm.observe or not can_drain or vm.held_at is None:
        return
    if not vm.out:
        yield "it still takes traffic"
    elif now < vm.held_at + vm.lead_s - CLOCK_SLACK_S:
        if vm.draining:
            yield "a drain is still running"
        elif "drain" in vm.hooks and (vm.recovered or vm.drain_ran_at < vm.booted_at):
            yield "its drain has not run"


def _is_surely_due(vm: Conduct, event: Shown, now: float) -> bool:
    return not vm.out and (
        event.not_before is None or vm.is_past(event, now - vm.slow_s - CLOCK_SLACK_S)
    )
