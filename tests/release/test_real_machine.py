"""The real .deb under real systemd, judged by what a load balancer and a client would see."""

import sys

import pytest

from forewarn_protocol.lead import MAX_DRAIN_LEAD_S
from forewarn_sim.fleet import Program
from release import tools
from tests.release.installed import (
    APP_PORT,
    CUT,
    PROBE_PORT,
    REFUSED,
    Repeating,
    Server,
    app_health,
    get,
    probe,
)
from tests.rigs.processes import released
from tests.rigs.processes.waiting import eventually

# A test may wait for the only guest, behind each of the others.
pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
STORY = ["seen", "admitted", "drain_started", "drained", "approved", "started", "gone", "recovered"]
TYPO = "drain_leed_s = 60"
FRONT_PORT = 8000
# As Azure's probe, one bad answer marks a backend down. The other backend answers 204.
HAPROXY = f"""
defaults
    mode http
    retries 0
    option http-server-close
    timeout connect 30s
    timeout client 30s
    timeout server 30s
listen web
    bind 127.0.0.1:{FRONT_PORT}
    balance roundrobin
    option httpchk GET /healthz
    server guest 127.0.0.1:{APP_PORT} check port {PROBE_PORT} inter 1s fall 1 rise 1
    server other 127.0.0.1:8001
frontend other
    bind 127.0.0.1:8001
    http-request return status 204
"""


@pytest.fixture(scope="session")
def released_deb(build_once):
    if not released.is_in_clone():
        pytest.skip(f"this clone lacks the released commit, {released.COMMIT}")

    def build(folder):
        tools.run("git", "archive", "-o", folder / "source.tar", released.COMMIT, cwd=tools.ROOT)
        tools.run("tar", "-xf", "source.tar", cwd=folder)
        tools.run("env", "PYTHONPATH=protocol", sys.executable, "-m", "release", "deb", cwd=folder)

    return build_once("released", build) / "dist/forewarn-agent.deb"


@pytest.fixture
def server(tmp_path, deb):
    with Server(tmp_path) as server:
        yield server


def story(server, event):
    return [step for step in server.steps(event) if step not in ("waiting", "approval_sent")]


def reasons_for_leaving(server):
    return [each.reason for each in server.control.history(step="left")]


def test_a_reboot_event_is_seen_through_a_real_restart(server, deb):
    server.install_and_join(deb)
    boot = server.run(BOOT_ID).stdout
    event = server.start_reboot()
    with Repeating(probe) as probes, Repeating(app_health) as by_flag:
        server.guest.reboot()
        eventually(lambda: probe() == app_health() == 503, "the agent and nginx are back")
    assert 200 not in probes.outcomes + by_flag.outcomes
    assert server.run(BOOT_ID).stdout != boot
    server.finish(event)
    assert (story(server, event), server.drains()) == (STORY, ["Reboot active"])
    assert server.shutdown_steps() == []


def test_a_typed_reboot_fails_no_request_straight_after_the_install(server, deb, tmp_path):
    # Ubuntu's images have a file of this name.
    theirs = "/usr/lib/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf"
    server.guest.write(theirs, "[Login]\nInhibitDelayMaxSec=1\n")
    server.run("systemctl restart systemd-logind")
    # Longer than logind waits unless it is told to.
    server.drop_in("20-wait", "[traffic]\nwait_s = 6")
    server.install_and_join(deb)
    eventually(server.inhibitors, "a shutdown would be held")
    (tmp_path / "haproxy.cfg").write_text(HAPROXY)
    haproxy = Program(
        ["/usr/sbin/haproxy", "-db", "-f", tmp_path / "haproxy.cfg"], tmp_path / "log"
    )
    server.callback(haproxy.kill)
    haproxy.start()

    eventually(lambda: get(FRONT_PORT, "/") == 200, "HAProxy serves")
    with Repeating(lambda: get(FRONT_PORT, "/")) as requests:
        eventually(lambda: requests.outcomes[200], "the guest has served")
        server.guest.reboot("reboot")
        server.wait_until_serving()
        served = requests.outcomes[200]
        eventually(lambda: requests.outcomes[200] > served, "the guest serves again")
    assert set(requests.outcomes) == {200, 204}
    assert server.drains() == ["Shutdown active"]
    eventually(lambda: server.control.history(step="recovered"), "history has the recovery")
    steps = ["seen", "drain_started", "drained", "started", "gone", "recovered"]
    assert server.shutdown_steps() == steps


