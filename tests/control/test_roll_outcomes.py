"""Every VM's true outcome, in the roll's own counts and in the evidence from history."""

from dataclasses import replace

import pytest

from forewarn_contract.interruptions.evidence import evidence_of
from forewarn_contract.interruptions.rolls import change_of, stories_in
from forewarn_contract.records import Record
from forewarn_contract.refusals import Clash
from forewarn_contract.rolls import CommandResult
from forewarn_control.services.holds import place_hold
from forewarn_control.services.operations import forget_vm
from tests.rigs.plane.rolls import HOOKS, Rolling
from tests.rigs.plane.world import World


def rolling(size=4, policy="", **shape):
    return Rolling(World(f"[defaults]\n{policy}"), size, **shape)


def evidence(roll, change="CHG1"):
    stories = stories_in(roll.world.history())
    found = evidence_of(change, [each for each in stories if change_of(each.first) == change])
    return {each.vm: each for each in found.vms}


def outcomes(roll):
    """From history. The latest roll's own rows must agree."""
    told = {name: each.outcome for name, each in evidence(roll).items()}
    assert told == {each.vm: each.outcome for each in roll.view.turns}
    return " ".join(told.values())


def joiner(roll, name, healthy=True):
    vm = roll.world.vm(name, "web")
    vm.picture = replace(vm.picture, healthy=healthy)
    vm.configure(hooks=HOOKS, tasks=("patch",))
    roll.vms.append(vm)
    return vm


def halted(**options):
    roll = rolling(**options)
    roll.failing = {"web_1"}
    roll.start()
    roll.finish()
    return roll


def test_a_failed_vm_that_is_returned_stays_failed():
    roll = halted()
    roll.undrain(roll.vms[1], actor="bob")
    roll.resume()
    view = roll.finish()
    assert (outcomes(roll), view.has_succeeded) == ("done failed done done", False)
    deeds = {name: [d.actor for d in each.stepped_in] for name, each in evidence(roll).items()}
    assert deeds == {"web_0": [], "web_1": ["bob", "ada"], "web_2": ["ada"], "web_3": ["ada"]}


def test_a_retry_adds_an_attempt_and_rewrites_none():
    roll = halted()
    [first] = evidence(roll)["web_1"].attempts
    roll.failing.clear()
    roll.resume()
    roll.finish()
    failed, done = evidence(roll)["web_1"].attempts
    assert (failed, failed.outcome, done.outcome) == (first, "failed", "done")
    assert failed.started_at < failed.ended_at < done.started_at < done.ended_at
    assert outcomes(roll) == "done done done done"


@pytest.mark.parametrize("end", ["cancel", "leave", "undrain"])
def test_a_failed_vm_whose_retry_never_comes_stays_failed(end):
    roll = halted()
    place_hold(roll.world.plane, "*", 7200, "Sale", "bob")
    roll.resume()
    if end == "leave":
        roll.vms[1].alive = False
        forget_vm(roll.world.plane, "web_1", None, "ada", force=True)
    elif end == "undrain":
        roll.undrain(roll.vms[1])
    roll.cancel()
    assert outcomes(roll) == "done failed not_reached not_reached"


def test_a_failed_drain_is_an_attempt_that_never_began():
    roll = rolling(2)
    roll.undrainable = {"web_0"}
    roll.start()
    roll.finish()
    [attempt] = evidence(roll)["web_0"].attempts
    assert (attempt.started_at, attempt.problem) == (None, "The drain failed three times.")


@pytest.mark.parametrize(("joins", "outcome"), [(True, "done"), (False, "skipped")])
def test_a_vm_that_is_not_yet_healthy_gets_its_turn_if_it_joins_in_time(joins, outcome):
    roll = rolling(2)
    late = joiner(roll, "web_2", healthy=False)
    assert any("Not yet healthy" in each for each in roll.start()[0].warnings)
    roll.until(lambda: roll.ran)
    late.sync(healthy=joins)
    assert (roll.finish().has_succeeded, outcomes(roll)) == (joins, f"done done {outcome}")


