"""A command and all that it starts, which end together and do not outlive this program.

Run as a script, this file is the watcher that sees to that. It imports nothing of ours.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

POLL_S: Final = 0.1
# Between SIGTERM and SIGKILL, for a script's traps.
GRACE_S: Final = 2.0
# `az` leaves a child behind for a moment, which is not worth reporting.
LINGER_S: Final = 10.0


class Session:
    """It has a session of its own, so that Ctrl-C or a lost terminal does not cut it short."""

    def __init__(self, command: Sequence[str]) -> None:
        # The watcher's input closes when this program dies, however that happens.
        self._watcher = _start(
            [sys.executable, "-I", "-S", __file__], subprocess.PIPE, subprocess.DEVNULL
        )
        try:
            self.process = _start(command, subprocess.DEVNULL, subprocess.PIPE)
        except OSError:
            self._watcher.communicate()
            raise
        if self._watcher.stdin:
            os.write(self._watcher.stdin.fileno(), b"%d\n" % self.process.pid)

    def wait(self, on_lingering: Callable[[], None]) -> int:
        """The command's exit code, once everything that it started has ended too."""
        code = self.process.wait()
        lingering = threading.Timer(LINGER_S, on_lingering)
        lingering.start()
        while _groups_in(self.process.pid):
            time.sleep(POLL_S)
        lingering.cancel()
        self._watcher.kill()
        self._watcher.wait()
        self.end()
        return code

    def end(self) -> None:
        if self._watcher.stdin:
            self._watcher.stdin.close()


def _start(command: Sequence[str], stdin: int, stdout: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _groups_in(session: int) -> set[int]:
    """The process groups that are still running. A daemon has left for a session of its own."""
    groups: set[int] = set()
    if sys.platform == "linux":
        for file in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, ValueError):
                state, _, group, own = (file / "stat").read_bytes().rpartition(b")")[2].split()[:4]
                # In a container, nothing may ever reap an orphan that has ended.
                if int(own) == session and state != b"Z":
                    groups.add(int(group))
    elif sys.platform != "win32":
        with suppress(OSError):
            os.killpg(session, 0)
            groups.add(session)
    return groups


def _end(session: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(session)], check=False)
    else:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for group in _groups_in(session):
                with suppress(OSError):
                    os.killpg(group, number)
            deadline = time.monotonic() + GRACE_S
            while _groups_in(session) and time.monotonic() < deadline:
                time.sleep(POLL_S)


if __name__ == "__main__" and (told := sys.stdin.read()):
    _end(int(told))
