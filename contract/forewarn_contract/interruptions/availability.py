"""How much of a group served over time, from the counts in history. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from forewarn_contract.interruptions.episodes import Episode
from forewarn_contract.interruptions.period import Period
from forewarn_contract.moment import Moment
from forewarn_contract.records import COUNT_LASTS_S, Availability, Counted, Record
from forewarn_protocol.steps import Step


class Stretch(NamedTuple):
    during: Period
    # None where history cannot say.
    found: Availability | None


Stretches = Mapping[str, Sequence[Stretch]]


@dataclass(frozen=True, kw_only=True)
class Low:
    time: Moment
    group: str
    available: int
    members: int

    @property
    def share(self) -> float:
        return self.available / self.members


@dataclass(frozen=True, kw_only=True)
class Service:
    """Both figures are None if nothing is known, and leave out the minutes that are unknown."""

    lowest: Low | None = None
    minutes_past_limit: float | None = None
    minutes_unknown: float = 0


def stretches_of(
    records: Iterable[Record], episodes: Iterable[Episode], watched_until: float
) -> Stretches:
    """By group, in order. A time when the group had no members has no stretch."""
    counts: defaultdict[str, list[Record]] = defaultdict(list)
    watching: list[Record] = []
    for record in records:
        if record.step == Step.COUNTED:
            is_own = record.availability or record.reason == Counted.CUT_OFF
            (counts[record.group] if is_own else watching).append(record)
    gaps = [*_gaps(watching), Period(watched_until, math.inf)]
    first_end: dict[str, float] = {}
    for each in episodes:
        first_end[each.group] = min(first_end.get(each.group, math.inf), each.end(math.inf))
    return {
        group: [
            piece
            for stretch in _of_group(list(_trusted(counts[group])), first_end.get(group, math.inf))
            for piece in _around(stretch, gaps)
        ]
        for group in {*counts, *first_end}
    }


def _gaps(watching: Iterable[Record]) -> Iterator[Period]:
    start: float | None = None
    end = -math.inf
    for record in watching:
        if record.reason != Counted.UNWATCHED:
            if start is not None or end == -math.inf:
                yield Period(-math.inf if start is None else start, record.time)
            start, end = None, record.time
        elif start is None:
            start = record.time
    if start is not None:
        yield Period(start, math.inf)


def _trusted(counts: Iterable[Record]) -> Iterator[Record]:
    is_cut_off = False
    for record in counts:
        if not is_cut_off or record.reason == Counted.HEARD:
            is_cut_off = record.reason == Counted.CUT_OFF
            yield record


def _of_group(counts: Sequence[Record], first_episode_end: float) -> Iterator[Stretch]:
    times = [*(each.time for each in counts), math.inf]
    if not counts or counts[0].reason != Counted.FORMED or first_episode_end < times[0]:
        yield Stretch(Period(-math.inf, times[0]), None)
    for record, end in zip(counts, times[1:], strict=True):
        if record.availability is None:
            yield Stretch(Period(record.time, end), None)
        elif record.availability.members:
            lapses = min(end, record.time + COUNT_LASTS_S)
            yield Stretch(Period(record.time, lapses), record.availability)
            if lapses < end:
                yield Stretch(Period(lapses, end), None)


def _around(stretch: Stretch, gaps: Iterable[Period]) -> Iterator[Stretch]:
    """Split a stretch around the gaps. A count taken in a gap still holds for its own instant."""
    start, end = stretch.during
    for gap in gaps:
        if gap.start < end and start < gap.end:
            yield Stretch(Period(start, max(start, gap.start)), stretch.found)
            yield Stretch(Period(max(start, gap.start), min(end, gap.end)), None)
            start = min(end, gap.end)
    if start < end or start == stretch.during.start:
        yield Stretch(Period(start, end), stretch.found)


def service_of(stretches: Stretches, period: Period) -> Service:
    """The lowest of any group, and the minutes of all groups added up."""
    lows: list[Low] = []
    past_limit_s = unknown_s = 0.0
    for group, own in stretches.items():
        for during, found in own:
            if during.start >= period.end or during.end < period.start:
                continue
            length_s, time = period.overlap_s(during), max(during.start, period.start)
            if found is None:
                unknown_s += length_s
            elif length_s or period.holds(during.start):
                past_limit_s += length_s * found.past_limit
                lows.append(
                    Low(time=time, group=group, available=found.available, members=found.members)
                )
    return Service(
        lowest=min(lows, key=lambda low: (low.share, -low.members, low.time), default=None),
        minutes_past_limit=past_limit_s / 60 if lows else None,
        minutes_unknown=unknown_s / 60,
    )