def test_check_judges_a_hook_and_a_flag_file_as_the_service_does(server, deb):
    def check_with_ready(test):
        server.drop_in("20-ready", f"[hooks]\nready = ['sh', '-c', 'test {test}']")
        return server.run("HOME=/root ONLY_HERE=1 forewarn-agent check", check=False)

    server.drop_in("20-ready", """[hooks]\nready = ['sh', '-c', 'test "$HOME" = /root']""")
    server.install_and_join(deb)
    assert (done := check_with_ready('"$HOME" = /root')).returncode == 0, done.stdout
    assert "FAIL  ready hook" in check_with_ready('-n "$ONLY_HERE"').stdout

    server.drop_in("20-ready", '[traffic]\nflag_file = "/run/drained"')
    assert "FAIL  traffic" in server.run("forewarn-agent check --offline", check=False).stdout
    assert "not restarted" in server.install(deb)


def test_no_probe_is_refused_through_a_restart_a_kill_and_the_watchdog(server, deb):
    quick = "/etc/systemd/system/forewarn-agent.service.d/quick.conf"
    server.guest.write(quick, "[Service]\nWatchdogSec=4\nLimitCORE=0\n")
    server.install_and_join(deb)
    with Repeating(probe) as probes:
        for command in ("systemctl restart forewarn-agent", "kill -9 {}", "kill -STOP {}"):
            old = server.unit("MainPID")
            server.run(command.format(old))
            eventually(lambda old=old: server.unit("MainPID") not in (old, "0"), "it is replaced")
            assert probe() == 200
    # A probe that the old process had accepted ends with it.
    assert probes.outcomes.pop(CUT, 0) <= 3
    assert set(probes.outcomes) == {200}
    assert "Watchdog timeout" in server.log()
    eventually(lambda: server.inhibitors() == 1, "only the last agent would hold a shutdown")
    assert server.drains() == []


def test_an_upgrade_from_the_release_in_mid_event_keeps_the_vm_drained(released_deb, server, deb):
    server.install_and_join(released_deb)
    event, old = server.start_reboot(), server.unit("MainPID")
    with Repeating(probe) as probes:
        server.install(deb)
        assert probe() == 503
    assert set(probes.outcomes) - {CUT} == {503}
    assert server.unit("MainPID") != old
    eventually(server.inhibitors, "a shutdown would be held")
    server.guest.reboot()
    server.finish(event)
    assert (story(server, event), server.drains()) == (STORY, ["Reboot active"])


def test_an_upgrade_with_a_typo_leaves_the_released_agent_working(released_deb, server, deb):
    server.install_and_join(released_deb)
    old = server.unit("MainPID")
    server.drop_in("60-typo", TYPO)
    output = server.install(deb)
    assert "drain_leed_s" in output and "not restarted" in output
    assert (server.unit("MainPID"), probe()) == (old, 200)

    event = server.start_reboot()
    refused = server.run("dpkg --remove forewarn-agent", check=False)
    assert (refused.returncode, "out of service" in refused.stdout) == (1, True), refused.stdout
    server.finish(event)
    assert "forget" not in server.run("dpkg --remove forewarn-agent").stdout
    assert reasons_for_leaving(server) == ["retired"]


def test_a_config_that_cannot_start_makes_no_crash_loop_and_no_hanging_probe(server, deb):
    server.install(deb)
    server.run("systemctl start forewarn-agent")
    waiting = server.unit("MainPID")
    assert "control_url is not set" in server.install(deb)
    assert (server.unit("MainPID"), server.unit("NRestarts"), probe()) == (waiting, "0", REFUSED)
    assert server.log().count("control_url is not set") == 1
    server.provision()
    server.wait_until_serving()

    server.drop_in("60-typo", TYPO)
    assert server.run("systemctl restart forewarn-agent", check=False).returncode
    assert (server.unit("ActiveState"), probe()) == ("failed", REFUSED)
    server.drop_in("60-typo", "")
    server.install(deb)
    assert probe() == 200


def test_upgrade_and_removal_work_for_another_user_and_purging_leaves_only_the_hooks(server, deb):
    user = "/etc/systemd/system/forewarn-agent.service.d/user.conf"
    server.guest.write(user, "[Service]\nUser=nobody\n")
    server.install_and_join(deb)
    old = server.unit("MainPID")
    server.install(deb)
    assert server.unit("MainPID") not in (old, "0")
    assert server.longest_delay_s() > MAX_DRAIN_LEAD_S
    server.run("apt-get remove --yes forewarn-agent")
    eventually(lambda: server.longest_delay_s() == 5, "logind's own limit is back")
    eventually(lambda: not server.inhibitors(), "no shutdown would be held")
    assert reasons_for_leaving(server) == ["retired"]
    assert (server.unit("MainPID"), probe()) == ("0", REFUSED)
    server.run("systemctl is-active nginx && dpkg --purge forewarn-agent")
    traces = server.run("find /etc /usr /var/lib -path '*forewarn*' -not -type d").stdout
    assert set(traces.split()) == {"/etc/forewarn/hooks/drain.sh", user}
