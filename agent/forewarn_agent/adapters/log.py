"""One JSON object a line, on standard output. A stuck reader cannot block a drain."""

import json
import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from forewarn_protocol.clock import iso_time

REPEAT_AFTER_S: Final = 60.0
# While this many lines wait to be written, new lines are dropped.
MAX_WAITING_LINES: Final = 1000
LAST_LINES_WAIT_S: Final = 2.0

_STDOUT: Final = 1
# None ends the writer.
_lines: Final[queue.SimpleQueue[bytes | None]] = queue.SimpleQueue()


def log(level: str, message: str, **details: object) -> None:
    line = {"time": iso_time(time.time(), "milliseconds"), "level": level, "message": message}
    if _lines.qsize() < MAX_WAITING_LINES:
        _lines.put(f"{json.dumps(line | details, default=str)}\n".encode())


@contextmanager
def writing_log() -> Iterator[None]:
    writer = threading.Thread(target=_write_lines, daemon=True)
    writer.start()
    try:
        yield
    finally:
        _lines.put(None)
        writer.join(LAST_LINES_WAIT_S)


def _write_lines() -> None:
    # Not `sys.stdout`, which the interpreter would wait for on its way out.
    while line := _lines.get():
        with suppress(OSError):
            while line:
                line = line[os.write(_STDOUT, line) :]


class Trouble:
    """A fault that may recur every second. It is logged once a minute at most, and when it ends."""

    def __init__(self, failing: str, mended: str) -> None:
        self._failing, self._mended = failing, mended
        self._logged_at = float("-inf")
        self._is_open = False

    def occurred(self, problem: object, **details: object) -> None:
        if time.monotonic() - self._logged_at >= REPEAT_AFTER_S:
            self._logged_at, self._is_open = time.monotonic(), True
            log("warning", f"{self._failing}: {problem}", **details)

    def ended(self) -> None:
        if self._is_open:
            self._is_open = False
            log("info", self._mended)
