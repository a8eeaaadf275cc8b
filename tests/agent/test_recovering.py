import pytest

from forewarn_agent.lifecycle import ApprovalFinished, Feed, SetTraffic
from tests.rigs.lifecycle import LEAD_S, Story, event, started

REBOOT = event()
ALL_HOOKS = ("drain", "recover", "health", "ready")


def test_a_cancelled_event_is_recovered_from():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.poll()
    assert vm.running[0].environment["FOREWARN_EVENT_STATUS"] == "Gone"
    vm.finish("recover")
    assert vm.steps[-2:] == ["gone", "recovered"]


def test_an_event_cancelled_during_its_drain_is_not_approved_and_recover_waits():
    vm = Story()
    vm.poll(REBOOT)
    vm.approve(REBOOT)
    vm.poll()
    assert vm.busy == ["drain"]
    vm.finish("drain")
    assert (vm.busy, vm.approvals) == (["recover"], [])


def test_an_event_cancelled_during_the_traffic_wait_runs_no_drain_hook():
    vm = Story(wait_s=10)
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    vm.poll()
    vm.finish("recover")
    vm.wait(20)
    assert (vm.runs("drain"), vm.phase) == ([], "serving")


def test_a_slot_given_back_recovers_the_vm_and_the_next_admission_drains_again():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.decide(REBOOT, admission=None)
    assert vm.requests[-1].version_seen == vm.version
    vm.finish("recover")
    vm.admit(REBOOT, admission=2)
    assert (vm.busy, vm.steps.count("recovered")) == (["drain"], 1)


def test_a_failed_poll_is_not_an_empty_feed():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.poll_fails()
    vm.wait(600)
    assert (vm.busy, vm.phase) == ([], "drained")


def test_recovery_waits_for_every_event_and_is_recorded_for_each():
    vm, second, freeze = Story(), event("Redeploy", "E2"), event("Freeze", "E3", duration_s=1)
    vm.drain_for(REBOOT)
    vm.poll(REBOOT, second)
    vm.admit(second, admission=2)
    vm.finish("drain")
    vm.poll(second)
    vm.poll(started(freeze))
    assert vm.busy == []
    vm.poll()
    vm.finish("recover")
    assert [each.event_id for each in vm.history if each.step == "recovered"] == ["E1", "E2"]


def test_the_failed_drain_of_a_cancelled_event_does_not_count_against_another():
    vm, second = Story(), event("Redeploy", "E2")
    vm.drain_for(REBOOT)
    vm.poll(REBOOT, second)
    vm.admit(second, admission=2)
    vm.finish("drain", ok=False)
    assert vm.phase == "draining"
    vm.poll(REBOOT)
    assert vm.phase == "drained"


def test_recover_is_retried_then_health_returns_the_traffic_and_ready_the_slot():
    vm = Story(hooks=ALL_HOOKS)
    vm.pass_checks()
    vm.drain_for(REBOOT)
    vm.wait(60)
    assert vm.busy == []
    vm.poll()
    for hook, phase, drained in [
        ("recover", "recovering", True),
        ("health", "recovering", True),
        ("ready", "rejoining", False),
    ]:
        vm.finish(hook, ok=False)
        vm.wait(2)
        assert (vm.picture.phase, vm.traffic.drained) == (phase, drained)
        assert "recovered" not in vm.steps
        vm.finish(hook)
    assert (vm.picture.phase, vm.steps[-2:]) == ("serving", ["recover_failed", "recovered"])


def test_a_health_check_from_before_the_drain_does_not_return_the_traffic():
    vm = Story(hooks=ALL_HOOKS)
    vm.drain_for(REBOOT)
    vm.poll()
    vm.finish("recover")
    vm.finish("health")
    assert (vm.busy, vm.traffic.drained) == (["health"], True)


def test_a_vm_is_unhealthy_until_a_pass_and_after_three_failures():
    vm, seen = Story(hooks=("health",)), []
    for ok in (False, True, False, False, False, True):
        vm.finish("health", ok=ok)
        seen.append((vm.picture.healthy, vm.traffic.probe_ok))
        vm.wait(10)
    assert seen == [(each, each) for each in (False, True, True, True, False, True)]


def test_health_outlives_a_restart_but_not_a_boot():
    vm = Story(hooks=("health",))
    vm.finish("health")
    vm.restart()
    assert vm.traffic.probe_ok
    vm.boot()
    assert vm.traffic == SetTraffic(drained=False, probe_ok=False)


