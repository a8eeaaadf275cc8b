"""Declaring a task, running it, and the patch program that comes with the agent."""

import os
import subprocess
import sys
import threading

import pytest

from forewarn_agent.adapters.tasks import Tasks
from forewarn_agent.config.loading import load_config
from forewarn_agent.config.tasks import Task
from forewarn_agent.errors import ConfigError
from forewarn_agent.lifecycle import RunTask, TaskFinished
from tests.rigs.processes.waiting import eventually

PATCH = (sys.executable, "-m", "forewarn_agent", "patch")


def loaded(tmp_path, text):
    file = tmp_path / "agent.toml"
    file.touch(mode=0o600)
    file.write_text(text)
    return load_config(file)


def run(tmp_path, **task):
    return Tasks({"it": Task(**task)}, tmp_path / "boot_id").run(RunTask("it", {}))


def test_only_a_tasks_name_leaves_the_vm(tmp_path):
    config = loaded(
        tmp_path, '[tasks.Patch]\nrun = "/bin/true"\n[tasks.restart]\nreboot = "always"'
    )
    assert config.tasks == {"patch": Task(run=["/bin/true"]), "restart": Task(reboot="always")}
    assert config.settings.facts.tasks == ("patch", "restart")


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('[tasks]\npatch = "/bin/true"', r"written \[tasks.NAME\]"),
        ('[tasks."a b"]', "letters, digits"),
        ('[tasks.patch]\nrun = "apt-get upgrade"', "never a shell string"),
        ("[tasks.patch]\nreboot = true", '"never", "if_needed" or "always"'),
        ("[tasks.patch]\ntimeout = 5", "Allowed: run, reboot, timeout_s"),
    ],
)
def test_a_mistyped_task_is_refused_with_the_remedy(tmp_path, text, remedy):
    with pytest.raises(ConfigError, match=remedy):
        loaded(tmp_path, text)


def test_it_reboots_as_declared_and_never_after_a_failure(tmp_path):
    assert run(tmp_path, reboot="if_needed") == TaskFinished()
    (tmp_path / "reboot-required").touch()
    wanted = [run(tmp_path, reboot=when).needs_reboot for when in ("never", "if_needed", "always")]
    assert wanted == [False, True, True]
    slow = run(tmp_path, run=["sleep", "60"], timeout_s=0.1, reboot="always")
    assert (slow.problem, slow.needs_reboot) == ("was killed after 0.1 s", False)


def test_asked_to_stop_the_patch_program_lets_its_step_end_and_begins_no_other(tmp_path):
    apt = tmp_path / "apt-get"
    wait = "until [ -e go ]; do sleep 0.05; done"
    apt.write_text(f"#!/bin/sh\ncd {tmp_path}; touch begun; {wait}; echo ended >> steps\n")
    apt.chmod(0o755)
    environment, results = {"PATH": f"{tmp_path}:{os.defpath}"}, []
    tasks = Tasks({"it": Task(run=["env", *PATCH])})
    running = threading.Thread(target=lambda: results.append(tasks.run(RunTask("it", environment))))
    running.start()
    eventually((tmp_path / "begun").exists, "apt-get runs")
    tasks.ask_to_stop()
    (tmp_path / "go").touch()
    running.join()
    assert ((tmp_path / "steps").read_text(), "asked to stop" in results[0].output) == (
        "ended\n",
        True,
    )


def test_dnf_is_told_to_leave_the_agent_alone(tmp_path):
    dnf = tmp_path / "dnf"
    dnf.write_text('#!/bin/sh\necho "$@"; exit 7\n')
    dnf.chmod(0o755)
    done = subprocess.run(
        PATCH, env={**os.environ, "PATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert (done.returncode, "status 7" in done.stderr) == (1, True)
    assert done.stdout == "--assumeyes --refresh --exclude=forewarn-agent upgrade\n"


def test_a_program_that_others_can_change_is_not_run(tmp_path):
    program = tmp_path / "patch.sh"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o777)
    assert "could not be started" in run(tmp_path, run=[str(program)]).problem
    assert not (tmp_path / "ran").exists()
