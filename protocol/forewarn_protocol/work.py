"""Own work that the control plane orders: a VM's turn in a roll, or `forewarn drain`."""

import re
from dataclasses import dataclass, field
from typing import Final

from forewarn_protocol.events import Event
from forewarn_protocol.limits import COUNT, NAME, OPTIONAL_NAME, Message

TASK_NAME_PATTERN: Final = r"^[a-z0-9][a-z0-9_-]{0,63}$"
MAX_TASKS: Final = 32
# The `Decision.reason` of an event that waits for its VM's own work to end.
VM_BUSY: Final = "vm_busy"
_ABSENT: Final = "(none)"


class Work:
    """How far a VM's task has got."""

    NONE: Final = "none"
    RUNNING: Final = "running"
    # The task has ended and needs a reboot, which waits for `WorkOrder.may_reboot`.
    AWAITS_REBOOT: Final = "awaits_reboot"
    REBOOTING: Final = "rebooting"
    # The agent then ends the event by itself, so that recovery needs no control plane.
    DONE: Final = "done"
    FAILED: Final = "failed"


@dataclass(frozen=True, kw_only=True)
class WorkOrder(Message):
    """The VM has this event for as long as answers hold the order, whatever its own state says."""

    event: Event
    # Once it has its go-ahead: a task that the VM's own config declares.
    task: str = ""
    # It rises only when a person asks for a retry.
    attempt: int = 0
    # The one `WorkReport.run` that may start this attempt. An agent that has restarted, or was
    # restored from a snapshot, cannot know that the task has not run already.
    run: str = ""
    # A task may run for an hour, so its reboot needs a go-ahead of its own. A 0.2.0 control plane
    # gives no such go-ahead, and leaves this out.
    may_reboot: bool = True


@dataclass(frozen=True, kw_only=True)
class WorkReport(Message):
    # While the VM has an order: different for each start of the agent.
    run: str = field(default="", metadata=OPTIONAL_NAME)
    # The latest attempt that it began.
    event_id: str = field(default="", metadata=OPTIONAL_NAME)
    attempt: int = field(default=0, metadata=COUNT)
    state: str = field(default=Work.NONE, metadata=NAME)
    # How it failed, or what blocks its reboot, as a sentence.
    problem: str = ""


@dataclass(frozen=True)
class PackageChange:
    name: str
    # Empty if it was not installed before, or is no longer.
    old: str
    new: str

    def __str__(self) -> str:
        """Its line in a `packages_changed` step."""
        return f"{self.name} {self.old or _ABSENT} -> {self.new or _ABSENT}"


def package_changes_in(message: str) -> list[PackageChange]:
    lines = re.findall(r"^(\S+) (\S+) -> (\S+)$", message, re.MULTILINE)
    return [PackageChange(*(word.replace(_ABSENT, "") for word in line)) for line in lines]
