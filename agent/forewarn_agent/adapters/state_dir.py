"""The agent's folder: its lock, its saved state, its status, and the requests made of it."""

import os
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from forewarn_agent.errors import ConfigError, Failure
from forewarn_agent.lifecycle import Saved, Status
from forewarn_agent.lifecycle.codec import decode, encode, load_json
from forewarn_agent.lifecycle.state import STATE_FORMAT
from forewarn_agent.system import system
from forewarn_protocol.sync import Drain

# For each old format, a function that turns the saved state's JSON into the next format.
UPGRADES: Final[dict[int, Callable[[dict[str, Any]], dict[str, Any]]]] = {}
# The format of the status file, of requests and of the list of flag files.
EXCHANGE_FORMAT: Final = 1
# The size of a spare file that is deleted when the disk fills, so that the state can still be
# saved.
RESERVE_BYTES: Final = 1024 * 1024
AMPLE_FREE_BYTES: Final = 16 * RESERVE_BYTES
# Another command may hold the lock for an instant, to see whether an agent is running.
LOCK_ATTEMPTS: Final = 20
LOCK_WAIT_S: Final = 0.05


class CorruptState(Exception):
    """The saved state cannot be read. A copy has been kept."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a command on the VM asks of the running agent."""

    format: int = EXCHANGE_FORMAT
    # begin, end or retire
    kind: str
    id: str = ""
    reason: str = ""
    # By the wall clock: when the command stops waiting.
    until: float = 0
    alone: bool = False
    despite_no: bool = False
    user: str = ""
    force: bool = False


@dataclass(frozen=True)
class _StatusFile:
    format: int
    status: Status


@dataclass(frozen=True)
class _FlagsFile:
    format: int
    paths: tuple[str, ...]


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._state = path / "state.json"
        self._status = path / "status.json"
        self._flags = path / "flags.json"
        self._reserve = path / "reserve"
        self._lock = path / "lock"
        self._requests = path / "requests"

    def require_trust(self) -> None:
        for folder in (self.path, self._requests):
            if problem := system.who_else_can_write(folder):
                raise ConfigError(
                    "state_dir is refused, since anyone who can write there can order a drain: "
                    f"{problem}"
                )

    def claim(self) -> None:
        """Become the one agent of this folder, until this process ends."""
        system.make_folder(self.path)
        self.require_trust()
        descriptor = os.open(self._lock, os.O_CREAT | os.O_RDWR, 0o600)
        for _ in range(LOCK_ATTEMPTS):
            if system.try_lock(descriptor):
                self._status.unlink(missing_ok=True)
                return
            time.sleep(LOCK_WAIT_S)
        raise Failure(f"Another agent is already running on {self.path}.")

    def agent_is_running(self) -> bool:
        try:
            with self._lock.open("r+b") as file:
                return not system.try_lock(file.fileno())
        except FileNotFoundError:
            return False

    def load(self) -> Saved | None:
        try:
            content = self._state.read_bytes()
        except FileNotFoundError:
            return None
        try:
            document = load_json(content)
            version = document.get("format") if isinstance(document, dict) else None
            if isinstance(version, int) and version > STATE_FORMAT:
                raise Failure(
                    f"{self._state} is in format {version}, from a newer agent, and this agent "
                    "reads "
                    f"format {STATE_FORMAT}. Install the newer agent, or move the file away while "
                    "the VM is serving."
                )
            saved = decode(Saved, _upgraded(document) if isinstance(version, int) else document)
            if "drain_ran" not in document:
                _complete_earliest_state(saved)
            return saved
        except ValueError as error:
            # A hard link needs no disk space. It also leaves the bad file in place, so the next run
            # sees the fault too if this run dies before it saves.
            kept = self._state.with_suffix(f".corrupt-{zlib.crc32(content):08x}")
            with suppress(FileExistsError):
                os.link(self._state, kept)
            raise CorruptState(f"{self._state} is unreadable ({error}). Kept as {kept}.") from None

    def save(self, saved: Saved) -> None:
        self._store(self._state, encode(saved))

    def former_flags(self, flag_file: Path | None) -> list[Path]:
        """Note this run's flag file, and give those that an earlier config has left behind."""
        try:
            known = decode(_FlagsFile, load_json(self._flags.read_bytes())).paths
        except (OSError, ValueError):
            known = ()
        former = [Path(each) for each in known if Path(each) != flag_file and os.path.lexists(each)]
        paths = tuple(str(each) for each in (*former, flag_file) if each)
        if paths != known:
            with suppress(OSError):
                _replace(self._flags, encode(_FlagsFile(EXCHANGE_FORMAT, paths)), durable=False)
        return former

    def keep_reserve(self) -> None:
        with suppress(OSError):
            if not self._reserve.exists() and shutil.disk_usage(self.path).free > AMPLE_FREE_BYTES:
                # Random, so that a file system which compresses must still find the room.
                _replace(self._reserve, os.urandom(RESERVE_BYTES), durable=False)

    def write_status(self, status: Status) -> bool:
        """False if there is now no status. Raises if the old one is still there."""
        try:
            _replace(self._status, encode(_StatusFile(EXCHANGE_FORMAT, status)), durable=False)
        except OSError:
            # An old status could tell `maintenance begin` that a serving VM is drained.
            self._status.unlink(missing_ok=True)
            return False
        return True

    def read_status(self) -> Status | None:
        try:
            return decode(_StatusFile, load_json(self._status.read_bytes())).status
        except (OSError, ValueError):
            # Windows refuses to open a file in the instant that it is replaced.
            return None

    def submit(self, request: Request) -> Path:
        """Leave a request. Its file goes once the agent's status shows the effect."""
        self._requests.mkdir(mode=0o700, exist_ok=True)
        file = self._requests / f"{time.time_ns():020}-{os.getpid()}.json"
        self._store(file, encode(request))
        return file

    def requests(self) -> list[tuple[Path, Request | None]]:
        """Oldest first, with None for one that is unreadable."""
        try:
            with os.scandir(self._requests) as entries:
                names = sorted(entry.path for entry in entries if entry.name.endswith(".json"))
        except OSError:
            return []
        return [(Path(name), _read_request(Path(name))) for name in names]

    def _store(self, file: Path, content: bytes) -> None:
        try:
            _replace(file, content, durable=True)
        except OSError:
            self._reserve.unlink(missing_ok=True)
            _replace(file, content, durable=True)


def _upgraded(document: dict[str, Any]) -> dict[str, Any]:
    while (version := document["format"]) in UPGRADES:
        try:
            document = {**UPGRADES[version](document), "format": version + 1}
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"it is not what format {version} holds: {error!r}") from None
    return document


def _complete_earliest_state(saved: Saved) -> None:
    """The earliest files of format 1 lack two facts, which follow from the rest.

    Their agent ran the hook for every drain, and began own work with no go-ahead.
    """
    events = saved.events.values()
    saved.drain_ran = any(each.drain in (Drain.DONE, Drain.FAILED) for each in events)
    for each in events:
        each.self_approved |= each.event.is_maintenance and each.committed


def _read_request(file: Path) -> Request | None:
    try:
        request = decode(Request, load_json(file.read_bytes()))
    except (OSError, ValueError):
        return None
    return request if request.format == EXCHANGE_FORMAT else None


def _replace(file: Path, content: bytes, *, durable: bool) -> None:
    """A reader, or the next boot, finds the old content or the new, never a part."""
    draft = file.with_suffix(".new")
    try:
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(file)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise
    if durable:
        system.sync_folder(file.parent)
