"""Reading a period of the control plane's history, which comes oldest first, a page at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.failures import UsageError
from forewarn_contract.answers import HistoryPage, Status
from forewarn_contract.interruptions import episodes, past
from forewarn_contract.interruptions.availability import stretches_of
from forewarn_contract.interruptions.episodes import Episode, episodes_of
from forewarn_contract.interruptions.past import MARGIN_S, Past
from forewarn_contract.interruptions.period import Period
from forewarn_contract.interruptions.rolls import lines_of, stories_in, turn_outcomes
from forewarn_contract.policy.document import matches
from forewarn_contract.records import Record, position
from forewarn_contract.requests import MAX_PAGE_RECORDS
from forewarn_contract.wording import listed
from forewarn_protocol.clock import iso_time
from forewarn_protocol.steps import Step

# About 250 MB in memory.
MAX_RECORDS_READ: Final = 500_000
# With more than this, reading a further week is cheaper than a call for each.
MAX_EVENTS_LOOKED_UP: Final = 25

Filters = Mapping[str, str | None]


class NoSuchGroup(UsageError):
    """No group matches, either now or in the period."""


def read_past(client: ControlClient, wanted: Period, group: str | None) -> tuple[Past, float]:
    """Also returns the control plane's time. A period that is not over is cut off there."""
    status = parsed(Status, client.get("status", group=group))
    period = Period(wanted.start, min(wanted.end, status.time))
    if period.start >= period.end:
        raise UsageError("The period must begin before it ends, and in the past.")
    window = Period(period.start - MARGIN_S, min(period.end + MARGIN_S, status.time))
    records = list(records_between(client, window, {"group": group, "step": ",".join(past.STEPS)}))
    found = _episodes(client, status, window, group, records)
    watched_until = (status.last_sweep or 0) if status.sweep_is_late else math.inf
    stretches = stretches_of(records, found, watched_until)
    if group and not (status.groups or stretches):
        raise NoSuchGroup(_no_such_group(client, group))
    deeds = [record for record in records if record.is_by_a_person]
    notes = [record for record in records if record.step == Step.NOTED]
    stories = stories_in(records)
    rolls, turns = list(lines_of(stories, period)), turn_outcomes(records, stories)
    return Past(period, found, stretches, deeds, notes, rolls, turns), status.time


def _no_such_group(client: ControlClient, typed: str) -> str:
    names = (each.name for each in parsed(Status, client.get("status")).groups)
    meant = listed(name for name in names if matches(f"*/{typed}", name))
    hint = f"Did you mean {meant}?" if meant else "A name or glob must match the whole name."
    return f"No group matches {typed}. {hint}"


def read_episodes(
    client: ControlClient, status: Status, window: Period, group: str | None
) -> list[Episode]:
    """`status` says which events are still open.

    Read it before history, or an event may end unnoticed.
    """
    records = list(records_between(client, window, _of_episodes(group)))
    return _episodes(client, status, window, group, records)


def _of_episodes(group: str | None) -> Filters:
    return {"group": group, "step": ",".join(episodes.STEPS)}


def _episodes(
    client: ControlClient, status: Status, window: Period, group: str | None, read: Sequence[Record]
) -> list[Episode]:
    """An event that was announced before the window is read from its true beginning."""
    records = {position(each): each for each in read}
    begun = _begun_earlier(read)
    if len(begun) > MAX_EVENTS_LOOKED_UP:
        before = Period(window.start - MARGIN_S, window.start)
        earlier = records_between(client, before, _of_episodes(group))
        records |= {position(each): each for each in earlier if each.event_id in begun}
        begun = _begun_earlier(list(records.values()))
    for event_id in sorted(begun)[:MAX_EVENTS_LOOKED_UP]:
        filters = {**_of_episodes(group), "event": event_id}
        earlier = records_between(client, Period(0, window.start), filters)
        records |= {position(each): each for each in earlier if each.event_id == event_id}
    open_events = {event.id for each in status.groups for event in each.events}
    # Once every beginning has been read, a step that is missing was lost, and has no known time.
    read_from = window.start if len(begun) > MAX_EVENTS_LOOKED_UP else math.inf
    return episodes_of((records[each] for each in sorted(records)), read_from, open_events)


def _begun_earlier(records: Sequence[Record]) -> set[str]:
    told = {(each.event_id, each.vm_id) for each in records if each.event_id and each.vm_id}
    seen = {(each.event_id, each.vm_id) for each in records if each.step == Step.SEEN}
    return {event_id for event_id, _ in told - seen}


def records_between(client: ControlClient, period: Period, filters: Filters) -> Iterator[Record]:
    since, until = (iso_time(max(0, time), "microseconds") for time in period)
    query = {**filters, "since": since, "until": until, "limit": MAX_PAGE_RECORDS}
    cursor, count = None, 0
    while True:
        page = parsed(HistoryPage, client.get("history", **query, cursor=cursor))
        yield from page.records
        cursor, count = page.next, count + len(page.records)
        if cursor is None:
            return
        if count >= MAX_RECORDS_READ:
            limit = f"more than {MAX_RECORDS_READ:,} records"
            raise UsageError(f"That is {limit}. Choose a shorter period, or fewer groups.")
