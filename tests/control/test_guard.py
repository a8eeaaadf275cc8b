"""A drained VM may still vote, so each of its releases is judged in full, and used once."""

from dataclasses import replace

from forewarn_control.services.holds import place_hold
from forewarn_protocol.sync import Drain, Phase
from forewarn_protocol.work import Work
from tests.rigs.plane.rolls import Rolling
from tests.rigs.plane.world import World

DAYS = 5 * 86400


def one_failed_and_one_dead():
    roll = Rolling(World("[defaults]\nmin_available = 2"), 3)
    roll.failing = {"web_0"}
    roll.start()
    roll.finish()
    roll.failing.clear()
    roll.vms[1].alive = False
    roll.world.wait(1800)
    return roll


def test_a_retry_waits_for_a_peer_that_has_died_since_and_says_so():
    roll = one_failed_and_one_dead()
    roll.resume()
    roll.step(60)
    assert (roll.ran, roll.out) == (["web_0"], ["web_0"])
    note = roll.turn(roll.vms[0]).note
    assert note == "At least 2 VMs must stay available, and web_1 is already out."
    roll.vms[1].alive = True
    assert roll.finish().done == 3


def test_a_retry_that_waits_alerts_15_minutes_after_it_was_asked_for():
    roll = Rolling(World(), 3)
    roll.failing = {"web_0"}
    roll.start()
    roll.finish()
    place_hold(roll.world.plane, "*", 7200, "Sale", "bob")
    roll.resume()
    vm = roll.vms[0]
    [report] = vm.picture.events
    vm.report(report.event, Phase.DRAINING, drain=Drain.RUNNING)
    roll.world.wait(600)
    vm.drain(report.event)
    assert "stays_out" not in roll.world.alerts()
    roll.world.wait(360)
    assert roll.world.alerts()["stays_out"].vms == ("web_0",)


def test_a_platform_reboot_of_the_failed_vm_waits_for_the_dead_peer_too():
    roll = one_failed_and_one_dead()
    failed, dead, _ = roll.vms
    event = roll.world.event("Reboot", failed, due_in=DAYS)
    assert failed.report(event).reason == "below_min_available"
    dead.alive = True
    dead.sync()
    assert failed.drain(event).approval


def test_an_approval_goes_only_to_the_vms_that_it_names():
    world = World()
    old, new, *_ = world.scale_set(10)
    event = world.event("Reboot", old)
    old.report(event)
    assert new.drain(replace(event, resources=(new.name,))).approval
    old.call()
    assert old.decision(event).approval is None


def awaiting_reboot():
    roll = Rolling(World(), 3)
    roll.slow = {"web_0"}
    roll.start()
    roll.until(lambda: roll.ran)
    roll.step()
    return roll, roll.vms[0]


def show(vm, state):
    vm.sync(work=replace(vm.picture.work, state=state))


def test_a_tasks_reboot_is_a_release_of_its_own():
    roll, vm = awaiting_reboot()
    assert not vm.answer.turn.may_reboot
    roll.vms[1].sync(healthy=False)
    show(vm, Work.AWAITS_REBOOT)
    roll.step(60)
    assert (vm.answer.turn.may_reboot, vm.answer.turn.attempt, roll.out) == (False, 1, ["web_0"])
    roll.vms[1].sync(healthy=True)
    roll.step(2)
    assert vm.answer.turn.may_reboot


def test_leave_to_reboot_lapses_if_it_is_not_used():
    roll, vm = awaiting_reboot()
    show(vm, Work.AWAITS_REBOOT)
    roll.step(2)
    assert vm.answer.turn.may_reboot
    roll.vms[1].sync(healthy=False)
    roll.step(5)
    assert not vm.answer.turn.may_reboot


def test_a_gate_stops_a_roll_that_was_told_to_pass_holds():
    roll = Rolling(World(), 3)
    roll.start(despite_hold=True)
    place_hold(roll.world.plane, "*", 7200, "Audit", "bob", strict=True)
    roll.step(10)
    assert (roll.ran, roll.out) == ([], [])
