"""Follows docs/guides/patroni.md, on real Patroni and etcd with real agents."""

import re
import subprocess

import pytest

from benchmarks.watchers import fleet_behind_tls
from benchmarks.workloads import rig, trials
from benchmarks.workloads.clusters.patroni import PASSWORD
from benchmarks.workloads.damage import subjects
from benchmarks.workloads.damage.harm import Harm
from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import ControlProcess
from tests.rigs.guides import AUDIENCE, CONTROL_URL, enroll, lone_vms, save_context
from tests.rigs.http.cli import Cli
from tests.rigs.http.estate import config_in
from tests.rigs.manual import Page, shell

GUIDE = "docs/guides/patroni.md"


class AsInTheGuide(subjects.Patroni):
    def configure(self, host):
        """So that the lead goes from the first VM to the second."""
        super().configure(host, {"nofailover": host.index == 2})

    def agent_config(self, host):
        super().agent_config(host)
        return {"workload": self.enrolled}


def type_password(page, password, folder):
    """Gives the file that the page's command wrote, with `folder` in place of Patroni's."""

    def on_the_vm(line):
        return shell(line.replace("/etc/patroni", str(folder)), input=f"{password}\n")

    folder.mkdir(mode=0o755)
    page.run_line("(umask", on_the_vm)
    [written] = folder.iterdir()
    assert written.stat().st_mode & 0o077 == 0
    return written


def enrolled_workload(page, folder):
    files = {"db/agent.toml": page.file("agent.toml")}
    vms, package = enroll(page, folder, lone_vms("db-0", "db-1", "db-2"), files)
    assert {vm.tags["forewarn-group"] for vm in vms} == {"db"}
    return config_in(package)["workload"]


def as_on_a_vm(output, machine):
    places = {
        machine.config_file: "/etc/forewarn/agent.toml",
        machine.state_dir: "/var/lib/forewarn",
        machine.config["control_url"]: CONTROL_URL,
        machine.config["audience"]: AUDIENCE,
    }
    for ours, theirs in places.items():
        output = output.replace(str(ours), theirs)
    return re.sub(r"\b(?:host|member)(\d)", r"db-\1", output)


@pytest.mark.system
def test_the_guide(tmp_path):
    with Page(GUIDE) as page:
        save_context(page, tmp_path)
        password_file = type_password(page, PASSWORD, tmp_path / "patroni")
        workload = enrolled_workload(page, tmp_path / "azure")
        assert workload["password_file"] == f"/etc/patroni/{password_file.name}"
        follow_on_the_vms(page, {**workload, "password_file": password_file}, tmp_path)


def follow_on_the_vms(page, workload, tmp_path):
    policy, timings = "[defaults]\nheartbeat_s = 2", {**rig.CONTROL_TIMINGS, "settling_s": 2}
    with (
        AsInTheGuide.built() as cluster,
        ControlProcess(tmp_path / "control", policy=policy, timings=timings) as control,
        fleet_behind_tls(tmp_path, control, rate_limit=False) as fleet,
    ):
        site, (first, second, third) = trials.Site(cluster, fleet, control), cluster.hosts
        cluster.enrolled = workload
        for host in cluster.hosts:
            facts = {"host_name": host.name, "addresses": (host.address,)}
            vm = Vm(f"db-{host.index}", "prod", tags={"forewarn-group": "db"}, **facts)
            trials.add(site, host, vm)
        cluster.form()

        def first_leads():
            cluster.hook(second, "drain")
            return cluster.leader() is first and cluster.is_up()

        rig.wait_until(first_leads, "the first VM leads", 1)
        rig.wait_until(
            lambda: "led by db-0" in Cli(control.url).out("status", code=None), "it shows"
        )
        site.settle()
        machine = site.machine_of(first)

        def agent(words):
            trust = f"REQUESTS_CA_BUNDLE={tmp_path / 'roots.pem'}"
            command = first.among("env", trust, *machine.agent_command(*words[1:]))
            done = subprocess.run(command, capture_output=True, text=True)
            return as_on_a_vm(done.stdout + done.stderr, machine)

        def forewarn(words):
            return as_on_a_vm(Cli(control.url).out(*words[1:], code=None, columns=140), machine)

        rig.wait_until(lambda: "FAIL" not in agent(["", "check"]), "the check passes", 1)
        page.run("forewarn-agent check", agent)
        page.run("forewarn status", forewarn)
        page.run("forewarn-agent maintenance begin", lambda words: agent(words).splitlines()[-1])
        assert cluster.leader() is second
        page.run("forewarn-agent maintenance end", agent)
        site.settle()

        harm = Harm(site)
        harm.crash(third, "etcd")
        site.reboot(machine)
        rig.wait_until(lambda: "Nothing needs" not in forewarn(["", "status"]), "it alerts", 1)
        assert "db-2 is down" in " ".join(page.run("forewarn status", forewarn).split())
        assert machine.boots == 1
        harm.mend()
        rig.wait_until(lambda: machine.boots == 2, "the reboot goes ahead")
