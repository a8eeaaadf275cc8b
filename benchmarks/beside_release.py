"""Play the comparison's traces with this checkout, and compare with the last version's results.

`python -m benchmarks.beside_release` exits 1 if the service fares worse than it did on the same
seeds under that version. With `--record` it prints this checkout's results instead, as lines for
`released_results.jsonl`.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Final, NamedTuple

from forewarn_sim.virtual.comparison.measures import under_forewarn, under_rival
from forewarn_sim.virtual.comparison.results import TITLES, figure
from forewarn_sim.virtual.comparison.rivals import Baseline
from forewarn_sim.virtual.comparison.traces import TRACES, Trace

RELEASED: Final = Path(__file__).with_name("released_results.jsonl")
# How far each measure may exceed the recorded result. The timing of a poll can add a second or so.
NO_WORSE: Final = {"vms_lost_memory_undrained": 0, "minutes_without_quorum": 0.02, "false_pages": 0}
# In a wave with no hold, each measure may be at most this fraction of the baseline strategy's.
OF_BASELINE: Final = {"minutes_over_budget": 0.06, "vm_minutes_out": 0.3}

Figures = dict[str, float]


class Run(NamedTuple):
    trace: str
    held: bool
    seed: int

    def drawn(self) -> Trace:
        return replace(TRACES[self.trace][0](Random(f"trace {self.seed}")), held=self.held)

    @property
    def label(self) -> str:
        return f"{self.trace}, seed {self.seed}"

    def play(self) -> Figures:
        measures = asdict(under_forewarn(self.drawn(), self.label))
        return {key: round(value, 3) for key, value in measures.items()}


def released() -> dict[Run, Figures]:
    lines = map(json.loads, RELEASED.read_text(encoding="utf-8").splitlines())
    return {Run(each.pop("trace"), each.pop("held"), each.pop("seed")): each for each in lines}


def losses(runs: Sequence[Run], old: Sequence[Figures], new: Sequence[Figures]) -> Iterator[str]:
    for key, slack in NO_WORSE.items():
        if _mean(new, key) > _mean(old, key) + slack:
            worse = [run.seed for run, a, b in zip(runs, old, new, strict=True) if b[key] > a[key]]
            yield f"{key} is higher than the recorded result. It rose in seeds {worse}."
    if runs[0].trace == "Wave" and not runs[0].held:
        baseline = [asdict(under_rival(Baseline, run.drawn(), run.label)) for run in runs]
        for key, at_most in OF_BASELINE.items():
            if (ratio := _mean(new, key) / _mean(baseline, key)) > at_most:
                yield f"{key} is {ratio:.3f} times the baseline's. The most allowed is {at_most}."


def _mean(runs: Sequence[Figures], key: str) -> float:
    return fmean(each[key] for each in runs)


def _compare(runs: Sequence[Run], old: Sequence[Figures]) -> bool:
    new = [run.play() for run in runs]
    heading = f"{runs[0].trace}{', with a hold' * runs[0].held}: {len(runs)} seeds"
    print(f"\n{heading:<36}{'Recorded':>9}{'Now':>9}")
    for key, title in TITLES.items():
        print(f"  {title:<34}{figure(_mean(old, key)):>9}{figure(_mean(new, key)):>9}")
    lost = list(losses(runs, old, new))
    print("\n".join(f"  WORSE: {each}" for each in lost) or "  No worse.", flush=True)
    return not lost


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.beside_release", description=__doc__
    )
    parser.add_argument(
        "traces",
        nargs="*",
        metavar="TRACE",
        help=f"traces to play (default: all): {'; '.join(TRACES)}",
    )
    parser.add_argument(
        "--seeds", type=int, metavar="N", help="play only the first N seeds of each trace"
    )
    parser.add_argument(
        "--hold",
        action=argparse.BooleanOptionalAction,
        help="play only with a hold, or only without one (default: both)",
    )
    parser.add_argument("--record", action="store_true", help="print the results as JSON lines")
    given = parser.parse_args()
    if unknown := [name for name in given.traces if name not in TRACES]:
        parser.error(f"there is no trace {unknown[0]!r}. Choose from: {'; '.join(TRACES)}")
    sets = [
        [Run(name, held, seed) for seed in range(1, TRACES[name][1] + 1)][: given.seeds]
        for name in given.traces or TRACES
        for held in ((False, True) if given.hold is None else (given.hold,))
    ]
    if given.record:
        # Interleave the traces, so that a run which is cut short still has some seeds of each.
        every = [run for runs in sets for run in runs]
        for run in sorted(every, key=lambda run: run.seed / TRACES[run.trace][1]):
            print(json.dumps(run._asdict() | run.play()), flush=True)
        return
    old = released()
    recorded = filter(None, ([run for run in runs if run in old] for runs in sets))
    kept = [_compare(runs, [old[run] for run in runs]) for runs in recorded]
    raise SystemExit(0 if kept and all(kept) else 1)


if __name__ == "__main__":
    main()
