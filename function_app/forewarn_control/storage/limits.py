"""Azure's limits, enforced above any store. Azurite and SQLite accept calls that Azure refuses."""

import re
from collections.abc import Iterator, Sequence
from typing import Final

from forewarn_control.storage.model import (
    EVERYTHING,
    MAX_DATA_CHARS,
    MAX_KEY_CHARS,
    MAX_TRANSACTION_BYTES,
    MAX_WRITES_PER_TRANSACTION,
    LimitError,
    Put,
    Row,
    Span,
    Store,
    Table,
    Write,
    wire_bytes,
)

_NOT_IN_KEY: Final = re.compile(r"[^ -}]|[/\\#?]")
_NOT_IN_BOUND: Final = re.compile(r"[^ -~]")
# JSON spells any other character in six bytes, which `wire_bytes` does not allow for.
_NOT_IN_DATA: Final = re.compile(r"[^ -~\t\r\n]")


class LimitedStore:
    def __init__(self, inner: Store) -> None:
        self._inner = inner

    def get(self, table: Table, partition: str, key: str) -> Row | None:
        _check_key(partition)
        _check_key(key)
        return self._inner.get(table, partition, key)

    def query(self, table: Table, partitions: Span, keys: Span = EVERYTHING) -> Iterator[Row]:
        for bound in (partitions.first, partitions.last, keys.first, keys.last):
            # `Span.prefix` adds one character to a key.
            if bound and (len(bound) > MAX_KEY_CHARS + 1 or _NOT_IN_BOUND.search(bound)):
                raise LimitError(f"a span ends in {MAX_KEY_CHARS} printable characters at most")
        return self._inner.query(table, partitions, keys)

    def transact(self, table: Table, partition: str, writes: Sequence[Write]) -> dict[str, str]:
        _check_key(partition)
        if not 1 <= len(writes) <= MAX_WRITES_PER_TRANSACTION:
            raise LimitError(
                f"a transaction holds 1 to {MAX_WRITES_PER_TRANSACTION} writes, not {len(writes)}"
            )
        if len({write.key for write in writes}) < len(writes):
            raise LimitError("a transaction may not write one row twice")
        if (size := sum(map(wire_bytes, writes))) > MAX_TRANSACTION_BYTES:
            raise LimitError(f"a transaction holds {MAX_TRANSACTION_BYTES} bytes, not {size}")
        for write in writes:
            _check_write(write)
        return self._inner.transact(table, partition, writes)


def _check_key(key: str) -> None:
    if not 1 <= len(key) <= MAX_KEY_CHARS:
        raise LimitError(f"a key holds 1 to {MAX_KEY_CHARS} characters, not {len(key)}")
    if found := _NOT_IN_KEY.search(key):
        raise LimitError(f"a key may not hold {found[0]!r}: {key!r}")


def _check_write(write: Write) -> None:
    _check_key(write.key)
    # Azure reads "*" as any version, which would turn a conditional write into a blind one.
    if (write.expect if isinstance(write, Put) else write.etag) in ("", "*"):
        raise LimitError(f"the condition on {write.key!r} is not an ETag")
    if isinstance(write, Put):
        if len(write.data) > MAX_DATA_CHARS:
            raise LimitError(f"a row holds {MAX_DATA_CHARS} characters, not {len(write.data)}")
        if found := _NOT_IN_DATA.search(write.data):
            raise LimitError(f"data is ASCII text, but that of {write.key!r} holds {found[0]!r}")
