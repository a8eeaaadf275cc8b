"""`forewarn-agent --service STEP`: what the packages' units and scripts ask. Not for people."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final

from forewarn_agent.adapters import logind, stop_job
from forewarn_agent.adapters.state_dir import CorruptState, StateDir
from forewarn_agent.commands.terminal import say
from forewarn_agent.config.loading import load_config
from forewarn_agent.errors import ConfigError, Failure
from forewarn_agent.system import system
from forewarn_agent.system.service_user import as_service_user
from forewarn_protocol.work import Work

UNIT: Final = "forewarn-agent.service"
WAITING_UNIT: Final = "forewarn-agent-restart.service"
LAUNCHER: Final = "/usr/bin/forewarn-agent"
LOOK_EVERY_S: Final = 0.5
# Not 1, so that the installers can tell a running task from a step that failed.
TASK_RUNNING: Final = 15


def main(argv: Sequence[str]) -> int:
    steps: dict[str, Callable[[], int]] = {
        "delay-shutdown": _delay_shutdown,
        "fit-delay": _fit_delay,
        "await-task": lambda: _await_task(given.wait_s),
        "restart": _restart,
        "restart-after-task": _restart_after_task,
    }
    parser = argparse.ArgumentParser(prog="forewarn-agent --service", description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("wait_s", type=float, nargs="?", default=0, help="for await-task")
    given = parser.parse_args(argv)
    try:
        return steps[given.step]()
    except (Failure, OSError) as error:
        say(f"forewarn-agent: {error}", file=sys.stderr)
        return 1


def _delay_shutdown() -> int:
    # The unit can also be stopped by hand, or with its package.
    if system.is_shutting_down():
        stop_job.wait_for_drain()
    return 0


def _fit_delay() -> int:
    with as_service_user():
        config = load_config()
    logind.fit_delay(config.drain_lead_s if config.delays_shutdowns else 0)
    return 0


def _await_task(wait_s: float) -> int:
    """0 as soon as no task is running."""
    deadline, state_dir = time.monotonic() + wait_s, _state_dir()
    while _is_at_work(state_dir):
        if time.monotonic() >= deadline:
            return TASK_RUNNING
        time.sleep(LOOK_EVERY_S)
    return 0


def _restart() -> int:
    """The task may be what is upgrading the agent, so this must not wait for it."""
    if not _is_at_work(_state_dir()):
        # Not stop and start: only a restart keeps the probe's socket.
        return subprocess.call(["systemctl", "restart", UNIT])
    say("forewarn-agent: A task is running, so the agent will restart when that has ended.")
    if subprocess.call(["systemctl", "--quiet", "is-active", WAITING_UNIT]) == 0:
        return 0
    in_background = ("systemd-run", "--quiet", "--collect", f"--unit={WAITING_UNIT}")
    return subprocess.call([*in_background, LAUNCHER, "--service", "restart-after-task"])


def _restart_after_task() -> int:
    _await_task(float("inf"))
    # If the config has gone bad meanwhile, this raises, and the working agent keeps running.
    with as_service_user():
        load_config()
    return subprocess.call(["systemctl", "try-restart", UNIT])


def _state_dir() -> StateDir:
    with suppress(ConfigError), as_service_user():
        return StateDir(load_config().state_dir)
    return StateDir(system.STATE_DIR)


def _is_at_work(state_dir: StateDir) -> bool:
    """Whether a task is running. Every version of the agent saves that before it starts a task."""
    with suppress(CorruptState):
        saved = state_dir.load() if state_dir.agent_is_running() else None
        return saved is not None and saved.work.state == Work.RUNNING
    return False