def test_vms_that_come_and_go_are_named_and_fail_nothing():
    roll = rolling(3)
    roll.start()
    joiner(roll, "web_3")
    roll.vms[2].alive = False
    forget_vm(roll.world.plane, "web_2", None, "ada", force=True)
    assert (roll.finish().has_succeeded, outcomes(roll)) == (True, "done done left joined_later")


def test_a_vm_that_leaves_and_comes_back_gets_its_turn():
    roll = rolling(3)
    roll.start()
    roll.vms[2].sync(retiring=True)
    roll.until(lambda: roll.view.left)
    roll.vms[2].sync(retiring=False)
    roll.finish()
    assert outcomes(roll) == "done done done"


@pytest.mark.parametrize(("size", "slots", "ran"), [(4, 1, 2), (5, 2, 3), (9, 3, 3)])
def test_it_halts_when_failures_fill_the_budget(size, slots, ran):
    roll = rolling(size, f"max_unavailable = {slots}")
    roll.failing = {vm.name for vm in roll.vms[1:]}
    roll.start(max_failures=9)
    view = roll.finish()
    assert (view.state, len(roll.ran), "no more VMs out" in view.note) == ("halted", ran, True)
    assert "roll_halted" in roll.world.alerts()
    roll.failing.clear()
    roll.resume()
    assert roll.finish().has_succeeded


def test_it_halts_when_a_failure_leaves_only_one_vm_serving():
    roll = rolling(2, "max_unavailable = 2")
    roll.failing = {"web_0"}
    roll.start(max_failures=1)
    assert (roll.finish().state, roll.ran) == ("halted", ["web_0"])


@pytest.mark.parametrize(
    ("facts", "soaks"),
    [
        ({"hooks": HOOKS}, 1),
        ({"hooks": HOOKS[:3], "driver": "web"}, 1),
        ({"hooks": HOOKS[:3]}, 3),
    ],
)
def test_with_no_ready_hook_each_vm_soaks_before_the_next_drains(facts, soaks):
    roll, soaked = rolling(3), set()
    for vm in roll.vms:
        vm.configure(**facts)
    [plan] = roll.start(soak_s=60)
    assert any("each VM soaks for 1m" in each for each in plan.warnings) == (soaks == 3)
    while not roll.view.ended_at:
        roll.step()
        soaking = {each.vm for each in roll.view.turns if each.state == "soaking"}
        assert not (soaking and roll.out)
        soaked |= soaking
    assert (len(soaked), plan.expected_s) == (soaks, 3 * 600 + soaks * 60)


def test_no_zone_begins_while_another_soaks():
    roll = rolling(8, "max_unavailable = 2", zones=2)
    for vm in roll.vms:
        vm.configure(hooks=HOOKS[:3])
    roll.start(soak_s=30)
    most = 0
    while not roll.view.ended_at:
        roll.step()
        going = [each for each in roll.view.turns if each.is_out or each.state == "soaking"]
        assert len({each.zone for each in going}) <= 1
        most = max(most, len(going))
    assert most == 2


def test_despite_hold_waits_for_a_strict_hold_and_says_so():
    roll = rolling()
    place_hold(roll.world.plane, "*", 7200, "Sale", "bob", strict=True)
    assert "even with --despite-hold" in roll.start(despite_hold=True)[0].warnings[-1]
    roll.step(20)
    assert roll.out == []


def test_every_record_of_a_roll_has_its_reason_and_a_drain_beside_it_has_none():
    roll = rolling(3, "max_unavailable = 2")
    roll.start(despite_no=True)
    drain = roll.drain(roll.vms[2], despite_no=True).turn.event_id
    roll.until(lambda: roll.view.done == 2)
    roll.undrain(roll.vms[2])
    roll.finish()
    records = [each for each in roll.world.history() if each.event_id or "roll" in each.step]
    assert {(each.event_id == drain, each.change) for each in records} == {
        (False, "CHG1"),
        (True, ""),
    }
    passed = [each.step for each in records if "whatever `can_spare` says" in each.message]
    assert passed == ["roll_started", "operator_drain"]
    assert [len(each.attempts) for each in evidence(roll).values()] == [1, 1, 1]


