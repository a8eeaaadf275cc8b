"""One kind of row in the live table: its keys, its format, and how it is read and written."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from forewarn_control.storage.codec import Codec, Upgrade, key_part
from forewarn_control.storage.model import Delete, Expect, Put, Row, Span, Store, Table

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
        """Those that can be read, in the order of their keys."""
        rows = store.query(Table.LIVE, Span.only(partition), Span.prefix(self.prefix))
        return list(self.among(rows))

    def among(
        self, rows: Iterable[Row], unreadable: list[Row] | None = None
    ) -> Iterator[Stored[T]]:
        """The rows of this kind. Any that cannot be read is left out, and added to `unreadable`."""
        for row in rows:
            if row.key.startswith(self.prefix):
                if (value := self.codec.decode_or_none(row.data)) is not None:
                    yield Stored(value, row.etag)
                elif unreadable is not None:
                    unreadable.append(row)

    def put(self, name: str, value: T, etag: str | None) -> Put:
        return Put(self.key(name), self.codec.encode(value), etag or Expect.ABSENT)

    def delete(self, name: str, etag: str) -> Delete:
        return Delete(self.key(name), etag)
