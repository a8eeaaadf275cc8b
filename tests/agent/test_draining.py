from dataclasses import replace
from unittest.mock import ANY

import pytest

from forewarn_agent.lifecycle import ApprovalFinished, FlagChecked, Polled, SetTraffic, Tick
from forewarn_protocol.events import AgentPolicy
from tests.rigs.lifecycle import LEAD_S, Story, event, started

REBOOT = event()
LAST_MOMENT_S = 900 - LEAD_S


def test_an_admitted_reboot_is_drained_approved_and_recovered():
    vm = Story()
    vm.poll(REBOOT)
    assert (vm.busy, vm.phase) == ([], "serving")
    vm.admit(REBOOT)
    assert (vm.busy, vm.picture.phase) == (["drain"], "draining")
    vm.finish("drain")
    report = vm.picture.events[0]
    assert (vm.picture.phase, report.drain, report.admission) == ("drained", "done", 1)
    vm.approve(REBOOT)
    vm.tell(ApprovalFinished("E1", ok=True))
    vm.poll(started(REBOOT))
    vm.boot(started(REBOOT))
    assert (vm.busy, vm.traffic.drained) == ([], True)
    vm.poll()
    vm.finish("recover")
    assert vm.approvals == ["E1"]
    assert vm.steps == [
        *("seen", "drain_started", "drained", "approval_sent", "started", "gone", "recovered")
    ]
    assert vm.reasons("started") == ["hit_drained"]
    assert (vm.picture.phase, vm.traffic) == ("serving", SetTraffic(False, True))


@pytest.mark.parametrize("name", ["web_2", "web_10", "web"])
@pytest.mark.parametrize("kind", ["Reboot", "Preempt"])
def test_a_neighbours_event_is_ignored_even_if_an_answer_admits_it(name, kind):
    vm, theirs = Story(), event(kind, vms=[name])
    vm.poll(theirs)
    vm.approve(theirs)
    vm.wait(1000)
    assert (vm.ran, vm.approvals, vm.steps) == ([], [], [])


def test_names_and_ids_match_in_any_letter_case_and_the_approval_echoes_azure():
    vm, mine = Story(), event(id="abc-def", vms=["WEB_1"])
    vm.drain_for(mine)
    vm.approve(mine)
    assert vm.approvals == ["abc-def"]


def test_an_event_days_ahead_waits_for_its_slot():
    vm = Story()
    vm.poll(event(in_s=5 * 86400))
    vm.wait(4 * 86400)
    assert (vm.ran, vm.approvals) == ([], [])


@pytest.mark.parametrize("online", [True, False])
@pytest.mark.parametrize("kind", ["Reboot", "Redeploy", "Terminate"])
def test_with_no_slot_the_drain_is_forced_at_the_last_moment_and_not_approved(kind, online):
    vm = Story()
    vm.online = online
    vm.poll(event(kind, vms=["web_1", "web_2"]))
    vm.wait(LAST_MOMENT_S - 0.01)
    assert vm.busy == []
    vm.wait(0.02)
    assert vm.running[0].environment["FOREWARN_FORCED"] == "1"
    vm.finish("drain")
    assert (vm.picture.events[0].forced, vm.approvals) == (True, [])


def test_the_deadline_holds_while_polls_fail():
    vm = Story()
    vm.poll(REBOOT)
    vm.poll_fails()
    vm.wait(LAST_MOMENT_S)
    assert (vm.busy, vm.picture.feed_ok) == (["drain"], False)


def test_a_forced_drain_counts_under_a_later_admission():
    vm = Story()
    vm.poll(REBOOT)
    vm.wait(LAST_MOMENT_S)
    vm.finish("drain")
    vm.approve(REBOOT, admission=7)
    assert (len(vm.runs("drain")), vm.approvals) == (1, ["E1"])


def test_a_forced_drain_is_undone_when_azure_postpones_the_event():
    vm = Story()
    vm.poll(event(in_s=100))
    vm.finish("drain")
    vm.poll(event(in_s=200))
    assert vm.busy == ["recover"]


def test_an_event_with_no_deadline_is_due_now_and_does_not_hide_a_preempt():
    vm = Story()
    vm.poll(event(in_s=None), event("Preempt", "E2", in_s=30))
    assert [run.event_id for run in vm.running] == ["E2", "E1"]


