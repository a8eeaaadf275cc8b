"""A group's episodes laid out in lanes, one for each VM. Pure."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from forewarn_cli.dashboard.outcomes import Outcome
from forewarn_cli.screens.words import natural_key
from forewarn_contract.interruptions.episodes import OUT_OF_SERVICE, Episode, Part
from forewarn_contract.interruptions.period import Period
from forewarn_contract.moment import Moment

LANES_PER_PAGE: Final = 25
MAX_EPISODES_PER_LANE: Final = 20

# A fitted window shows the latest burst of activity: what ended within FIT_BURST_S of the last.
FIT_REACH_S: Final = 6 * 3600
FIT_BURST_S: Final = 3600
FIT_LEAST_S: Final = 20
# The most notice that is shown before the burst, as a share of the burst's length.
FIT_LEAD_IN: Final = 0.25
FIT_PADDING: Final = 0.04
# Past the present: room to name a distant deadline, and time for the page's next reading.
HEADROOM: Final = 0.08
MIN_HEADROOM_S: Final = 8
# Deadlines within Azure's usual notice come into view, unless that would crush what has happened.
NEAR_DEADLINE_S: Final = 900
MAX_FUTURE_TO_PAST: Final = 4


@dataclass(frozen=True, kw_only=True)
class Lane:
    vm: str
    vm_id: str
    # False once the VM has left the group.
    present: bool
    # By their starts. The page puts them on rows, since only it knows how wide they are drawn.
    episodes: tuple[Episode, ...]
    # By event id.
    outcomes: Mapping[str, Outcome]
    episodes_left_out: int


@dataclass(frozen=True, kw_only=True)
class Timeline:
    start: Moment
    end: Moment
    lanes: tuple[Lane, ...]
    page: int
    per_page: int = LANES_PER_PAGE
    # Across all pages.
    lane_count: int
    # On this page.
    episode_count: int
    # The part of the window in which something happened, for zooming to.
    activity: tuple[Moment, Moment] | None


def window_of(episodes: Sequence[Episode], now: float, past_s: float | None) -> Period:
    """The last `past_s`, or else the latest activity, with room for the deadlines ahead."""
    start, end = _latest_burst(episodes, now) if past_s is None else (now - past_s, now)
    horizon = end + max(end - start, min(NEAR_DEADLINE_S, MAX_FUTURE_TO_PAST * (end - start)))
    deadlines = (each.not_before for each in episodes if each.part and not each.fate)
    near = (time for time in deadlines if time is not None and time <= horizon)
    headroom_s = max(MIN_HEADROOM_S, HEADROOM * (end - start)) if end >= now else 0
    end = max([end + headroom_s, *near])
    padding = (end - start) * FIT_PADDING
    return Period(start - padding if past_s is None else start, end + padding)


def _latest_burst(episodes: Sequence[Episode], now: float) -> Period:
    """A long wait, or the hours before the last wave, would crush what happened to slivers."""
    recent = [each for each in episodes if each.end(now) >= now - FIT_REACH_S]
    if not recent:
        return Period(now - FIT_REACH_S, now)
    end = max(each.end(now) for each in recent)
    burst = [each for each in recent if each.end(now) >= end - FIT_BURST_S]
    start = _start_of_action(burst, end)
    return Period(min(max(start, end - FIT_REACH_S), end - FIT_LEAST_S), end)


def _start_of_action(episodes: Sequence[Episode], end: float) -> float:
    start = min(each.start for each in episodes)
    spans = (span for each in episodes for span in each.spans)
    acts = [span.start for span in spans if span.part not in (Part.NOTICE, Part.WAIT)]
    first = min([end, *acts])
    return max(start, first - FIT_LEAD_IN * (end - first)) if first < end else start


def _activity(
    episodes: Sequence[Episode], window: Period, now: float
) -> tuple[float, float] | None:
    if not episodes:
        return None
    end = min(window.end, max(each.end(now) for each in episodes))
    return max(window.start, _start_of_action(episodes, end)), end


def lay_out(
    episodes: Sequence[Episode],
    members: Mapping[str, str],
    now: float,
    *,
    outcomes: Mapping[tuple[str, str], Outcome] | None = None,
    fixed: Period | None = None,
    past_s: float | None = None,
    name_part: str = "",
    page: int = 0,
) -> Timeline:
    """`members` holds names by `vm_id`. The busiest VMs come first, and a page is fitted alone."""
    wanted = name_part.strip().lower()
    episodes = [each for each in episodes if wanted in each.vm.lower()]
    since, until = fixed or (now - (past_s or FIT_REACH_S), math.inf)
    names = {vm_id: name for vm_id, name in members.items() if wanted in name.lower()}
    by_vm: defaultdict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        if episode.end(now) >= since and episode.start <= until:
            by_vm[episode.vm_id].append(episode)
            names.setdefault(episode.vm_id, episode.vm)
    ranked = sorted(names, key=lambda vm_id: (_calm(by_vm[vm_id], now), natural_key(names[vm_id])))
    page = min(page, max(0, len(ranked) - 1) // LANES_PER_PAGE)
    shown = ranked[page * LANES_PER_PAGE :][:LANES_PER_PAGE]
    window = fixed or window_of([each for vm_id in shown for each in by_vm[vm_id]], now, past_s)
    drawn = {vm: [each for each in by_vm[vm] if each.end(now) >= window.start] for vm in shown}
    lanes = (
        Lane(
            vm=names[vm_id],
            vm_id=vm_id,
            present=vm_id in members,
            episodes=_latest(drawn[vm_id], now),
            outcomes={
                each.event_id: outcome
                for each in drawn[vm_id]
                if outcomes and (outcome := outcomes.get((each.event_id, vm_id)))
            },
            episodes_left_out=max(0, len(drawn[vm_id]) - MAX_EPISODES_PER_LANE),
        )
        # By name within the page, so that a small group's lanes never change places.
        for vm_id in sorted(shown, key=lambda vm_id: (natural_key(names[vm_id]), vm_id))
    )
    return Timeline(
        start=window.start,
        end=window.end,
        lanes=tuple(lanes),
        page=page,
        lane_count=len(ranked),
        episode_count=sum(map(len, drawn.values())),
        activity=_activity([each for own in drawn.values() for each in own], window, now),
    )


def _calm(episodes: Sequence[Episode], now: float) -> tuple[bool, bool, float]:
    """Sorts out of service first, then with an open event, then the latest to have had one."""
    parts = {each.part for each in episodes} - {None}
    latest = max((each.end(now) for each in episodes), default=0)
    return parts.isdisjoint(OUT_OF_SERVICE), not parts, -latest


def _latest(episodes: Sequence[Episode], now: float) -> tuple[Episode, ...]:
    latest = sorted(episodes, key=lambda each: each.end(now))[-MAX_EPISODES_PER_LANE:]
    return tuple(sorted(latest, key=lambda each: each.start))
