"""The harness itself: Azure's events really strike, and no process is left behind."""

import math
import subprocess
import sys
import tomllib

import psutil
import pytest

from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import Fleet, Impact, Power, Program
from tests.rigs.processes.waiting import eventually, is_dead

NOWHERE = "http://127.0.0.1:9"
# Like the agent, it gives its child a session of its own.
PARENT = [
    sys.executable,
    "-c",
    "import subprocess; subprocess.run(['sleep', '600'], start_new_session=True)",
]


def family_of(pid):
    parent = psutil.Process(pid)
    eventually(lambda: [c for c in parent.children() if c.name() == "sleep"], "its child runs")
    return [parent, *parent.children()]


def all_dead(processes):
    return all(map(is_dead, processes))


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path, NOWHERE) as fleet:
        yield fleet


def add(fleet, vm):
    workload = Program(["sleep", "600"], fleet.directory / "workload.log")
    machine = fleet.add(vm, workload=workload, watcher=lambda machine: PARENT)
    return machine, [*family_of(machine.agent.pid), psutil.Process(workload.pid)]


@pytest.mark.parametrize("type", ["Reboot", "Redeploy"])
def test_a_reboot_kills_everything_on_the_named_vm_and_boots_it_anew(fleet, type):
    machine, processes = add(fleet, Vm.uniform("web", 1))
    _, neighbours = add(fleet, Vm.uniform("web", 10))
    _, namesakes = add(fleet, Vm.uniform("web", 1, resource_group="other"))
    boot_id_file = machine.config["testing"]["boot_id_file"]
    first_boot = boot_id_file.read_text()
    fleet.start(fleet.schedule(type, machine))
    eventually(lambda: machine.boots == 2 and all_dead(processes), "it has rebooted")
    assert machine.agent.pid and boot_id_file.read_text() != first_boot
    assert not any(map(is_dead, neighbours + namesakes))


def test_a_freeze_pauses_everything_on_the_vm(fleet):
    machine, processes = add(fleet, Vm("db"))
    fleet.schedule("Freeze", machine, notice_s=0, impact=Impact(down_s=math.inf))
    eventually(lambda: machine.power is Power.PAUSED, "Azure has paused it")
    eventually(lambda: {p.status() for p in processes} == {"stopped"}, "all are paused")
    machine.resume()
    eventually(lambda: {p.status() for p in processes} == {"sleeping"}, "all run again")
    assert machine.boots == 1


@pytest.mark.parametrize("type", ["Preempt", "Terminate"])
def test_an_ended_vm_stays_down_until_it_is_revived(fleet, type):
    machine, processes = add(fleet, Vm.uniform("web", 0))
    fleet.schedule(type, machine, notice_s=0)
    eventually(lambda: machine.power is Power.ENDED and all_dead(processes), "it has ended")
    machine.boot()
    assert machine.agent.pid is None
    machine.revive()
    assert machine.agent.pid


def test_closing_ends_even_the_orphans_of_a_crashed_agent(fleet):
    machine, processes = add(fleet, Vm("db"))
    machine.agent.crash()
    assert [is_dead(process) for process in processes] == [True, False, False]
    fleet.close()
    eventually(lambda: all_dead(processes), "all are dead")


def test_a_harness_that_is_killed_leaves_nothing_behind(tmp_path):
    script = f"""
from pathlib import Path
from forewarn_sim.fleet import Program
program = Program({PARENT}, Path("log"))
program.start()
print(program.pid, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as harness:
        family_of(int(harness.stdout.readline()))
        processes = psutil.Process(harness.pid).children(recursive=True)
        harness.kill()
    eventually(lambda: all_dead(processes), "all are dead")


def test_no_config_can_point_an_agent_away_from_the_fake(fleet):
    theirs = {"imds_url": NOWHERE, "state_dir": "/nowhere", "hooks": {"drain": ['a "b"\\ü😀']}}
    machine = fleet.add(Vm("db"), theirs, boot=False)
    written = tomllib.loads(machine.config_file.read_text())
    assert written["imds_url"] == machine.endpoint.url
    assert written["state_dir"] == str(machine.state_dir)
    assert written["hooks"] == theirs["hooks"]
