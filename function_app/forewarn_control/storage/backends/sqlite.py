"""The store on SQLite, for `forewarn serve` and the simulation."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

from forewarn_control.storage.model import (
    EVERYTHING,
    Conflict,
    Delete,
    Expect,
    Row,
    Span,
    StoreError,
    Table,
    Write,
)

PAGE_ROWS: Final = 1000
BUSY_TIMEOUT_S: Final = 10.0
BUSY_RETRY_S: Final = 0.02

# The statements that bring the database up to each version, from the one before.
_UPGRADES: Final = [
    (
        """CREATE TABLE entities (
        tbl TEXT NOT NULL, part TEXT NOT NULL, key TEXT NOT NULL,
        data TEXT NOT NULL, etag TEXT NOT NULL,
        PRIMARY KEY (tbl, part, key))""",
        # ETags count writes, so a row that is deleted and made again never repeats one.
        "CREATE TABLE counter (writes INTEGER NOT NULL)",
        "INSERT INTO counter VALUES (0)",
    )
]
SCHEMA_VERSION: Final = len(_UPGRADES)
_SELECT: Final = "SELECT part, key, data, etag FROM entities WHERE tbl = ?"
_ONE_ROW: Final = "tbl = ? AND part = ? AND key = ?"
_INSERT: Final = "INSERT INTO entities VALUES (?, ?, ?, ?, ?) ON CONFLICT (tbl, part, key) DO "
# Sorts after every key.
_END: Final = "\x7f"


class SqliteStore:
    """Threads share one connection. Processes share the file through SQLite's own locks."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        self._lock = threading.Lock()
        try:
            self._db = sqlite3.connect(
                path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._fault(error) from error
        try:
            self._prepare()
        except StoreError:
            self._db.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def get(self, table: Table, partition: str, key: str) -> Row | None:
        found = self._read(f"{_SELECT} AND part = ? AND key = ?", table.value, partition, key)
        return Row(*found[0]) if found else None

    def query(self, table: Table, partitions: Span, keys: Span = EVERYTHING) -> Iterator[Row]:
        first_key = keys.first or ""
        last_key = _END if keys.last is None else keys.last
        last_partition = _END if partitions.last is None else partitions.last
        partition, key = partitions.first or "", first_key
        while True:
            # Each form lets SQLite seek straight to the start of the page.
            if partition == last_partition:
                where, values = "part = ? AND key BETWEEN ? AND ?", [partition, key, last_key]
            else:
                where = "(part, key) >= (?, ?) AND part <= ? AND +key BETWEEN ? AND ?"
                values = [partition, key, last_partition, first_key, last_key]
            page = self._read(
                f"{_SELECT} AND {where} ORDER BY part, key LIMIT {PAGE_ROWS + 1}",
                table.value,
                *values,
            )
            for found in page[:PAGE_ROWS]:
                yield Row(*found)
            if len(page) <= PAGE_ROWS:
                return
            partition, key = page[PAGE_ROWS][:2]

    def transact(self, table: Table, partition: str, writes: Sequence[Write]) -> dict[str, str]:
        try:
            with self._lock, self._db:
                self._db.execute("BEGIN IMMEDIATE")
                (count,) = self._db.execute("SELECT writes FROM counter").fetchone()
                self._db.execute("UPDATE counter SET writes = writes + ?", (len(writes),))
                etags = {}
                for number, write in enumerate(writes, start=count + 1):
                    if not self._apply((table.value, partition, write.key), write, str(number)):
                        raise Conflict(f"a condition failed in the {table} table")
                    if not isinstance(write, Delete):
                        etags[write.key] = str(number)
                return etags
        except sqlite3.Error as error:
            raise self._fault(error) from error

    def _apply(self, row: tuple[str, str, str], write: Write, etag: str) -> bool:
        """Whether the write's condition held."""
        values: tuple[str, ...]
        if isinstance(write, Delete):
            sql, values = f"DELETE FROM entities WHERE {_ONE_ROW} AND etag = ?", (*row, write.etag)
        elif write.expect is Expect.ABSENT:
            sql, values = _INSERT + "NOTHING", (*row, write.data, etag)
        elif write.expect is Expect.ANYTHING:
            sql = _INSERT + "UPDATE SET data = excluded.data, etag = excluded.etag"
            values = (*row, write.data, etag)
        else:
            sql = f"UPDATE entities SET data = ?, etag = ? WHERE {_ONE_ROW} AND etag = ?"
            values = (write.data, etag, *row, write.expect)
        return self._db.execute(sql, values).rowcount == 1

    def _read(self, sql: str, *values: str) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._fault(error) from error

    def _prepare(self) -> None:
        try:
            self._db.execute("PRAGMA synchronous = FULL")
            self._create_schema()
            self._switch_to_wal()
        except sqlite3.Error as error:
            raise self._fault(error) from error

    def _create_schema(self) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise StoreError(
                    f"{self._path} was written by a newer Forewarn (schema {version}; this one "
                    f"reads {SCHEMA_VERSION}). Upgrade Forewarn, or use another data directory."
                )
            for number, statements in enumerate(_UPGRADES[version:], version + 1):
                for statement in (*statements, f"PRAGMA user_version = {number}"):
                    self._db.execute(statement)

    def _switch_to_wal(self) -> None:
        # SQLite does not apply the busy timeout to this one statement.
        deadline = time.monotonic() + BUSY_TIMEOUT_S
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(BUSY_RETRY_S)

    def _fault(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f"SQLite failed on {self._path}: {error}")
