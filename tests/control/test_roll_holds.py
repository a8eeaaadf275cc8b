"""Rolls beside Azure's events, rolls of a command, and `drain`."""

from dataclasses import replace

import pytest

from forewarn_contract.refusals import Clash
from forewarn_contract.rolls import CommandResult
from forewarn_control.core.state.rows import Presence
from forewarn_control.services.holds import place_hold
from tests.control.test_rolls import rolling
from tests.rigs.plane.rolls import RUNNER


def result(job, problem="", output=""):
    return CommandResult(event_id=job.event_id, attempt=job.attempt, problem=problem, output=output)


def first_job(roll):
    roll.start(runner=RUNNER)
    roll.until(roll.work)
    return roll.work()[0]


@pytest.mark.parametrize(("kind", "zone_is_busy"), [("Reboot", False), ("Freeze", True)])
def test_no_turn_starts_while_an_event_of_azures_waits_for_a_slot(kind, zone_is_busy):
    roll = rolling(8, f"max_unavailable = {1 + zone_is_busy}", zones=2)
    roll.slow = {"web_2"}
    roll.start()
    roll.until(lambda: "web_2" in roll.ran)
    roll.slow |= set(roll.ran)
    roll.step(5)
    ran, other = list(roll.ran), roll.vms[7]
    event = roll.world.event(kind, other, due_in=3000)
    assert not other.report(event).admission
    roll.slow = {"web_2"} if zone_is_busy else set()
    roll.step(10)
    roll.slow = set()
    roll.until(lambda: other.decision(event).admission)
    assert roll.ran == ran


def test_an_event_waits_for_work_and_alerts_but_is_approved_at_once_when_none_runs():
    roll = rolling()
    roll.slow = roll.failing = {"web_0"}
    roll.start()
    roll.until(lambda: roll.ran)
    vm = roll.vms[0]
    reboot = roll.world.event("Reboot", vm)
    assert vm.report(reboot).reason == "vm_busy"
    assert list(roll.world.alerts()) == ["event_in_mid_work"]
    # An ordinary hold does not matter to a VM that is drained already.
    place_hold(roll.world.plane, "*", 7200, "Sale", "bob", strict=False)
    roll.slow = set()
    roll.finish()
    assert vm.drain(reboot).approval


def test_a_restart_that_the_command_asks_for_is_approved_as_soon_as_the_limits_allow():
    roll = rolling()
    first_job(roll)
    vm = roll.vms[0]
    restart = roll.world.event("Reboot", vm, source="User")
    roll.vms[1].sync(healthy=False)
    assert vm.drain(restart).reason == "budget_full"
    roll.vms[1].sync(healthy=True)
    assert vm.drain(restart).approval
    assert roll.world.alerts() == {}


def test_a_job_is_handed_over_until_its_result_is_in_and_a_failure_shows_its_output():
    roll = rolling(3)
    job = first_job(roll)
    assert (job.vm, job.resource_group, roll.work()) == ("web_0", "Prod", [job])
    assert roll.work(result(job)) == roll.work(result(job, "failed late")) == []
    roll.until(roll.work)
    [second] = roll.work()
    roll.work(result(second, "exited with status 2", "AuthorizationFailed"))
    roll.step(10)
    assert (roll.view.state, roll.view.done, roll.out) == ("halted", 1, ["web_1"])
    assert "AuthorizationFailed" in roll.world.history(event=second.event_id)[-1].message


def test_a_command_may_reimage_or_deallocate_its_vm_which_keeps_its_slot(monkeypatch):
    roll = rolling()
    job, vm = first_job(roll), roll.vms[0]
    presence = {"id-web_0": Presence.DEALLOCATED}
    monkeypatch.setattr(type(roll.world.plane.directory), "presence", lambda *_: presence)
    vm.sync(shutting_down=True)
    vm.alive = False
    for _ in range(6):
        roll.step(10)
        assert roll.work() == [job]
    roll.reimage(vm)
    vm.alive, vm.picture = True, replace(vm.picture, shutting_down=False)
    roll.step(5)
    assert (roll.out, roll.work()) == (["web_0"], [job])
    roll.work(result(job))
    roll.until(lambda: roll.view.done)


