"""Splitting writes into transactions that Azure will take."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Final

from forewarn_control.storage.model import (
    MAX_TRANSACTION_BYTES,
    MAX_WRITES_PER_TRANSACTION,
    Delete,
    Row,
    Store,
    Table,
    Write,
    wire_bytes,
)

# Kept free in each batch, for the group row that a pass adds to it.
_SPARE_WRITES: Final = 1
_SPARE_BYTES: Final = 350_000


def batches(units: Iterable[Sequence[Write]]) -> Iterator[list[Write]]:
    """Transactions in the same order. A unit is split only if no transaction could hold it."""
    batch: list[Write] = []
    size = 0
    for part in _parts(units):
        part_size = sum(map(wire_bytes, part))
        if batch and not _fits(len(batch) + len(part), size + part_size):
            yield batch
            batch, size = [], 0
        batch.extend(part)
        size += part_size
    if batch:
        yield batch


def _parts(units: Iterable[Sequence[Write]]) -> Iterator[Sequence[Write]]:
    for unit in units:
        if _fits(len(unit), sum(map(wire_bytes, unit))):
            yield unit
        else:
            yield from ([write] for write in unit)


def _fits(writes: int, size: int) -> bool:
    return (
        writes <= MAX_WRITES_PER_TRANSACTION - _SPARE_WRITES
        and size <= MAX_TRANSACTION_BYTES - _SPARE_BYTES
    )


def delete_rows(store: Store, table: Table, rows: Iterable[Row]) -> None:
    for partition, same in groupby(rows, lambda row: row.partition):
        for batch in batches([Delete(row.key, row.etag)] for row in same):
            store.transact(table, partition, batch)