def test_a_preempt_drains_at_once_beside_a_running_drain_with_no_traffic_wait():
    vm = Story(wait_s=10)
    vm.answers = False
    vm.poll(event("Preempt", "E2", in_s=30))
    assert (vm.busy, vm.traffic.drained) == (["drain"], True)

    vm = Story()
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    vm.poll(REBOOT, event("Preempt", "E2", in_s=30))
    assert [run.event_type for run in vm.running] == ["Reboot", "Preempt"]


def test_the_hook_waits_for_the_load_balancer():
    vm = Story(wait_s=10)
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    vm.wait(9.9)
    assert (vm.traffic, vm.busy) == (SetTraffic(True, False), [])
    vm.wait(0.2)
    assert vm.busy == ["drain"]


def test_traffic_alone_is_a_drain():
    vm = Story(hooks=(), wait_s=10)
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    assert vm.phase == "draining"
    vm.wait(10)
    assert vm.picture.phase == "drained"


def test_a_drain_does_not_count_while_the_flag_file_cannot_be_written():
    vm = Story(wait_s=0)
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    vm.tell(FlagChecked("read-only file system"))
    vm.finish("drain")
    vm.approve(REBOOT)
    assert (vm.picture.events[0].drain, vm.approvals) == ("failed", [])
    assert vm.reasons("drain_failed") == ["flag_file"]
    vm.tell(FlagChecked(""))
    assert vm.approvals == ["E1"]


def test_a_failed_drain_is_recorded_retried_and_never_approved():
    vm = Story()
    vm.poll(REBOOT)
    vm.approve(REBOOT)
    vm.finish("drain", ok=False, problem="exited with status 1", output="x" * 5000 + "no leader\n")
    assert vm.history[-1].message.startswith("The drain hook exited with status 1.")
    assert vm.history[-1].message.endswith("no leader")
    assert (vm.picture.events[0].failures, vm.busy) == (1, [])
    vm.wait(5)
    assert (vm.busy, vm.approvals) == (["drain"], [])


def test_failures_are_counted_for_each_admission():
    vm = Story()
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    vm.finish("drain", ok=False)
    vm.admit(REBOOT, admission=2)
    assert vm.picture.events[0].failures == 0


def test_the_last_moment_cuts_the_back_off_short():
    vm, soon = Story(), event(in_s=LEAD_S + 1)
    vm.poll(soon)
    vm.admit(soon)
    vm.finish("drain", ok=False)
    vm.wait(1)
    assert vm.busy == ["drain"]


def test_each_event_has_its_own_drain_and_they_overlap_only_at_the_last_moment():
    vm, redeploy = Story(), event("Redeploy", "E2")
    vm.poll(REBOOT, redeploy)
    vm.admit(REBOOT)
    vm.admit(redeploy, admission=2)
    assert vm.busy == ["drain"]
    vm.wait(LAST_MOMENT_S)
    assert [run.event_id for run in vm.running] == ["E1", "E2"]


def test_a_short_freeze_is_ridden_out_and_notified():
    vm, freeze = Story(hooks=("drain", "notify")), event("Freeze", duration_s=10)
    for feed in ([freeze], [started(freeze)], []):
        vm.poll(*feed)
        vm.finish("notify")
    assert vm.steps == ["seen", "ridden_out", "started", "gone"]
    assert vm.reasons("started") == ["ridden_out"]
    statuses = [run.environment["FOREWARN_EVENT_STATUS"] for run in vm.ran]
    assert statuses == ["Scheduled", "Started", "Gone"]


@pytest.mark.parametrize(
    ("long_freeze", "drains"), [("drain_if_room", False), ("ride_out", False), ("drain", True)]
)
@pytest.mark.parametrize("duration_s", [11, None])
def test_policy_decides_a_long_freeze_with_no_slot(duration_s, long_freeze, drains):
    vm = Story()
    vm.policy = AgentPolicy(long_freeze=long_freeze)
    vm.heartbeat()
    vm.poll(event("Freeze", duration_s=duration_s))
    vm.wait(LAST_MOMENT_S)
    assert vm.steps == ["seen", "drain_started" if drains else "ridden_out"]


