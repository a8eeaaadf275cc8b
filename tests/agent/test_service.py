"""The agent as a service: its folder, its probe, and systemd."""

import json
import os
import signal
import socket
import stat
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection

import psutil
import pytest

from forewarn_sim.azure.imds import Route
from forewarn_sim.azure.serving import reserve_port
from tests.rigs.processes.agent import script
from tests.rigs.processes.waiting import eventually

AGENT_WITH_A_STUCK_POLL = """
import sys, threading
from forewarn_agent.adapters import imds
from forewarn_agent.commands import cli
from forewarn_agent.daemon import poller
poller.STALL_S = poller.FIRST_REPLY_TIMEOUT_S = 0
imds.Imds.poll = lambda *_: threading.Event().wait()
cli.main(sys.argv[sys.argv.index("run"):])
"""


class Systemd:
    def __init__(self, rig):
        self.socket = rig.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        name = f"forewarn-test-{os.getpid()}-{rig.control.port}"
        self.socket.bind(f"\0{name}")
        self.socket.settimeout(60)
        rig.environment |= {"NOTIFY_SOCKET": f"@{name}"}

    def expect(self, start):
        """Skips other messages, and returns the descriptors that came with this one."""
        while True:
            message, descriptors, _, _ = socket.recv_fds(self.socket, 1024, 1)
            if message.decode().startswith(start):
                return descriptors


def probe(port, path="/healthz"):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    with suppress(ConnectionRefusedError), closing(connection):
        connection.request("GET", path)
        return connection.getresponse().status


def with_traffic(rig, **config):
    port = reserve_port(rig)
    traffic = {"flag_file": rig.flag, "probe_port": port, "probe_bind": "127.0.0.1", "wait_s": 0}
    rig.configure(traffic=traffic, **config)
    return port


def test_the_probe_follows_health_and_the_drain_and_idle_callers_cannot_block_it(rig):
    up = rig.directory / "up"
    port = with_traffic(rig, hooks={"health": ["test", "-e", str(up)]})
    rig.start_and_join()
    for _ in range(140):
        rig.enter_context(socket.create_connection(("127.0.0.1", port))).send(b"GET /")
    assert (probe(port), probe(port, "/")) == (503, 404)
    up.touch()
    eventually(lambda: probe(port, "/healthz?from=lb") == 200, "the probe passes")
    event = rig.schedule("Reboot")
    rig.wait_for("drained")
    assert (probe(port), rig.flag.exists()) == (503, True)
    rig.wait_for("approval_sent")
    rig.imds.finish(event.id)
    rig.wait_for("recovered")
    assert (probe(port), rig.flag.exists()) == (200, False)


def test_stopping_recovers_nothing_and_after_a_boot_the_vm_is_drained_before_imds_answers(rig):
    port = with_traffic(rig, hooks={"recover": ["touch", str(rig.directory / "recovered")]})
    rig.schedule("Reboot")
    rig.start()
    rig.wait_for("drained")
    assert (rig.stop(), rig.flag.exists()) == (0, True)
    rig.flag.unlink()
    (rig.directory / "boot_id").write_text("second")
    rig.endpoint.stall(Route.COMPUTE)
    rig.start()
    assert eventually(lambda: probe(port), "the probe answers") == 503
    eventually(rig.flag.exists, "the flag is back")
    assert not (rig.directory / "recovered").exists()


@pytest.mark.parametrize("umask", ["077", "000"])
def test_any_user_can_see_the_flag_file_and_none_can_remove_it_whatever_the_umask(rig, umask):
    flag = rig.state_dir / "for" / "app" / "drained"
    rig.configure(traffic={"flag_file": flag, "wait_s": 0})
    rig.schedule("Reboot")
    rig.start("sh", "-c", f'umask {umask}; exec "$@"', "sh")
    rig.wait_for("drained")
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (flag, *flag.parents[:3])]
    assert modes == [0o644, 0o755, 0o755, 0o755]


@pytest.mark.parametrize("moved", [True, False])
def test_a_flag_file_that_the_config_no_longer_names_goes_when_the_vm_recovers(rig, moved):
    rig.configure(traffic={"flag_file": rig.flag, "wait_s": 0})
    event = rig.schedule("Reboot")
    rig.start()
    rig.wait_for("drained")
    rig.configure(traffic={"flag_file": rig.directory / "new", "wait_s": 0} if moved else None)
    for _ in range(2):
        rig.stop()
        rig.start_and_join()
    assert rig.flag.exists()
    rig.wait_for("approval_sent")
    rig.imds.finish(event.id)
    rig.wait_for("recovered")
    assert not rig.flag.exists()


def test_under_nohup_a_hangup_does_not_stop_it(rig):
    rig.start("nohup")
    rig.wait_for_polls(1)
    rig.process.send_signal(signal.SIGHUP)
    rig.schedule("Reboot")
    rig.wait_for("approval_sent")
    assert rig.process.poll() is None


