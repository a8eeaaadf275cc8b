"""Linux, with or without systemd."""

import sys

if sys.platform == "win32":
    raise ImportError("this module is for Linux")

import fcntl
import grp
import os
import pwd
import shlex
import signal
import socket
import stat
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

CONFIG_FILE: Final = Path("/etc/forewarn/agent.toml")
STATE_DIR: Final = Path("/var/lib/forewarn")
_UNDER_NOHUP: Final = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT, *([] if _UNDER_NOHUP else [signal.SIGHUP]))
# Whether whoever runs a command is taken to be the account that the agent runs as.
CALLER_IS_AGENT: Final = True
# Meant for the agent alone. A hook that inherited them could speak to systemd in its name.
PRIVATE_VARIABLES: Final = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_")

# Between SIGTERM and SIGKILL, for a hook's traps.
KILL_GRACE_S: Final = 2.0
KILL_POLL_S: Final = 0.02
REST_POLL_S: Final = 0.2
SYSTEMCTL_TIMEOUT_S: Final = 3.0
MAX_SYMLINKS: Final = 40

_SERVICE_PATH: Final = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_FIRST_PASSED_FD: Final = 3
_PROBE_FD_NAME: Final = "FDNAME=probe"
# Leaves a watcher in the hook's session, reading a pipe from the agent, and then becomes the hook.
# If the pipe closes with nothing written, the agent has died, and the watcher kills the session.
# So an orphaned hook cannot overlap its rerun. This needs no pid file, which a full disk could
# lose.
_WATCHED: Final = """
exec 3<&0 </dev/null
( {
    trap '' TERM
    read -r _ <&3 && exit
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" && set -- ${line##*) } &&
            [ "$4" = $$ ] && [ "$3" != $$ ] && kill -s KILL -- "-$3"
    done
    kill -s KILL 0
} >/dev/null 2>&1 & )
exec "$@" 3<&-
"""
# A daemon that a hook started keeps the hook's output, and would die of SIGPIPE at its first line
# after the agent had gone. This holds the pipe, given as its stderr, from outside the hook's
# session. Once its input closes it reads and discards, until the last writer has gone too.
_SINK: Final = "exec 3<&0 4<&2; { read -r _ <&3; exec cat <&4; } >/dev/null 2>&1 &"


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def is_shutting_down() -> bool:
    command = ["systemctl", "is-system-running"]
    try:
        result = subprocess.run(command, capture_output=True, timeout=SYSTEMCTL_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return result.stdout.strip() == b"stopping"


def try_lock(descriptor: int) -> bool:
    """The lock lasts until the descriptor is closed, or the process dies."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Whatever the umask, any user can look for the flag file in it, and none can write."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(mode=0o755, exist_ok=True)
            _open_and_set_mode(each, os.O_DIRECTORY, 0o755)


def create_flag(path: Path, content: bytes) -> None:
    """It must be new, and stays empty on a full disk."""
    with path.open("xb", buffering=0) as file:
        os.fchmod(file.fileno(), 0o644)
        with suppress(OSError):
            if file.write(content) != len(content):
                file.truncate(0)


def is_emptied_at_boot(path: Path) -> bool:
    real = path.parent.resolve()
    kinds = {}
    with suppress(OSError):
        mounts = Path("/proc/self/mounts").read_text(errors="replace").splitlines()
        kinds = {Path(words[1]): words[2] for words in map(str.split, mounts)}
    kind = next((kinds[each] for each in (real, *real.parents) if each in kinds), "")
    return kind in ("tmpfs", "ramfs") or any(map(real.is_relative_to, ("/run", "/tmp")))


def login_variables() -> dict[str, str]:
    """systemd gives a service none of these unless its unit names a user."""
    try:
        user = pwd.getpwuid(os.geteuid())
    except KeyError:
        return {}
    return {
        "HOME": user.pw_dir,
        "USER": user.pw_name,
        "LOGNAME": user.pw_name,
        "SHELL": user.pw_shell,
    }


def service_environment() -> dict[str, str] | None:
    """What the running service has, or would have. None where there is no such service."""
    command = ["systemctl", "show", "--property=LoadState,MainPID,Environment", "forewarn-agent"]
    try:
        shown = subprocess.run(command, capture_output=True, timeout=SYSTEMCTL_TIMEOUT_S).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    unit = _as_variables(os.fsdecode(shown).splitlines())
    if unit.get("LoadState") != "loaded":
        return None
    try:
        return _as_variables(
            os.fsdecode(Path(f"/proc/{unit['MainPID']}/environ").read_bytes()).split("\0")
        )
    except OSError:
        return {"PATH": _SERVICE_PATH, **_as_variables(shlex.split(unit.get("Environment", "")))}


def _as_variables(lines: list[str]) -> dict[str, str]:
    return dict(line.split("=", 1) for line in lines if "=" in line)


def _open_and_set_mode(path: Path, flags: int, mode: int) -> None:
    # The folder may belong to the application, which must not steer root through a link.
    descriptor = os.open(path, flags | os.O_NOFOLLOW, mode)
    try:
        os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


def launch_problem(program: Path) -> str:
    """Why a hook would not start, and the remedy."""
    if not os.access(program, os.X_OK):
        return f"{program} is not executable. Run: chmod +x {program}"
    if not os.access(program, os.R_OK):
        return ""
    with program.open("rb") as file:
        first_line = file.readline(256)
    if first_line.startswith(b"\xef\xbb\xbf#!"):
        return f"{program} starts with a byte order mark. Save it as UTF-8 without one"
    if not first_line.startswith(b"#!"):
        return (
            ""
            if first_line.startswith(b"\x7fELF")
            else f"{program} has no #! line. Start it with a line such as #!/bin/sh"
        )
    if first_line.endswith(b"\r\n"):
        return f"{program} has Windows line endings. Save it with LF endings"
    interpreter = os.fsdecode(b"".join(first_line[2:].split()[:1]))
    return "" if Path(interpreter).is_file() else f"{program} needs {interpreter}. Install that"


def who_else_can_write(path: Path) -> str:
    """How a user other than root and this one could change or replace it, if one could."""
    for part, info in _walk(path):
        if info.st_uid not in (0, os.geteuid()):
            return f"{part} belongs to another user (uid {info.st_uid}). Run: chown root {part}"
        # In a sticky folder others can add entries, but cannot touch ours.
        is_sticky = stat.S_ISDIR(info.st_mode) and info.st_mode & stat.S_ISVTX
        if stat.S_ISLNK(info.st_mode) or (is_sticky and part != path):
            continue
        by_group = info.st_mode & stat.S_IWGRP and _has_other_members(info.st_gid)
        if by_group or info.st_mode & stat.S_IWOTH:
            return f"other users can write to {part}. Run: chmod go-w {part}"
    return ""


def _walk(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Each folder, link and file that opening the path would pass through, as far as they exist."""
    here, ahead, links = Path("/"), list(path.absolute().parts), 0
    while ahead and links <= MAX_SYMLINKS:
        part = here / ahead.pop(0)
        try:
            info = part.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return
        yield part, info
        if stat.S_ISLNK(info.st_mode):
            ahead[:0] = part.readlink().parts
            links += 1
        else:
            here = part


def _has_other_members(group_id: int) -> bool:
    try:
        names = set(grp.getgrgid(group_id).gr_mem)
    except KeyError:
        return True
    users = pwd.getpwall()
    names |= {user.pw_name for user in users if user.pw_gid == group_id}
    return bool(names - {user.pw_name for user in users if user.pw_uid in (0, os.geteuid())})


class ProcessTree:
    """A hook and its children. If `watched`, they die with the agent."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], *, watched: bool
    ) -> None:
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "forewarn-hook", *command] if watched else command,
            stdin=subprocess.PIPE if watched else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
        self._sink: subprocess.Popen[bytes] | None = None
        # The hook is running, so a machine that is out of processes must not fail it here.
        with suppress(OSError):
            if watched:
                self._sink = subprocess.Popen(
                    ["/bin/sh", "-c", _SINK],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=self.process.stdout,
                    cwd="/",
                    env={"PATH": os.defpath},
                    start_new_session=True,
                )

    def wait_for_rest(self) -> None:
        """Until every process of its session has ended. A daemon has a session of its own."""
        while any(map(_is_at_work, _family(self.process.pid, set(), with_descendants=False))):
            time.sleep(REST_POLL_S)

    def release(self) -> None:
        """The hook has ended. Whatever it left running, such as the application, may stay."""
        if self.process.stdin:
            with suppress(OSError), self.process.stdin as watcher:
                watcher.write(b"\n")
        if self._sink:
            self._sink.communicate()

    def kill(self) -> None:
        """At the time limit: every process that the hook started."""
        self._end(with_daemons=True)

    def stop(self) -> None:
        """When the agent stops: spare any daemon with its own session, such as a database."""
        self._end(with_daemons=False)

    def _end(self, *, with_daemons: bool) -> None:
        family = _family(self.process.pid, set(), with_daemons)
        _signal_all(family, signal.SIGTERM)
        deadline = time.monotonic() + KILL_GRACE_S
        while self.process.returncode is None and time.monotonic() < deadline:
            time.sleep(KILL_POLL_S)
        _signal_all(_family(self.process.pid, family, with_daemons), signal.SIGKILL)


def _family(session: int, known: set[int], with_descendants: bool) -> set[int]:
    """The session's processes, and those of `known` that still live."""
    parents, family = {}, set()
    for file in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            _, parent, _, its_session = (file / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            parents[int(file.name)] = int(parent)
            if int(its_session) == session or int(file.name) in known:
                family.add(int(file.name))
    if with_descendants:
        while children := {pid for pid, parent in parents.items() if parent in family} - family:
            family |= children
    return family


def _is_at_work(pid: int) -> bool:
    """Whether the process is running. Our own watcher and a zombie do not count."""
    try:
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
        return state != b"Z" and _WATCHED.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        # It has just ended, and may have started another first, so the session is read again.
        return True


def _signal_all(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


class Supervisor:
    """systemd's notification protocol. Without systemd, each call does nothing."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.is_present = bool(address)
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self.watchdog_s = int(microseconds) / 1e6 if microseconds.isdigit() else None

    def ready(self) -> None:
        self._tell("READY=1")

    def alive(self) -> None:
        self._tell("WATCHDOG=1")

    def stopping(self) -> None:
        self._tell("STOPPING=1")

    def held_socket(self) -> socket.socket | None:
        """The probe's socket from the last run, with any connections that have waited on it."""
        is_ours = os.environ.get("LISTEN_PID") == str(os.getpid())
        if not is_ours or os.environ.get("LISTEN_FDS", "0") == "0":
            return None
        held = socket.socket(fileno=_FIRST_PASSED_FD)
        held.set_inheritable(False)
        return held

    def hold_socket(self, listener: socket.socket) -> None:
        self._tell(f"FDSTORE=1\n{_PROBE_FD_NAME}", listener.fileno())

    def drop_socket(self) -> None:
        self._tell(f"FDSTOREREMOVE=1\n{_PROBE_FD_NAME}")

    def _tell(self, message: str, *descriptors: int) -> None:
        if not self._address:
            return
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(SYSTEMCTL_TIMEOUT_S)
            channel.connect(self._address)
            if descriptors:
                socket.send_fds(channel, [message.encode()], descriptors)
            else:
                channel.send(message.encode())
