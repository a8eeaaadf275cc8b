"""What would keep the agent from starting, as an upgrade asks before it stops the old one."""

import socket

import pytest

from forewarn_agent.commands.cli import main
from forewarn_sim.azure.serving import reserve_port
from tests.rigs.processes.agent import script


@pytest.fixture
def dry_run(rig, capsys):
    def dry_run(**config):
        rig.configure(**config)
        code = main(["run", "--dry-run", "--config", str(rig.machine.config_file)])
        return code, capsys.readouterr().err

    return dry_run


def probe_on(port):
    return {"probe_port": port, "probe_bind": "127.0.0.1"}


def test_it_passes_beside_the_running_agent_and_what_only_warns(rig, dry_run):
    traffic = probe_on(reserve_port(rig))
    rig.configure(traffic=traffic)
    rig.start_and_join()
    missing = {"drain": str(rig.directory / "missing.sh")}
    assert dry_run(traffic=traffic, hooks=missing, drain_lead_s=600) == (0, "")
    assert rig.command("status").returncode == 0


def test_it_fails_as_a_start_does(rig, dry_run):
    def both_fail(cause, **config):
        code, message = dry_run(**config)
        real = rig.command("run")
        assert (code, message) == (real.returncode, real.stderr)
        assert code and cause in message

    both_fail("control_url is not set", control_url=None)
    both_fail("cannot listen", traffic=probe_on(rig.control.port))
    hook = script(rig.directory / "drain.sh", "")
    hook.chmod(0o777)
    both_fail("is refused", hooks={"drain": hook})
    (rig.state_dir / "state.json").write_text('{"format": 999}')
    both_fail("from a newer agent")


def test_a_start_that_fails_lets_go_of_the_probes_socket(rig):
    systemd = rig.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind("")
    systemd.settimeout(60)
    rig.environment["NOTIFY_SOCKET"] = f"@{systemd.getsockname()[1:].decode()}"
    rig.state_dir.mkdir()
    (rig.state_dir / "state.json").write_text('{"format": 999}')
    assert rig.command("run").returncode == 1
    assert systemd.recv(1024).startswith(b"FDSTOREREMOVE=1")
