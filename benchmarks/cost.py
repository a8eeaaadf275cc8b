"""A month's bill, estimated from counted calls and US list prices that were quoted second-hand."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Final

from benchmarks.burst import burst
from benchmarks.figures import Figure, at_most
from benchmarks.storage import IdleFleet
from forewarn_control.core.timings import Timings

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
QUORUM_VMS: Final = 3
QUORUM_POLICY: Final = "[defaults]\nmin_available = 2"
BURST_VMS: Final = 100


@dataclass(frozen=True)
class Work:
    """In a month."""

    http_calls: float = 0
    transactions: float = 0
    sweeps: float = 0
    # The timer has an instance of its own, so this time is never shared with a call's.
    sweep_billed_s: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: float) -> "Work":
        return Work(*(each * times for each in astuple(self)))


@dataclass(frozen=True)
class Bill:
    executions: float
    http_time: float
    timer_time: float
    storage: float
    free_grant: float

    @property
    def total(self) -> float:
        return self.executions + self.http_time + self.timer_time + self.storage - self.free_grant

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


def figures(_: Path) -> Iterator[Figure]:
    wave = burst(BURST_VMS)
    event = Work(http_calls=wave.agent_calls, transactions=wave.storage.calls) * (1 / BURST_VMS)
    quorum = heartbeats(IdleFleet(QUORUM_VMS, policy=QUORUM_POLICY), QUORUM_VMS)
    for vms, target in TARGETS_USD.items():
        fleet = IdleFleet(vms)
        work = heartbeats(fleet, vms) + sweeps(fleet) + event * (vms * EVENTS_PER_VM_MONTH)
        month, name = bill(work), f"A month for {vms:,} VMs"
        if target:
            yield at_most(name, month.total, target, "${:.2f}", str(month))
        else:
            yield Figure(name, f"${month.total:.2f} ({month})")
        one, ten = (bill(work + quorum * groups).total - month.total for groups in (1, 10))
        yield Figure(f"{name}, added by quorum groups", f"${one:.2f} for one, ${ten:.2f} for ten")
