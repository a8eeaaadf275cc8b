"""Every strategy on every trace, and the targets that Forewarn is held to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from random import Random
from statistics import fmean
from typing import Final

from forewarn_sim.virtual.comparison.measures import Measures, under_forewarn, under_rival
from forewarn_sim.virtual.comparison.rivals import Baseline, DoNothing, LastMoment
from forewarn_sim.virtual.comparison.traces import TRACES, Trace

FOREWARN: Final = "Forewarn"
DO_NOTHING: Final = "Do nothing"
BASELINE: Final = "Baseline"
LAST_MOMENT: Final = "Last moment"

STRATEGIES: Final[Mapping[str, Callable[[Trace, str], Measures]]] = {
    DO_NOTHING: partial(under_rival, DoNothing),
    BASELINE: partial(under_rival, Baseline),
    LAST_MOMENT: partial(under_rival, LastMoment),
    FOREWARN: under_forewarn,
}
TITLES: Final = {
    "vms_hit_undrained": "VMs interrupted undrained",
    "vms_lost_memory_undrained": "The same, without Freezes",
    "minutes_over_budget": "Minutes over budget",
    "worst_overrun": "Most VMs over budget at once",
    "minutes_without_quorum": "Minutes without quorum",
    "vm_minutes_out": "VM-minutes out of service",
    "median_wait_minutes": "Median wait, minutes",
    "median_wait_of_all_minutes": "The same, with short Freezes",
    "pages": "Pages",
    "false_pages": "False pages",
}
# Each target: the trace, the measure, the strategy to compare with, and the highest ratio allowed.
_TARGETS: Final = (
    ("Wave", "vms_lost_memory_undrained", DO_NOTHING, 0),
    ("Wave", "vm_minutes_out", BASELINE, 0.3),
    ("Wave", "minutes_over_budget", BASELINE, 0.06),
    ("Wave", "median_wait_minutes", LAST_MOMENT, 0.2),
    ("Wave, after_boot", "vm_minutes_out", BASELINE, 0.2),
    ("Quorum of 3", "minutes_without_quorum", DO_NOTHING, 1),
    ("Quorum of 5", "minutes_without_quorum", DO_NOTHING, 1),
)


@dataclass(frozen=True)
class Result:
    trace: str
    seeds: int
    # By strategy, then by measure.
    means: dict[str, dict[str, float]]
    # By measure: in how many seeds some other strategy did better than Forewarn.
    seeds_lost: dict[str, int]
    # The runs, with a hold or without, whose worst overrun was above the last-moment strategy's.
    overran: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    trace: str
    measure: str
    rival: str
    at_most: float
    ratio: float
    met: bool


def compare(name: str, seeds: Sequence[int]) -> Result:
    runs: dict[str, list[dict[str, float]]] = {strategy: [] for strategy in STRATEGIES}
    overran = []
    for seed in seeds:
        trace = TRACES[name][0](Random(f"trace {seed}"))
        for strategy, play in STRATEGIES.items():
            runs[strategy].append(asdict(play(trace, f"{name}, seed {seed}")))
        held = under_forewarn(replace(trace, held=True), f"{name}, seed {seed}")
        ours = {
            f"seed {seed}": runs[FOREWARN][-1]["worst_overrun"],
            f"seed {seed} with a hold": held.worst_overrun,
        }
        theirs = runs[LAST_MOMENT][-1]["worst_overrun"]
        overran += [run for run, worst in ours.items() if worst > theirs]
    means = {
        strategy: {key: round(fmean(run[key] for run in played), 3) for key in TITLES}
        for strategy, played in runs.items()
    }
    seeds_lost = {
        key: sum(
            round(ours[key], 1) > min(round(played[at][key], 1) for played in runs.values())
            for at, ours in enumerate(runs[FOREWARN])
        )
        for key in TITLES
    }
    return Result(name, len(seeds), means, seeds_lost, tuple(overran))


def compare_all(first_seed: int) -> Iterator[Result]:
    for name, (_, seeds) in TRACES.items():
        yield compare(name, range(first_seed, first_seed + seeds))


def targets_of(result: Result) -> Iterator[Target]:
    for trace, measure, rival, at_most in _TARGETS:
        if trace == result.trace:
            ours, theirs = result.means[FOREWARN][measure], result.means[rival][measure]
            ratio = round(ours / theirs, 3) if theirs else float(ours > 0)
            yield Target(trace, measure, rival, at_most, ratio, met=ours <= at_most * theirs)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == 0 else f"{value:.{1 if value >= 1 else 2}f}"
