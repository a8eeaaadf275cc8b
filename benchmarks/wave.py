"""The simulated wave, beside the other strategies. docs/simulation.md gives the method."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, at_most
from forewarn_sim.virtual.comparison.results import TITLES, compare, targets_of
from forewarn_sim.virtual.comparison.traces import TRACES


def figures(_: Path) -> Iterator[Figure]:
    for name in ("Wave", "Wave, after_boot"):
        result = compare(name, range(1, 1 + TRACES[name][1]))
        for target in targets_of(result):
            measure = f"{name}: {TITLES[target.measure]}, against {target.rival}"
            yield at_most(measure, target.ratio, target.at_most, "{:.3f}")
        measure = f"{name}: runs with a worse overrun than Last moment"
        yield at_most(measure, len(result.overran), 0, "{:.0f}", "; ".join(result.overran))
