"""Which packages a task changed, from the database of dpkg or rpm before and after it."""

import shutil
import subprocess
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.log import log
from forewarn_agent.lifecycle.codec import decode, encode, load_json
from forewarn_protocol.work import PackageChange

FORMAT: Final = 1
QUERY_TIMEOUT_S: Final = 60
# Each prints a state, a name and a version for every package.
_QUERIES: Final = (
    ("dpkg-query", "--show", "--showformat=${db:Status-Status} ${binary:Package} ${Version}\n"),
    ("rpm", "--query", "--all", "--queryformat=installed %{NAME}.%{ARCH} %{EVR}\n"),
)
_ABSENT: Final = ("not-installed", "config-files")

# rpm keeps several versions of a kernel under one name.
Versions = dict[str, tuple[str, ...]]


@dataclass(frozen=True, kw_only=True)
class _Before:
    format: int = FORMAT
    event_id: str
    versions: Versions


class PackageWatch:
    """Compares the packages before and after a task.

    The earlier list is kept on disk, so that a retry after a power cut also reports what the first
    attempt changed.
    """

    def __init__(self, file: Path, event_id: str) -> None:
        self._file = file
        with suppress(OSError, ValueError):
            kept = decode(_Before, load_json(file.read_bytes()))
            if (kept.format, kept.event_id) == (FORMAT, event_id):
                self._before = kept.versions
                return
        self._before = _installed()
        with suppress(OSError):
            file.write_bytes(encode(_Before(event_id=event_id, versions=self._before)))

    def changes(self) -> tuple[PackageChange, ...]:
        before, after = self._before, _installed()
        with suppress(OSError):
            self._file.unlink()
        # A list that could not be read must not pass for the removal of every package.
        names = sorted({*before, *after}) if before and after else []
        versions = ((name, {*before.get(name, ())}, {*after.get(name, ())}) for name in names)
        return tuple(
            PackageChange(name, ",".join(sorted(old - new)), ",".join(sorted(new - old)))
            for name, old, new in versions
            if old != new
        )


def _installed() -> Versions:
    query = next((each for each in _QUERIES if shutil.which(each[0])), None)
    if query is None:
        return {}
    try:
        listing = subprocess.check_output(query, errors="replace", timeout=QUERY_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError) as error:
        log("warning", f"History will not list the packages that this task changed: {error}")
        return {}
    versions: Versions = defaultdict(tuple)
    for state, name, *version in map(str.split, listing.splitlines()):
        if state not in _ABSENT:
            versions[name] += tuple(version)
    return dict(versions)
