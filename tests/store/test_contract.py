"""What every store does alike. Each test runs on SQLite and on Azurite."""

import json
import string
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from forewarn_control.storage.model import (
    EVERYTHING,
    MAX_DATA_CHARS,
    MAX_KEY_CHARS,
    MAX_TRANSACTION_BYTES,
    MAX_WRITES_PER_TRANSACTION,
    Conflict,
    Delete,
    Expect,
    Put,
    Row,
    Span,
    Table,
    wire_bytes,
)

LIVE = Table.LIVE
RACERS = 6


def put(store, key, data="x", expect=Expect.ANYTHING, partition="p"):
    return store.transact(LIVE, partition, [Put(key, data, expect)])[key]


def contents(store, partitions=EVERYTHING, keys=EVERYTHING):
    return [(row.partition, row.key, row.data) for row in store.query(LIVE, partitions, keys)]


@pytest.fixture(params=["alone", "in a batch"])
def commit(request, store):
    """Commits one write. Table Storage takes a lone write and a batch by different routes."""
    padding = [] if request.param == "alone" else [Put("padding", "", Expect.ANYTHING)]
    return lambda write, partition="p": store.transact(LIVE, partition, [*padding, write])


def test_a_new_store_is_empty(store):
    assert store.get(LIVE, "p", "k") is None
    assert contents(store) == []


def test_a_row_reads_back_with_the_etag_that_its_write_returned(store, commit):
    etag = commit(Put("k", "hello", Expect.ABSENT))["k"]
    assert store.get(LIVE, "p", "k") == Row("p", "k", "hello", etag)
    assert list(store.query(LIVE, Span.only("p"), Span.only("k"))) == [Row("p", "k", "hello", etag)]
    assert store.get(LIVE, "p", "K") is None
    assert store.get(Table.HISTORY, "p", "k") is None


def test_a_put_commits_only_if_its_condition_holds(store, commit):
    first = commit(Put("k", "1", Expect.ABSENT))["k"]
    second = commit(Put("k", "2", first))["k"]
    for stale in (Put("k", "no", Expect.ABSENT), Put("k", "no", first), Put("gone", "no", second)):
        with pytest.raises(Conflict):
            commit(stale)
    assert store.get(LIVE, "p", "k").data == "2"
    assert store.get(LIVE, "p", "gone") is None
    commit(Put("k", "3", Expect.ANYTHING))
    assert store.get(LIVE, "p", "k").data == "3"


def test_a_delete_conflicts_on_a_changed_or_missing_row(store, commit):
    old, new = put(store, "k"), put(store, "k")
    with pytest.raises(Conflict):
        commit(Delete("k", old))
    assert "k" not in commit(Delete("k", new))
    assert store.get(LIVE, "p", "k") is None
    with pytest.raises(Conflict):
        commit(Delete("k", new))


def test_a_condition_fails_in_a_table_that_was_never_written(store):
    etag = put(store, "k")
    with pytest.raises(Conflict):
        store.transact(Table.HISTORY, "p", [Delete("k", etag)])


def test_a_row_that_is_made_again_has_a_new_etag(store):
    old = put(store, "k")
    store.transact(LIVE, "p", [Delete("k", old)])
    assert put(store, "k") != old


def test_a_transaction_commits_every_write_or_none(store):
    etags = store.transact(LIVE, "p", [Put(key, "old", Expect.ABSENT) for key in "abc"])
    writes = [Put("a", "new", etags["a"]), Delete("b", etags["b"]), Put("d", "new", Expect.ABSENT)]
    with pytest.raises(Conflict):
        store.transact(LIVE, "p", [*writes, Put("c", "new", Expect.ABSENT)])
    assert contents(store) == [("p", key, "old") for key in "abc"]
    etags |= store.transact(LIVE, "p", writes)
    assert list(store.query(LIVE, EVERYTHING)) == [
        Row("p", key, data, etags[key]) for key, data in [("a", "new"), ("c", "old"), ("d", "new")]
    ]


def test_spans_include_both_ends_and_rows_come_in_byte_order(store):
    names = ["B", "a", "a b", "a-1", "a_1", "ab", "a|", "b"]
    for partition in reversed(names):
        store.transact(LIVE, partition, [Put(key, "", Expect.ABSENT) for key in reversed(names)])
    spans = [
        (EVERYTHING, names),
        (Span.only("a"), ["a"]),
        (Span.prefix("a"), names[1:-1]),
        (Span("a-1", "ab"), ["a-1", "a_1", "ab"]),
        (Span(first="a|"), ["a|", "b"]),
        (Span(last="a"), ["B", "a"]),
        (Span("b", "a"), []),
    ]
    for partition_span, partitions in spans:
        for key_span, keys in spans:
            expected = [(partition, key, "") for partition in partitions for key in keys]
            assert contents(store, partition_span, key_span) == expected


