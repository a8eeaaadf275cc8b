"""The onset of a wave: over a minute, each VM of a set gets a Reboot that the whole set sees."""

import gc
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, Final

from benchmarks.burst import NOTICE_S, OBJECTS_PER_GC, STARTED_S, WARM_UP_S, Meter
from benchmarks.figures import Figure, at_most, percentile
from benchmarks.pictures import vm_in
from forewarn_agent.lifecycle import Feed, Polled, parse_feed
from forewarn_agent.lifecycle.codec import encode
from forewarn_protocol.events import Event
from forewarn_protocol.limits import MAX_EVENTS_PER_PICTURE
from forewarn_sim.azure.feed import Quirks
from forewarn_sim.virtual.agent import Agent
from forewarn_sim.virtual.checker import Violation
from forewarn_sim.virtual.machine import POLL_S, Machine, Spec
from forewarn_sim.virtual.world import World

VMS: Final = 1000
ONSET_S: Final = 60
# The count goes on for this long, since the next sweep still has to store the wave's history.
AFTER_S: Final = 30
STEPS_PER_S: Final = 4
MOST_ROWS_PER_S: Final = 1400
MOST_MEDIAN_S: Final = 10


@dataclass(frozen=True)
class Onset:
    peak_rows_per_s: float
    # For each VM that got a slot: from its event's appearing until it left the traffic.
    delays_s: list[float]
    violation: Violation | None


class _Viewer:
    """At each poll, shows an agent the events of the set's other VMs as well as its own.

    The fake Azure would render and parse 30 million events in the minute. This class shows only as
    many of the newest as an agent can name in a call, and parses each event once.
    """

    def __init__(self, machine: Machine, agent: Agent, newest: deque[Event]) -> None:
        self._machine, self._agent, self._newest = machine, agent, newest
        self._own: tuple[Event, ...] = ()
        agent.polled = self._polled  # type: ignore[method-assign]

    def poll_for(self, polls: int) -> None:
        if self._machine.is_awake:
            self._agent.tell(Polled(self._feed()))
        if polls:
            self._machine.clock.after(POLL_S, partial(self.poll_for, polls - 1))

    def _polled(self, document: dict[str, Any] | None) -> None:
        self._own = parse_feed(encode(document)).events
        self._agent.tell(Polled(self._feed()), document)

    def _feed(self) -> Feed:
        others = (each for each in self._newest if not each.names(self._machine.name))
        return Feed((*others, *self._own))


def onset(vms: int = VMS) -> Onset:
    rng, appeared, delays = Random("onset"), dict[Machine, float](), dict[Machine, float]()
    newest = deque[Event](maxlen=MAX_EVENTS_PER_PICTURE)
    with World("onset", quirks=Quirks(broadcasts=False)) as world:
        machines = [world.cloud.add(Spec(vm_in(0, index))) for index in range(vms)]
        world.run_for(WARM_UP_S)

        def announce(machine: Machine) -> None:
            world.cloud.announce("Reboot", machine, notice_s=NOTICE_S, started_for_s=STARTED_S)
            appeared[machine] = world.clock.now
            newest.extend(
                parse_feed(encode(machine.feed.document(world.clock.now, machine.name))).events
            )

        for machine in machines:
            world.clock.after(rng.uniform(0, ONSET_S), partial(announce, machine))
            viewer = _Viewer(machine, world.agents[machine], newest)
            world.clock.after(rng.uniform(0, POLL_S), partial(viewer.poll_for, ONSET_S + 1))
        meter = Meter(world, machines[0].spec.group)
        for _ in range(ONSET_S + AFTER_S):
            for _ in range(STEPS_PER_S):
                world.run_for(1 / STEPS_PER_S)
                for machine in (each for each in appeared if each.out):
                    delays.setdefault(machine, world.clock.now - appeared[machine])
            meter.end_second()
        return Onset(meter.peak_rows_per_s, list(delays.values()), world.checker.violation)


def figures(_: Path) -> Iterator[Figure]:
    gc.set_threshold(OBJECTS_PER_GC)
    found, name = onset(), f"Onset in a set of {VMS:,}"
    yield at_most(f"{name}: peak", found.peak_rows_per_s, MOST_ROWS_PER_S, "{:,.0f} rows a second")
    delays, broken = found.delays_s, found.violation
    detail = f"p95 {percentile(delays, 95):.1f}, of the {len(delays)} VMs that got a slot"
    yield at_most(
        f"{name}: notice to drain, median", median(delays), MOST_MEDIAN_S, "{:.1f} s", detail
    )
    result = f"{broken.promise}: {broken.message}" if broken else "all kept"
    yield Figure(f"{name}: promises", result, "none broken", not broken)