def test_a_commands_last_line_and_the_reboot_that_it_caused_are_kept():
    roll = rolling(2)
    roll.start(runner="runner-1")
    vm = roll.vms[0]
    roll.until(lambda: roll.turn(vm).is_ready)
    vm.sync(work=replace(vm.picture.work, run="boot-1/1"))
    [job] = roll.work()
    vm.sync(work=replace(vm.picture.work, run="boot-1/2"))
    roll.step()
    assert not evidence(roll)["web_0"].rebooted
    vm.sync(work=replace(vm.picture.work, run="boot-2/3"))
    roll.work(CommandResult(event_id=job.event_id, attempt=1, note="7 patches"))
    row = evidence(roll)["web_0"]
    assert (row.rebooted, row.last_line) == (True, "7 patches")


def test_a_change_of_several_rolls_has_one_row_for_each_vm():
    roll = halted()
    roll.cancel()
    roll.failing.clear()
    roll.step()
    roll.start()
    roll.until(lambda: roll.view.done)
    roll.cancel()
    roll.finish()
    rows = evidence(roll)
    assert [each.outcome for each in rows.values()] == ["done", "done", *["not_reached"] * 2]
    assert [each.outcome for each in rows["web_1"].attempts] == ["failed", "done"]


def test_other_work_under_the_same_change_does_not_hide_a_failure():
    roll = halted()
    roll.cancel()
    roll.failing.clear()
    for vm in roll.vms:
        vm.configure(tasks=("patch", "restart"))
    roll.step()
    roll.start(task="restart")
    assert roll.finish().has_succeeded
    assert evidence(roll)["web_1"].outcome == "failed"


def test_other_work_under_the_same_change_does_not_hide_a_vm_that_missed_the_patch():
    roll = rolling(2)
    roll.start()
    joiner(roll, "web_2")
    roll.finish()
    for vm in roll.vms:
        vm.configure(tasks=("patch", "restart"))
    roll.step()
    roll.start(task="restart")
    assert roll.finish().done == 3
    assert evidence(roll)["web_2"].outcome == "joined_later"


def test_resuming_a_finished_roll_with_nothing_to_retry_rewrites_nothing():
    roll = halted()
    roll.undrain(roll.vms[1])
    roll.resume()
    before = roll.finish(), evidence(roll)
    joiner(roll, "web_4")
    roll.resume()
    roll.step(3)
    assert (roll.view, evidence(roll)) == before


def test_a_new_roll_in_a_globs_finished_group_does_not_stop_the_next_group(monkeypatch):
    web = rolling(2)
    api = Rolling(web.world, 2, name="api")
    api.start(group="prod/*")
    with monkeypatch.context() as patched:
        patched.setattr(web.world, "sweep", lambda: None)
        api.finish()
    assert web.view.state == "queued"
    api.start()
    assert web.finish().has_succeeded


@pytest.mark.parametrize("work", ["command", "drain"])
def test_a_vm_at_work_cannot_be_forgotten_back_into_service(work):
    roll = rolling()
    if work == "command":
        roll.start(runner="runner-1")
        roll.until(roll.work)
    else:
        roll.drain(roll.vms[0])
        roll.step(10)
    with pytest.raises(Clash, match="drained for work"):
        forget_vm(roll.world.plane, "web_0", None, "bob", force=True)
    roll.step(5)
    assert roll.out == ["web_0"]


def test_the_history_of_a_0_2_0_roll_gives_true_outcomes():
    steps = [
        ("roll_started", "", "ada began to roll the task patch over 3 VMs: CHG1: web tier"),
        ("work_ordered", "a", ""),
        ("turn_failed", "a", "The task exited with status 3."),
        ("turn_skipped", "a", "Its turn did not succeed, and ada returned a to service."),
        ("turn_skipped", "b", "b has left the group."),
        ("operator_drain", "d", ""),
        ("work_ordered", "d", ""),
        ("work_ordered", "c", ""),
        ("turn_done", "c", ""),
    ]
    usual = {"group": "prod/web", "reason": "skipped", "actor": "ada", "policy_version": 1}
    [story] = stories_in(
        Record(time=time, step=step, vm=vm, vm_id=vm, event_id=vm, message=message, **usual)
        for time, (step, vm, message) in enumerate(steps)
    )
    told = {each.vm: each.outcome for each in evidence_of("", [story]).vms}
    assert change_of(story.first) == "CHG1: web tier"
    assert told == {"a": "failed", "b": "left", "c": "done"}


