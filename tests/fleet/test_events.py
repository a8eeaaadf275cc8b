"""Each kind of event, and the mishaps that defeat a simple polling script."""

import json

import pytest

from forewarn_sim.azure.feed import Quirks
from forewarn_sim.azure.imds import Route
from forewarn_sim.fleet import Impact, Power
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

FIVE_DAYS_S = 5 * 86400
OTHER_ANSWERS = Quirks(
    first_incarnation=0,
    unknown_approval_status=200,
    started_approval_status=400,
    ids_case_sensitive=False,
    shows_own_end=False,
    broadcasts=False,
    upper_case_names=True,
)


def test_a_short_freeze_is_ridden_out_and_a_long_one_is_drained_for(site):
    vm, _ = site.boot(2, hooks=["notify"])
    short = site.schedule("Freeze", vm, duration_s=5, impact=Impact(down_s=0.2))
    site.wait_for("ridden_out", vm, short)
    site.start(short)
    site.wait_for("started", vm, short)
    site.finish(short)
    wait_for_call(vm, "notify", "done", short, number=3)
    assert calls(vm, "drain") == [] and site.approvals(short) == []

    long = site.schedule("Freeze", vm, duration_s=30, impact=Impact(down_s=0.2))
    site.see_through(long, vm)
    site.check_whole_history(vm, long)
    assert vm.boots == 1


def test_a_preempt_drains_beside_a_drain_that_is_still_running(site):
    vm, _ = site.boot(2, spot=True)
    hold(vm, "drain.Redeploy")
    slow = site.schedule("Redeploy", vm)
    wait_for_call(vm, "drain", event=slow)
    preempt = site.schedule("Preempt", vm, notice_s=900)
    site.wait_for("drained", vm, preempt)
    site.settle(vm)
    assert calls(vm, "drain", "done", slow) == [] and site.approvals(preempt) == []


def test_a_scale_in_ignores_the_budget_and_the_deleted_vms_leave_the_group(site):
    first, second, _ = site.boot(3)
    hold(second, "drain")
    events = [site.schedule("Terminate", vm, impact=Impact(delay_s=600)) for vm in (first, second)]
    site.wait_for("approval_sent", first)
    wait_for_call(second, "drain")
    assert site.events[events[0].id].started_at is None

    release(second, "drain")
    for vm in (first, second):
        site.wait_for("started", vm, reason="hit_drained")
        vm.end()
    site.wait_until_all_available(members=1)
    assert calls(first, "recover") == calls(second, "recover") == []


def test_with_no_control_plane_a_vm_approves_its_own_terminate_and_nothing_else(site):
    leaving, staying = site.boot(2, testing={"offline_after_s": 0.3})
    site.settle(leaving, staying)
    site.control.kill()
    reboot = site.schedule("Reboot", staying)
    terminate = site.schedule("Terminate", leaving, ignores_approval=True)
    [approval, *_] = eventually(lambda: site.approvals(terminate), "it approves")
    assert approval.time > float(calls(leaving, "drain", "done")[0].time)
    site.settle(staying)
    assert calls(staying, "drain") == [] and site.approvals(reboot) == []

    site.control.start()
    site.wait_for("approved", leaving, terminate, "offline")
    site.settle(leaving)
    assert site.steps(leaving, terminate).count("approved") == 1


def test_with_no_control_plane_a_quorum_member_waits_out_its_terminate(site):
    vm, *_ = site.boot(3, "quorum", testing={"offline_after_s": 0.1})
    site.settle(vm)
    site.control.kill()
    event = site.schedule("Terminate", vm, notice_s=120)
    assert wait_for_call(vm, "drain", "done").forced == "1"
    site.settle(vm)
    site.settle(vm)
    assert site.approvals(event) == []


def test_a_failed_drain_is_recorded_and_retried_and_approved_only_once_it_succeeds(site):
    vm, _ = site.boot(2)
    fail(vm, "drain")
    event = site.schedule("Reboot", vm, notice_s=600)
    assert "told to fail" in site.wait_for("drain_failed", vm, event).message
    wait_for_call(vm, "drain", "failed", number=2)
    assert site.approvals(event) == []
    mend(vm, "drain")
    site.see_through(event, vm)


def test_a_drain_that_keeps_failing_days_ahead_gives_its_slot_to_the_next(site):
    broken, waiting = site.boot(2)
    fail(broken, "drain")
    distant = site.schedule("Redeploy", broken, notice_s=FIVE_DAYS_S)
    wait_for_call(broken, "drain")
    later = site.schedule("Reboot", waiting, notice_s=FIVE_DAYS_S + 60)
    site.wait_for("given_back", broken, distant, "drains_failed")
    site.see_through(later, waiting)
    assert not is_out_of_traffic(broken) and site.approvals(distant) == []


