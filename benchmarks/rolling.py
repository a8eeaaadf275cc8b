"""A roll of one large group. It runs in virtual time, under the checker."""

import gc
import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Final

from benchmarks.burst import OBJECTS_PER_GC, PARTITION_ROWS_PER_S, PEAK_S, WARM_UP_S
from benchmarks.figures import Figure, at_most
from benchmarks.pictures import vm_in
from forewarn_contract.rolls import DEFAULT_SOAK_S
from forewarn_control.storage.counting import CountingStore
from forewarn_control.storage.rows.groups import ROLL, partition_of
from forewarn_sim.virtual.checker import Violation
from forewarn_sim.virtual.machine import Spec
from forewarn_sim.virtual.rolls import start_roll
from forewarn_sim.virtual.world import World

ZONES: Final = 3
BUDGET: Final = 0.2
# These make a ten-minute turn, which is what the control plane assumes that a turn takes.
TURN: Final = {"drain_s": 30, "task_s": 410, "boot_s": 120, "recover_s": 10}
# The VM drains again before its reboot.
TURN_S: Final = sum(TURN.values()) + TURN["drain_s"]
# With no `ready` hook, every VM would soak.
HOOKS: Final = ("drain", "recover", "ready")
GIVE_UP_FACTOR: Final = 2


@dataclass(frozen=True)
class Rolled:
    done: int
    took_s: float
    least_s: float
    rows_read: int
    rows_written: int
    peak_rows_per_s: float
    violation: Violation | None


def least_s(vms: int) -> float:
    """The shortest possible roll: it uses every slot, and calls take no time.

    A real roll leaves one slot free.
    """
    zones = Counter(index % ZONES for index in range(1, vms))
    rounds = sum(math.ceil(count / max(1, int(BUDGET * vms))) for count in zones.values())
    return TURN_S + DEFAULT_SOAK_S + rounds * TURN_S


def roll(vms: int) -> Rolled:
    with World("roll") as world:
        control = world.control
        plain, store = control.direct.store, CountingStore(control.direct.store)
        control.direct = replace(control.direct, store=store)
        for index in range(vms):
            vm = replace(vm_in(0, index), zone=str(index % ZONES + 1))
            group = world.cloud.add(replace(Spec(vm, HOOKS), **TURN)).group  # type: ignore[arg-type]
        world.run_for(WARM_UP_S)
        store.reset()
        began_at, totals, outcome = world.clock.now, [0], None
        start_roll(world, group)
        while not outcome and len(totals) * PEAK_S < GIVE_UP_FACTOR * least_s(vms):
            world.run_for(PEAK_S)
            totals.append(store.total.rows_read + store.total.rows_written)
            stored = ROLL.get(plain, partition_of(group))
            outcome = stored.value.outcome if stored else None
        return Rolled(
            done=outcome.done if outcome else 0,
            took_s=(outcome.at if outcome else world.clock.now) - began_at,
            least_s=least_s(vms),
            rows_read=store.total.rows_read,
            rows_written=store.total.rows_written,
            peak_rows_per_s=max(b - a for a, b in pairwise(totals)) / PEAK_S,
            violation=world.checker.violation,
        )


def figures(_: Path) -> Iterator[Figure]:
    # These are counts, so runs may share the processor.
    with ProcessPoolExecutor(2, None, gc.set_threshold, (OBJECTS_PER_GC,)) as pool:
        large, small = pool.map(roll, (1000, 100))
    name, took = "Roll of 1,000", f"{large.took_s:,.0f} s against {large.least_s:,.0f}"
    yield at_most(f"{name}: time", large.took_s / large.least_s, 1.15, "{:.2f}x", took)
    for kind, many, few in [
        ("read", large.rows_read, small.rows_read),
        ("written", large.rows_written, small.rows_written),
    ]:
        detail = f"{many:,} against {few:,} for 100 VMs"
        yield at_most(f"{name}: rows {kind}", many / few, 12, "{:.1f}x", detail)
    peak = large.peak_rows_per_s
    yield at_most(f"{name}: peak", peak, PARTITION_ROWS_PER_S, "{:,.0f} rows a second")
    broken = small.violation or large.violation
    result = f"{broken.promise}: {broken.message}" if broken else f"all kept ({large.done} done)"
    yield Figure(f"{name}: promises", result, "none broken", not broken and large.done == 1000)
