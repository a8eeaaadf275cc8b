"""How soon a drain starts once it may: the shipped agents and control plane, in virtual time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import median
from typing import Final

from benchmarks.figures import Figure, at_most, percentile
from benchmarks.shapes import Shape, settled
from forewarn_sim.virtual.clock import DAY, HOUR
from forewarn_sim.virtual.machine import Machine
from forewarn_sim.virtual.world import World

EVENTS: Final = 40
STEP_S: Final = 0.1
STARTED_S: Final = 180
# Longer than any heartbeat, so that the group is idle again and no call is fresh.
REST_S: Final = (400, 700)

# Each shape of group, with the most VMs that one of its events names.
SETS: Final = {
    Shape("a set of 5", 5): 1,
    Shape("a set of 15", 15): 3,
    Shape("a set of 50", 50): 3,
    Shape("a set of 5 with min_available", 5, min_available=4): 1,
}
TAGGED: Final = {
    Shape("3 tagged VMs", 3, shares_feed=False): 1,
    Shape("3 tagged VMs with min_available", 3, shares_feed=False, min_available=2): 1,
    Shape("10 tagged VMs", 10, shares_feed=False): 1,
    Shape("30 tagged VMs", 30, shares_feed=False): 1,
}


def notice_to_drain_s(shape: Shape, most_named: int, events: int = EVENTS) -> list[float]:
    """From each Reboot's appearing, in an idle group, until all its VMs have left the traffic."""
    rng, delays = Random(shape.name), []
    with settled(shape) as (world, machines):
        for number in range(events):
            world.run_for(rng.uniform(*REST_S))
            named = rng.sample(machines, 1 + number % most_named)
            case = world.cloud.announce("Reboot", *named, started_for_s=STARTED_S)
            while not all(each.out for each in named):
                _step(world, STEP_S, case.announced_at + HOUR)
            delays.append(world.clock.now - case.announced_at)
            _run_until_all_serve(world, machines)
    return delays


def freed_slot_to_drain_s(shape: Shape, turns: int = EVENTS) -> list[float]:
    """The delays from one VM's return to service until the next VM drains in its slot.

    Every VM gets a Reboot at once, so that there is always a VM waiting.
    """
    rng, delays = Random(shape.name), list[float]()
    with settled(shape) as (world, machines):
        while len(delays) < turns:
            world.run_for(rng.uniform(*REST_S))
            for machine in machines:
                started_s = STARTED_S + rng.uniform(0, 60)
                world.cloud.announce("Reboot", machine, notice_s=DAY, started_for_s=started_s)
            left, returned = _turns(world, machines)
            slots = sum(time < returned[0] for time in left)
            delays += (after - freed for freed, after in zip(returned, left[slots:], strict=False))
    return delays


def figures(_: Path) -> Iterator[Figure]:
    for shapes, target_s in ((SETS, 3), (TAGGED, 65)):
        for shape, most_named in shapes.items():
            delays = notice_to_drain_s(shape, most_named)
            yield _figure(f"Notice to every VM draining, {shape.name}", delays, target_s)
    for shape in (*SETS, *TAGGED):
        yield _figure(f"Freed slot to next drain, {shape.name}", freed_slot_to_drain_s(shape), 3)


def _figure(measure: str, delays: Sequence[float], target_s: float) -> Figure:
    detail = f"median {median(delays):.1f}, most {max(delays):.1f}, of {len(delays)}"
    return at_most(f"{measure}, p95", percentile(delays, 95), target_s, "{:.1f} s", detail)


def _turns(world: World, machines: Sequence[Machine]) -> tuple[list[float], list[float]]:
    """When each VM left the traffic, and when each was back, both in order of time."""
    left: dict[Machine, float] = {}
    returned: dict[Machine, float] = {}
    give_up_at = world.clock.now + DAY
    while len(returned) < len(machines):
        _step(world, STEP_S, give_up_at)
        for machine in machines:
            if machine.out:
                left.setdefault(machine, world.clock.now)
            elif machine in left and machine.serving:
                returned.setdefault(machine, world.clock.now)
    return list(left.values()), list(returned.values())


def _run_until_all_serve(world: World, machines: Sequence[Machine]) -> None:
    give_up_at = world.clock.now + HOUR
    while world.cloud.open_cases() or not all(each.serving for each in machines):
        _step(world, 1, give_up_at)


def _step(world: World, step_s: float, give_up_at: float) -> None:
    world.run_for(step_s)
    if broken := world.checker.violation:
        raise RuntimeError(f"{broken.promise}: {broken.message}")
    if world.clock.now > give_up_at:
        raise RuntimeError("the group is stuck")
