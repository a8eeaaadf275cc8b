"""`python -m benchmarks.workloads.damage`. It prints each episode, and exits 1 if any failed."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.workloads.damage.episodes import SHAPES, Episode
from benchmarks.workloads.damage.figures import SEEDS, episodes_of, summary


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workloads.damage")
    parser.add_argument("cluster", choices=SHAPES)
    parser.add_argument("seeds", nargs="*", type=int, default=SEEDS, metavar="SEED")
    parser.add_argument(
        "--released", action="store_true", help="run version 0.2.0, and not this checkout"
    )
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keep each failure's logs here")
    options = parser.parse_args()
    with TemporaryDirectory(prefix="forewarn-bench-") as directory:
        run = episodes_of(
            options.cluster,
            options.seeds,
            Path(directory),
            released=options.released,
            evidence=options.logs,
        )
        episodes = list(_shown(run))
    print(summary(episodes))
    sys.exit(any(each.has_failed for each in episodes))


def _shown(episodes: Iterator[Episode]) -> Iterator[Episode]:
    for episode in episodes:
        print("FAILED" if episode.has_failed else "passed", episode, flush=True)
        yield episode


if __name__ == "__main__":
    main()
