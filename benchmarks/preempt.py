"""From a Preempt becoming visible on a Spot VM to its drain hook running."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Final

from benchmarks.figures import Figure, at_most, percentile
from benchmarks.watchers import (
    add_agent,
    add_baseline,
    deployed_fleet,
    poll_times,
    stamps,
    wait_for_polls,
)
from benchmarks.workloads.rig import wait_until
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.imds import Route
from forewarn_sim.fleet import Fleet, Machine

EVENTS: Final = 60
VMS_OF_EACH_KIND: Final = 6


@dataclass(frozen=True)
class Reaction:
    after_visible_ms: float
    after_poll_ms: float


def reactions(
    directory: Path, events: int = EVENTS, vms: int = VMS_OF_EACH_KIND
) -> dict[str, list[Reaction]]:
    # Events are spaced evenly over the time between two polls. With only 60 events, random times
    # could move the median far enough to miss the target by chance.
    phases = [(number + 0.5) / events for number in range(events)]
    with deployed_fleet(directory) as fleet, ThreadPoolExecutor(2 * vms) as pool:
        kinds = {
            kind: [add(fleet, Vm(f"{kind}{index}", spot=True)) for index in range(vms)]
            for kind, add in (("agent", add_agent), ("baseline", add_baseline))
        }
        wait_for_polls(fleet, polls=5)
        runs = {
            kind: [
                pool.submit(_series, fleet, machine, phases[index::vms])
                for index, machine in enumerate(machines)
            ]
            for kind, machines in kinds.items()
        }
        return {kind: [each for run in runs[kind] for each in run.result()] for kind in runs}


def figures(directory: Path) -> Iterator[Figure]:
    found = reactions(directory)
    agent, baseline = (
        median(each.after_visible_ms for each in found[kind]) for kind in ("agent", "baseline")
    )
    detail = f"{agent:.0f} against {baseline:.0f} ms"
    yield at_most("Preempt visible to hook, median", agent / baseline, 0.55, "{:.2f}x", detail)
    after_poll = [each.after_poll_ms for each in found["agent"]]
    theirs = median(each.after_poll_ms for each in found["baseline"])
    detail = f"p95 {percentile(after_poll, 95):.1f}, most {max(after_poll):.1f}"
    detail += f"; the baseline's median is {theirs:.1f}"
    yield at_most("Poll to Preempt hook, median", median(after_poll), 20, "{:.1f} ms", detail)


def _series(fleet: Fleet, machine: Machine, phases: Sequence[float]) -> list[Reaction]:
    polls = poll_times(machine)
    period_s = polls[-1] - polls[-2]
    return [_react(fleet, machine, phase * period_s, period_s) for phase in phases]


def _react(fleet: Fleet, machine: Machine, after_poll_s: float, period_s: float) -> Reaction:
    # The next poll sees that the last event has gone. The new event is timed from the poll after
    # that.
    began, drains = time.time(), len(stamps(fleet, machine.vm))
    wait_until(lambda: poll_times(machine)[-1] > began, "the next poll")
    time.sleep(max(0, poll_times(machine)[-1] + period_s + after_poll_s - time.time()))
    visible_at = time.time()
    event = fleet.schedule("Preempt", machine)
    wait_until(lambda: len(stamps(fleet, machine.vm)) > drains, "the hook has run")
    fleet.cancel(event)
    polled_at = next(
        served.time
        for served in machine.endpoint.requests(Route.EVENTS)
        if served.response and event.id.encode() in served.response.body
    )
    ran_at = stamps(fleet, machine.vm)[drains]
    return Reaction((ran_at - visible_at) * 1000, (ran_at - polled_at) * 1000)
