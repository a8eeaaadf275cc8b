"""Several hosts on one machine, in a network of loopback only. This needs root."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import psutil

from benchmarks.workloads import rig
from forewarn_sim.fleet import Program

Words = Sequence[str | Path]

_CLONE_NEWNET: Final = 0x40000000
# Every packet on loopback has the same source, so a host is known by the group of its sockets.
_FIRST_GROUP_ID: Final = 61000
# A boot empties these.
_VOLATILE: Final = ("/run", "/dev/shm")
_ENVIRONMENT: Final = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}


@contextmanager
def loopback_only() -> Iterator[None]:
    """For this thread, and the threads and processes that it starts meanwhile."""
    # Python has os.unshare and os.setns only from 3.12.
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open("rb") as before:
        if libc.unshare(_CLONE_NEWNET):
            error = ctypes.get_errno()
            raise OSError(error, f"a private network needs root: {os.strerror(error)}")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            if libc.setns(before.fileno(), _CLONE_NEWNET):
                error = ctypes.get_errno()
                raise OSError(error, f"cannot leave the private network: {os.strerror(error)}")


class Host:
    """Has a name, an address and some folders of its own, and can lose power or be paused."""

    def __init__(self, parent: Path, index: int) -> None:
        self.index = index
        self.name = f"host{index}"
        self.address = f"127.0.0.{10 + index}"
        self.group_id = _FIRST_GROUP_ID + index
        self.directory = parent / self.name
        self.directory.mkdir(mode=0o755)
        # Rises by one when the host stops or pauses, and again when it is back. So it is even while
        # the host runs.
        self.era = -1
        self.has_own_uptime = False
        self.before_hit: Callable[[Host], None] = lambda _: None
        self.before_boot: Callable[[Host], None] = lambda _: None
        self._has_own_pids = False
        self._revived: list[Program] = []
        self._first_mounts: list[list[str]] = []
        self._mounts = {"/etc/hosts": parent / "hosts"}
        self._program = Program([], self.directory / "log", _ENVIRONMENT)
        for folder in _VOLATILE:
            self.own(folder)
        with (parent / "hosts").open("a") as hosts:
            hosts.write(f"{self.address} {self.name}\n")
        subprocess.run(["ip", "address", "add", f"{self.address}/8", "dev", "lo"], check=True)

    @property
    def is_running(self) -> bool:
        return self.era % 2 == 0

    def own(self, folder: str) -> Path:
        """An empty folder, which this host's programs see in place of `folder`."""
        self._mounts[folder] = self.directory / folder.strip("/").replace("/", "-")
        self._mounts[folder].mkdir(exist_ok=True)
        return self._mounts[folder]

    def add_to_etc(self, name: str) -> None:
        """An empty file, in a folder that the machine may lack."""
        file = self.directory / "etc" / name
        file.parent.mkdir(parents=True)
        file.touch()
        layers = f"lowerdir={self.directory / 'etc'}:/etc"
        self._first_mounts.append(["-t", "overlay", "-o", layers, "none", "/etc"])

    def own_tmp(self) -> None:
        """A /tmp that shares only the cluster's folder, this checkout and its Python."""
        own = self.directory / "tmp"
        for shared in (self.directory.parent, Path(__file__).parents[2], Path(sys.prefix)):
            if shared.is_relative_to("/tmp"):
                point = own / shared.relative_to("/tmp")
                point.mkdir(parents=True, exist_ok=True)
                self._first_mounts.append(["--bind", str(shared), str(point)])
        own.mkdir(exist_ok=True)
        own.chmod(0o1777)
        self._first_mounts.append(["--rbind", str(own), "/tmp"])

    def write(self, name: str, text: str) -> Path:
        (self.directory / name).write_text(text)
        return self.directory / name

    def inside(self, *command: str | Path) -> list[str]:
        binds = (["--bind", str(own), folder] for folder, own in self._mounts.items())
        steps = [shlex.join(["mount", "-n", *words]) for words in (*self._first_mounts, *binds)]
        script = " && ".join([*steps, f"hostname {self.name}", 'exec "$@"'])
        if self.has_own_uptime:
            booted = f"$(cat {self.directory}/booted)"
            script = script.replace("exec", f"exec unshare --time --fork --boottime=-{booted}")
        own = ["setpriv", f"--regid={self.group_id}", "--groups=0", "unshare", "--mount", "--uts"]
        return [*own, "sh", "-c", script, "sh", *map(str, command)]

    def among(self, *command: str | Path) -> list[str]:
        """Wraps a command to run in the running host, where it sees no other host's processes."""
        if not self._has_own_pids:
            return self.inside(*command)
        pids = f"--pid=/proc/$(cat {self.directory}/pid)/ns/pid_for_children"
        enter = f'exec nsenter {pids} unshare --mount-proc "$@"'
        return self.inside("sh", "-c", enter, "sh", *command)

    def run(self, *command: str | Path) -> str:
        """The command's output, or nothing if it fails."""
        done = subprocess.run(self.inside(*command), capture_output=True, text=True)
        return "" if done.returncode else done.stdout

    def boots_with(self, *commands: Words, own_pids: bool = True) -> None:
        """With `own_pids`, even a daemon that leaves its parent loses power with the rest."""
        script = "".join(f"{shlex.join(map(str, each))} & " for each in commands) + "wait"
        note = f'echo $$ > {self.directory}/pid; exec unshare --pid --ipc --fork --mount-proc "$@"'
        pids = ["sh", "-c", note, "sh"] if own_pids else []
        # The host stays up when its programs have ended.
        script = f"cd /; touch {self.directory}/up; sleep infinity & {script}"
        self._program.command = self.inside(*pids, "bash", "-c", script)
        self._has_own_pids = own_pids

    def start(self) -> None:
        self.before_boot(self)
        for folder in _VOLATILE:
            shutil.rmtree(self._mounts[folder])
            self._mounts[folder].mkdir()
        self._mounts["/dev/shm"].chmod(0o1777)
        self.write("booted", str(int(time.clock_gettime(time.CLOCK_BOOTTIME))))
        (self.directory / "up").unlink(missing_ok=True)
        self._program.start()
        rig.wait_until((self.directory / "up").exists, f"{self.name} has booted", 0.01)
        self.era += 1

    def kill(self) -> None:
        self._hit()
        while self._revived:
            self._revived.pop().kill()
        self._program.kill()

    def processes(self, pattern: str) -> list[psutil.Process]:
        """This host's processes whose command lines begin like this."""
        found = []
        for pid in filter(None, (each.pid for each in (self._program, *self._revived))):
            for process in psutil.Process(pid).children(recursive=True):
                with suppress(psutil.Error):
                    if re.match(pattern, " ".join(process.cmdline())):
                        found.append(process)
        return found

    def crash(self, pattern: str) -> None:
        """Kills one of its programs. Nothing starts it again before the next boot."""
        doomed = self.processes(pattern)
        if not doomed:
            raise LookupError(f"{self.name} runs nothing like {pattern}")
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()

    def revive(self, command: Words) -> None:
        self._revived.append(Program(self.among(*command), self.directory / "log", _ENVIRONMENT))
        self._revived[-1].start()

    def pause(self) -> None:
        self._hit()
        self._program.pause()

    def resume(self) -> None:
        self._program.resume()
        self.era += 1

    def log_tail(self) -> str:
        return self._program.log_tail()

    def _hit(self) -> None:
        if self.is_running:
            self.before_hit(self)
            self.era += 1


def as_user(user: str, *command: str | Path) -> Words:
    group = "nogroup" if user == "nobody" else user
    return ["setpriv", f"--reuid={user}", f"--groups={group}", *command]
