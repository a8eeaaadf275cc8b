"""The store interface: get, range query and conditional transaction, as in Table Storage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Final, Protocol, Self

# Azure's limits. Keys are printable ASCII; `data` is split over as many properties as it needs.
MAX_KEY_CHARS: Final = 512
MAX_DATA_CHARS: Final = 480_000
MAX_WRITES_PER_TRANSACTION: Final = 100
# Counted by `wire_bytes`, with room left under Azure's 4 MiB for the batch's own framing.
MAX_TRANSACTION_BYTES: Final = 3_800_000


class Table(StrEnum):
    LIVE = "live"
    HISTORY = "history"


class StoreError(Exception):
    """The store did not answer, or failed. A write may have committed all the same."""


class Conflict(Exception):
    """A write's condition failed. The SDK retries, so the write that won may be this very one."""


class LimitError(ValueError):
    """Azure would refuse this call. It is a bug in the caller."""


class Expect(Enum):
    ABSENT = "absent"
    ANYTHING = "anything"


@dataclass(frozen=True, slots=True)
class Row:
    partition: str
    key: str
    # ASCII text.
    data: str
    etag: str


@dataclass(frozen=True, slots=True)
class Put:
    key: str
    data: str
    # An ETag, or what else the row must be.
    expect: str | Expect


@dataclass(frozen=True, slots=True)
class Delete:
    """Conflicts if the row is missing or has another ETag."""

    key: str
    etag: str


Write = Put | Delete


@dataclass(frozen=True, slots=True)
class Span:
    """Keys from `first` to `last`, both included. None leaves that end open."""

    first: str | None = None
    last: str | None = None

    @classmethod
    def only(cls, key: str) -> Self:
        return cls(key, key)

    @classmethod
    def prefix(cls, prefix: str) -> Self:
        # No key holds "~", which sorts after every other printable character.
        return cls(prefix, prefix + "~")


EVERYTHING: Final = Span()


def wire_bytes(write: Write) -> int:
    """An upper bound on what a write adds to a batch, where its data is JSON-escaped."""
    return 3000 + (2 * len(write.data) if isinstance(write, Put) else 0)


class Store(Protocol):
    """Safe to share between threads."""

    def get(self, table: Table, partition: str, key: str) -> Row | None: ...

    def query(self, table: Table, partitions: Span, keys: Span = EVERYTHING) -> Iterator[Row]:
        """Rows in order of partition, then key, fetched a page at a time. Not a snapshot."""
        ...

    def transact(self, table: Table, partition: str, writes: Sequence[Write]) -> dict[str, str]:
        """Commit all the writes or none. Returns the new ETag of each row put, by key."""
        ...