def test_a_query_pages_past_a_thousand_rows(store):
    keys = {"p": [f"{n:04}" for n in range(1100)], "q": [f"{n:04}" for n in range(100)]}
    for partition, names in keys.items():
        for start in range(0, len(names), MAX_WRITES_PER_TRANSACTION):
            batch = names[start : start + MAX_WRITES_PER_TRANSACTION]
            store.transact(LIVE, partition, [Put(key, "", Expect.ANYTHING) for key in batch])
    assert [key for _, key, _ in contents(store, Span.only("p"))] == keys["p"]
    assert contents(store, EVERYTHING, Span("0010", "1050")) == [
        (partition, key, "") for partition, names in keys.items() for key in names[10:1051]
    ]


@pytest.mark.parametrize(
    "key",
    [
        "o'brien",
        "x' or RowKey ne '",
        "a @p0 b",
        "rg%2Fweb",
        "rg|web_(1).a-b:c=d+e&f,g",
        "k" * MAX_KEY_CHARS,
    ],
    ids=lambda key: key[:20],
)
def test_a_key_is_only_ever_text(store, commit, key):
    put(store, "other")
    etag = commit(Put(key, "1", Expect.ABSENT), key)[key]
    etag = commit(Put(key, "2", etag), key)[key]
    assert store.get(LIVE, key, key) == Row(key, key, "2", etag)
    assert contents(store, Span.only(key), Span.prefix(key)) == [(key, key, "2")]
    commit(Delete(key, etag), key)
    assert store.get(LIVE, key, key) is None


@pytest.mark.parametrize(
    "data",
    [
        "",
        " padded ",
        "2027-01-01T00:00:00Z",
        string.printable.rstrip("\x0b\x0c"),
        json.dumps({"output": 'DELETE http://x/y HTTP/1.1\r\nIf-Match: *\r\n\r\n{"é"}'}),
    ],
    ids=["empty", "spaces", "a date", "every character", "a hook's output"],
)
def test_data_is_only_ever_text(store, commit, data):
    commit(Put("k", data, Expect.ANYTHING))
    assert store.get(LIVE, "p", "k").data == data


def test_the_largest_row_fits_and_shorter_data_leaves_no_tail(store, commit):
    largest = "".join(f"{n:09}," for n in range(MAX_DATA_CHARS // 10))
    etag = commit(Put("k", largest, Expect.ABSENT))["k"]
    assert store.get(LIVE, "p", "k").data == largest
    commit(Put("k", largest[:40_000], etag))
    assert store.get(LIVE, "p", "k").data == largest[:40_000]
    commit(Put("k", "short", Expect.ANYTHING))
    assert store.get(LIVE, "p", "k").data == "short"


def test_the_largest_transaction_fits_even_if_every_character_needs_escaping(store):
    count = 8
    room = (MAX_TRANSACTION_BYTES // count - wire_bytes(Put("", "", Expect.ABSENT))) // 2
    store.transact(LIVE, "p", [Put(str(n), '"' * room, Expect.ABSENT) for n in range(count)])
    assert [len(data) for _, _, data in contents(store)] == [room] * count


def test_one_of_many_racing_first_writes_wins(store):
    def claim(racer):
        with suppress(Conflict):
            put(store, "slot", racer, Expect.ABSENT)
            return racer

    with ThreadPoolExecutor(RACERS) as pool:
        winners = [racer for racer in pool.map(claim, map(str, range(RACERS))) if racer]
    assert winners == [store.get(LIVE, "p", "slot").data]


def test_racing_transactions_lose_no_update(store):
    put(store, "count", "0")

    def increment(turn):
        while True:
            row = store.get(LIVE, "p", "count")
            writes = [
                Put(f"turn-{turn}", row.data, Expect.ABSENT),
                Put("count", str(int(row.data) + 1), row.etag),
            ]
            with suppress(Conflict):
                return store.transact(LIVE, "p", writes)

    with ThreadPoolExecutor(RACERS) as pool:
        list(pool.map(increment, range(18)))
    turns = contents(store, Span.only("p"), Span.prefix("turn-"))
    assert sorted(int(data) for _, _, data in turns) == list(range(18))
