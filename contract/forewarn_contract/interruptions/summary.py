"""How well a period went: interruptions that found the VM drained, and what it cost. Pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from forewarn_contract.interruptions.availability import Service, service_of
from forewarn_contract.interruptions.episodes import OUT_OF_SERVICE, Episode, Fate
from forewarn_contract.interruptions.past import Past
from forewarn_contract.interruptions.period import Period
from forewarn_contract.moment import Moment

MAX_GROUPS_LISTED: Final = 50
MAX_MISSES_LISTED: Final = 20
MAX_BUCKETS: Final = 62
BUCKET_LENGTHS_S: Final = (60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)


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
class GroupTally(Tally):
    service: Service

    @property
    def is_quiet(self) -> bool:
        low = self.service.lowest
        has_dipped = bool(self.service.minutes_past_limit or (low and low.share < 1))
        return not has_dipped and _is_untouched(self)


@dataclass(frozen=True, kw_only=True)
class Bucket:
    start: Moment
    service: Service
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
    total: GroupTally
    # None with no interruptions: 100% would claim a success that never took place.
    drained_share: float | None
    # The VMs that were out during the period, and are still out now.
    vms_still_out: int
    bucket_s: int
    buckets: tuple[Bucket, ...]
    types: tuple[Tally, ...]
    # The worst groups first. There may be fewer than `groups_touched`.
    groups: tuple[GroupTally, ...]
    groups_touched: int
    misses: tuple[Miss, ...]


def summarise(past: Past) -> Summary:
    episodes, period, total = past.episodes, past.period, total_of(past)
    groups = [each for each in group_tallies(past) if not each.is_quiet]
    by_type = _by(episodes, lambda episode: episode.event_type)
    types = (tally(name, own, period) for name, own in by_type.items())
    return Summary(
        since=period.start,
        until=period.end,
        total=total,
        drained_share=total.drained / total.interruptions if total.interruptions else None,
        vms_still_out=sum(
            each.start < period.end and each.end == math.inf for each in _outages(episodes)
        ),
        bucket_s=bucket_length_s(period),
        buckets=tuple(buckets_of(past)),
        types=tuple(sorted((each for each in types if not _is_untouched(each)), key=_worst_first)),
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


def total_of(past: Past) -> GroupTally:
    counts = tally("", past.episodes, past.period)
    return GroupTally(**vars(counts), service=service_of(past.stretches, past.period))


def group_tallies(past: Past) -> list[GroupTally]:
    """Each group that the period may have had, the worst first."""
    by_group = _by(past.episodes, lambda episode: episode.group)
    tallies = (
        GroupTally(
            **vars(tally(name, by_group[name], past.period)),
            service=service_of({name: past.stretches.get(name, ())}, past.period),
        )
        for name in {*by_group, *past.stretches}
    )
    return sorted(
        (each for each in tallies if each.service != Service() or not each.is_quiet),
        key=lambda each: (-(each.service.minutes_past_limit or 0), _worst_first(each)),
    )


def _by(
    episodes: Iterable[Episode], name_of: Callable[[Episode], str]
) -> defaultdict[str, list[Episode]]:
    by_name: defaultdict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        by_name[name_of(episode)].append(episode)
    return by_name


def _is_untouched(each: Tally) -> bool:
    drains = each.forced_drains or each.failed_drains or each.vm_minutes_out
    return not (each.interruptions or each.ridden_out or drains)


def _worst_first(each: Tally) -> tuple[int, float, str]:
    return -each.undrained, -each.vm_minutes_out, each.name


def bucket_length_s(period: Period) -> int:
    fitting = (each for each in BUCKET_LENGTHS_S if each * MAX_BUCKETS > period.end - period.start)
    return next(fitting, BUCKET_LENGTHS_S[-1])


def buckets_of(past: Past) -> Iterator[Bucket]:
    """On round times in UTC, so the first and last may be cut short by the period."""
    episodes, period, length_s = past.episodes, past.period, bucket_length_s(past.period)
    outages = list(_outages(episodes))
    first = int(period.start // length_s) * length_s
    for start in range(first, math.ceil(period.end), length_s):
        part = Period(max(start, period.start), min(start + length_s, period.end))
        yield Bucket(
            start=start,
            service=service_of(past.stretches, part),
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
