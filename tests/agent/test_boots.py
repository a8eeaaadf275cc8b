"""What a VM must show after a boot, or with its state lost, before it counts again."""

from dataclasses import replace

import pytest

from forewarn_protocol.events import AgentPolicy
from tests.rigs.lifecycle import Story, event, started

REBOOT = event()
HOOKS = ("drain", "recover", "health", "ready")


def serving(**options):
    vm = Story(hooks=HOOKS, **options)
    vm.pass_checks()
    return vm


def recovers_in_full(vm):
    assert (vm.traffic.drained, vm.picture.phase) == (True, "recovering")
    vm.finish("recover")
    while "health" in vm.busy:
        vm.finish("health")
    vm.finish("ready")
    vm.heartbeat()
    return (vm.picture.phase, vm.picture.ready, vm.drained_at) == ("serving", True, None)


def test_after_a_boot_it_takes_traffic_but_counts_only_once_health_and_then_ready_pass():
    vm = serving()
    vm.boot()
    assert (vm.busy, vm.picture.ready, vm.traffic.drained) == (["health"], False, False)
    vm.finish("health")
    vm.finish("ready", ok=False)
    vm.restart()
    assert (vm.picture.phase, vm.picture.ready, vm.traffic.probe_ok) == ("serving", False, True)
    assert vm.agent.status().waiting_for == "the ready hook to pass"
    vm.finish("ready")
    assert (vm.picture.ready, vm.runs("recover"), vm.history) == (True, [], [])


def test_a_restart_of_the_agent_is_not_a_boot():
    vm = serving()
    vm.restart()
    assert (vm.picture.ready, vm.busy) == (True, ["health"])


@pytest.mark.parametrize("hooks", [(), ("health",), ("ready",)])
def test_a_boot_waits_only_for_the_checks_that_there_are(hooks):
    vm = Story(hooks=hooks)
    for hook in hooks:
        assert not vm.picture.ready
        vm.finish(hook)
    assert vm.picture.ready


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("path", ["ready", "recover", "recover health", "recover health ready"])
def test_it_is_sick_while_the_hook_that_it_waits_for_fails(path, fails):
    vm, (*passed, last) = serving(), path.split()
    if path == "ready":
        vm.boot()
        vm.finish("health")
    else:
        vm.drain_for(REBOOT)
        vm.poll()
    for hook in passed:
        vm.finish(hook)
    if fails:
        vm.finish(last, ok=False)
    vm.restart()
    vm.poll(event(id="REPAIR", source="User"))
    assert vm.picture.events[0].sick == fails


@pytest.mark.parametrize("takes_s", [0, 9, 12])
def test_a_health_check_that_fails_or_hangs_is_reported_well_inside_a_minute(takes_s):
    vm = serving()
    while vm.picture.healthy:
        vm.wait(0.5)
        if vm.busy:
            vm.wait(takes_s)
            vm.finish("health", ok=False)
    assert vm.elapsed < 50


@pytest.mark.parametrize("skew_s", [0, -7200])
@pytest.mark.parametrize("loss", ["reimage", "snapshot", "corrupt"])
def test_a_vm_that_forgot_its_drain_recovers_once(loss, skew_s):
    vm = serving()
    vm.drain_for(event(id="EARLIER"))
    vm.poll()
    assert recovers_in_full(vm)
    snapshot = vm.disk
    vm.drain_for(REBOOT)
    vm.wait(60)
    vm.disk, vm.skew_s, vm.feed = (
        snapshot if loss == "snapshot" else None,
        skew_s,
        replace(vm.feed, events=()),
    )
    vm.boots += 1
    vm.restart(state_was_corrupt=loss == "corrupt")
    vm.wait(1)
    assert recovers_in_full(vm)
    vm.wait(600)
    assert len(vm.runs("recover")) == 2
    assert vm.reasons("journal_gap") == (["state_lost"] if loss == "corrupt" else [])


def test_a_recovery_made_before_the_agent_learns_that_its_numbering_is_behind_still_counts():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.poll(event(id="E2"))
    vm.disk, vm.skew_s, vm.online = None, -7200, False
    vm.decisions.clear()
    vm.restart(state_was_corrupt=True)
    vm.finish("recover")
    vm.online = True
    vm.wait(20)
    assert (vm.phase, vm.busy, vm.drained_at) == ("serving", [], None)


