"""Every VM of a group gets a Reboot at once. It runs in virtual time, under the checker."""

import gc
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Final

from benchmarks.figures import Figure, at_most
from benchmarks.pictures import vm_in
from forewarn_control.storage.counting import CountingStore, Counts
from forewarn_control.storage.model import Table
from forewarn_control.storage.rows.groups import partition_of
from forewarn_protocol.steps import Step
from forewarn_sim.azure.feed import Quirks
from forewarn_sim.virtual.checker import Violation
from forewarn_sim.virtual.machine import Spec
from forewarn_sim.virtual.world import World

# Long enough for every VM to have joined, and to have been told how to spread its reports.
# A sweep then falls in the first ten seconds, which are the busiest.
WARM_UP_S: Final = 410
# Azure's usual notice. Most VMs get no slot in that time, and all drain at their last moment.
NOTICE_S: Final = 900
# The count goes on through the reboot and the recovery.
STARTED_S: Final = 600
RECOVERY_S: Final = 120
PEAK_S: Final = 10
PARTITION_ROWS_PER_S: Final = 2000
SHARED_VMS: Final = 10
# At Python's usual threshold, each pass would trigger a garbage collection of the whole simulation.
OBJECTS_PER_GC: Final = 100_000


@dataclass(frozen=True)
class Burst:
    agent_calls: int
    storage: Counts
    # The busiest ten seconds on the group's partition.
    peak_rows_per_s: float
    approved_vms: int
    recovered_vms: int
    violation: Violation | None

    @property
    def rows(self) -> int:
        return _rows(self.storage)


class Meter:
    """Counts, from now on, the rows that a group's partition reads and writes in each second."""

    def __init__(self, world: World, group: str) -> None:
        control = world.control
        self.store = CountingStore(control.direct.store)
        control.direct = replace(control.direct, store=self.store)
        self._partition = self.store.by_partition[Table.LIVE, partition_of(group)]
        self._totals = [0]

    def end_second(self) -> None:
        self._totals.append(_rows(self._partition))

    @property
    def peak_rows_per_s(self) -> float:
        windows = zip(self._totals, self._totals[PEAK_S:], strict=False)
        return max(after - before for before, after in windows) / PEAK_S


def burst(vms: int, vms_per_event: int = 1, notice_s: int = NOTICE_S) -> Burst:
    # Every VM calls at once about its own event, so showing it the other VMs' events would add
    # little.
    with World("burst", quirks=Quirks(broadcasts=False)) as world:
        control = world.control
        machines = [world.cloud.add(Spec(vm_in(0, index))) for index in range(vms)]
        world.run_for(WARM_UP_S)
        meter = Meter(world, machines[0].spec.group)
        control.calls = 0
        for first in range(0, vms, vms_per_event):
            named = machines[first : first + vms_per_event]
            world.cloud.announce("Reboot", *named, notice_s=notice_s, started_for_s=STARTED_S)
        for _ in range(notice_s + STARTED_S + RECOVERY_S):
            world.run_for(1)
            meter.end_second()
        counts, calls = replace(meter.store.total), control.calls
        steps = [record.step for record in control.history()]
        world.finish()
        return Burst(
            agent_calls=calls,
            storage=counts,
            peak_rows_per_s=meter.peak_rows_per_s,
            approved_vms=steps.count(Step.APPROVED),
            recovered_vms=steps.count(Step.RECOVERED),
            violation=world.checker.violation,
        )


def figures(_: Path) -> Iterator[Figure]:
    shapes = {"an event each": 1, f"{SHARED_VMS} VMs an event": SHARED_VMS}
    # These are counts, so runs may share the processor.
    with ProcessPoolExecutor(len(shapes), None, gc.set_threshold, (OBJECTS_PER_GC,)) as pool:
        runs = [pool.map(partial(burst, vms), shapes.values()) for vms in (1000, 100)]
    for shape, large, small in zip(shapes, *runs, strict=True):
        name = f"Burst of 1,000, {shape}"
        detail = f"{large.rows:,} against {small.rows:,} for 100 VMs"
        yield at_most(f"{name}: rows", large.rows / small.rows, 12, "{:.1f}x", detail)
        peak = large.peak_rows_per_s
        yield at_most(f"{name}: peak", peak, PARTITION_ROWS_PER_S, "{:,.0f} rows a second")
        broken = small.violation or large.violation
        outcome = f"{large.approved_vms} approved, {large.recovered_vms} recovered"
        result = f"{broken.promise}: {broken.message}" if broken else f"all kept ({outcome})"
        yield Figure(f"{name}: promises", result, "none broken", not broken)


def _rows(counts: Counts) -> int:
    # A transaction that conflicts stops at the row whose condition failed.
    return counts.rows_read + counts.rows_written + counts.conflicts
