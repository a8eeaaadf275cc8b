"""The history table: a partition for each day, and a second copy in order of event."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Final

from forewarn_contract.records import Record, position
from forewarn_control.storage.batches import batches, delete_rows
from forewarn_control.storage.codec import Codec, key_part
from forewarn_control.storage.model import Expect, Put, Span, Store, Table
from forewarn_control.storage.rows.outbox import outbox_rows, records_in

_DAY_PREFIX: Final = "day|"
_BY_EVENT: Final = "events"
_CODEC: Final = Codec(Record)


def _day(time: float) -> str:
    return f"{_DAY_PREFIX}{datetime.fromtimestamp(time, UTC):%Y%m%d}"


def _day_at(position: str) -> str:
    return _day(int(position.partition("|")[0]) / 1e6)


def _event_key(record: Record) -> str:
    return f"{key_part(record.event_id)}|{position(record)}"


def file_records(store: Store, records: Iterable[Record]) -> None:
    """Safe to repeat: a record always lands on the same rows."""
    writes: defaultdict[str, list[list[Put]]] = defaultdict(list)
    for record in records:
        data = _CODEC.encode(record)
        writes[_day(record.time)].append([Put(position(record), data, Expect.ANYTHING)])
        if record.event_id:
            writes[_BY_EVENT].append([Put(_event_key(record), data, Expect.ANYTHING)])
    for partition, units in writes.items():
        for batch in batches(units):
            store.transact(Table.HISTORY, partition, batch)


def _unfiled(store: Store) -> list[Record]:
    # Read before the table, so that a record which the sweep is moving shows in one of the two.
    return sorted((each for row in outbox_rows(store) for each in records_in(row)), key=position)


def _merged(unfiled: Iterable[Record], filed: Iterable[Record]) -> Iterator[Record]:
    merged = heapq.merge(unfiled, filed, key=position)
    return (next(copies) for _, copies in groupby(merged, key=position))


def records_between(store: Store, first: str, last: str) -> Iterator[Record]:
    """Records from one position to another, oldest first."""
    unfiled = [record for record in _unfiled(store) if first <= position(record) <= last]
    rows = store.query(Table.HISTORY, Span(_day_at(first), _day_at(last)), Span(first, last))
    return _merged(unfiled, (_CODEC.decode(row.data) for row in rows))


def records_of_event(store: Store, id_prefix: str, most: int) -> list[Record]:
    """The records of events whose ids start so, oldest first."""
    prefix = id_prefix.upper()
    unfiled = [record for record in _unfiled(store) if record.event_id.startswith(prefix)]
    rows = store.query(Table.HISTORY, Span.only(_BY_EVENT), Span.prefix(key_part(prefix)))
    filed = sorted((_CODEC.decode(row.data) for row in islice(rows, most)), key=position)
    return list(_merged(unfiled, filed))


def prune(store: Store, before: float, most: int) -> None:
    """Delete up to `most` records from the days that ended before this time."""
    days = Span(_DAY_PREFIX, _day(before - 86400))
    expired = list(islice(store.query(Table.HISTORY, days), most))
    records = (_CODEC.decode(row.data) for row in expired)
    copies = [
        store.get(Table.HISTORY, _BY_EVENT, _event_key(each)) for each in records if each.event_id
    ]
    # The copies go first, since only the day's rows lead to them.
    delete_rows(store, Table.HISTORY, [*filter(None, copies), *expired])
