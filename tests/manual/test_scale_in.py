"""Follows docs/guides/scale-in.md against the fake ARM."""

import subprocess

from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import Fleet
from tests.rigs.http.cli import Cli
from tests.rigs.http.fake_azure.az import sign_in
from tests.rigs.http.fake_azure.sdk import trusted_arm
from tests.rigs.http.leases import HOUR, Leasing
from tests.rigs.manual import Page
from tests.rigs.processes.agent import script


def test_the_guide(tmp_path, monkeypatch):
    with (
        trusted_arm(tmp_path / "tls") as arm,
        Leasing(arm) as control,
        Fleet(tmp_path, control.url, rate_limit=False) as fleet,
        Page("docs/guides/scale-in.md") as page,
    ):
        sign_in(tmp_path, monkeypatch, arm)
        web = arm.add_scale_set("prod", "web")
        known = Vm.uniform("web", 0, resource_group="prod", subscription_id=arm.subscription_id)
        busy = arm.add_instance(web, zone="1", vm_id=known.vm_id)
        *_, last = (arm.add_instance(web, zone=zone) for zone in "211")
        machine = fleet.add(known, boot=False)
        script(tmp_path / "run-job.sh", "touch job-ran")

        def agent(words):
            command = [*machine.agent_command(words[1]), *words[2:]]
            return subprocess.check_output(command, cwd=tmp_path, text=True)

        def forewarn(words):
            return Cli(control.url)(*words[1:], columns=100).output

        page.run("forewarn-agent protect --for", agent)
        page.run("forewarn-agent protect --", agent)
        assert (busy.protected, (tmp_path / "job-ran").exists()) == (True, True)
        control.sweep_after(3 * HOUR)
        assert not busy.protected

        page.run("forewarn protect", forewarn)
        assert last.protected
        page.run("forewarn unprotect", forewarn)
        assert not last.protected
        page.run("forewarn scale-in preview", forewarn)
