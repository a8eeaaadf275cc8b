"""The delay from the end of an event's last drain until Azure receives the approval."""

import fcntl
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Final

from benchmarks.figures import Figure, at_most, percentile
from benchmarks.watchers import stamping_hook, stamps, wait_for_polls
from benchmarks.workloads.rig import wait_until
from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import ControlProcess, Fleet, Machine

GROUPS: Final = 12
GROUP_VMS: Final = 4
# How many VMs each of a group's events names.
EVENT_SIZES: Final = (1, 2, 3) * 3
POLICY: Final = "[defaults]\nmax_unavailable = 3"
# A pause between events, in place of the reboot. An agent sends at most one approval a second, and
# that wait must not be measured.
REST_S: Final = 1.1


def delays_ms(
    directory: Path, groups: int = GROUPS, sizes: Sequence[int] = EVENT_SIZES
) -> list[float]:
    with (
        ControlProcess(directory / "control", policy=POLICY) as control,
        Fleet(directory, control.url) as fleet,
        ThreadPoolExecutor(groups) as pool,
    ):
        sets = [[_add(fleet, f"set{n}", i) for i in range(GROUP_VMS)] for n in range(groups)]
        wait_for_polls(fleet)

        def series(machines: Sequence[Machine]) -> list[float]:
            return [_delay_ms(fleet, machines[:size]) for size in sizes]

        return [delay for delays in pool.map(series, sets) for delay in delays]


def figures(directory: Path) -> Iterator[Figure]:
    delays = delays_ms(directory)
    detail = f"median {median(delays):.0f}, most {max(delays):.0f}, of {len(delays)} events"
    yield at_most("Last drain to approval, p99", percentile(delays, 99), 250, "{:.0f} ms", detail)


def _add(fleet: Fleet, scale_set: str, index: int) -> Machine:
    vm = Vm.uniform(scale_set, index)
    wait = f"touch '{_waiting(fleet, vm)}'; flock --shared '{_gate(fleet, vm)}' true"
    return fleet.add(vm, {"hooks": {"drain": stamping_hook(fleet, vm, first=wait)}})


def _gate(fleet: Fleet, vm: Vm) -> Path:
    return fleet.directory / f"{vm.scale_set}.gate"


def _waiting(fleet: Fleet, vm: Vm) -> Path:
    return fleet.directory / f"{vm.name}.waiting"


def _delay_ms(fleet: Fleet, machines: Sequence[Machine]) -> float:
    """The drains end together. That is the hard case: their reports contend for one pass."""
    imds, waiting = machines[0].imds, [_waiting(fleet, each.vm) for each in machines]
    time.sleep(REST_S)
    with _gate(fleet, machines[0].vm).open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        event = fleet.schedule("Reboot", *machines, ignores_approval=True)
        wait_until(lambda: all(file.exists() for file in waiting), "every VM is draining")
    wait_until(lambda: imds.events[event.id].approved_at, "the event is approved")
    approved_at = min(each.time for each in imds.approvals if each.event_id == event.id)
    drained_at = max(stamps(fleet, each.vm)[-1] for each in machines)
    for file in waiting:
        file.unlink()
    fleet.cancel(event)
    return (approved_at - drained_at) * 1000