def test_systemd_holds_the_probes_socket_so_a_restart_fails_no_probe(rig):
    systemd, port = Systemd(rig), with_traffic(rig, hooks={"health": ["true"]})
    rig.start()
    held = rig.enter_context(socket.socket(fileno=systemd.expect("FDSTORE=1")[0]))
    eventually(lambda: probe(port) == 200, "the probe passes")
    rig.stop()
    waiting = HTTPConnection("127.0.0.1", port, timeout=60)
    waiting.request("GET", "/healthz")
    passing_it = ("sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh")
    rig.start(*passing_it, stdin=held)
    assert waiting.getresponse().status == 200

    rig.stop()
    new_port = with_traffic(rig)
    rig.start(*passing_it, stdin=held)
    systemd.expect("FDSTOREREMOVE=1")
    assert eventually(lambda: probe(new_port), "the probe has moved") == 200


def test_it_is_ready_and_feeds_the_watchdog_while_imds_is_slow_or_down(rig):
    systemd = Systemd(rig)
    rig.environment["WATCHDOG_USEC"] = "100000"
    rig.endpoint.stall(Route.EVENTS)
    rig.start()
    systemd.expect("READY=1")
    for _ in range(5):
        systemd.expect("WATCHDOG=1")
    assert rig.endpoint.requests(Route.EVENTS) == []
    rig.endpoint.heal()
    rig.endpoint.fail(status=503)
    for _ in range(15):
        systemd.expect("WATCHDOG=1")


def test_the_watchdog_goes_hungry_when_the_poll_loop_is_stuck(rig):
    systemd = Systemd(rig)
    rig.environment["WATCHDOG_USEC"] = "30000"
    rig.start(sys.executable, "-c", AGENT_WITH_A_STUCK_POLL)
    systemd.expect("READY=1")
    systemd.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(3000):
            systemd.expect("WATCHDOG=1")
    assert rig.process.poll() is None


@pytest.mark.parametrize(("system", "announced"), [("stopping", True), ("running", False)])
def test_only_an_os_shutdown_is_announced(rig, system, announced):
    script(rig.directory / "systemctl", f'[ "$1" = is-system-running ] && echo {system}')
    rig.environment["PATH"] = f"{rig.directory}:{os.environ['PATH']}"
    rig.start_and_join()
    assert rig.stop() == 0
    assert any(picture.shutting_down for picture in rig.pictures) == announced


def test_a_second_agent_on_one_folder_is_refused(rig):
    rig.start_and_join()
    second = rig.command("run")
    assert (second.returncode, rig.process.poll()) == (1, None)
    assert "Another agent is already running" in second.stderr


def test_a_full_disk_does_not_stop_a_drain_and_the_state_is_saved_once_there_is_room(rig):
    with_traffic(rig, hooks={"drain": ["mkdir", str(rig.directory / "ran")]})
    rig.start_and_join()
    agent = psutil.Process(rig.process.pid)
    limits = agent.rlimit(psutil.RLIMIT_FSIZE)
    agent.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    event = rig.schedule("Reboot")
    rig.wait_for("approval_sent")
    assert ((rig.directory / "ran").exists(), rig.flag.exists()) == (True, True)
    assert event.id not in (rig.state_dir / "state.json").read_text()
    agent.rlimit(psutil.RLIMIT_FSIZE, limits)
    eventually(lambda: event.id in (rig.state_dir / "state.json").read_text(), "it is saved")


def test_corrupt_state_is_kept_and_the_vm_is_recovered(rig):
    rig.configure(hooks={"recover": ["touch", str(rig.directory / "recovered")]})
    rig.state_dir.mkdir()
    (rig.state_dir / "state.json").write_text('{"format": 1, "vm": ')
    rig.start()
    assert rig.wait_for("journal_gap").reason == "state_lost"
    eventually((rig.directory / "recovered").exists, "recover has run")
    [kept] = rig.state_dir.glob("state.corrupt-*")
    assert kept.read_text() == '{"format": 1, "vm": '


def test_state_from_a_newer_agent_is_refused_and_left_alone(rig):
    rig.state_dir.mkdir()
    (rig.state_dir / "state.json").write_text('{"format": 2}')
    result = rig.command("run")
    assert (result.returncode, "newer agent" in result.stderr) == (1, True)
    assert json.loads((rig.state_dir / "state.json").read_text()) == {"format": 2}


@pytest.mark.parametrize("fault", ["hook", "state_dir", "control_url"])
def test_it_refuses_to_start_on_unsafe_files_or_with_no_control_plane(rig, fault):
    hook = script(rig.directory / "drain", "")
    rig.state_dir.mkdir()
    rig.configure(hooks={"drain": hook})
    if fault == "control_url":
        rig.configure(control_url=None)
    else:
        (hook if fault == "hook" else rig.state_dir).chmod(0o777)
    result = rig.command("run")
    assert (result.returncode, fault in result.stderr, rig.endpoint.requests()) == (2, True, [])
