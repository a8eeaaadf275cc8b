"""A roll of a task: its order, its budget, and what halts it."""

from dataclasses import replace

import pytest

from forewarn_contract.refusals import Clash, NotFound
from forewarn_control.services.holds import place_hold
from forewarn_control.services.operations import forget_vm
from forewarn_control.services.rolls import plan_rolls
from tests.rigs.plane.rolls import Rolling
from tests.rigs.plane.world import World


def rolling(size=5, policy="", **shape):
    return Rolling(World(f"[defaults]\n{policy}"), size, **shape)


def names(vms):
    return [vm.name for vm in vms]


def test_each_vm_has_one_turn_within_the_budget_and_history_tells_it():
    roll = rolling()
    roll.start()
    view = roll.finish()
    assert (view.state, view.done, roll.ran) == ("done", 5, names(roll.vms))
    assert (roll.most_out, roll.out, roll.world.alerts()) == (1, [], {})
    steps = [each.step for each in roll.world.history(step="roll_started,turn_done,roll_done")]
    assert steps == ["roll_started", *["turn_done"] * 5, "roll_done"]


def test_it_goes_zone_by_zone_as_planned_and_leaves_a_slot_free():
    roll = rolling(12, "max_unavailable = 4", zones=3)
    [plan] = roll.start()
    roll.finish()
    zone_of = {vm.name: vm.picture.vm.zone for vm in roll.vms}
    assert [zone_of[name] for name in roll.ran] == [each.zone for each in plan.turns]
    assert [each.zone for each in plan.turns] == sorted(zone_of.values())
    assert (plan.at_once, roll.most_out, plan.expected_s) == (3, 3, (1 + 1 + 2 + 2) * 600)


@pytest.mark.parametrize(("zone", "by_fault_domain"), [("", True), ("2", False)])
def test_the_plan_says_whether_it_goes_by_fault_domain(zone, by_fault_domain):
    roll = rolling(0)
    roll.world.scale_set(3, zone=zone, fault_domain="0")
    [plan] = plan_rolls(roll.world.plane, roll.request(runner="runner-1"))
    assert {each.zone for each in plan.turns} == {zone or "0"}
    assert plan.by_fault_domain is by_fault_domain


def test_the_first_vm_goes_alone_and_soaks():
    roll = rolling(10)
    roll.start(soak_s=120)
    roll.until(lambda: roll.turn(roll.vms[0]).state == "soaking")
    began = roll.world.now
    roll.until(lambda: roll.out)
    assert (roll.ran, 115 < roll.world.now - began < 150) == (["web_0"], True)
    roll.finish()
    assert roll.most_out == 2


def test_a_first_vm_that_falls_sick_in_its_soak_halts_the_roll_and_is_taken_out():
    roll = rolling()
    roll.start(soak_s=120)
    first = roll.vms[0]
    roll.until(lambda: roll.turn(first).state == "soaking")
    first.sync(healthy=False)
    roll.step(3)
    first.sync(healthy=True)
    roll.step(60)
    assert (roll.view.state, roll.ran, roll.out) == ("halted", ["web_0"], ["web_0"])


def test_a_bad_patch_reaches_one_vm_and_a_retry_begins_with_it():
    roll = rolling(10)
    roll.failing = set(names(roll.vms))
    roll.start()
    roll.finish()
    roll.step(30)
    assert (roll.view.state, roll.ran, roll.out) == ("halted", ["web_0"], ["web_0"])
    assert list(roll.world.alerts()) == ["roll_halted"]
    assert "exited with status 3" in roll.turn(roll.vms[0]).note
    roll.failing.clear()
    roll.resume()
    assert roll.finish().done == 10
    assert (roll.ran[:2], len(roll.ran), roll.world.alerts()) == (["web_0"] * 2, 11, {})


def test_undrain_returns_a_failed_vm_and_the_roll_goes_on_without_it():
    roll = rolling()
    roll.failing = {"web_1"}
    roll.start()
    roll.finish()
    roll.undrain(roll.vms[1])
    roll.resume()
    view = roll.finish()
    assert (view.done, view.failed, roll.ran, roll.out) == (4, 1, names(roll.vms), [])


