"""One kind of row in the live table: its keys, its format, and how it is read and written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from forewarn_control.storage.codec import Codec, Upgrade, key_part
from forewarn_control.storage.model import Delete, Expect, Put, Span, Store, Table

T = TypeVar("T")


@dataclass(frozen=True)
class Stored(Generic[T]):
    value: T
    etag: str


class RowKind(Generic[T]):
    def __init__(self, prefix: str, kind: type[T], upgrades: Sequence[Upgrade] = ()) -> None:
        self.prefix = f"{prefix}|"
        self.codec = Codec(kind, upgrades)

    def key(self, name: str = "") -> str:
        return self.prefix + key_part(name)

    def get(self, store: Store, partition: str, name: str = "") -> Stored[T] | None:
        row = store.get(Table.LIVE, partition, self.key(name))
        return Stored(self.codec.decode(row.data), row.etag) if row else None

    def all(self, store: Store, partition: str) -> list[Stored[T]]:
        """In the order of their keys."""
        rows = store.query(Table.LIVE, Span.only(partition), Span.prefix(self.prefix))
        return [Stored(self.codec.decode(row.data), row.etag) for row in rows]

    def put(self, name: str, value: T, etag: str | None) -> Put:
        return Put(self.key(name), self.codec.encode(value), etag or Expect.ABSENT)

    def delete(self, name: str, etag: str) -> Delete:
        return Delete(self.key(name), etag)
