"""A month's bill, estimated from counted calls and US list prices that were quoted second-hand."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Final

from benchmarks import alert_rules
from benchmarks.burst import NOTICE_S, STARTED_S, burst
from benchmarks.figures import Figure, at_most
from benchmarks.shapes import Shape, settled
from benchmarks.storage import IdleFleet
from forewarn_control.core.state.timings import Timings
from forewarn_control.storage.counting import CountingStore
from forewarn_sim.virtual.machine import Machine

MONTH_S: Final = 730 * 3600
USD_PER_EXECUTION: Final = 0.40 / 1e6
USD_PER_GB_S: Final = 0.000026
USD_PER_TRANSACTION: Final = 0.00036 / 1e4
FREE_EXECUTIONS: Final = 250_000
FREE_GB_S: Final = 100_000
LEAST_BILLED_S: Final = 1
# As in infra/bicep/modules/app.bicep.
INSTANCE_GB: Final = 0.5
CALLS_PER_INSTANCE: Final = 16

# Assumed, since nothing here has run on Azure.
CALL_S: Final = 0.1
SWEPT_ROWS_PER_S: Final = 1000
EVENTS_PER_VM_MONTH: Final = 2

TARGETS_USD: Final = {100: None, 1000: 45, 10_000: 100}
BURST_VMS: Final = 100
# A typical mix of groups: how many there are of each shape.
ESTATE: Final = {
    Shape("sets of 50", 50): 10,
    Shape("groups of 3 with min_available", 3, shares_feed=False, min_available=2): 100,
    Shape("lone VMs", 1, shares_feed=False): 200,
}
ESTATE_TARGET_USD: Final = 60
# Long enough for Azure's usual notice, the reboot, and the return to idle.
EVENT_WINDOW_S: Final = 3600
QUIET_WINDOWS: Final = 8
LONE_EVENTS: Final = 3


@dataclass(frozen=True)
class Work:
    """What the control plane does in a month."""

    http_calls: float = 0
    transactions: float = 0
    sweeps: float = 0
    # The timer has an instance of its own, so this time is never shared with a call's.
    sweep_billed_s: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Work") -> "Work":
        return self + other * -1

    def __mul__(self, times: float) -> "Work":
        return Work(*(each * times for each in astuple(self)))


@dataclass(frozen=True)
class Bill:
    executions: float
    http_time: float
    timer_time: float
    storage: float
    alert_rules: float
    free_grant: float

    @property
    def total(self) -> float:
        functions = self.executions + self.http_time + self.timer_time - self.free_grant
        return functions + self.storage + self.alert_rules

    def __str__(self) -> str:
        parts = (f"{name.replace('_', ' ')} ${usd:.2f}" for name, usd in vars(self).items())
        return ", ".join(parts)


def bill(work: Work) -> Bill:
    calls_per_s = work.http_calls / MONTH_S
    instances = max(1, math.ceil(calls_per_s * CALL_S / CALLS_PER_INSTANCE))
    # Calls arrive at random, and an instance is billed whenever one began in the last second.
    billed_share = 1 - math.exp(-calls_per_s / instances * LEAST_BILLED_S)
    http_gb_s = instances * billed_share * MONTH_S * INSTANCE_GB
    timer_gb_s, executions = work.sweep_billed_s * INSTANCE_GB, work.http_calls + work.sweeps
    return Bill(
        executions=executions * USD_PER_EXECUTION,
        http_time=http_gb_s * USD_PER_GB_S,
        timer_time=timer_gb_s * USD_PER_GB_S,
        storage=work.transactions * USD_PER_TRANSACTION,
        alert_rules=alert_rules.monthly_usd(),
        free_grant=min(executions, FREE_EXECUTIONS) * USD_PER_EXECUTION
        + min(http_gb_s + timer_gb_s, FREE_GB_S) * USD_PER_GB_S,
    )


def heartbeats(fleet: IdleFleet, vms: int) -> Work:
    beat = fleet.heartbeat()
    return Work(http_calls=1, transactions=beat.calls) * (vms * MONTH_S / beat.interval_s)


def sweeps(fleet: IdleFleet) -> Work:
    counts = fleet.sweep()
    billed_s = max(LEAST_BILLED_S, counts.rows_read / SWEPT_ROWS_PER_S)
    one = Work(transactions=counts.calls, sweeps=1, sweep_billed_s=billed_s)
    return one * (MONTH_S / Timings().sweep_s)


def group_work(shape: Shape) -> tuple[Work, Work]:
    """What one group's real agents cost in a month: when idle, and more for their events.

    Half of a VM's events come alone, and half in a wave that names the whole group.
    """
    with settled(shape) as (world, machines):
        control = world.control
        store = CountingStore(control.direct.store)
        control.direct = replace(control.direct, store=store)

        def window(*rebooted: Machine) -> Work:
            store.reset()
            control.calls = 0
            for machine in rebooted:
                world.cloud.announce("Reboot", machine, notice_s=NOTICE_S, started_for_s=STARTED_S)
            world.run_for(EVENT_WINDOW_S)
            if world.cloud.open_cases() or not all(each.serving for each in machines):
                raise RuntimeError(f"{shape.name}: an event or a drain outlasted EVENT_WINDOW_S")
            return Work(http_calls=control.calls, transactions=store.total.calls)

        quiet = sum((window() for _ in range(QUIET_WINDOWS)), Work()) * (1 / QUIET_WINDOWS)
        sample = machines[:LONE_EVENTS]
        alone = sum((window(each) - quiet for each in sample), Work()) * (shape.size / len(sample))
        wave = window(*machines) - quiet
    # The quiet window's count of transactions includes sweeps, which are paid for once and not for
    # each group. So a heartbeat's transactions are counted separately.
    per_call = IdleFleet(shape.vms(), shape.policy).heartbeat().calls
    idle = Work(http_calls=1, transactions=per_call) * (quiet.http_calls * MONTH_S / EVENT_WINDOW_S)
    return idle, (alone + wave) * (EVENTS_PER_VM_MONTH / 2)


def estate_figures(estate: Mapping[Shape, int] = ESTATE) -> Iterator[Figure]:
    everyone = (
        vm
        for number, shape in enumerate(shape for shape in estate for _ in range(estate[shape]))
        for vm in shape.vms(number)
    )
    work = sweeps(IdleFleet(everyone))
    for shape, groups in estate.items():
        idle, events = (each * groups for each in group_work(shape))
        work += idle + events
        calls = f"{idle.http_calls:,.0f} idle, {events.http_calls:,.0f} for events and roll calls"
        yield Figure(f"Calls a month from {groups} {shape.name}", calls)
    month = bill(work)
    yield at_most("A month for that estate", month.total, ESTATE_TARGET_USD, "${:.2f}", str(month))


def figures(_: Path) -> Iterator[Figure]:
    yield from estate_figures()
    wave = burst(BURST_VMS)
    event = Work(http_calls=wave.agent_calls, transactions=wave.storage.calls) * (1 / BURST_VMS)
    for vms, target in TARGETS_USD.items():
        fleet = IdleFleet.of_sets(vms)
        work = heartbeats(fleet, vms) + sweeps(fleet) + event * (vms * EVENTS_PER_VM_MONTH)
        month, name = bill(work), f"A month for {vms:,} VMs in sets of 100"
        if target:
            yield at_most(name, month.total, target, "${:.2f}", str(month))
        else:
            yield Figure(name, f"${month.total:.2f} ({month})")
