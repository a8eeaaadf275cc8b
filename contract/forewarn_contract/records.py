"""A record of history, and its place in the order."""

from dataclasses import dataclass
from typing import Final

from forewarn_contract.moment import Moment

CONTROL_PLANE: Final = "control-plane"
AGENT: Final = "agent"


@dataclass(frozen=True, kw_only=True)
class Record:
    """One line of history."""

    # Unique, and the same however often the record is copied.
    id: str = ""
    time: Moment
    group: str = ""
    vm: str = ""
    vm_id: str = ""
    event_id: str = ""
    event_type: str = ""
    not_before: Moment | None = None
    step: str
    reason: str
    message: str
    actor: str
    policy_version: int


def position(record: Record) -> str:
    """A text that sorts records by time. It is the row's key, and a reader's cursor."""
    return f"{position_at(record.time)}|{record.id}"


def position_at(time: float) -> str:
    return f"{round(time * 1e6):017d}"
