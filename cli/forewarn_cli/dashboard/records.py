"""Reading the control plane's history, which comes oldest first and a page at a time."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.failures import UsageError
from forewarn_contract.answers import HistoryPage, Status
from forewarn_contract.interruptions.episodes import STEPS, Episode, episodes_of
from forewarn_contract.interruptions.summary import Period
from forewarn_contract.records import Record, position
from forewarn_contract.requests import MAX_PAGE_RECORDS
from forewarn_protocol.clock import iso_time

# About 250 MB in memory.
MAX_RECORDS_READ: Final = 500_000
RECORDS_PER_PAGE: Final = 100
FIRST_SLICE_S: Final = 600
SLICE_GROWTH: Final = 6


@dataclass(frozen=True, kw_only=True)
class Latest:
    # Newest first.
    records: tuple[Record, ...]
    # Pass it as `before` for the records that came earlier. None when there are none.
    older: str | None


def read_episodes(
    client: ControlClient, status: Status, period: Period, group: str | None
) -> list[Episode]:
    """`status` says which events are still open. Read it first, or one may end unnoticed."""
    records = _between(client, period, {"group": group, "step": ",".join(STEPS)})
    open_events = {event.id for each in status.groups for event in each.events}
    return episodes_of(records, period.start, open_events)


def read_latest(
    client: ControlClient, period: Period, filters: Mapping[str, str | None], before: str | None
) -> Latest:
    """Works back in growing slices, so that a page of a long period reads little of it."""
    found: dict[str, Record] = {}
    end = min(period.end, int(before.partition("|")[0]) / 1e6) if before else period.end
    slice_s = FIRST_SLICE_S
    while len(found) <= RECORDS_PER_PAGE and end >= period.start:
        start = max(period.start, end - slice_s)
        records = _between(client, Period(start, end), filters)
        earlier = (each for each in records if before is None or position(each) < before)
        # A record on the boundary is in both slices, and its position keeps it single.
        found |= {position(each): each for each in deque(earlier, maxlen=RECORDS_PER_PAGE + 1)}
        if start == period.start:
            break
        end, slice_s = start, slice_s * SLICE_GROWTH
    page = sorted(found, reverse=True)[:RECORDS_PER_PAGE]
    return Latest(
        records=tuple(found[each] for each in page),
        older=page[-1] if len(found) > len(page) else None,
    )


def _between(
    client: ControlClient, period: Period, filters: Mapping[str, str | None]
) -> Iterator[Record]:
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
