"""What people do on the VM: patch it, and take it out of its group."""

import subprocess

from forewarn_sim.fleet import Program
from tests.rigs.processes.site import calls, is_out_of_traffic
from tests.rigs.processes.waiting import eventually


def run(machine, *words):
    return subprocess.run(machine.agent_command(*words), capture_output=True, text=True)


def test_own_maintenance_keeps_its_slot_across_a_reboot_until_it_is_ended(site):
    patched, waiting = site.boot(2, "patched")
    assert run(patched, "maintenance", "begin").returncode == 0
    assert is_out_of_traffic(patched) and len(calls(patched, "drain", "done")) == 1

    event = site.schedule("Reboot", waiting)
    patched.power_off()
    patched.boot()
    site.wait_for("waiting", waiting, event, "budget_full")
    site.settle(patched, waiting)
    assert is_out_of_traffic(patched)
    assert calls(patched, "recover") == calls(waiting, "drain") == []

    assert run(patched, "maintenance", "end").returncode == 0
    site.see_through(event, waiting)
    assert not is_out_of_traffic(patched)
    assert {approval.event_id for approval in patched.imds.approvals} == {event.id}


def test_own_maintenance_waits_for_a_slot_or_gives_up_undrained(site):
    busy, patched = site.boot(2, "patched")
    event = site.schedule("Reboot", busy, ignores_approval=True)
    site.wait_for("admitted", busy, event)
    assert run(patched, "maintenance", "begin", "--wait", "1s").returncode == 1
    site.wait_for("gone", patched)

    begin = Program(patched.agent_command("maintenance", "begin"), site.directory / "begin.log")
    begin.start()
    eventually(lambda: site.steps(patched).count("seen") == 2, "it has asked again")
    site.settle(patched)
    assert begin.pid and calls(patched, "drain") == []
    site.cancel(event)
    eventually(lambda: begin.pid is None, "the command returns")
    assert begin.exit_code == 0 and is_out_of_traffic(patched)


def test_a_groups_only_member_is_refused_until_it_says_alone(site):
    (vm,) = site.boot(1)
    refused = run(vm, "maintenance", "begin")
    assert refused.returncode == 1 and calls(vm, "drain") == []
    assert "forewarn-group" in refused.stderr and "--alone" in refused.stderr
    assert run(vm, "maintenance", "begin", "--alone").returncode == 0


def test_a_retired_vm_leaves_its_group_and_takes_nothing_from_the_budget(site):
    retired, vm, _ = site.boot(3)
    assert run(retired, "retire").returncode == 0
    retired.power_off()
    site.wait_for("left", retired, reason="retired")
    assert site.budget() == (2, [])
    site.see_through(site.schedule("Reboot", vm), vm)
