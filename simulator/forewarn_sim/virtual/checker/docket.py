"""What every part of the checker shares: the VMs, what is stored, and the first violation."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.rows import Ledger
from forewarn_sim.virtual.checker.work import Rolled
from forewarn_sim.virtual.clock import Clock
from forewarn_sim.virtual.timeline import Timeline


class Promise(StrEnum):
    BARRIER = "Barrier"
    BUDGET = "Budget"
    DEADLINE = "Deadline"
    RECOVERY = "Recovery"
    RECORD = "Record"
    BYSTANDER = "Bystander"
    WARNING = "Warning"
    SERVICE = "Service"
    # Strict holds, strict blackouts, the policy's `approval` and an agent's `observe` are obeyed.
    POLICY = "Policy"
    ROLL = "Roll"


@dataclass(frozen=True)
class Violation:
    promise: Promise
    time: float
    group: str
    message: str


class Docket:
    """The first violation stops the clock."""

    def __init__(self, clock: Clock, timeline: Timeline) -> None:
        self.violation: Violation | None = None
        self.unjudged: set[Promise] = set()
        self.clock, self.timeline = clock, timeline
        self.vms: dict[str, Conduct] = {}
        self.groups: defaultdict[str, list[Conduct]] = defaultdict(list)
        # For each name that a new tag has given a group: the group's original name.
        self.bearers: dict[str, str] = {}
        self.ledger = Ledger()
        # Each group's latest roll, by the group's original name.
        self.rolls: dict[str, Rolled] = {}

    def broken(self, promise: Promise, group: str, findings: Iterable[str], lead: str = "") -> None:
        for finding in findings:
            if self.violation is None and promise not in self.unjudged:
                self.violation = Violation(promise, self.clock.now, group, f"{lead}{finding}.")
                self.clock.stopped = True

    def watch(self, vm: Conduct) -> None:
        self.vms[vm.vm_id] = vm
        self.groups[vm.group].append(vm)

    def bearer(self, name: str) -> str:
        return self.bearers.get(name, name)
