"""10,000 agents, one in twenty of them in an event, against one `forewarn serve`."""

import asyncio
import gc
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Final

import psutil

from benchmarks.crowd import Crowd, Member, SharedFeed, Tally
from benchmarks.figures import Figure, percentile
from benchmarks.pictures import GROUP_VMS, vm_in
from forewarn_sim.fleet import ControlProcess

GROUPS: Final = 100
# Maintenance comes in waves: one group in ten has half its VMs in events. The default limit gives
# slots to 20 of those 50 VMs, so the rest wait and keep calling.
WAVE_EVERY_GROUPS: Final = 10
WAVE_SHARE: Final = 0.5
# Until the first events have finished, and the turns have drifted apart.
WARM_UP: Final = (1, 70)
# Each stage's speed, and its length in seconds.
STAGES: Final = ((1, 45), *((speed, 10) for speed in (2, 2.5, 3, 3.5, 4, 5, 6, 8, 12)))
HELD_P99_S: Final = 2
LEAST_HEADROOM: Final = 2


@dataclass(frozen=True)
class Stage:
    speed: float
    duration_s: float
    tally: Tally
    server_cores: float
    server_mib: float

    @property
    def calls_per_s(self) -> float:
        return len(self.tally.latencies_s) / self.duration_s

    @property
    def held(self) -> bool:
        return not self.tally.errors and percentile(self.tally.latencies_s, 99) <= HELD_P99_S

    def __str__(self) -> str:
        waits = self.tally.latencies_s or [float("nan")]
        return (
            f"{self.calls_per_s:.0f} calls a second, {len(self.tally.errors)} errors, "
            f"median {median(waits) * 1000:.0f} ms, p99 {percentile(waits, 99) * 1000:.0f} ms, "
            f"{self.server_cores:.2f} cores, {self.server_mib:.0f} MiB, "
            f"{self.tally.recovered} events finished"
        )


@dataclass(frozen=True)
class Load:
    # As the control plane counts them at the end.
    members: int
    stages: list[Stage]


def drive(
    directory: Path,
    groups: int = GROUPS,
    group_vms: int = GROUP_VMS,
    stages: Sequence[tuple[float, float]] = STAGES,
    warm_up: tuple[float, float] = WARM_UP,
) -> Load:
    """Stops after the first stage that has an error, or whose p99 is above `HELD_P99_S`."""

    async def run() -> list[Stage]:
        crowd, done = Crowd(control.port), []
        # The sets in a wave come last, since the agents' clock stands still until all have joined.
        for group in sorted(range(groups), key=lambda each: not each % WAVE_EVERY_GROUPS):
            await _join(crowd, group, group_vms)
        # A garbage collection over every agent would stall this process, and the pause would be
        # counted against the server.
        gc.freeze()
        await crowd.run(*warm_up)
        for speed, duration_s in stages:
            done.append(await _stage(crowd, psutil.Process(control.process.pid), speed, duration_s))
            if not done[-1].held:
                break
        gc.unfreeze()
        return done

    with ControlProcess(directory / "control") as control:
        found = asyncio.run(run())
        if "The sweep " in control.process.log.read_text():
            raise RuntimeError(f"the sweep failed:\n{control.process.log_tail()}")
        return Load(sum(group.members for group in control.status().groups), found)


def figures(directory: Path) -> Iterator[Figure]:
    load = drive(directory)
    first, *faster = load.stages
    measure = f"{load.members:,} agents, 5% in events"
    # A fleet whose events never get their slots would be a lighter load.
    is_met = first.held and first.tally.recovered > 0
    target = f"no error, p99 at most {HELD_P99_S} s, and events finish"
    yield Figure(measure, str(first), target, is_met)
    for stage in faster:
        yield Figure(f"At {stage.speed:g}x the speed", str(stage))
    most = max((stage.calls_per_s for stage in load.stages if stage.held), default=0)
    headroom = most / first.calls_per_s
    result = f"{headroom:.1f}x ({most:.0f} calls a second)"
    yield Figure("Headroom", result, f"at least {LEAST_HEADROOM}x", headroom >= LEAST_HEADROOM)


async def _join(crowd: Crowd, group: int, vms: int) -> None:
    def pass_on(recovered: Member) -> None:
        untouched.append(recovered)
        untouched.popleft().announce()

    feed = SharedFeed(crowd)
    untouched = deque(Member(crowd, vm_in(group, index), feed, pass_on) for index in range(vms))
    members = list(untouched)
    for _ in range(0 if group % WAVE_EVERY_GROUPS else int(vms * WAVE_SHARE)):
        untouched.popleft().announce()
    for member in members:
        member.start()
    await crowd.settle()


async def _stage(crowd: Crowd, server: psutil.Process, speed: float, duration_s: float) -> Stage:
    began = time.monotonic()
    server.cpu_percent()
    tally = await crowd.run(speed, duration_s)
    cores, mib = server.cpu_percent() / 100, server.memory_info().rss / 2**20
    return Stage(speed, time.monotonic() - began, tally, cores, mib)