@pytest.mark.parametrize(
    "odd",
    [
        event("Hibernate"),
        event(status="Advisory"),
        event("Maintenance", source="Local"),
        event("Maintenance"),
        event("Reboot", source="Local"),
    ],
)
def test_an_unknown_event_is_reported_but_never_drained_or_approved(odd):
    vm = Story(hooks=("drain", "notify"))
    vm.poll(odd)
    vm.approve(vm.picture.events[0].event, forced=True)
    vm.wait(1000)
    assert (vm.busy, vm.approvals, vm.reasons("seen")) == (["notify"], [], ["unknown_event"])
    assert not vm.picture.events[0].event.is_maintenance


def test_an_event_first_seen_started_drains_at_once_unless_it_is_a_freeze():
    vm = Story()
    vm.poll(started(event("Freeze", "E2")))
    assert vm.busy == []
    vm.poll(started(REBOOT))
    assert (vm.busy, vm.reasons("started")[-1]) == (["drain"], "hit_undrained")
    assert not vm.picture.events[0].forced


def test_an_event_that_somebody_else_approved_drains_as_it_starts():
    vm = Story()
    vm.poll(REBOOT)
    vm.poll(started(REBOOT))
    assert vm.busy == ["drain"]


def test_a_started_event_in_the_first_good_poll_after_a_boot_is_not_drained_for():
    vm = Story()
    vm.boot(started(REBOOT), poll=False)
    vm.poll_fails()
    vm.restart()
    vm.restart()
    assert (vm.ran, vm.phase) == ([], "serving")


def test_a_restart_is_not_a_boot():
    vm = Story()
    vm.feed = replace(vm.feed, events=(started(REBOOT),))
    vm.restart()
    assert vm.busy == ["drain"]


def test_an_observer_reports_and_does_nothing():
    vm, terminate = Story(observe=True, wait_s=0), event("Terminate")
    vm.poll(terminate, event("Preempt", "E2"))
    vm.approve(terminate, forced=True)
    vm.go_offline()
    vm.wait(1000)
    assert (vm.ran, vm.approvals, vm.traffic.drained) == ([], [], False)
    assert vm.steps == ["seen", "seen"]


def test_a_hook_is_told_about_its_event():
    vm, shared = Story(), event(vms=["web_1", "Web_4"], source="User")
    vm.poll(shared)
    vm.wait(100)
    vm.admit(shared)
    assert vm.running[0].environment == {
        "FOREWARN_VM_NAME": "web_1",
        "FOREWARN_GROUP": "shop/web",
        "FOREWARN_PEERS": ANY,
        "FOREWARN_EVENT_ID": "E1",
        "FOREWARN_EVENT_TYPE": "Reboot",
        "FOREWARN_EVENT_STATUS": "Scheduled",
        "FOREWARN_EVENT_SOURCE": "User",
        "FOREWARN_NOT_BEFORE": "2027-01-15T08:15:00Z",
        "FOREWARN_SECONDS_LEFT": "800",
        "FOREWARN_DURATION": "-1",
        "FOREWARN_RESOURCES": "web_1,Web_4",
        "FOREWARN_FORCED": "0",
        "FOREWARN_UNAVAILABLE": "web_2,web_3,Web_4",
    }


def test_a_hung_notify_holds_up_only_its_own_events_notices():
    vm = Story(hooks=("drain", "notify"))
    vm.poll(REBOOT)
    vm.poll(event("Preempt", "E2"))
    assert [(run.hook, run.event_id) for run in vm.running] == [
        ("notify", "E1"),
        ("drain", "E2"),
        ("notify", "E2"),
    ]
    vm.finish("notify", ok=False, timed_out=True)
    assert vm.running[-1].environment["FOREWARN_EVENT_STATUS"] == "Gone"
    assert vm.reasons("notify_failed") == ["hook_timed_out"]


def test_an_unchanged_poll_does_nothing_and_an_idle_agent_wakes_only_for_its_heartbeat():
    vm = Story()
    vm.wait(1)
    assert vm.tell(Polled(vm.feed)).idle
    assert vm.wake_at == 300
    vm.wait(299)
    assert vm.tell(Tick()).save is None
