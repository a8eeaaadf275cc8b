"""What an agent must do about its events: drain in time, and recover neither early nor late."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from forewarn_protocol.sync import Picture
from forewarn_sim.virtual.checker.conduct import ENDING_GRACE_S, LOSES_MEMORY, Conduct
from forewarn_sim.virtual.checker.exemptions import (
    CLOCK_SLACK_S,
    RECOVERS_WITHIN_S,
    STARTS_WITHIN_S,
    Exemption,
)
from forewarn_sim.virtual.checker.rows import Ledger, terms_of
from forewarn_sim.virtual.checker.shown import Shown

# The manual's 30 s with no answer, after which an agent may approve its own Terminate.
OFFLINE_AFTER_S: Final = 30


class Duty(NamedTuple):
    """Something not yet done, which must be done by this time."""

    by: float
    text: str


def started_up_at(vm: Conduct, awake_since: float) -> float:
    """The time from which a running agent is expected to meet its deadlines."""
    is_starting = Exemption.STARTING_UP.covers(vm.stepped_at < awake_since + STARTS_WITHIN_S)
    return awake_since + STARTS_WITHIN_S if is_starting else vm.stepped_at


def to_drain(vm: Conduct) -> Iterator[Duty]:
    if Exemption.OBSERVE.covers(vm.observe) or vm.awake_since is None or not vm.polled_since_boot:
        return
    for event in vm.own.values():
        if event.not_before is None or event.type not in LOSES_MEMORY:
            continue
        preempt = event.type == "Preempt"
        last_moment = 0 if preempt else event.not_before - vm.lead_s
        able_at = max(vm.shown_at[event.id], started_up_at(vm, vm.awake_since))
        by = max(last_moment + vm.slow_s + CLOCK_SLACK_S, able_at)
        # A drain that failed before the last moment must be tried again then, whatever its
        # back-off.
        failed_at = vm.drain_failed_at.get(event.id)
        tried = failed_at is not None and (preempt or vm.is_due(event, failed_at))
        if not vm.out:
            yield Duty(by, f"{vm.name} still takes traffic past its last moment for {_name(event)}")
        elif not (tried or event.id in vm.draining or vm.is_drained_for(event.id, event.type)):
            by += 0 if preempt else vm.traffic_wait_s
            yield Duty(by, f"{vm.name} has not run its drain in time for {_name(event)}")


def to_recover(vm: Conduct) -> Iterator[Duty]:
    busy = vm.own or vm.own_work or vm.draining or vm.recovering or vm.moving or vm.shutdown
    # Once `recover` has run, the VM takes traffic only when the `health` hook passes.
    warming = "health" in vm.hooks and (vm.recovered or "recover" not in vm.hooks)
    if vm.awake_since is None or not vm.out or not vm.polled_since_boot or busy or warming:
        return
    if vm.drain_is_one_way and vm.drain_ran_at >= vm.booted_at:
        return
    free_at = max(vm.awake_since + STARTS_WITHIN_S, vm.hook_ended_at, vm.moved_at, vm.needed_until)
    text = f"{vm.name} is still drained, though no event needs it to be"
    yield Duty(free_at + RECOVERS_WITHIN_S, text)


def unchecked(vm: Conduct, picture: Picture) -> Iterator[str]:
    if picture.phase == "serving" and picture.healthy and picture.ready:
        for hook in ("health", "ready"):
            if hook in vm.hooks and hook not in vm.passed:
                yield f"{vm.name} reports that it serves, but `{hook}` has not passed since boot"


def reasons_to_stay_drained(vm: Conduct, ledger: Ledger, now: float) -> Iterator[str]:
    if vm.draining:
        yield "a drain is still running"
    if vm.shutdown:
        yield "its OS is shutting down"
    if vm.is_at_work:
        yield "own work is still running on the VM"
    for event in vm.own.values() if vm.knows_feed else ():
        if event.not_before is None:
            if not (
                event.id in vm.booted_by and vm.answer and vm.answer.policy.rejoin == "after_boot"
            ):
                yield f"{_name(event)} has started and is still listed"
        elif _acts_on_admission(vm, event, ledger) and not vm.rides_out(event):
            yield f"it has a slot for {_name(event)}"
    for event_id in sorted(vm.expected_ends):
        if now < vm.gone_at.get(event_id, now) + ENDING_GRACE_S - CLOCK_SLACK_S:
            yield "it expects to be deleted or evicted"


def pressing(vm: Conduct, now: float) -> list[Shown]:
    """The events that will not wait for a slot."""
    return [event for event in vm.own.values() if _cannot_wait(vm, event, now)]


def may_approve_unaided(vm: Conduct, event: Shown, now: float) -> bool:
    return (
        event.terms == ("Terminate", (vm.name.lower(),))
        and vm.answer is not None
        and vm.answer.policy.min_available is None
        and not vm.is_asked
        and vm.unanswered_since is not None
        and now - vm.unanswered_since >= OFFLINE_AFTER_S - CLOCK_SLACK_S
    )


def _cannot_wait(vm: Conduct, event: Shown, now: float) -> bool:
    if event.type == "Freeze":
        forced = vm.answer and vm.answer.policy.long_freeze == "drain"
        if not forced or vm.rides_out(event):
            return False
    elif event.type not in LOSES_MEMORY:
        return False
    if event.not_before is None or event.type == "Preempt":
        return True
    return vm.is_due(event, now) or may_approve_unaided(vm, event, now)


def _acts_on_admission(vm: Conduct, event: Shown, ledger: Ledger) -> bool:
    """Whether the VM has reported a slot for the event, and that same slot is still stored."""
    reports = vm.report.picture.events if vm.report else ()
    held = [each.admission for each in reports if each.event.id == event.id]
    stored = filter(None, (row["admission"] for row in ledger.slots_of(vm.vm_id, event.id)))
    return any(terms_of(each) == event.terms and each["number"] in held for each in stored)


def _name(event: Shown) -> str:
    return f"the {event.type} {event.id[:8]}"
