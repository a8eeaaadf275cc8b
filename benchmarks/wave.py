"""The simulated wave, beside the other strategies. docs/internals/simulation.md has the method."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Final

from benchmarks.figures import Figure, at_most
from forewarn_sim.virtual.comparison.results import TITLES, compare, targets_of
from forewarn_sim.virtual.comparison.traces import TRACES

WAVES: Final = ("Wave", "Wave, after_boot")


def figures(_: Path) -> Iterator[Figure]:
    # Use all the comparison's seeds, since two waves in ten cause most of the minutes over budget.
    seeds = [range(1, 1 + TRACES[name][1]) for name in WAVES]
    with ProcessPoolExecutor(len(WAVES)) as pool:
        results = list(pool.map(compare, WAVES, seeds))
    for result in results:
        for target in targets_of(result):
            measure = f"{result.trace}: {TITLES[target.measure]}, against {target.rival}"
            yield at_most(measure, target.ratio, target.at_most, "{:.3f}")
        measure = (
            f"{result.trace}: runs that went further past a limit than the last-moment strategy"
        )
        yield Figure(measure, "; ".join(result.overran) or "none", "none", not result.overran)
