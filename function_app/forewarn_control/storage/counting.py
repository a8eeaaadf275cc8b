"""Counts a store's work, which is what Azure bills and throttles, for tests and benchmarks."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from forewarn_control.storage.model import EVERYTHING, Conflict, Row, Span, Store, Table, Write

AZURE_PAGE_ROWS: Final = 1000


@dataclass
class Counts:
    gets: int = 0
    # A query is one call for each page of rows.
    queries: int = 0
    transactions: int = 0
    conflicts: int = 0
    rows_read: int = 0
    # By transactions that committed.
    rows_written: int = 0

    @property
    def calls(self) -> int:
        return self.gets + self.queries + self.transactions


class CountingStore:
    """A query's calls count under its partition, or under "" if it spans several."""

    def __init__(self, inner: Store) -> None:
        self._inner = inner
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Start from zero. Counts that a caller already holds keep their values."""
        with self._lock:
            self.total = Counts()
            self.by_partition: defaultdict[tuple[Table, str], Counts] = defaultdict(Counts)

    def get(self, table: Table, partition: str, key: str) -> Row | None:
        self._add(table, partition, "gets")
        row = self._inner.get(table, partition, key)
        if row is not None:
            self._add(table, partition, "rows_read")
        return row

    def query(self, table: Table, partitions: Span, keys: Span = EVERYTHING) -> Iterator[Row]:
        partition = (partitions.first or "") if partitions.first == partitions.last else ""
        self._add(table, partition, "queries")
        for index, row in enumerate(self._inner.query(table, partitions, keys)):
            if index and index % AZURE_PAGE_ROWS == 0:
                self._add(table, partition, "queries")
            self._add(table, row.partition, "rows_read")
            yield row

    def transact(self, table: Table, partition: str, writes: Sequence[Write]) -> dict[str, str]:
        self._add(table, partition, "transactions")
        try:
            etags = self._inner.transact(table, partition, writes)
        except Conflict:
            self._add(table, partition, "conflicts")
            raise
        self._add(table, partition, "rows_written", len(writes))
        return etags

    def _add(self, table: Table, partition: str, counter: str, amount: int = 1) -> None:
        with self._lock:
            for counts in (self.total, self.by_partition[table, partition]):
                setattr(counts, counter, getattr(counts, counter) + amount)
