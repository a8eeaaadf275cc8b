"""The live table as its commits have left it, read as plain JSON."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final

from forewarn_sim.virtual.checker.condition import Leave
from forewarn_sim.virtual.checker.conduct import Step
from forewarn_sim.virtual.checker.shown import Terms

HEAD: Final = "a|"
ALERTS: Final = "b|"
MEMBERS: Final = "m|"
EVENTS: Final = "e|"
TURNS: Final = "i|"
OUTBOX: Final = "o|"
POLICY: Final = "c|policy"
FLEET: Final = "fleet"
# Every row of a group of 1,000 VMs, twice over.
PARSED_ROWS_KEPT: Final = 4096

Json = dict[str, Any]


@lru_cache(maxsize=PARSED_ROWS_KEPT)
def value_of(data: str) -> Any:
    """Shared between callers, so none may change it."""
    return json.loads(data)["value"]


def values(rows: Mapping[str, str], prefix: str) -> Iterator[Any]:
    return (value_of(data) for key, data in rows.items() if key.startswith(prefix))


def terms_of(stored: Json) -> Terms:
    """The event type and the VMs that a stored slot or approval is for."""
    return stored["terms"]["type"], tuple(stored["terms"]["vms"])


def report_in(member: Json, event_id: str) -> Json | None:
    reports = member["picture"]["events"]
    return next((each for each in reports if each["event"]["id"] == event_id), None)


@dataclass
class Reading:
    """One call to the control plane, and what was stored when it last scanned each partition."""

    forcing: bool
    partitions: dict[str, dict[str, str]] = field(default_factory=dict)
    read_at: dict[str, float] = field(default_factory=dict)


@dataclass
class Ledger:
    """Everything that has been stored."""

    partitions: defaultdict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    # Every decision so far. `admissions` is by event and serial number, and `approvals` by event
    # and terms. `admitted` has the latest decision that gave each event its slots.
    admissions: set[tuple[str, int]] = field(default_factory=set)
    approvals: dict[tuple[str, Terms], Leave] = field(default_factory=dict)
    admitted: dict[str, Leave] = field(default_factory=dict)
    # A roll's go-aheads, by event and attempt: for the work itself, and for a task's reboot.
    attempts: dict[tuple[str, int], Leave] = field(default_factory=dict)
    reboots: dict[tuple[str, int], Leave] = field(default_factory=dict)
    record_ids: list[str] = field(default_factory=list)
    # The agents' steps among those records, by `vm_id`.
    steps: defaultdict[str, Counter[Step]] = field(default_factory=lambda: defaultdict(Counter))

    def slots_of(self, vm_id: str, event_id: str) -> list[Json]:
        """The event's rows that give the VM a slot."""
        stored = (rows.get(EVENTS + event_id) for rows in self.partitions.values())
        return [row for row in map(value_of, filter(None, stored)) if vm_id in row["holders"]]
