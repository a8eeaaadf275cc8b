"""The distribution, installed as users install it and run away from the checkout."""

import subprocess
import sys
import venv
from uuid import uuid4

import pytest

from forewarn_sim.fleet import ControlProcess
from release.tools import ROOT, run

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]


@pytest.fixture
def wheel(build_once):
    folder = build_once(
        "wheel", lambda out: run(sys.executable, "-m", "release", "wheel", "--out", out, cwd=ROOT)
    )
    return next(folder.glob("*.whl"))


@pytest.fixture
def install(build_once, tmp_path, monkeypatch):
    """Install into a new environment, and give the folder of its commands."""
    monkeypatch.chdir(tmp_path)

    def fill(folder, requirement):
        venv.create(folder, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install"]
        run(*pip, "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)

    return lambda requirement: (
        build_once(f"env-{uuid4()}", lambda env: fill(env, requirement)) / "bin"
    )


def check_agent(commands, folder):
    config = folder / "agent.toml"
    config.write_text(f'imds_url = "http://127.0.0.1:9"\nstate_dir = "{folder}/state"\n')
    run(commands / "forewarn-agent", "check", "--offline", "--config", config)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_both_commands_work_with_the_control_extra(source, install, request, tmp_path):
    if source == "wheel":
        commands = install(f"{request.getfixturevalue('wheel')}[control]")
    else:
        # Older pips take an address with no host for a file name.
        commands = install(f"forewarn[control] @ git+file://localhost{ROOT}")
    check_agent(commands, tmp_path)
    gather = "from forewarn_cli.estate.package import Contents; Contents.gather('Linux', {})"
    run(commands / "python", "-c", gather)

    control = ControlProcess(tmp_path / "control")
    arguments = control.process.command
    control.process.command = [str(commands / "forewarn"), *arguments[arguments.index("serve") :]]
    with control:
        assert control.get("/api/v1/history")["records"] == []


def test_without_the_extra_the_agent_works_and_forewarn_says_what_to_install(
    install, wheel, tmp_path
):
    commands = install(str(wheel))
    check_agent(commands, tmp_path)
    done = subprocess.run([commands / "forewarn", "status"], capture_output=True, text=True)
    assert done.returncode == 1
    assert 'pip install ".[control]"' in done.stderr
    assert "Traceback" not in done.stderr