def test_a_failed_vm_keeps_its_slot_though_its_drain_keeps_failing():
    roll = rolling()
    roll.failing = {"web_0"}
    roll.start()
    roll.finish()
    [report] = roll.vms[0].picture.events
    assert roll.vms[0].fail(report.event, 3).admission == report.admission


def test_undrain_resolves_the_alert_only_when_the_vm_has_heard():
    roll = rolling()
    roll.failing = {"web_0"}
    roll.start()
    roll.finish()
    roll.cancel()
    roll.undrain(roll.vms[0])
    assert "has not heard" in roll.world.alerts()["stays_out"].facts.cause
    roll.step(10)
    assert (roll.out, roll.world.alerts()) == ([], {})


def test_after_cancel_only_the_failed_vm_stays_out_and_the_next_roll_takes_it_first():
    roll = rolling(10)
    roll.failing = {"web_2"}
    roll.start()
    roll.finish()
    roll.cancel()
    roll.world.wait(1000)
    roll.step(5)
    assert (roll.out, "stays_out" in roll.world.alerts()) == (["web_2"], True)
    roll.failing, roll.ran = set(), []
    roll.start()
    assert (roll.finish().done, roll.ran[0], roll.out) == (10, "web_2", [])


def test_allowed_failures_do_not_stop_other_zones_and_can_be_retried_at_the_end():
    roll = rolling(6, "max_unavailable = 2", zones=3)
    roll.failing = {"web_3"}
    roll.start(max_failures=1)
    view = roll.finish()
    assert (view.state, view.done, view.failed, roll.out) == ("done", 5, 1, ["web_3"])
    roll.failing.clear()
    roll.resume()
    assert (roll.finish().done, roll.out) == (6, [])


def test_three_failed_drains_halt_it_and_the_vm_recovers():
    roll = rolling()
    roll.undrainable = {"web_0"}
    roll.start()
    roll.finish()
    roll.step(5)
    assert (roll.view.state, roll.ran, roll.out) == ("halted", [], [])
    roll.undrainable.clear()
    roll.resume()
    assert roll.finish().done == 5


@pytest.mark.parametrize("stage", ["working", "recovering"])
def test_fifteen_minutes_without_recovery_halt_it(stage):
    roll = rolling()
    roll.start()
    first = roll.vms[0]
    roll.until(lambda: roll.ran)
    if stage == "recovering":
        first.sync(events=(), phase=stage, work=replace(first.picture.work, state="done"))
    else:
        first.sync()
        first.alive = False
    roll.world.wait(840)
    assert roll.view.state == "running"
    roll.world.wait(90)
    assert (roll.view.state, roll.turn(first).is_out) == ("halted", True)


def test_a_reimage_in_mid_task_fails_it_and_the_hold_outlives_that():
    roll = rolling()
    roll.slow = {"web_0"}
    roll.start()
    roll.until(lambda: roll.ran)
    roll.reimage(roll.vms[0])
    roll.step(20)
    assert (roll.view.state, roll.ran, roll.out) == ("halted", ["web_0"], ["web_0"])


@pytest.mark.parametrize("stop", ["pause", "cancel"])
def test_stopping_lets_work_end_and_takes_back_every_other_turn(stop):
    roll = rolling(10)
    roll.slow = {"web_1"}
    roll.start()
    roll.until(lambda: "web_1" in roll.ran and len(roll.ran) > 2)
    getattr(roll, stop)()
    ran = list(roll.ran)
    roll.step(10)
    assert roll.out == ["web_1"]
    roll.slow.clear()
    roll.step(10)
    assert (roll.out, roll.world.group().events) == ([], ())
    assert len(roll.ran) == roll.view.done <= len(ran) + 1


