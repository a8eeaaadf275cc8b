"""Follows docs/guides/web-scale-set.md, with real agents in front of a stand-in application."""

import math
import random
import shlex
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from forewarn_cli.estate.config import as_toml
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.serving import Authority, LoopbackServer, Response
from forewarn_sim.fleet import ControlProcess, Fleet
from forewarn_sim.fleet.machine import merged
from tests.rigs.guides import CONTROL_URL, last_paragraph, save_context
from tests.rigs.http.cli import Cli
from tests.rigs.http.estate import config_in, deployed_gallery
from tests.rigs.http.fake_azure.arm import FakeArm
from tests.rigs.http.fake_azure.arm_balancing import run_az
from tests.rigs.manual import Page
from tests.rigs.processes.site import AGENT_TIMINGS, CONTROL_TIMINGS, polls_since
from tests.rigs.processes.waiting import eventually


class Web:
    """Each VM answers the probe on a loopback address of its own. They share the application."""

    def __init__(self, arm, fleet, control, app):
        self.arm, self.fleet, self.app, self.cli = arm, fleet, app, Cli(control.url)
        self.machines, self.probed_at_reboot = {}, None
        self._network = f"127.{random.SystemRandom().randrange(1, 255)}.99"
        probe = {"probe_port": 8080, "probe_path": "/health", "backend_port": 8080}
        fields = {"terminate_minutes": None, "os_image_notification": False, "repairs": True}
        balancer = arm.add_load_balancer("prod", "front", **probe)
        web = arm.add_scale_set(
            "prod", "web", upgrade_mode="Rolling", load_balancer=balancer, **fields
        )
        self.vms = [arm.add_instance(web) for _ in range(3)]
        arm.writes.run_in_guest, arm.writes.restart_guest = self._install, self._restart

    def forewarn(self, words):
        output = self.cli(*words[1:], columns=100, code=None).output
        return output.replace(self.cli.url, CONTROL_URL)

    def probe(self, vm):
        with closing(HTTPConnection(self._address(vm), 8099, timeout=60)) as connection:
            connection.request("GET", "/healthz")
            return connection.getresponse().status

    def _address(self, vm):
        return f"{self._network}.{int(vm.instance_id) + 1}"

    def _install(self, vm, action, command, package):
        config, port = config_in(package), urlsplit(self.app.url).port
        keys = (f"{key} = {as_toml(value)}" for key, value in config["workload"].pop("web").items())
        web_table = "\n".join(["[workload.web]", *keys]).replace("8080", str(port))
        here = {"traffic": {"probe_bind": self._address(vm)}, "testing": AGENT_TIMINGS}
        known = Vm(
            vm.name,
            resource_group="prod",
            subscription_id=self.arm.subscription_id,
            vm_id=vm.vm_id,
            scale_set="web",
            instance_id=int(vm.instance_id),
        )
        machine = self.machines[vm] = self.fleet.add(known, merged(config, here), boot=False)
        (machine.directory / "agent.d").mkdir(mode=0o755)
        (machine.directory / "agent.d/web.toml").write_text(web_table)
        machine.boot()
        return 0

    def _restart(self, vm):
        machine = self.machines[vm]
        event = self.fleet.schedule("Reboot", machine, source="User", started_for_s=math.inf)
        eventually(lambda: self.probe(vm) == 503, "the VM fails its probe")
        self.probed_at_reboot = machine.boots, [self.probe(each) for each in self.vms]
        eventually(lambda: machine.boots == 2, "the VM has booted")
        eventually(lambda: polls_since(machine, machine.booted_at) > 1, "it sees the event")
        self.fleet.finish(event)


def plain(words):
    """Without what only says where to run the command, or what it prints."""
    words = [part for word in words for part in word.split("=")]
    for option in ("--subscription", "--output"):
        if option in words:
            del words[words.index(option) : words.index(option) + 2]
    return words


@pytest.mark.system
@pytest.mark.timeout(240)
def test_the_guide(tmp_path, monkeypatch):
    tls, health = Authority(tmp_path / "tls"), [200]
    policy = "[defaults]\nheartbeat_s = 1"
    with (
        Page("docs/guides/web-scale-set.md") as page,
        ControlProcess(tmp_path / "control", policy=policy, timings=CONTROL_TIMINGS) as control,
        LoopbackServer(lambda r: Response(health[0] if r.path == "/health" else 404)) as app,
        FakeArm(tls) as arm,
        deployed_gallery(arm, tls, control.url, tmp_path, monkeypatch),
        Fleet(tmp_path, control.url, rate_limit=False) as fleet,
    ):
        save_context(page, tmp_path)
        web = Web(arm, fleet, control, app)
        plan = page.run("forewarn enroll", web.forewarn)

        def enroll(words):
            result = web.cli(*words[1:], columns=100)
            return result.stderr + last_paragraph(result.stdout)

        page.run("forewarn enroll", enroll)
        assert [vm.restarts for vm in web.vms] == [0, 0, 0]

        def az(words):
            assert plain(words) == plain(shlex.split(printed.pop(0)))
            run_az(arm, plain(words))
            return ""

        printed = [line for line in plan.splitlines() if line.strip().startswith("az ")]
        while printed:
            page.run("az network lb", az)
        assert "0 serious, 0 warnings" in page.run("forewarn doctor", web.forewarn)

        def drill(words):
            return web.cli.out(*words[1:], columns=100)

        assert "The drill passed" in page.run("forewarn drill", drill)
        assert web.probed_at_reboot == (1, [503, 200, 200])

        health[0] = 503
        eventually(
            lambda: {web.probe(vm) for vm in web.vms} == {503}, "a broken app gets no traffic"
        )
