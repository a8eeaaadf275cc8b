"""Runs one seed, from the first boot until the checker's final verdict."""

from collections import Counter
from dataclasses import dataclass
from random import Random
from typing import Final

from forewarn_sim.virtual.chaos import STORM_S, USUAL_RATES, Chaos, random_rates
from forewarn_sim.virtual.checker import Violation
from forewarn_sim.virtual.clock import START
from forewarn_sim.virtual.fleets import mixed_fleet, random_quirks, random_rule, small_fleet
from forewarn_sim.virtual.rolls import schedule_rolls
from forewarn_sim.virtual.world import World

# A group has one incident for each VM, and a random number more in this range, so that some groups
# are much busier than others.
EXTRA_INCIDENTS: Final = (4, 18)


@dataclass(frozen=True, kw_only=True)
class Report:
    seed: int
    small: bool
    hostile: bool
    # How many VMs each group began with.
    groups: dict[str, int]
    virtual_s: int
    calls: int
    events: dict[str, int]
    faults: dict[str, int]
    # The records in history, by step.
    steps: dict[str, int]
    # A hash of the whole timeline, to show whether two runs were the same.
    digest: str
    violation: Violation | None
    # With a violation, only the lines about its group. Otherwise, the whole timeline.
    timeline: list[str]


def run_seed(
    seed: int, *, small: bool = False, policy: str | None = None, hostile: bool = False
) -> Report:
    """With no `policy` the seed draws one, and changes it as the run goes on."""
    rng = Random(f"plan {seed}")
    groups = small_fleet(rng) if small else mixed_fleet(rng)
    rules = {group.name: random_rule(rng, group) for group in groups}
    with World(
        str(seed),
        "".join(rules.values()) if policy is None else policy,
        rates=random_rates(rng) if small else USUAL_RATES,
        quirks=random_quirks(rng),
        has_arm=rng.random() < 0.8,
    ) as world:
        if hostile:
            world.control.use_hostile_queue()
        chaos = Chaos(world, rng, rules if policy is None else None)
        for group in groups:
            for spec in group.specs:
                world.cloud.add(spec)
            chaos.schedule(group, len(group.specs) + rng.randint(*EXTRA_INCIDENTS))
            schedule_rolls(world, Random(f"rolls {seed} {group.name}"), group)
        world.run_for(STORM_S)
        world.finish()
        violation = world.checker.violation
        return Report(
            seed=seed,
            small=small,
            hostile=hostile,
            groups={group.name: len(group.specs) for group in groups},
            virtual_s=round(world.clock.now - START),
            calls=world.control.calls,
            events=_sorted(Counter(case.event.type for case in world.cloud.cases.values())),
            faults=_sorted(world.dice.tally),
            steps=_sorted(Counter(record.step for record in world.control.history())),
            digest=world.timeline.digest(),
            violation=violation,
            timeline=world.timeline.lines(violation.group if violation else ""),
        )


def _sorted(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items()))
