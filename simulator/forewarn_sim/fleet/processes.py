"""Child processes that are paused and killed together with their descendants.

Run as a module, this is the reaper. If the harness is killed, the reaper kills its children.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Final, cast

import psutil

STOP_WAIT_S: Final = 60
LOG_TAIL_LINES: Final = 20
_reaper_lock = threading.Lock()


class Program:
    """One command that can be run again and again, with all its output in one log."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self._environment = dict(environment or {})
        self._child: subprocess.Popen[bytes] | None = None
        # Descendants that outlived an earlier run, and can no longer be found through it.
        self._orphans: set[psutil.Process] = set()
        self._paused: set[psutil.Process] = set()

    @property
    def pid(self) -> int | None:
        child = self._child
        return child.pid if child and child.poll() is None else None

    @property
    def exit_code(self) -> int | None:
        """Set if it ended by itself."""
        child = self._child
        code = child.poll() if child else None
        # Another thread may have taken the child to kill it.
        return code if self._child is child else None

    def start(self) -> None:
        if self.pid:
            return
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self._environment,
                # So that Ctrl-C reaches the harness alone, which then ends things in order.
                start_new_session=True,
            )
        _entrust([self._child.pid])

    def pause(self) -> None:
        self._paused = _suspend_trees(self._roots())

    def resume(self) -> None:
        while self._paused:
            with suppress(psutil.Error):
                self._paused.pop().resume()

    def kill(self) -> None:
        """End it and all its descendants at once, as a loss of power does."""
        doomed, self._orphans = _suspend_trees(self._roots()), set()
        child, self._child = self._child, None
        _kill(doomed)
        if child:
            child.wait(STOP_WAIT_S)

    def crash(self) -> None:
        """`kill -9` the process alone. Its children run on."""
        self._end_alone(subprocess.Popen.kill)

    def stop(self) -> None:
        """Ask it to end, as a service manager does, and wait until it has."""
        self._end_alone(subprocess.Popen.terminate)

    def log_tail(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return "\n".join(lines[-LOG_TAIL_LINES:])

    def _roots(self) -> set[psutil.Process]:
        pid = self.pid
        return self._orphans | ({psutil.Process(pid)} if pid else set())

    def _end_alone(self, strike: Callable[[subprocess.Popen[bytes]], None]) -> None:
        self.pause()
        self._orphans = set(self._paused)
        self.resume()
        _entrust(process.pid for process in self._orphans)
        child, self._child = self._child, None
        if child:
            strike(child)
            child.wait(STOP_WAIT_S)


def _suspend_trees(roots: Collection[psutil.Process]) -> set[psutil.Process]:
    """Looks again until it finds nothing new, so that no process forks out of reach."""
    found: set[psutil.Process] = set()
    fresh = set(roots)
    while fresh:
        for process in fresh:
            with suppress(psutil.Error):
                process.suspend()
        found |= fresh
        fresh = {child for root in roots for child in _descendants(root)} - found
    return found


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@cache
def _reaper() -> subprocess.Popen[bytes]:
    # By path, which spares it the import of the whole harness.
    command = [sys.executable, "-P", __file__]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )


def _entrust(pids: Iterable[int]) -> None:
    with _reaper_lock:
        pipe = cast(IO[bytes], _reaper().stdin)
        pipe.writelines(b"%d\n" % pid for pid in pids)
        pipe.flush()


def _reap() -> None:
    """Standard input closes when the harness ends, however it ends."""
    entrusted = []
    for line in sys.stdin:
        # A `Process` remembers its start time, so it never signals a later owner of the same id.
        with suppress(psutil.Error):
            entrusted.append(psutil.Process(int(line)))
    _kill(_suspend_trees(entrusted))


if __name__ == "__main__":
    _reap()
