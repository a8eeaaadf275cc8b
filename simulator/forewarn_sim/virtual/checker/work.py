"""The Roll promise.

Work runs twice only if someone asks, every skipped VM is reported, and the first VM goes alone.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final

from forewarn_sim.virtual.checker.rows import Json

# When storage is slow, an answer may be based on rows that were read this long ago.
OLDEST_READING_S: Final = 180


@dataclass
class Rolled:
    """One group's latest roll. VMs are named by `vm_id`."""

    members: set[str]
    resumes: int = 0
    runs: Counter[str] = field(default_factory=Counter)
    succeeded: set[str] = field(default_factory=set)
    # What history says became of each VM.
    failures: Counter[str] = field(default_factory=Counter)
    done: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    ordered: set[str] = field(default_factory=set)
    cancelled_at: float = math.inf

    def work_began(self, vm_id: str, name: str) -> Iterator[str]:
        self.runs[vm_id] += 1
        if self.runs[vm_id] > 1 + min(self.resumes, self.failures[vm_id]):
            yield f"{name}'s work ran again, and nobody had asked for that"
        untried = self.runs.keys() - self.failures.keys() - self.skipped
        if not self.done and len(untried) > 1:
            yield f"{name}'s work began before the first VM had finished its turn"

    def held(self, vm_id: str, name: str, now: float) -> Iterator[str]:
        is_at_work = vm_id in self.ordered - self.done - self.skipped
        if now > self.cancelled_at + OLDEST_READING_S and not (is_at_work or self.failures[vm_id]):
            yield f"{name} still has a turn after `roll cancel`, though it has not failed"

    def recorded(self, record: Json, now: float) -> Iterator[str]:
        step, vm_id = record["step"], record["vm_id"]
        if step == "turn_failed":
            self.failures[vm_id] += 1
        elif step == "work_ordered":
            self.ordered.add(vm_id)
        elif step == "roll_cancelled":
            self.cancelled_at = now
        elif step == "turn_skipped":
            self.skipped.add(vm_id)
            if record["reason"] == "joined_later" and vm_id in self.members:
                yield f"{record['vm']} was there from the start, and is recorded as joining later"
        elif step == "turn_done":
            self.done.add(vm_id)
            if vm_id not in self.succeeded:
                yield f"{record['vm']}'s turn is recorded as done, and its work has not succeeded"
        elif step == "roll_done":
            missed = self.members - self.done - self.skipped - self.failures.keys()
            yield from (f"the roll is done, with no record of {each}" for each in sorted(missed))


def rolled_over(members: Iterable[Json]) -> Rolled:
    return Rolled({vm["picture"]["vm"]["vm_id"] for vm in members if vm["standing"] == "member"})
