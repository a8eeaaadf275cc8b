"""History a page at a time, newest first, though the control plane gives it oldest first."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from forewarn_cli.client.control import ControlClient
from forewarn_cli.client.past import records_between
from forewarn_contract.interruptions.period import Period
from forewarn_contract.records import Record, position

RECORDS_PER_PAGE: Final = 100
FIRST_SLICE_S: Final = 600
SLICE_GROWTH: Final = 6


@dataclass(frozen=True, kw_only=True)
class Latest:
    # Newest first.
    records: tuple[Record, ...]
    # Pass it as `before` for the records that came earlier. None when there are none.
    older: str | None


def read_latest(
    client: ControlClient, period: Period, filters: Mapping[str, str | None], before: str | None
) -> Latest:
    """Works back in growing slices, so that a page of a long period reads little of it."""
    found: dict[str, Record] = {}
    end = min(period.end, int(before.partition("|")[0]) / 1e6) if before else period.end
    slice_s = FIRST_SLICE_S
    while len(found) <= RECORDS_PER_PAGE and end >= period.start:
        start = max(period.start, end - slice_s)
        records = records_between(client, Period(start, end), filters)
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
