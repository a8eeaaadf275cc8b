"""The history table: a partition for each day, and copies in order of event and of VM."""

import heapq
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Final

from forewarn_contract.records import Record, position
from forewarn_control.storage.batches import batches, delete_rows
from forewarn_control.storage.codec import Codec, key_part
from forewarn_control.storage.model import Expect, Put, Row, Span, Store, Table
from forewarn_control.storage.rows.outbox import outbox_rows, records_in

_DAY_PREFIX: Final = "day|"
_BY_EVENT: Final = "events"
_BY_VM: Final = "by-vm"
_ALL_DAYS: Final = Span.prefix(_DAY_PREFIX)
ALL_INDEXED: Final = "all"
_CODEC: Final = Codec(Record)

log = logging.getLogger("forewarn.sweep")


def _day(time: float) -> str:
    return f"{_DAY_PREFIX}{datetime.fromtimestamp(time, UTC):%Y%m%d}"


def _day_at(position: str) -> str:
    return _day(int(position.partition("|")[0]) / 1e6)


def _id_key(vm_id: str, name: str) -> str:
    """An empty row, which leads from a vmId to the name that its records are under."""
    return f"i|{key_part(vm_id.lower())}|{key_part(name.lower())}"


def _copies(record: Record) -> Iterator[tuple[str, str]]:
    if record.event_id:
        yield _BY_EVENT, f"{key_part(record.event_id)}|{position(record)}"
    if record.vm:
        yield _BY_VM, f"n|{key_part(record.vm.lower())}|{position(record)}"


def _records(rows: Iterable[Row]) -> Iterator[Record]:
    for row in rows:
        if record := _CODEC.decode_or_none(row.data):
            yield record
        else:
            log.warning("A record cannot be read, and is left out: %s %s", row.partition, row.key)


def file_records(store: Store, records: Iterable[Record]) -> None:
    """Safe to repeat: a record always lands on the same rows."""
    _put_all(store, records)


def _put_all(store: Store, records: Iterable[Record], only: str | None = None) -> None:
    rows: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        data = _CODEC.encode(record)
        for partition, key in ((_day(record.time), position(record)), *_copies(record)):
            rows[partition][key] = data
        if record.vm and record.vm_id:
            rows[_BY_VM][_id_key(record.vm_id, record.vm)] = "{}"
    for partition in [only] if only else rows:
        for batch in batches([Put(*each, Expect.ANYTHING)] for each in rows[partition].items()):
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
    return _merged(unfiled, _records(rows))


def records_of_event(store: Store, id_prefix: str, most: int) -> list[Record]:
    """The records of events whose ids start so, oldest first."""
    prefix = id_prefix.upper()
    unfiled = [record for record in _unfiled(store) if record.event_id.startswith(prefix)]
    rows = store.query(Table.HISTORY, Span.only(_BY_EVENT), Span.prefix(key_part(prefix)))
    filed = sorted(_records(islice(rows, most)), key=position)
    return list(_merged(unfiled, filed))


def records_of_vm(store: Store, name_or_id: str, first: str, last: str) -> Iterator[Record]:
    """Records of the VMs that have this name, or had that of this vmId, oldest first."""
    unfiled = [record for record in _unfiled(store) if first <= position(record) <= last]
    ids = store.query(Table.HISTORY, Span.only(_BY_VM), Span.prefix(_id_key(name_or_id, "")))
    names = {key_part(name_or_id.lower()), *(row.key.rpartition("|")[2] for row in ids)}
    spans = (Span(f"n|{name}|{first}", f"n|{name}|{last}") for name in names)
    filed = (_records(store.query(Table.HISTORY, Span.only(_BY_VM), span)) for span in spans)
    return _merged(unfiled, heapq.merge(*filed, key=position))


def index_by_vm(store: Store, done_to: str, most: int) -> str:
    """Copy some more of what was filed with no copy by VM. Returns how far that has got."""
    days = Span(_day_at(done_to), _ALL_DAYS.last) if done_to else _ALL_DAYS
    rows = list(islice(store.query(Table.HISTORY, days, Span(done_to or None)), most))
    _put_all(store, _records(rows), only=_BY_VM)
    return rows[-1].key if len(rows) == most else ALL_INDEXED


def prune(store: Store, before: float, most: int) -> bool:
    """Delete up to `most` records from the days that ended before this time. True: some remain."""
    days = Span(_DAY_PREFIX, _day(before - 86400))
    expired = list(islice(store.query(Table.HISTORY, days), most))
    places = sorted(place for record in _records(expired) for place in _copies(record))
    copies = [store.get(Table.HISTORY, *place) for place in places]
    # The copies go first, since only the day's rows lead to them.
    delete_rows(store, Table.HISTORY, [*filter(None, copies), *expired])
    return len(expired) == most
