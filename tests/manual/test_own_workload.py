"""Follows docs/guides/own-workload.md, with real agents and a stand-in for `ledgerctl`."""

import json
import subprocess

import pytest

from benchmarks.watchers import fleet_behind_tls
from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import ControlProcess
from tests.rigs import guides
from tests.rigs.http.estate import config_in
from tests.rigs.manual import Page
from tests.rigs.processes.agent import script
from tests.rigs.processes.site import AGENT_TIMINGS, CONTROL_TIMINGS
from tests.rigs.processes.waiting import eventually

NAMES = ("ledger-0", "ledger-1", "ledger-2")
LEDGERCTL = """
cd "$(dirname "$0")"
case $1 in
    members) cat in-sync ;;
    drain | undrain) echo "$FOREWARN_VM_NAME $1" >> done ;;
esac
"""


class Ledger:
    def __init__(self, folder, fleet, control, package):
        self.folder, self.fleet, self.control = folder, fleet, control
        self.set_in_sync(*NAMES)
        script(folder / "ledgerctl", LEDGERCTL)
        hooks = config_in(package)["hooks"]
        can_spare = guides.file_in(package, hooks["can_spare"].removeprefix("/etc/forewarn/"))
        hooks["can_spare"] = script(folder / "ledger-can-spare", can_spare)
        self.vm, *_ = (
            fleet.add(
                Vm(name, resource_group="prod", tags={"forewarn-group": "ledger"}),
                {"hooks": hooks, "testing": AGENT_TIMINGS},
            )
            for name in NAMES
        )
        eventually(self.is_whole, "all three VMs serve")

    def set_in_sync(self, *names):
        (self.folder / "in-sync.new").write_text("\n".join(names))
        (self.folder / "in-sync.new").replace(self.folder / "in-sync")

    def is_whole(self):
        return [(each.members, each.unavailable) for each in self.control.status().groups] == [
            (3, ())
        ]

    @property
    def done(self):
        return (self.folder / "done").read_text().splitlines()

    def agent(self, words):
        """What the command prints, with this test's places named as on a VM."""
        done = subprocess.run(self.vm.agent_command(*words[1:]), capture_output=True, text=True)
        places = {
            self.vm.config_file: "/etc/forewarn/agent.toml",
            self.vm.state_dir: "/var/lib/forewarn",
            self.vm.config["control_url"]: guides.CONTROL_URL,
            self.vm.config["audience"]: guides.AUDIENCE,
            self.folder: "/usr/local/bin",
        }
        output = done.stdout + done.stderr
        for ours, theirs in places.items():
            output = output.replace(str(ours), theirs)
        return output

    def wait_until(self, is_so, what):
        def look():
            status = json.loads(self.agent(["", "status", "--json"]))
            return not status["journal_entries"] and is_so(status)

        eventually(look, what)


def enrolled_package(page, folder):
    names = ("agent.toml", "hooks/ledger-can-spare")
    files = {f"ledger/{name}": page.file(name) for name in names}
    vms, package = guides.enroll(
        page, folder, guides.lone_vms(*NAMES), files, guides.last_paragraph
    )
    assert {vm.tags["forewarn-group"] for vm in vms} == {"ledger"}
    return package


def is_refused(status):
    return any(each["refusal"] and each["refusal"] in each["message"] for each in status["events"])


@pytest.mark.system
def test_the_guide(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir(mode=0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "roots.pem"))
    policy = "[defaults]\nheartbeat_s = 1"
    with (
        Page("docs/guides/own-workload.md") as page,
        ControlProcess(tmp_path / "control", policy=policy, timings=CONTROL_TIMINGS) as control,
        fleet_behind_tls(tmp_path, control, rate_limit=False) as fleet,
    ):
        guides.save_context(page, tmp_path)
        ledger = Ledger(folder, fleet, control, enrolled_package(page, tmp_path / "azure"))
        assert "FAIL" not in page.run("forewarn-agent check", ledger.agent)

        page.run("forewarn-agent maintenance begin", lambda w: ledger.agent(w).splitlines()[-1])
        assert ledger.done == ["ledger-0 drain"]
        page.run("forewarn-agent maintenance end", ledger.agent)
        ledger.wait_until(lambda status: status["phase"] == "serving", "the VM is back")
        page.run("forewarn-agent status", ledger.agent)
        assert ledger.done == ["ledger-0 drain", "ledger-0 undrain"]

        ledger.set_in_sync("ledger-0", "ledger-1")
        reboot = fleet.schedule("Reboot", ledger.vm, source="User", started_for_s=1)
        ledger.wait_until(is_refused, "the control plane has heard the no")
        page.run("forewarn-agent status", ledger.agent)
        assert len(ledger.done) == 2
        ledger.set_in_sync(*NAMES)
        eventually(lambda: len(ledger.done) == 4 and ledger.is_whole(), "the Reboot is over")
        assert [each.event_id for each in ledger.vm.imds.approvals] == [reboot.id]