@pytest.mark.parametrize(("vms", "set_name"), [(2, "never"), (1, "web")])
def test_days_of_notice_are_kept_by_policy_and_by_a_vm_with_no_peer(site, vms, set_name):
    vm, *_ = site.boot(vms, set_name)
    event = site.schedule("Redeploy", vm, notice_s=FIVE_DAYS_S)
    site.wait_for("waiting", vm, event)
    site.settle(vm)
    assert calls(vm, "drain") == [] and site.approvals(event) == []


def test_an_event_cancelled_during_the_drain_is_recovered_from_and_never_approved(site):
    vm, _ = site.boot(2)
    hold(vm, "drain")
    event = site.schedule("Reboot", vm)
    wait_for_call(vm, "drain")
    site.cancel(event)
    site.wait_for("gone", vm, event)
    assert calls(vm, "recover") == []
    release(vm, "drain")
    site.wait_until_all_available()
    assert len(calls(vm, "recover", "done")) == 1 and not is_out_of_traffic(vm)
    assert site.approvals(event) == []


@pytest.mark.parametrize("reply", [{"status": 410}, {"status": 200}, {"status": 200, "body": b"{"}])
def test_a_failing_feed_is_not_taken_for_the_end_of_an_event(site, reply):
    vm, _ = site.boot(2)
    event = site.schedule("Reboot", vm, ignores_approval=True)
    site.wait_for("approval_sent", vm, event)
    vm.endpoint.fail(Route.EVENTS, **reply)
    site.settle(vm)
    assert is_out_of_traffic(vm) and calls(vm, "recover") == []

    site.cancel(event)
    vm.endpoint.heal()
    site.wait_for("recovered", vm, event)


def test_a_refused_approval_is_retried_and_loses_no_other_event(site):
    vm, _ = site.boot(2)
    vm.endpoint.fail(Route.APPROVE, times=1)
    events = [site.schedule(type, vm, ignores_approval=True) for type in ("Reboot", "Redeploy")]
    for event in events:
        eventually(lambda event=event: site.approvals(event), f"the {event.type} is approved")
        assert len(calls(vm, "drain", "done", event)) == 1


def test_an_event_with_no_deadline_drains_at_once_and_hides_no_other(site):
    vm, _ = site.boot(2, "never")
    undated, preempt = (site.schedule(type, site.build("never")) for type in ("Reboot", "Preempt"))
    document = vm.imds.document(vm.name)
    for listed in document["Events"]:
        listed["Resources"] = [vm.name]
    del document["Events"][0]["NotBefore"]
    vm.endpoint.fail(Route.EVENTS, status=200, body=json.dumps(document).encode())
    wait_for_call(vm, "drain", "done", undated)
    wait_for_call(vm, "drain", "done", preempt)


def test_an_agent_outlasts_an_imds_that_is_updating_when_it_starts(site):
    site.boot(1)
    vm = site.build()
    vm.endpoint.fail(Route.COMPUTE, status=410, times=2)
    vm.endpoint.fail(Route.COMPUTE, status=500, times=1)
    vm.endpoint.drop(Route.EVENTS, times=2)
    vm.boot()
    site.see_through(site.schedule("Reboot", vm), vm)


def test_a_host_failure_with_no_notice_is_recorded_and_needs_no_drain_after_the_boot(site):
    vm, _ = site.boot(2)
    vm.power_off()
    event = site.schedule("Redeploy", vm, notice_s=0)
    site.wait_for("started", vm, event, "hit_undrained")
    site.finish(event)
    site.wait_for("gone", vm, event)
    site.wait_until_all_available()
    assert calls(vm, "drain") == []


def test_nothing_depends_on_what_azure_leaves_undocumented(open_site):
    site = open_site(quirks=OTHER_ANSWERS)
    first, second, _ = site.boot(3, "unshared")
    site.see_through(site.schedule("Reboot", first, second), first, second)
    site.schedule("Terminate", first)
    eventually(lambda: first.power is Power.ENDED, "it is deleted")
    assert len(calls(first, "drain", "done")) == 2


def test_an_observing_agent_reports_and_touches_nothing(site):
    vm, _ = site.boot(2, observe=True)
    event = site.schedule("Reboot", vm)
    site.wait_for("waiting", vm, event, "observing")
    site.reach_last_moment(event)
    site.schedule("Preempt", vm, notice_s=900)
    site.settle(vm)
    site.start(event)
    site.wait_until_rebooted(vm, event)
    site.wait_for("started", vm, event)
    assert calls(vm, "drain") == calls(vm, "recover") == vm.imds.approvals == []
    assert not is_out_of_traffic(vm)
