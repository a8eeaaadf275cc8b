"""What every driver is built on.

A hook is a method. It returns a sentence for history, or nothing, and fails by raising `Failed`.
"""

import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, TypeVar

from forewarn_agent.workloads.occasion import Members, Occasion

T = TypeVar("T")

POLL_S: Final = 0.2
COMMAND_TIMEOUT_S: Final = 30
MAX_QUOTED_CHARS: Final = 200
MAX_LISTED: Final = 5
# Kept back from `hook_timeout_s`, so that a driver says what it waited for before it is killed.
LAST_WORDS_SHARE: Final = 0.05
# The firmware's id for this VM. Unlike a file on the disk, it is not copied with an image.
VM_ID: Final = Path("/sys/class/dmi/id/product_uuid")


class Failed(Exception):
    """The message is a sentence for the operator, and holds no secret."""


class Driver:
    def __init__(self, settings: Mapping[str, Any], occasion: Occasion) -> None:
        self.settings = settings
        self.occasion = occasion
        self.patience_s: float = settings["hook_timeout_s"] * (1 - LAST_WORDS_SHARE)

    def is_stopped(self) -> bool:
        """Whether the workload is stopped.

        If so, `drain` and `brace` succeed at once, so that they do not delay a repair.
        """
        return False

    def members(self) -> dict[str, list[str]]:
        """The cluster's other members, each with its host names and addresses."""
        return {}

    def require_group(self, others: Members) -> None:
        """A VM that is a group by itself is never told that one of its peers is going."""
        require(
            self.occasion.group_size != 1 or not others,
            f"This VM is alone in its group, but its cluster also has {listed(others)}. "
            "Give all of the cluster's VMs the same forewarn-group tag.",
        )

    def sign(self, mark: Path) -> None:
        mark.write_text(self._signature())

    def has_signed(self, mark: Path) -> bool:
        return mark.exists() and mark.read_text() == self._signature()

    def _signature(self) -> str:
        """A mark names its VM, since an image captured while drained carries it to others."""
        vm_id = VM_ID.read_text().strip() if VM_ID.exists() else ""
        return f"{self.occasion.vm_name} {vm_id}\n".lower()


def wait_for(attempt: Callable[[], T], limit_s: float, every_s: float = POLL_S) -> T:
    """Repeats `attempt` until it does not fail. Past the limit, raises its last failure."""
    deadline = time.monotonic() + limit_s
    while True:
        try:
            return attempt()
        except Failed:
            if (left_s := deadline - time.monotonic()) <= 0:
                raise
            time.sleep(min(every_s, left_s))


def answers(ask: Callable[[str], T], names: Iterable[str], limit_s: float) -> dict[str, T]:
    """Asks every peer at once, and leaves out those that fail or take longer than the limit."""
    found: dict[str, T] = {}

    def attempt(name: str) -> None:
        # Another program may answer at a peer's address.
        with suppress(Failed, LookupError, TypeError, AttributeError):
            found[name] = ask(name)

    # A look-up in DNS has no time limit, and must not keep the process from ending.
    threads = {name: threading.Thread(target=attempt, args=[name], daemon=True) for name in names}
    deadline = time.monotonic() + limit_s
    for thread in threads.values():
        thread.start()
    for thread in threads.values():
        thread.join(max(0, deadline - time.monotonic()))
    return {name: found[name] for name in threads if name in found}


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)


def run(
    *command: str,
    given: str = "",
    timeout_s: float = COMMAND_TIMEOUT_S,
    good: tuple[int, ...] = (0,),
) -> str:
    """A program's output, if its exit status is among `good`."""
    try:
        done = subprocess.run(
            command,
            input=given,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except OSError as error:
        raise Failed(f"{command[0]} cannot be run: {error.strerror}.") from None
    except subprocess.TimeoutExpired:
        raise Failed(f"{command[0]} did not end within {timeout_s:g} s.") from None
    said = quoted(done.stderr or done.stdout)
    require(done.returncode in good, f"{command[0]} exited with status {done.returncode}: {said}")
    return done.stdout


def quoted(text: str) -> str:
    return " ".join(text.split())[:MAX_QUOTED_CHARS]


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - MAX_LISTED} more" if len(ordered) > MAX_LISTED else ""
    return ", ".join(ordered[:MAX_LISTED]) + more
