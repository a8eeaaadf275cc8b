"""Delaying a shutdown that did not ask logind, in the stop job of forewarn-agent-shutdown.service.

The job connects to the agent's socket, and ends when the agent hangs up.
"""

import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.log import log

UNIT: Final = "forewarn-agent-shutdown.service"
# In the RuntimeDirectory of the agent's unit, which systemd empties when the agent stops.
SOCKET: Final = Path("/run/forewarn-agent/shutdown")
LOOK_EVERY_S: Final = 0.2


def serve(delay: Callable[[], None]) -> None:
    """The agent's side, for a thread of its own."""
    if not SOCKET.parent.is_dir():
        return
    try:
        with _unix_socket() as listener:
            listener.bind(str(SOCKET))
            listener.listen()
            while True:
                with listener.accept()[0]:
                    delay()
    except OSError as error:
        log(
            "warning",
            f"The agent cannot listen on {SOCKET}, so it will drain only for a shutdown that goes "
            f"through logind: {error}",
        )


def wait_for_drain() -> None:
    """The job's side. An agent that is stopped, or does not delay shutdowns, is not waited for."""
    helped: set[str] = set()
    with suppress(OSError), _unix_socket() as agent:
        agent.connect(str(SOCKET))
        agent.settimeout(LOOK_EVERY_S)
        while True:
            with suppress(TimeoutError):
                agent.recv(1)
                return
            for unit in set(_units_that_hooks_are_stopping()) - helped:
                helped.add(unit)
                _stop_now(unit)


def _stop_now(unit: str) -> None:
    """Stop a unit that a hook is waiting to stop. systemd has queued that stop behind this job, so
    the hook and the job would otherwise wait for each other.
    """
    options = ("--no-block", "--job-mode=ignore-dependencies")
    subprocess.run(["systemctl", *options, "stop", "--", unit], check=False)


def _units_that_hooks_are_stopping() -> Iterator[str]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            program, *words = (process / "cmdline").read_text().split("\0")
            is_stop = Path(program).name == "systemctl" and "stop" in words
            # Only help root's processes, since no other user could normally stop a unit.
            if is_stop and process.stat().st_uid == 0 and _is_the_agents(process):
                named = words[words.index("stop") + 1 :]
                yield from (each for each in named if each and not each.startswith("-"))


def _is_the_agents(process: Path) -> bool:
    return "/forewarn-agent.service" in (process / "cgroup").read_text()


def _unix_socket() -> socket.socket:
    if sys.platform == "win32":
        raise OSError("Windows has no systemd")
    return socket.socket(socket.AF_UNIX)
