"""`make bench`, or `python -m benchmarks NAME...` for some of the measures."""

import argparse
import os
import platform
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from benchmarks import (
    approval,
    burst,
    cost,
    idle,
    load,
    onset,
    own_python,
    passes,
    preempt,
    reaction,
    real_workloads,
    rolling,
    storage,
    sweeping,
    wave,
)
from benchmarks.figures import Figure
from benchmarks.workloads.damage import figures as damage

MEASURES: Final[dict[str, Callable[[Path], Iterable[Figure]]]] = {
    "idle": idle.idle_figures,
    "python": own_python.figures,
    "leak": idle.leak_figures,
    "preempt": preempt.figures,
    "approval": approval.figures,
    "reaction": reaction.figures,
    "storage": storage.figures,
    "burst": burst.figures,
    "onset": onset.figures,
    "roll": rolling.figures,
    "passes": passes.figures,
    "sweep": sweeping.figures,
    "load": load.figures,
    "cost": cost.figures,
    "wave": wave.figures,
    "damage": damage.figures,
    "undamaged": damage.healthy_figures,
    "haproxy": real_workloads.haproxy_figures,
    **{
        kind.driver: partial(real_workloads.driver_figures, kind) for kind in real_workloads.TARGETS
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure Forewarn on loopback. docs/internals/benchmarks.md gives each method.",
    )
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"measures to run (default: all): {', '.join(MEASURES)}",
    )
    names = parser.parse_args().names or list(MEASURES)
    if unknown := [name for name in names if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]!r}. Choose from: {', '.join(MEASURES)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in names:
        print(f"\n{name} (load average {os.getloadavg()[0]:.1f})", flush=True)
        began = time.monotonic()
        with TemporaryDirectory(prefix="forewarn-bench-") as directory:
            for figure in MEASURES[name](Path(directory)):
                print(f"  {figure}", flush=True)
        print(f"  Took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