def test_only_a_hook_that_has_failed_makes_a_vm_sick():
    vm = Story(hooks=("health",))
    vm.poll(REBOOT)
    vm.finish("health", ok=False)
    vm.poll(REBOOT, event(id="E2"))
    assert [each.sick for each in vm.picture.events] == [False, True]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_drain_that_ran_beside_recover_is_run_again(crashes):
    vm, urgent = Story(), event(id="E2", in_s=LEAD_S)
    vm.drain_for(REBOOT)
    vm.poll()
    vm.poll(urgent)
    assert vm.busy == ["recover", "drain"]
    vm.finish("drain")
    vm.approve(urgent, admission=2)
    assert (vm.picture.events[0].drain, vm.approvals) == ("running", [])
    if crashes:
        vm.restart()
    else:
        vm.finish("recover")
    assert (vm.traffic.drained, vm.approvals) == (True, [])
    vm.finish("drain")
    assert vm.approvals == ["E2"]


@pytest.mark.parametrize("kind", ["Terminate", "Preempt"])
@pytest.mark.parametrize("boots", [False, True])
def test_a_vm_that_was_to_be_removed_recovers_after_a_boot_or_ten_minutes(kind, boots):
    vm, ending = Story(), event(kind)
    vm.drain_for(ending)
    vm.poll(started(ending))
    vm.poll()
    vm.wait(300)
    vm.restart()
    vm.wait(299)
    assert vm.busy == []
    if boots:
        vm.boot()
    else:
        vm.wait(1)
    assert vm.busy == ["recover"]


def test_a_terminate_cancelled_before_approval_is_recovered_from_at_once():
    vm = Story()
    vm.drain_for(event("Terminate"))
    vm.poll()
    assert vm.busy == ["recover"]


def test_a_restart_during_the_drain_runs_it_again():
    vm = Story()
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    vm.restart()
    assert (vm.busy, vm.steps) == (["drain"], ["seen", "drain_started"])


def test_a_restart_while_started_does_not_drain_twice_and_one_after_the_end_recovers():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.poll(started(REBOOT))
    vm.restart()
    assert vm.busy == []
    vm.feed = Feed()
    vm.restart()
    assert vm.busy == ["recover"]


def test_a_vm_that_boots_with_its_event_still_scheduled_drains_again():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.boot(REBOOT, poll=False)
    assert (vm.traffic.drained, vm.busy) == (True, [])
    vm.poll(REBOOT)
    assert (vm.busy, vm.picture.events[0].drain) == (["drain"], "running")


@pytest.mark.parametrize(("down_s", "drains"), [(10, True), (1000, False)])
def test_after_a_boot_with_no_feed_it_drains_only_for_an_event_still_to_come(down_s, drains):
    vm = Story()
    vm.poll(REBOOT)
    vm.elapsed += down_s
    vm.boot(poll=False)
    vm.wait(800)
    assert vm.busy == (["drain"] if drains else [])


@pytest.mark.parametrize(("drained", "reason"), [(True, "hit_drained"), (False, "hit_undrained")])
def test_a_boot_shows_that_an_event_struck_unseen(drained, reason):
    vm = Story()
    (vm.drain_for if drained else vm.poll)(REBOOT)
    vm.boot()
    assert vm.reasons("gone") == [reason]


def test_a_finished_event_that_is_listed_again_is_not_taken_for_new():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.boot(started(REBOOT))
    vm.poll()
    vm.finish("recover")
    vm.poll(started(REBOOT))
    assert (vm.busy, vm.steps.count("seen"), vm.steps.count("started")) == ([], 1, 1)


SCRIPT = [
    lambda vm: vm.poll(REBOOT),
    lambda vm: vm.admit(REBOOT),
    lambda vm: vm.wait(10),
    lambda vm: vm.finish("drain"),
    lambda vm: vm.approve(REBOOT),
    lambda vm: vm.tell(ApprovalFinished("E1", ok=True)),
    lambda vm: vm.poll(started(REBOOT)),
    lambda vm: vm.poll(),
    lambda vm: vm.finish("recover"),
    lambda vm: vm.finish("health"),
    lambda vm: vm.finish("ready"),
]


@pytest.mark.parametrize("loses_answers", [False, True])
@pytest.mark.parametrize("crash_after", range(len(SCRIPT)))
def test_a_crash_after_any_step_leaves_no_gap_and_no_duplicate(crash_after, loses_answers):
    vm = Story(hooks=ALL_HOOKS, wait_s=10)
    vm.pass_checks()
    for number, act in enumerate(SCRIPT):
        vm.answers = not (loses_answers and number == crash_after)
        act(vm)
        if number == crash_after:
            vm.reply_to(vm.requests[-1])
            vm.answers = True
            vm.restart()
            # A check from before the drain is void, and would be taken for the one after it.
            if "health" in vm.busy and "gone" not in vm.steps:
                vm.finish("health")
    assert vm.steps == [
        *("seen", "drain_started", "drained", "approval_sent", "started", "gone", "recovered")
    ]
