"""The package's real install, update and remove commands, run as Azure's extension runs them."""

import pytest

from forewarn_cli.estate.package import FILE_NAME
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.imds import FakeImds
from forewarn_sim.azure.serving import Authority
from forewarn_sim.fleet import ControlProcess
from tests.rigs.http.cli import Cli
from tests.rigs.http.estate import deployed_gallery
from tests.rigs.http.fake_azure.arm import FakeArm
from tests.rigs.processes.systemd import Guest
from tests.rigs.processes.waiting import eventually

pytestmark = pytest.mark.system

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
MAIN_PID = "systemctl show --value --property=MainPID forewarn-agent"
TRACES = "find /etc /usr /var/lib -name '*forewarn*' -not -path '/var/lib/waagent/*'"
HOOKS = """
[hooks]
drain = "/etc/forewarn/hooks/drain.sh"
recover = ["systemctl", "start", "nginx"]
health = ["systemctl", "is-active", "nginx"]
"""
# As an editor on Windows saves it.
DRAIN = "\ufeff#!/bin/sh\r\nsystemctl stop nginx && touch /root/drained\r\n"


@pytest.fixture
def guest(tmp_path, monkeypatch):
    """The lone VM prod/web, running nginx and no agent."""
    tls = Authority(tmp_path / "tls")
    with (
        Guest(tmp_path / "guest") as guest,
        FakeImds(rate_limit=False) as imds,
        FakeArm(tls) as arm,
        ControlProcess(tmp_path / "control") as control,
        deployed_gallery(arm, tls, control.url, tmp_path, monkeypatch),
    ):

        def run_in_guest(vm, action, command, package):
            guest.write(f"/var/lib/waagent/forewarn/{FILE_NAME}", package)
            done = guest.run(f"cd /var/lib/waagent/forewarn; umask 0; {command}", check=False)
            print(f"--- {action}\n{done.stdout}")
            return done.returncode

        def restart(vm):
            event = imds.schedule("Reboot", [vm.name], source="User")
            eventually(lambda: imds.events[event.id].started_at, "the Reboot is approved")
            guest.reboot()
            imds.finish(event.id)

        arm.writes.run_in_guest, arm.writes.restart_guest = run_in_guest, restart
        endpoint = imds.add(Vm("web", "prod", vm_id=arm.add_vm("prod", "web").vm_id))
        guest.write("/etc/forewarn/agent.d/10-test.toml", f'imds_url = "{endpoint.url}"\n')
        guest.boot()
        assert guest.run("tail -n +2 /proc/net/route").stdout == ""
        guest.run("systemctl start nginx")
        guest.cli, guest.control = Cli(control.url), control
        yield guest


def test_the_agent_is_installed_updated_drilled_and_removed(guest, config):
    def enroll(text, code=0, **files):
        words = config(text, **{"hooks/drain.sh": DRAIN, **files})
        return guest.cli("enroll", *words, "--yes", "--wait", "1m", code=code)

    def lead_s():
        (member,) = guest.control.get("/api/v1/members")
        return member["agent"]["drain_lead_s"]

    before, boot = guest.run(TRACES).stdout, guest.run(BOOT_ID).stdout
    enroll(HOOKS, **{"hooks/old.sh": ""})
    guest.run("forewarn-agent check")

    pid = guest.run(MAIN_PID).stdout
    assert "check --offline` fails" in enroll(HOOKS.replace("drain.sh", "typo"), code=1).stderr
    assert guest.path("/etc/forewarn/agent.toml").read_text() == HOOKS
    assert guest.run(MAIN_PID).stdout == pid

    (config()[-1] / "hooks/old.sh").unlink()
    enroll(f"drain_lead_s = 150\n{HOOKS}")
    eventually(lambda: lead_s() == 150, "the new config is in use")
    assert guest.run("ls /etc/forewarn/hooks").stdout == "drain.sh\n"
    assert (guest.run(BOOT_ID).stdout, guest.path("/root/drained").exists()) == (boot, False)

    assert "The drill passed" in guest.cli.out("drill", "web", "--yes", "--wait", "2m")
    assert guest.run(BOOT_ID).stdout != boot
    guest.run("test -e /root/drained && systemctl is-active nginx")

    guest.cli("unenroll", "web", "--yes", "--wait", "1m")
    assert [each.reason for each in guest.control.history(step="left")] == ["retired"]
    assert guest.run(TRACES).stdout == before
    assert guest.run("ls -R /etc/forewarn").stdout.split()[-1] == "10-test.toml"
    assert guest.run(MAIN_PID).stdout == "0\n"


def test_what_keeps_it_from_installing_is_named_and_nothing_of_theirs_is_touched(guest, config):
    def failure():
        return guest.cli("enroll", *config(), "--yes", "--wait", "1m", code=1).stderr

    guest.write("/etc/forewarn/agent.toml", "# theirs")
    guest.run("mv /usr/bin/python3.11 /root/")
    assert "no Python 3.10" in failure()
    guest.run("mv /root/python3.11 /usr/bin/")
    assert "that enroll did not put there" in failure()
    guest.cli("unenroll", "web", "--yes")
    assert guest.path("/etc/forewarn/agent.toml").read_text() == "# theirs"
    assert not guest.path("/usr/lib/forewarn-agent").exists()