def test_when_the_command_line_dies_it_pauses_and_alerts_and_another_can_resume():
    roll = rolling()
    job = first_job(roll)
    with pytest.raises(Clash, match="Another `forewarn roll` process"):
        roll.resume("runner-2")
    roll.step(30)
    assert (roll.view.state, list(roll.world.alerts())) == ("paused", ["roll_unattended"])
    with pytest.raises(Clash, match="give it again"):
        roll.resume()
    roll.resume("runner-2")
    with pytest.raises(Clash, match="This process no longer runs the roll"):
        roll.work(result(job))
    assert roll.work(runner="runner-2") == [replace(job, attempt=2)]
    assert roll.world.alerts() == {}


def test_a_command_line_that_was_only_cut_off_goes_on_by_itself():
    roll = rolling()
    job = first_job(roll)
    roll.step(30)
    roll.work(result(job))
    roll.until(lambda: roll.view.done)
    assert (roll.view.state, roll.world.alerts()) == ("running", {})


def test_drain_takes_a_slot_that_outlives_a_reimage_until_undrain():
    roll = rolling()
    vm, other = roll.vms[3], roll.vms[4]
    assert roll.drain(vm).turn.state == "called"
    roll.step(6)
    assert roll.drain(vm).turn.state == "working"
    roll.reimage(vm)
    roll.drain(other)
    roll.step(6)
    assert (roll.out, "budget" in roll.drain(other).turn.note) == (["web_3"], True)
    assert not roll.undrain(vm).is_serving
    roll.step(6)
    assert (roll.out, roll.undrain(vm).is_serving) == (["web_4"], True)


def test_a_drain_that_gets_no_go_ahead_in_time_is_withdrawn():
    roll = rolling()
    roll.vms[0].sync(healthy=False)
    roll.drain(roll.vms[1], wait_s=60)
    roll.step(20)
    roll.vms[0].sync(healthy=True)
    roll.step(20)
    assert (roll.most_out, roll.world.group().events) == (0, ())


def test_a_parked_vm_stops_no_other_zone_and_has_its_turn_once_it_is_back():
    roll = rolling(6, "max_unavailable = 2", zones=3)
    roll.drain(roll.vms[0])
    roll.step(6)
    roll.start()
    roll.until(lambda: roll.view.done == 5)
    roll.undrain(roll.vms[0])
    assert (roll.finish().done, roll.ran[-1]) == (6, "web_0")


def test_a_turn_waits_for_maintenance_that_was_begun_on_its_vm():
    roll = rolling(2, "max_unavailable = 2")
    vm = roll.vms[0]
    assert vm.drain(roll.world.maintenance(vm)).approval
    roll.drain(vm)
    roll.step(6)
    assert "your own work to finish" in roll.drain(vm).turn.note


def test_an_idle_heartbeat_reads_two_rows_beside_a_parked_vm():
    roll = rolling()
    roll.drain(roll.vms[0])
    roll.step(6)
    store = roll.world.store
    before = store.total.rows_read, store.total.queries
    roll.vms[1].call()
    assert (store.total.rows_read - before[0], store.total.queries - before[1]) == (2, 0)


def test_a_hold_that_comes_before_the_command_begins_leaves_no_vm_drained_for_nothing():
    roll = rolling()
    roll.start(runner=RUNNER)
    roll.until(lambda: roll.turn(roll.vms[0]).is_ready)
    place_hold(roll.world.plane, "*", 7200, "Sale", "bob")
    for _ in range(8):
        assert roll.work() == []
        roll.step(5)
    assert (roll.view.done, roll.out) == (0, [])


def test_a_command_line_that_dies_at_work_alerts_though_the_roll_was_paused():
    roll = rolling()
    first_job(roll)
    roll.pause()
    roll.step(10)
    assert roll.world.alerts() == {}
    roll.step(300)
    assert (roll.out, list(roll.world.alerts())) == (["web_0"], ["roll_unattended"])
