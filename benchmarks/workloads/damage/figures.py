"""The same seeds, played with this checkout and with version 0.2.0."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Final

from benchmarks.figures import Figure
from benchmarks.released import unpack
from benchmarks.workloads.damage.episodes import SHAPES, Episode, healthy_wave, play

SEEDS: Final = range(3)
MOVE_ON_S: Final = 60
# Elections and boots vary by about this much from run to run.
MAX_SLOWDOWN: Final = 1.2
_PACKAGES: Final = ("agent", "cli", "contract", "function_app", "protocol", "simulator")


def episodes_of(
    name: str,
    seeds: Iterable[int],
    directory: Path,
    *,
    released: bool,
    evidence: Path | None = None,
) -> Iterator[Episode]:
    environment = unpack(directory, _PACKAGES) if released else {}
    for seed in seeds:
        yield from play(name, seed, environment, evidence)


def summary(episodes: Sequence[Episode]) -> str:
    slowest_s = max((each.moved_on_s or 0 for each in episodes), default=0)
    return (
        f"{len(episodes)} episodes, {sum(each.releases for each in episodes)} VMs taken down, "
        f"{sum(len(each.outages) for each in episodes)} outages, "
        f"{sum(each.lost for each in episodes)} writes lost, "
        f"{sum(each.is_stuck for each in episodes)} stuck; "
        f"moved on at most {slowest_s:.0f} s after a repair"
    )


def figures(directory: Path) -> Iterator[Figure]:
    for name in SHAPES:
        today = list(episodes_of(name, SEEDS, directory, released=False))
        is_met = not any(e.has_failed or (e.moved_on_s or 0) > MOVE_ON_S for e in today)
        target = f"no outage, no write lost, and moving on within {MOVE_ON_S} s"
        yield Figure(f"Damaged {name}", summary(today), target, is_met)
        before = list(episodes_of(name, SEEDS, directory, released=True))
        yield Figure(f"Damaged {name}, version 0.2.0", summary(before), "", True)


def healthy_figures(directory: Path) -> Iterator[Figure]:
    release = unpack(directory, _PACKAGES)
    for name in SHAPES:
        (today_s, alerts), (before_s, _) = healthy_wave(name, {}), healthy_wave(name, release)
        ratio = today_s / before_s
        result = f"{today_s:.0f} s, or {ratio:.2f} of version 0.2.0's time; {alerts} alerts"
        target = f"at most {MAX_SLOWDOWN} of that time, and no alert"
        yield Figure(
            f"A wave on healthy {name}", result, target, ratio <= MAX_SLOWDOWN and not alerts
        )
