"""Run many seeds of `forewarn simulate --small` on every core, and list all that fail."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from forewarn_sim.virtual.runs import run_seed


def failure_in(seed: int, *, hostile: bool) -> str:
    try:
        violation = run_seed(seed, small=True, hostile=hostile).violation
    except Exception as error:
        return f"Seed {seed} raised {error!r}"
    return f"Seed {seed}: {violation.promise} broke. {violation.message}" if violation else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.seeds", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds to run")
    parser.add_argument(
        "--hostile", action="store_true", help="replace the queue with one that acts at random"
    )
    given, failed = parser.parse_args(), 0
    seeds = range(given.first, given.first + given.count)
    with ProcessPoolExecutor() as pool:
        for failure in filter(None, pool.map(partial(failure_in, hostile=given.hostile), seeds)):
            failed += 1
            print(failure, flush=True)
    print(f"{failed} of {len(seeds)} seeds failed.")
    raise SystemExit(1 if failed else 0)


if __name__ == "__main__":
    main()
