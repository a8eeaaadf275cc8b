"""How well a period went: interruptions that found the VM drained, and what it cost. Pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from forewarn_contract.interruptions.episodes import OUT_OF_SERVICE, Episode, Fate
from forewarn_contract.moment import Moment

# History is read this far either side of the period, for drains that cross its edges.
MARGIN_S: Final = 7 * 86400
MAX_GROUPS_LISTED: Final = 50
MAX_MISSES_LISTED: Final = 20
MAX_BUCKETS: Final = 62
BUCKET_LENGTHS_S: Final = (60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)


class Period(NamedTuple):
    """From `start`, up to but not including `end`."""

    start: float
    end: float

    def holds(self, time: float | None) -> bool:
        return time is not None and self.start <= time < self.end

    def overlap_s(self, other: "Period") -> float:
        return max(0.0, min(self.end, other.end) - max(self.start, other.start))


@dataclass(frozen=True, kw_only=True)
class Tally:
    name: str
    interruptions: int
    drained: int
    undrained: int
    ridden_out: int
    forced_drains: int
    failed_drains: int
    vm_minutes_out: float


@dataclass(frozen=True, kw_only=True)
class Bucket:
    start: Moment
    drained: int
    undrained: int
    vm_minutes_out: float


@dataclass(frozen=True, kw_only=True)
class Miss:
    """An interruption that found its VM undrained."""

    time: Moment
    group: str
    vm: str
    event_id: str
    event_type: str


@dataclass(frozen=True, kw_only=True)
class Summary:
    since: Moment
    until: Moment
    total: Tally
    # None with no interruptions: 100% would claim a success that never took place.
    drained_share: float | None
    vms_still_out: int
    bucket_s: int
    buckets: tuple[Bucket, ...]
    types: tuple[Tally, ...]
    # The worst first, and only so many of `groups_touched`.
    groups: tuple[Tally, ...]
    groups_touched: int
    misses: tuple[Miss, ...]


def summarise(episodes: Sequence[Episode], period: Period) -> Summary:
    total = tally("", episodes, period)
    groups = _tallies(episodes, period, lambda episode: episode.group)
    outages = list(_outages(episodes))
    bucket_s = _bucket_length_s(period)
    return Summary(
        since=period.start,
        until=period.end,
        total=total,
        drained_share=total.drained / total.interruptions if total.interruptions else None,
        vms_still_out=sum(outage.start < period.end < outage.end for outage in outages),
        bucket_s=bucket_s,
        buckets=tuple(_buckets(episodes, outages, period, bucket_s)),
        types=tuple(_tallies(episodes, period, lambda episode: episode.event_type)),
        groups=tuple(groups[:MAX_GROUPS_LISTED]),
        groups_touched=len(groups),
        misses=tuple(_latest_misses(episodes, period)),
    )


def _outages(episodes: Iterable[Episode]) -> Iterator[Period]:
    """Each VM's times out of service, merged, so that two events at once cost one outage."""
    by_vm: defaultdict[str, list[Period]] = defaultdict(list)
    for episode in episodes:
        by_vm[episode.vm_id] += (
            Period(span.start, math.inf if span.end is None else span.end)
            for span in episode.spans
            if span.part in OUT_OF_SERVICE
        )
    for periods in by_vm.values():
        merged: list[Period] = []
        for period in sorted(periods):
            if merged and period.start <= merged[-1].end:
                merged[-1] = Period(merged[-1].start, max(merged[-1].end, period.end))
            else:
                merged.append(period)
        yield from merged


def _struck(episodes: Iterable[Episode], period: Period, fate: Fate) -> int:
    return sum(each.fate is fate and period.holds(each.struck_at) for each in episodes)


def _minutes(outages: Iterable[Period], period: Period) -> float:
    return sum(map(period.overlap_s, outages)) / 60


def tally(name: str, episodes: Sequence[Episode], period: Period) -> Tally:
    drained = _struck(episodes, period, Fate.DRAINED)
    undrained = _struck(episodes, period, Fate.UNDRAINED)
    return Tally(
        name=name,
        interruptions=drained + undrained,
        drained=drained,
        undrained=undrained,
        ridden_out=_struck(episodes, period, Fate.RIDDEN_OUT),
        forced_drains=sum(period.holds(each.forced_at) for each in episodes),
        failed_drains=sum(period.holds(time) for each in episodes for time in each.failures),
        vm_minutes_out=_minutes(_outages(episodes), period),
    )


def _tallies(
    episodes: Iterable[Episode], period: Period, name_of: Callable[[Episode], str]
) -> list[Tally]:
    """One for each name that the period touched, the worst first."""
    by_name: defaultdict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        by_name[name_of(episode)].append(episode)
    tallies = (tally(name, own, period) for name, own in by_name.items())
    touched = (each for each in tallies if each != tally(each.name, (), period))
    return sorted(touched, key=lambda each: (-each.undrained, -each.vm_minutes_out, each.name))


def _bucket_length_s(period: Period) -> int:
    fitting = (each for each in BUCKET_LENGTHS_S if each * MAX_BUCKETS > period.end - period.start)
    return next(fitting, BUCKET_LENGTHS_S[-1])


def _buckets(
    episodes: Sequence[Episode], outages: Sequence[Period], period: Period, length_s: int
) -> Iterator[Bucket]:
    """On round times in UTC, so the first and last may be cut short by the period."""
    first = int(period.start // length_s) * length_s
    for start in range(first, math.ceil(period.end), length_s):
        part = Period(max(start, period.start), min(start + length_s, period.end))
        yield Bucket(
            start=start,
            drained=_struck(episodes, part, Fate.DRAINED),
            undrained=_struck(episodes, part, Fate.UNDRAINED),
            vm_minutes_out=_minutes(outages, part),
        )


def _latest_misses(episodes: Iterable[Episode], period: Period) -> list[Miss]:
    misses = (
        Miss(
            time=time,
            group=each.group,
            vm=each.vm,
            event_id=each.event_id,
            event_type=each.event_type,
        )
        for each in episodes
        if each.fate is Fate.UNDRAINED and (time := each.struck_at) and period.holds(time)
    )
    return sorted(misses, key=lambda miss: -miss.time)[:MAX_MISSES_LISTED]
