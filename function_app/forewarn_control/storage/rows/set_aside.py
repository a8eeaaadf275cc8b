"""Live rows that could not be read, kept whole in the history table."""

from typing import Final

from forewarn_control.storage.codec import key_part
from forewarn_control.storage.model import Delete, Expect, Put, Row, Store, Table

SET_ASIDE: Final = "unreadable"


def set_aside(store: Store, row: Row) -> None:
    key = "|".join(map(key_part, (f"{row.partition} {row.key}", row.etag)))
    store.transact(Table.HISTORY, SET_ASIDE, [Put(key, row.data, Expect.ANYTHING)])
    store.transact(Table.LIVE, row.partition, [Delete(row.key, row.etag)])
