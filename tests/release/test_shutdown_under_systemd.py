"""A shutdown drains first, on systemd 247, where root's `reboot` skips logind, and on 252."""

import json

import pytest

from forewarn_sim.fleet import Program
from tests.release.installed import APP_PORT, PROBE_PORT, Repeating, Server, get
from tests.rigs.processes.waiting import eventually

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

OLD, NEW = "bullseye", "bookworm"
JOB = "forewarn-agent-shutdown.service"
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


@pytest.fixture(params=[OLD, NEW])
def server(request, tmp_path):
    with Server(tmp_path, request.param) as server:
        server.is_old = request.param == OLD
        yield server


def wait_until_held(server):
    server.wait_until_serving()
    eventually(server.inhibitors, "a shutdown would be held")
    server.run(f"systemctl is-active {JOB}")


def outlook(server):
    checks = json.loads(server.run("forewarn-agent check --json", check=False).stdout)["checks"]
    (found,) = (each for each in checks if each["name"] == "shutdown")
    return f"{found['message']} {found['remedy']}"


def test_a_typed_reboot_fails_no_request_straight_after_the_install(server, deb, tmp_path):
    # Ubuntu's images have a file of this name.
    theirs = "/usr/lib/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf"
    server.guest.write(theirs, "[Login]\nInhibitDelayMaxSec=1\n")
    server.run("systemctl restart systemd-logind")
    # Longer than logind waits unless it is told to.
    server.drop_in("20-wait", "[traffic]\nwait_s = 6")
    server.install_and_join(deb)
    wait_until_held(server)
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


def test_each_way_of_shutting_down_drains_once_and_stopping_our_unit_does_not(server, deb):
    server.install_and_join(deb)
    wait_until_held(server)
    server.run(f"systemctl restart {JOB}")
    assert server.drains() == []
    # The first asks logind on both, and the second on neither.
    for command in ("systemctl reboot", "systemctl start reboot.target"):
        server.guest.reboot(command)
        wait_until_held(server)
    # As Hyper-V does for `az vm stop`.
    server.run("/sbin/poweroff", check=False)
    server.guest.wait_until_off()
    assert server.drains() == ["Shutdown active"] * 3


@pytest.mark.parametrize("server", [OLD], indirect=True)
def test_a_drain_that_hangs_holds_a_shutdown_only_for_drain_lead_s(server, deb):
    hangs = "['sh', '-c', 'echo began >>/root/drains; sleep 900']"
    server.drop_in("20-hang", f"drain_lead_s = 2\n[hooks]\ndrain = {hangs}")
    server.install_and_join(deb)
    wait_until_held(server)
    server.run("poweroff", check=False)
    server.guest.wait_until_off()
    assert server.drains() == ["began"]


def test_check_says_what_would_escape(server, deb):
    server.install_and_join(deb)
    wait_until_held(server)
    assert outlook(server).startswith("A shutdown waits up to 120 s for a drain.")
    assert ("must not rely on starting or reloading" in outlook(server)) == server.is_old
    assert "not enabled" not in outlook(server)

    server.run("systemctl disable nginx")
    assert ("stop them before the drain ends: nginx.service" in outlook(server)) == server.is_old
    server.guest.write(f"/etc/systemd/system/{JOB}.d/app.conf", "[Unit]\nAfter=nginx.service\n")
    server.run("systemctl daemon-reload")
    assert "nginx" not in outlook(server)

    server.run(f"systemctl stop {JOB}")
    assert ("`reboot` and `poweroff` bypass logind" in outlook(server)) == server.is_old
    # The remedy that it gave works.
    server.run(f"systemctl start {JOB}")
    server.guest.reboot()
    assert server.drains() == ["Shutdown active"]


def test_loginds_limit_is_the_owners_or_drain_lead_s_whichever_is_longer(server, deb):
    def limit_with(config):
        server.drop_in("20-lead", config)
        server.run("systemctl restart forewarn-agent")
        return server.longest_delay_s()

    def owner_sets(seconds):
        server.guest.write("/root/logind.conf", f"[Login]\nInhibitDelayMaxSec={seconds}\n")
        server.run("cp /root/logind.conf /etc/systemd/; systemctl kill -s HUP systemd-logind")

    server.install_and_join(deb)
    assert server.longest_delay_s() == 120
    assert limit_with("drain_on_shutdown = false") == 5
    assert limit_with("drain_lead_s = 45") == 45
    owner_sets(900)
    eventually(lambda: server.longest_delay_s() == 900, "the owner's limit holds")
    assert limit_with("drain_lead_s = 200") == 900
    eventually(
        lambda: (
            server.run("systemctl is-active forewarn-agent-delay", check=False).stdout
            == "inactive\n"
        ),
        "the file is watched again",
    )
    owner_sets(30)
    eventually(lambda: server.longest_delay_s() == 200, "a drain has its time again")
