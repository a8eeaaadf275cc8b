"""Enroll, drill and unenroll, with the packaged agent and the app as it is deployed."""

import io
import json
import math
import subprocess
import sys
import zipfile
from pathlib import Path
from uuid import uuid4

import pytest

from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import Fleet
from forewarn_sim.fleet.machine import merged
from tests.rigs.http.cli import Cli, flat
from tests.rigs.http.deployed import Cloud, running_app
from tests.rigs.http.estate import config_in, deployed_gallery
from tests.rigs.http.fake_azure.arm_model import new_guid
from tests.rigs.processes.site import AGENT_TIMINGS, polls_since
from tests.rigs.processes.waiting import eventually

pytestmark = pytest.mark.system

POLICY = "[defaults]\nmin_available = 1\nheartbeat_s = 1\n"


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with (
        Cloud(tmp_path_factory.mktemp("cloud")) as cloud,
        running_app(tmp_path_factory.mktemp("app"), cloud.environment) as app,
    ):
        cloud.app = app
        cloud.operator = cloud.entra.token(new_guid(), user="sre@x.test", roles=["Operator"])
        assert app.call("POST", "/api/v1/policy/apply", cloud.operator, json={"text": POLICY}).ok
        yield cloud


class Running:
    """Two VMs whose guests run the agent that they are sent, and whose restarts are events."""

    def __init__(self, cloud, fleet, directory, flexible):
        self.fleet, self.directory, self.machines = fleet, directory, {}
        self.cli = Cli(cloud.app.url)
        group = uuid4().hex[:8]
        self.name = f"{group}/web"
        listing = f"/api/v1/members?group={self.name}"
        self.members = lambda: cloud.app.call("GET", listing, cloud.operator).json()
        scale_set = cloud.arm.add_scale_set(group, "web", flexible=flexible)
        self.vms = [cloud.arm.add_instance(scale_set, f"web_{n}" * flexible) for n in range(2)]
        cloud.arm.writes.run_in_guest = self._run
        cloud.arm.writes.restart_guest = self._restart

    def enroll(self):
        """Each hook logs its calls, and fails while there is a file named for it."""
        hooks = "".join(
            f'{hook} = ["/bin/sh", "-c", "echo {hook} >>{self.directory}/calls; '
            f'test ! -e {self.directory}/{hook}.fail"]\n'
            for hook in ("drain", "recover", "ready")
        )
        (self.directory / "config").mkdir()
        (self.directory / "config/agent.toml").write_text(f"[hooks]\n{hooks}")
        self.cli("enroll", self.name, "--config", self.directory / "config", "--yes")

    def _run(self, vm, action, command, package):
        if action == "remove":
            machine = self.machines[vm]
            done = subprocess.run(machine.agent_command("retire"))
            machine.end()
            return done.returncode
        unpacked = self.directory / f"package-{vm.name}"
        zipfile.ZipFile(io.BytesIO(package)).extractall(unpacked)
        known = Vm(
            vm.name,
            resource_group=vm.resource_group,
            subscription_id=vm.id.split("/")[2],
            vm_id=vm.vm_id,
            scale_set="web",
            instance_id=None if vm.scale_set.flexible else int(vm.instance_id),
        )
        self.machines[vm] = self.fleet.add(
            known,
            merged(config_in(package), {"testing": AGENT_TIMINGS}),
            # With -S it finds nothing but what the package holds.
            watcher=lambda m: [sys.executable, "-S", unpacked / "lib", *m.agent_command("run")[3:]],
        )
        return 0

    def _restart(self, vm):
        machine = self.machines[vm]
        event = self.fleet.schedule("Reboot", machine, source="User", started_for_s=math.inf)
        eventually(lambda: machine.boots == 2 or self.fleet._closing.is_set(), "the VM has booted")
        if machine.boots == 2:
            eventually(lambda: polls_since(machine, machine.booted_at) > 1, "it sees the event")
            self.fleet.finish(event)


@pytest.fixture
def running(cloud, tmp_path, monkeypatch, request):
    arm, app = cloud.arm, cloud.app
    tokens = {
        arm.url: cloud.entra.token(new_guid(), resource=arm.url),
        cloud.entra.audience: cloud.operator,
    }
    trust = {"REQUESTS_CA_BUNDLE": app.ca_file}
    arm.galleries.documents.clear()
    with (
        deployed_gallery(arm, cloud.authority, app.url, tmp_path, monkeypatch, tokens),
        Fleet(tmp_path, "", environment=trust, issuer=cloud.vm_token, rate_limit=False) as fleet,
    ):
        both = tmp_path / "authorities.pem"
        both.write_text(cloud.authority.ca_file.read_text() + Path(app.ca_file).read_text())
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(both))
        monkeypatch.setenv("FOREWARN_AUDIENCE", cloud.entra.audience)
        running = Running(cloud, fleet, tmp_path, getattr(request, "param", False))
        running.enroll()
        yield running


@pytest.mark.parametrize("running", [False, True], ids=["uniform", "flexible"], indirect=True)
def test_a_running_set_is_enrolled_proven_and_released(running):
    first, second = (running.machines[vm] for vm in running.vms)
    assert [vm.restarts for vm in running.vms] == [0, 0]

    report = running.cli.json("drill", running.name, "--vm", "WEB_1", "--yes")
    steps = ["notice", "slot", "drain", "approval", "boot", "recovery"]
    assert [(each["step"], each["ok"]) for each in report["steps"]] == [(s, True) for s in steps]
    assert (report["ok"], first.boots, second.boots) == (True, 1, 2)
    calls = (running.directory / "calls").read_text().split()
    assert "ready" in calls[calls.index("recover", calls.index("drain")) :]
    azure = report["azure"]
    assert (azure["event"]["source"], azure["target"]) == (
        "User",
        "Flexible" if running.vms[0].scale_set.flexible else "Uniform",
    )
    assert azure["after_s"]["seen"] <= azure["after_s"]["gone"] < azure["after_s"]["not_before"]
    assert not any(name in json.dumps(azure) for name in (*running.name.split("/"), "4000-8000"))

    running.cli("unenroll", running.name, "--yes")
    assert running.members() == []


def test_a_drain_that_fails_is_the_step_that_is_named(running):
    (running.directory / "drain.fail").touch()
    lines = running.cli.out("drill", running.name, "--yes", code=1).splitlines()
    assert [line.split()[:2] for line in lines[:3]] == [
        ["ok", "notice"],
        ["ok", "slot"],
        ["failed", "drain"],
    ]
    assert "Azure will still restart the VM. forewarn explain" in flat("\n".join(lines))
    assert "Nothing was restarted" in running.cli.error("drill", running.name, "--yes")
