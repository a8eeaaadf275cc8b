import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from forewarn_control.storage.backends.sqlite import PAGE_ROWS, SCHEMA_VERSION, SqliteStore
from forewarn_control.storage.model import EVERYTHING, Expect, Put, StoreError, Table

INCREMENT_THEN_CRASH = """
import os, sys
from forewarn_control.storage.model import *
from forewarn_control.storage.backends.sqlite import SqliteStore

store, done = SqliteStore(sys.argv[1]), 0
while done < 25:
    row = store.get(Table.LIVE, "p", "count")
    count, expect = (int(row.data), row.etag) if row else (0, Expect.ABSENT)
    try:
        print(store.transact(Table.LIVE, "p", [Put("count", str(count + 1), expect)]), flush=True)
        done += 1
    except Conflict:
        pass
os._exit(0)
"""


def put(store, *keys):
    return store.transact(Table.LIVE, "p", [Put(key, "", Expect.ANYTHING) for key in keys])


def test_processes_share_a_new_file_and_lose_nothing_by_exiting_abruptly(tmp_path):
    command = [sys.executable, "-c", INCREMENT_THEN_CRASH, tmp_path / "store.db"]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    etags = {line for writer in writers for line in writer.communicate()[0].splitlines()}
    with closing(SqliteStore(tmp_path / "store.db")) as store:
        assert store.get(Table.LIVE, "p", "count").data == "75"
    assert len(etags) == 75


def test_the_same_writes_give_the_same_etags():
    first, second = SqliteStore(":memory:"), SqliteStore(":memory:")
    assert [put(first, "a", "b"), put(first, "a")] == [put(second, "a", "b"), put(second, "a")]


def test_a_query_fetches_each_page_when_it_is_needed():
    store = SqliteStore(":memory:")
    put(store, *(f"{n:04}" for n in range(PAGE_ROWS + 1)))
    rows = store.query(Table.LIVE, EVERYTHING)
    next(rows)
    put(store, "late")
    assert list(rows)[-1].key == "late"


def test_a_file_from_a_newer_version_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "store.db"
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="written by a newer Forewarn"):
        SqliteStore(path)
    assert path.read_bytes() == before


def test_a_file_that_cannot_be_opened_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("These are not the bytes of a database.")
    for name in ("notes.txt", "missing/store.db"):
        with pytest.raises(StoreError, match=name.split("/")[0]):
            SqliteStore(tmp_path / name)


def test_a_fault_is_a_store_error():
    store = SqliteStore(":memory:")
    store.close()
    with pytest.raises(StoreError):
        put(store, "k")
    with pytest.raises(StoreError):
        store.get(Table.LIVE, "p", "k")
