import pytest

from forewarn_control.storage.backends.sqlite import SqliteStore
from forewarn_control.storage.counting import CountingStore, Counts
from forewarn_control.storage.limits import LimitedStore
from forewarn_control.storage.model import (
    EVERYTHING,
    MAX_DATA_CHARS,
    MAX_KEY_CHARS,
    Conflict,
    Delete,
    Expect,
    LimitError,
    Put,
    Span,
    Table,
)


def put(key, data=""):
    return Put(key, data, Expect.ANYTHING)


@pytest.fixture
def counted():
    return CountingStore(SqliteStore(":memory:"))


@pytest.mark.parametrize("key", ["", "k" * (MAX_KEY_CHARS + 1), *"/\\#?~\t\n\x00\x7fé"], ids=len)
def test_an_illegal_key_never_reaches_the_store(counted, key):
    store = LimitedStore(counted)
    for partition, row in [(key, "k"), ("p", key)]:
        with pytest.raises(LimitError, match="a key"):
            store.get(Table.LIVE, partition, row)
        with pytest.raises(LimitError, match="a key"):
            store.transact(Table.LIVE, partition, [put(row)])
    assert counted.total.calls == 0


@pytest.mark.parametrize(
    ("writes", "cause"),
    [
        ([], "1 to 100 writes"),
        ([put(str(n)) for n in range(101)], "1 to 100 writes"),
        ([put("k"), Delete("k", "1")], "one row twice"),
        ([put("k", "x" * (MAX_DATA_CHARS + 1))], "a row holds"),
        ([put(str(n), "x" * MAX_DATA_CHARS) for n in range(4)], "bytes"),
        ([put("k", "é")], "ASCII"),
        ([put("k", "\x1b")], "ASCII"),
        ([Put("k", "", "*")], "not an ETag"),
        ([Delete("k", "")], "not an ETag"),
    ],
)
def test_a_transaction_that_azure_would_refuse_never_reaches_the_store(counted, writes, cause):
    with pytest.raises(LimitError, match=cause):
        LimitedStore(counted).transact(Table.LIVE, "p", writes)
    assert counted.total.calls == 0


@pytest.mark.parametrize("span", [Span(first="é"), Span.prefix("k" * (MAX_KEY_CHARS + 1))])
def test_a_span_that_no_key_could_bound_is_refused(counted, span):
    with pytest.raises(LimitError, match="a span"):
        LimitedStore(counted).query(Table.LIVE, EVERYTHING, span)


def test_work_is_counted_in_all_and_by_partition(counted):
    counted.transact(Table.LIVE, "big", [put(f"{n:04}") for n in range(1001)])
    counted.transact(Table.LIVE, "small", [put("k")])
    with pytest.raises(Conflict):
        counted.transact(Table.LIVE, "small", [Put("k", "", Expect.ABSENT)])
    counted.get(Table.LIVE, "small", "missing")
    list(counted.query(Table.LIVE, Span.only("big")))
    list(counted.query(Table.LIVE, EVERYTHING, Span.only("k")))

    assert counted.by_partition == {
        (Table.LIVE, "big"): Counts(queries=2, transactions=1, rows_read=1001, rows_written=1001),
        (Table.LIVE, "small"): Counts(
            gets=1, transactions=2, conflicts=1, rows_read=1, rows_written=1
        ),
        (Table.LIVE, ""): Counts(queries=1),
    }
    before = counted.total
    counted.reset()
    assert (before.calls, before.rows_read, counted.total) == (7, 1002, Counts())
