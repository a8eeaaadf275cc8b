import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from forewarn_agent.config.loading import Config, TrafficConfig
from forewarn_agent.lifecycle import FlagChecked
from tests.rigs.lifecycle import Story, event
from tests.rigs.processes.waiting import eventually

REBOOT = event()
AGENT_WHOSE_FLAG_CAN_FREEZE = """
import os, sys, time
from forewarn_agent.commands import cli
from forewarn_agent.system import system
def create_flag(*given, create=system.create_flag):
    while os.path.exists(sys.argv[1]):
        time.sleep(0.01)
    create(*given)
system.create_flag = create_flag
sys.exit(cli.main(sys.argv[sys.argv.index("run"):]))
"""


def admitted():
    vm = Story(wait_s=10)
    vm.settings = replace(vm.settings, has_flag_file=True)
    vm.restart()
    vm.tell(FlagChecked(drained=False))
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    return vm


def test_the_wait_starts_when_the_flag_is_there_and_service_returns_when_it_has_gone():
    vm = admitted()
    vm.wait(4)
    vm.tell(FlagChecked())
    vm.wait(9)
    assert vm.busy == []
    vm.wait(1)
    vm.finish("drain")
    vm.poll()
    vm.finish("recover")
    vm.tell(FlagChecked())
    vm.wait(60)
    assert (vm.phase, vm.picture.healthy, "recovered" in vm.steps) == ("rejoining", False, False)
    vm.tell(FlagChecked(drained=False))
    assert (vm.phase, vm.picture.healthy, vm.steps[-1]) == ("serving", True, "recovered")


def test_on_a_frozen_disk_the_hook_runs_and_the_approval_waits_for_the_load_balancer():
    vm = admitted()
    vm.wait(10)
    vm.finish("drain")
    vm.approve(REBOOT)
    assert (vm.picture.events[0].drain, vm.reasons("drain_failed")) == ("failed", ["flag_file"])
    vm.tell(FlagChecked())
    vm.wait(9)
    assert vm.approvals == []
    vm.wait(1)
    assert vm.approvals == ["E1"]


def test_a_frozen_flag_holds_up_neither_the_polls_nor_a_preempt(rig):
    frozen, ran = rig.directory / "frozen", rig.directory / "ran"
    frozen.touch()
    rig.configure(hooks={"drain": ["touch", str(ran)]}, traffic={"flag_file": rig.flag})
    rig.start(sys.executable, "-c", AGENT_WHOSE_FLAG_CAN_FREEZE, str(frozen))
    rig.schedule("Reboot")
    rig.wait_for("drain_started")
    rig.wait_for_polls(5)
    rig.schedule("Preempt")
    eventually(ran.exists, "the drain runs")
    assert not rig.flag.exists()
    frozen.unlink()
    eventually(rig.flag.exists, "the flag is made")


def test_a_persons_flag_outlasts_a_drain_and_restarts_and_the_vm_counts_as_out(rig):
    rig.configure(traffic={"flag_file": rig.flag, "wait_s": 0})
    rig.flag.touch()
    rig.start()
    eventually(lambda: rig.pictures and not rig.pictures[-1].healthy, "it counts as out")
    reboot = rig.schedule("Reboot")
    rig.wait_for("approval_sent")
    rig.stop()
    rig.imds.finish(reboot.id)
    rig.start()
    eventually(lambda: rig.pictures[-1].phase == "rejoining", "it has recovered")
    rig.wait_for_polls(5)
    assert (rig.flag.exists(), rig.pictures[-1].healthy) == (True, False)
    assert "did not make the flag file" in json.loads(rig.calls[-1].body)["failing_check"]
    rig.flag.unlink()
    rig.wait_for("recovered")


@pytest.mark.parametrize("change", ["the state is lost", "0.1.0 made the flag"])
def test_the_agent_knows_its_own_flag(rig, change):
    rig.configure(traffic={"flag_file": rig.flag, "wait_s": 0})
    reboot = rig.schedule("Reboot")
    rig.start()
    rig.wait_for("approval_sent")
    rig.stop()
    rig.imds.finish(reboot.id)
    if change == "the state is lost":
        (rig.state_dir / "state.json").unlink()
    else:
        rig.flag.write_text("")
    rig.start()
    eventually(lambda: not rig.flag.exists(), "the flag has gone")


@pytest.mark.parametrize("folder", ["/run/app", "/var/run", "/dev/shm", "/tmp", "/var/lib/app"])
def test_a_flag_that_a_boot_would_remove_is_refused(folder):
    config = Config(file=Path("agent.toml"), traffic=TrafficConfig(flag_file=Path(folder, "out")))
    assert ("a boot would remove it" in config.flag_problem) == (folder != "/var/lib/app")
