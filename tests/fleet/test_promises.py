"""The promises, through real agents and a real control plane."""

import time
from collections import Counter

from tests.rigs.processes.site import (
    calls,
    fail,
    hold,
    is_out_of_traffic,
    mend,
    release,
    wait_for_call,
)
from tests.rigs.processes.waiting import eventually

# The agent may correct its clock by the control plane's answers, which take time to arrive.
CLOCK_ERROR_S = 1


def test_barrier_a_shared_event_waits_for_its_slowest_vm(site):
    fast, slow, _ = site.boot(3, "two")
    hold(slow, "drain")
    event = site.schedule("Reboot", fast, slow)
    site.wait_for("drained", fast, event)
    wait_for_call(slow, "drain")
    site.settle(fast, slow)
    assert site.approvals(event) == []

    release(slow, "drain")
    site.see_through(event, fast, slow)
    assert site.approvals(event)[0].time > float(calls(slow, "drain", "done")[0].time)
    site.check_whole_history(fast, event)
    site.check_whole_history(slow, event)


def test_barrier_a_vm_added_to_an_event_must_drain_too(site):
    first, added, _ = site.boot(3, "two")
    hold(first, "drain")
    hold(added, "drain")
    event = site.schedule("Redeploy", first)
    wait_for_call(first, "drain")
    site.change(event, resources=[first.name, added.name])
    release(first, "drain")
    site.wait_for("drained", first, event)
    wait_for_call(added, "drain")
    site.settle(first, added)
    assert site.approvals(event) == []

    release(added, "drain")
    site.see_through(event, first, added)


def test_budget_events_take_turns_and_a_slot_waits_for_ready(site):
    first, second = site.boot(2, hooks=["ready"])
    wait_for_call(first, "ready", "done")
    hold(first, "ready")
    leading = site.schedule("Reboot", first)
    site.wait_for("admitted", first, leading)
    queued = site.schedule("Redeploy", second)
    site.wait_for("waiting", second, queued, "budget_full")
    site.wait_until_rebooted(first, leading)
    site.finish(leading)
    wait_for_call(first, "ready", number=2)
    site.settle(second)
    assert not is_out_of_traffic(first) and not is_out_of_traffic(second)
    assert calls(second, "drain") == [] and site.approvals(queued) == []

    release(first, "ready")
    site.see_through(queued, second)
    assert float(calls(second, "drain")[0].time) > float(calls(first, "ready", "done")[1].time)


def test_budget_an_unhealthy_peer_holds_back_an_approval_in_a_quorum(site):
    leaving, peer, _ = site.boot(3, "quorum", hooks=["health"])
    hold(leaving, "drain")
    event = site.schedule("Reboot", leaving)
    wait_for_call(leaving, "drain")
    fail(peer, "health")
    eventually(lambda: site.member(peer)["healthy"] is False, "the peer has reported sick")
    release(leaving, "drain")
    site.wait_for("drained", leaving, event)
    site.wait_for("waiting", leaving, event, "below_min_available")
    site.settle(leaving)
    assert site.approvals(event) == []

    mend(peer, "health")
    site.see_through(event, leaving)


def test_deadline_a_vm_with_no_slot_drains_at_its_last_moment_and_is_not_approved(site):
    holder, late = site.boot(2)
    hold(holder, "drain")
    site.schedule("Reboot", holder)
    wait_for_call(holder, "drain")
    event = site.schedule("Reboot", late)
    site.wait_for("waiting", late, event)
    assert calls(late, "drain") == []

    site.reach_last_moment(event)
    assert wait_for_call(late, "drain").forced == "1"
    site.wait_for("drain_started", late, event, "forced")
    site.wait_for("drained", late, event)
    site.settle(late)
    assert site.approvals(event) == []


def test_deadline_holds_while_the_control_plane_hangs(site):
    vm, _ = site.boot(2, drain_lead_s=600)
    site.control.process.pause()
    try:
        event = site.schedule("Reboot", vm, notice_s=602)
        drain = wait_for_call(vm, "drain")
    finally:
        site.control.process.resume()
    assert drain.forced == "1"
    assert event.not_before - 600 - CLOCK_ERROR_S < float(drain.time) < event.not_before


def test_recovery_comes_after_the_event_has_gone_and_not_before(site):
    vm, _ = site.boot(2, hooks=["health"])
    event = site.schedule("Reboot", vm)
    site.wait_until_rebooted(vm, event)
    site.settle(vm)
    assert is_out_of_traffic(vm) and calls(vm, "recover") == []

    fail(vm, "recover")
    site.finish(event)
    assert "told to fail" in site.wait_for("recover_failed", vm, event).message
    fail(vm, "health")
    mend(vm, "recover")
    wait_for_call(vm, "recover", "done")
    site.settle(vm)
    assert is_out_of_traffic(vm) and site.budget() == (2, [vm.name])

    mend(vm, "health")
    site.wait_until_all_available()
    assert not is_out_of_traffic(vm) and len(calls(vm, "drain")) == 1


def test_record_a_decision_is_stored_before_it_is_announced(site):
    vm, _ = site.boot(2)
    hold(vm, "drain")
    event = site.schedule("Reboot", vm, ignores_approval=True)

    def history_after_a_crash():
        # With the agent paused, nothing can make the control plane decide a second time.
        vm.pause()
        site.control.kill()
        site.control.start()
        steps = site.steps(vm, event)
        vm.resume()
        return steps

    wait_for_call(vm, "drain")
    assert "admitted" in history_after_a_crash()
    release(vm, "drain")
    eventually(lambda: site.approvals(event), "Azure has the approval")
    assert "approved" in history_after_a_crash()
    site.start(event)
    site.see_through(event, vm)
    site.check_whole_history(vm, event)


def test_record_steps_taken_with_no_control_plane_arrive_later_and_once(site):
    vm, _ = site.boot(2)
    site.control.kill()
    event = site.reach_last_moment(site.schedule("Reboot", vm))
    wait_for_call(vm, "drain", "done")
    eventually(lambda: '"drained"' in vm.agent.log_tail(), "the agent has journalled the drain")
    site.start(event)
    site.wait_until_rebooted(vm, event)
    site.settle(vm)
    site.finish(event)
    eventually(lambda: not is_out_of_traffic(vm), "it serves again")

    back_at = time.time()
    site.control.start()
    site.wait_for("recovered", vm, event)
    steps = Counter(site.steps(vm, event))
    assert set(steps.values()) == {1}
    assert steps.keys() - {"changed"} == {
        *("seen", "drain_started", "drained", "started", "gone", "recovered")
    }
    assert site.wait_for("drained", vm, event).time < back_at


def test_bystander_a_vm_never_drains_for_its_neighbours_event(site):
    from_zero = [site.build() for _ in range(11)]
    bystander, named = from_zero[1], from_zero[10]
    bystander.boot()
    named.boot()
    site.wait_until_all_available(members=2)
    assert named.name.startswith(bystander.name)

    event = site.schedule("Reboot", named)
    site.see_through(event, named)
    site.schedule("Preempt", named)
    site.reach_last_moment(site.schedule("Redeploy", named))
    wait_for_call(named, "drain", number=3)
    site.settle(bystander)
    assert calls(bystander, "drain") == [] and not is_out_of_traffic(bystander)
    assert [record for record in site.history(bystander) if record.event_id] == []
    assert {approval.vm for approval in named.imds.approvals} == {named.name}