def test_it_covers_the_members_at_its_start_and_skips_those_that_leave():
    roll = rolling()
    roll.start()
    late = roll.world.vm("web_9", "web")
    late.configure(tasks=("patch",))
    roll.vms.append(late)
    roll.vms[3].alive = False
    forget_vm(roll.world.plane, "web_3", None, "ada", force=True)
    view = roll.finish()
    assert (view.done, view.left, view.joined_later, view.total) == (4, 1, 1, 5)
    assert (view.has_succeeded, "web_9" in roll.ran) == (True, False)


@pytest.mark.parametrize(("budget", "position"), [(1, 0), (2, 4)])
def test_a_sick_vm_goes_last_unless_it_holds_up_the_rest(budget, position):
    roll = rolling(5, f"max_unavailable = {budget}")
    sick = roll.vms[2]
    sick.sync(healthy=False)
    roll.world.wait(120)
    roll.start()
    roll.until(lambda: sick.name in roll.ran)
    assert roll.ran.index(sick.name) == position


def test_a_hold_keeps_it_back_unless_it_is_despite_the_hold():
    roll = rolling()
    place_hold(roll.world.plane, "*", 7200, "Sale", "bob")
    assert "waits for a hold" in roll.start()[0].warnings[-1]
    roll.step(20)
    assert (roll.out, "Sale" in roll.turn(roll.vms[0]).note) == ([], True)
    roll.cancel()
    roll.start(despite_hold=True)
    assert roll.finish().done == 5


def test_a_glob_rolls_one_group_after_another_and_a_halt_stops_those_behind():
    world = World()
    api, web = Rolling(world, 2, name="api"), Rolling(world, 2, name="web")
    api.vms += web.vms
    api.failing = {"api_1"}
    api.start(group="prod/*")
    api.finish()
    api.step(20)
    assert (web.view.state, api.ran) == ("queued", ["api_0", "api_1"])
    api.failing.clear()
    api.resume()
    api.until(lambda: web.view.ended_at)
    assert (api.ran[2:], api.most_out) == (["api_1", "web_0", "web_1"], 1)


def test_cancelling_a_globs_first_group_cancels_those_behind_it():
    world = World()
    api, _ = Rolling(world, 2, name="api"), Rolling(world, 2, name="web")
    api.start(group="prod/*")
    assert [each.state for each in api.cancel()] == ["cancelled"] * 2


def test_what_cannot_work_is_refused_before_anything_drains():
    roll = rolling(3)
    with pytest.raises(NotFound):
        roll.start(group="prod/nope")
    roll.vms[1].configure(tasks=())
    with pytest.raises(Clash, match=r"No \[tasks.patch\] is declared on web_1"):
        roll.start()
    roll.vms[1].configure(protocol=1, version="0.1.0")
    assert "too old to take part (0.1.0): web_1" in roll.start()[0].warnings[0]
    with pytest.raises(Clash, match="has a roll already"):
        roll.start()
    assert (roll.finish().skipped, roll.ran) == (1, ["web_0", "web_2"])


def test_a_repeated_start_changes_nothing():
    roll = rolling(3)
    roll.start(id="the-same-id")
    roll.until(lambda: roll.view.done)
    roll.start(id="the-same-id")
    roll.finish()
    assert roll.ran == names(roll.vms)


def test_an_only_member_needs_alone():
    roll = rolling(1)
    for begin in (roll.start, lambda: roll.drain(roll.vms[0])):
        with pytest.raises(Clash, match="--alone"):
            begin()
    roll.start(alone=True)
    assert roll.finish().done == 1


def test_the_plan_warns_of_a_blind_soak_and_a_long_turn_until_it_knows_better():
    roll = rolling(3)
    roll.vms[0].configure(hooks=("drain", "recover"))
    blind, soaks, long = plan_rolls(roll.world.plane, roll.request())[0].warnings
    assert ("checks nothing on web_0" in blind, "two VMs may be out at once" in long) == (
        True,
        True,
    )
    roll.start()
    roll.finish()
    [plan] = plan_rolls(roll.world.plane, roll.request())
    assert (plan.warnings, plan.turn_is_known, plan.turn_s < 60) == ((blind, soaks), True, True)