def awaiting_reboot():
    """A strict hold keeps the reboot from being released."""
    roll = rolling()
    roll.slow, vm = {"web_0"}, roll.vms[0]
    roll.start()
    roll.until(lambda: roll.ran)
    roll.step()
    place_hold(roll.world.plane, "*", 7200, "Sale", "bob", strict=True)
    vm.sync(work=replace(vm.picture.work, state="awaits_reboot"))
    roll.step(2)
    return roll, vm


def test_a_vm_whose_reboot_is_not_released_says_why_and_can_be_returned():
    roll, vm = awaiting_reboot()
    assert roll.turn(vm).note.startswith("The reboot is waiting. Held by bob")
    roll.undrain(vm)
    roll.step(3)
    assert (roll.out, outcomes(roll).split()[0]) == ([], "failed")


def test_a_reboot_of_azures_that_is_due_goes_ahead_for_a_task_that_awaits_its_own():
    roll = rolling()
    roll.slow, vm = {"web_0"}, roll.vms[0]
    roll.start()
    roll.until(lambda: roll.ran)
    reboot = roll.world.event("Reboot", vm, due_in=60)
    vm.report(reboot, drain="done", forced=True)
    roll.step(5)
    assert vm.decision(reboot).approval is None
    vm.sync(work=replace(vm.picture.work, state="awaits_reboot"))
    roll.step()
    vm.report(reboot, drain="done", forced=True, admission=vm.decision(reboot).admission)
    roll.step(4)
    assert vm.decision(reboot).approval


def shared_drain():
    roll = rolling()
    roll.drain(roll.vms[0])
    roll.until(lambda: roll.out)
    return roll, roll.vms[0], roll.drain(roll.vms[0], actor="bob", reason="fsck")


def test_a_drain_lasts_until_each_person_has_ended_theirs():
    roll, vm, second = shared_drain()
    assert list(map(str, second.drainers)) == ["ada (disk check)", "bob (fsck)"]
    assert [each.actor for each in roll.world.history(step="operator_drain")] == ["ada", "bob"]
    roll.undrain(vm)
    roll.undrain(vm, id=second.drainers[1].id)
    with pytest.raises(Clash, match=r"drained for bob \(fsck\)"):
        roll.undrain(vm)
    roll.step(5)
    assert (roll.out, vm.answer.turn.event.description) == (["web_0"], "bob (fsck)")
    roll.undrain(vm, actor="bob")
    roll.until(lambda: not roll.out)


def test_force_ends_other_peoples_drains_on_the_record():
    roll, vm, _ = shared_drain()
    roll.undrain(vm, force=True)
    roll.until(lambda: not roll.out)
    [record] = roll.world.history(step="operator_undrain")
    assert (
        record.message
        == "ada returned web_0 to service. That ends the drain requested by bob (fsck)."
    )


@pytest.mark.parametrize("withdrawn", [False, True])
def test_one_persons_alone_ends_with_their_drain(withdrawn):
    roll = rolling(2, "max_unavailable = 2")
    roll.drain(roll.vms[1])
    roll.until(lambda: roll.out)
    place_hold(roll.world.plane, "*", 60, "Sale", "eve")
    roll.drain(roll.vms[0])
    roll.drain(roll.vms[0], actor="bob", alone=True)
    if withdrawn:
        roll.undrain(roll.vms[0], actor="bob")
    roll.step(30)
    assert ("web_0" in roll.out) != withdrawn


@pytest.mark.parametrize("withdrawn", [False, True])
def test_one_persons_despite_no_ends_with_their_drain(withdrawn):
    roll = rolling()
    for vm in roll.vms:
        vm.configure(hooks=(*HOOKS, "can_spare"), has_own_can_spare=True)
    place_hold(roll.world.plane, "*", 60, "Sale", "eve")
    roll.drain(roll.vms[0])
    roll.drain(roll.vms[0], actor="bob", despite_no=True)
    if withdrawn:
        roll.undrain(roll.vms[0], actor="bob")
    roll.step(30)
    assert bool(roll.world.history(step="work_ordered")) != withdrawn
