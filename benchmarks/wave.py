"""The simulated wave, beside the other strategies. docs/simulation.md gives the method."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

from benchmarks.figures import Figure, at_most
from forewarn_sim.virtual.comparison.results import TITLES, compare, targets_of

# A wave takes about 20 s to simulate. `forewarn simulate --compare` plays more.
SEEDS: Final = range(1, 4)


def figures(_: Path) -> Iterator[Figure]:
    for name in ("Wave", "Wave, after_boot"):
        result = compare(name, SEEDS)
        for target in targets_of(result):
            measure = f"{name}: {TITLES[target.measure]}, against {target.rival}"
            yield at_most(measure, target.ratio, target.at_most, "{:.3f}")
        measure = f"{name}: runs that overran a limit further than Last moment, hold or no hold"
        yield Figure(measure, "; ".join(result.overran) or "none", "none", not result.overran)