def test_a_finished_roll_leaves_one_row_for_a_week_and_then_none():
    roll = rolling(3)
    roll.start()
    roll.finish()
    roll.world.wait(1000)
    assert (roll.view.done, roll.view.turns) == (3, ())
    roll.world.now += 7 * 86400
    roll.step()
    with pytest.raises(IndexError):
        assert roll.view


def test_the_leader_goes_last_even_if_leadership_moves_meanwhile():
    roll = rolling(6, "max_unavailable = 2", zones=2)
    roll.vms[0].sync(leader=True)
    assert roll.start()[0].turns[-1].vm == "web_0"
    roll.until(lambda: roll.ran)
    roll.vms[0].sync(leader=False)
    roll.vms[4].sync(leader=True)
    roll.finish()
    assert (roll.ran[0], roll.ran[-1]) == ("web_2", "web_4")


def test_a_retry_that_is_cancelled_before_it_begins_leaves_the_vm_failed_and_alerting():
    roll = rolling()
    roll.failing = {"web_0"}
    roll.start()
    roll.finish()
    place_hold(roll.world.plane, "*", 7200, "Sale", "bob")
    roll.resume()
    roll.step(5)
    [view] = roll.cancel()
    assert (view.failed, roll.ran, list(roll.world.alerts())) == (1, ["web_0"], ["stays_out"])


def test_work_from_before_a_resume_does_not_prove_what_was_mended():
    roll = rolling(10, "max_unavailable = 4")
    roll.failing, roll.slow = {"web_1"}, {"web_2"}
    roll.start()
    roll.finish()
    roll.step(5)
    roll.failing, roll.ran = set(), []
    roll.resume()
    roll.slow = {"web_1"}
    roll.step(20)
    assert (roll.turn(roll.vms[2]).state, roll.ran) == ("done", ["web_1"])
    roll.slow.clear()
    assert roll.finish().done == 10


def given_up_on_in_mid_task():
    roll = rolling()
    roll.slow, vm = {"web_0"}, roll.vms[0]
    roll.start()
    roll.until(lambda: roll.ran)
    roll.step()
    vm.alive = False
    roll.world.wait(1000)
    assert roll.view.state == "halted"
    vm.alive = True
    roll.step(3)
    return roll, vm


def test_a_retry_waits_for_a_task_that_was_given_up_on_and_still_runs():
    roll, vm = given_up_on_in_mid_task()
    roll.resume()
    roll.step(5)
    assert (roll.turn(vm).state, roll.ran) == ("called", ["web_0"])
    roll.slow.clear()
    vm.sync(work=replace(vm.picture.work, state="done"))
    assert roll.finish().done == 5


def test_a_vm_that_ends_an_earlier_attempt_during_a_retry_is_not_lost_to_the_roll():
    roll, vm = given_up_on_in_mid_task()
    work = vm.picture.work
    vm.sync(work=replace(work, state="rebooting"))
    roll.resume()
    assert roll.turn(vm).attempt == 2
    vm.sync(events=(), phase="serving", work=replace(work, state="done", run=""))
    roll.slow.clear()
    roll.step(10)
    assert (roll.view.state, roll.out) == ("halted", ["web_0"])
    roll.resume()
    assert roll.finish().done == 5


def test_a_first_vm_that_leaves_in_its_turn_halts_the_roll():
    """A scale set's automatic repair replaces a VM that a bad patch has killed."""
    roll = rolling()
    roll.slow = {"web_0"}
    roll.start()
    roll.until(lambda: roll.ran)
    roll.vms[0].alive = False
    roll.step(60)
    forget_vm(roll.world.plane, "web_0", None, "ada")
    roll.step(20)
    assert (roll.view.state, roll.ran) == ("halted", ["web_0"])
    assert list(roll.world.alerts()) == ["roll_halted"]
    roll.resume()
    view = roll.finish()
    assert (view.done, view.failed, roll.world.alerts()) == (4, 1, {})