def test_an_answer_from_before_the_recovery_does_not_start_another():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.answers = False
    vm.poll()
    vm.finish("recover")
    vm.answers = True
    vm.tell(vm.reply_to(vm.requests[-1]))
    assert (vm.phase, vm.busy) == ("serving", [])


def test_an_observer_that_forgot_a_drain_is_checked_but_keeps_its_traffic():
    vm = serving(observe=True)
    vm.drained_at = vm.requests[-1].mark
    vm.heartbeat()
    assert (vm.busy, vm.traffic.drained) == (["ready"], False)
    vm.finish("ready")
    assert vm.drained_at is None


def with_no_state(*events):
    vm = Story()
    vm.disk, vm.online = None, False
    vm.boot(*events)
    return vm


@pytest.mark.parametrize("listed", [REBOOT, started(event("Freeze")), started(event("Hibernate"))])
def test_with_no_state_and_no_control_plane_it_serves(listed):
    vm = with_no_state(listed)
    assert (vm.phase, vm.traffic.drained, vm.ran) == ("serving", False, [])


@pytest.mark.parametrize("kind", ["Reboot", "Redeploy"])
def test_with_no_state_it_stays_out_for_an_event_under_way_and_then_recovers(kind):
    vm = with_no_state(started(event(kind)))
    assert (vm.phase, vm.traffic.drained, vm.ran) == ("drained", True, [])
    vm.poll()
    assert [(each.hook, each.event_type) for each in vm.ran] == [("recover", kind)]


@pytest.mark.parametrize("kind", ["Preempt", "Terminate"])
def test_a_new_vm_that_is_already_being_removed_drains(kind):
    assert with_no_state(started(event(kind))).busy == ["drain"]


def test_a_disk_copied_while_drained_recovers_first_and_keeps_nothing_else():
    vm = serving()
    vm.drain_for(REBOOT)
    vm.copy_to_a_new_vm()
    assert recovers_in_full(vm)
    assert vm.steps[-1] == "drained"


def test_an_image_baked_from_a_serving_vm_starts_clean():
    vm = serving()
    vm.poll(REBOOT)
    vm.copy_to_a_new_vm()
    assert (vm.busy, vm.traffic.drained, vm.steps) == (["health"], False, ["seen"])


def drained_for(scheduled, rejoin="after_boot"):
    vm = Story()
    vm.policy = AgentPolicy(rejoin=rejoin)
    vm.drain_for(scheduled)
    vm.approve(scheduled)
    return vm


@pytest.mark.parametrize("kind", ["Reboot", "Redeploy"])
@pytest.mark.parametrize("rejoin", ["after_boot", "after_event"])
def test_policy_says_whether_the_boot_or_the_end_of_the_event_lets_it_recover(kind, rejoin):
    vm = drained_for(event(kind), rejoin)
    vm.poll(started(event(kind)))
    vm.restart()
    assert (vm.busy, vm.picture.events[0].booted) == ([], False)
    vm.boot(started(event(kind)))
    assert vm.picture.events[0].booted
    assert vm.busy == (["recover"] if rejoin == "after_boot" else [])


def test_once_it_has_rejoined_it_does_not_drain_for_that_event_again():
    vm = drained_for(REBOOT)
    vm.poll(started(REBOOT))
    vm.boot(started(REBOOT))
    vm.finish("recover")
    vm.restart()
    vm.wait(600)
    vm.poll()
    assert (vm.phase, [each.hook for each in vm.ran]) == ("serving", ["drain", "recover"])


def test_a_crash_before_the_event_started_does_not_pass_for_it():
    vm = drained_for(REBOOT)
    vm.boot(started(REBOOT))
    assert (vm.phase, vm.busy, vm.picture.events[0].booted) == ("drained", [], False)


def test_nor_does_a_crash_during_a_freeze():
    freeze = event("Freeze")
    vm = drained_for(freeze)
    vm.poll(started(freeze))
    vm.boot(started(freeze))
    assert (vm.phase, vm.busy, vm.picture.events[0].booted) == ("drained", [], False)
