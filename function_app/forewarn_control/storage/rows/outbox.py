"""History records, written in the same transaction as the change that they explain."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Final

from forewarn_contract.records import Record
from forewarn_control.storage.codec import Codec
from forewarn_control.storage.model import EVERYTHING, Expect, Put, Row, Span, Store, Table, Write

_PREFIX: Final = "o|"
# Escaping can make a character twelve, and a row of this many must still be within the limit.
_CHARS_PER_ROW: Final = 30_000
_FIXED_CHARS_PER_RECORD: Final = 100
_CODEC: Final = Codec(tuple[Record, ...])


class Outbox:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._serial = itertools.count()

    def writes(self, records: Sequence[Record], now: float) -> list[Put]:
        """Rows to add to the transaction, in any partition of the live table."""
        return [self._row(chunk, now) for chunk in _chunks(records)]

    def _row(self, records: Sequence[Record], now: float) -> Put:
        # Ids sort in the order of writing, which orders the records of one instant.
        token = f"{int(now * 1e3):011x}{next(self._serial) % 2**24:06x}"
        token += f"{self._random.getrandbits(40):010x}"
        numbered = (replace(each, id=f"{token}{index:03x}") for index, each in enumerate(records))
        return Put(_PREFIX + token, _CODEC.encode(tuple(numbered)), Expect.ABSENT)


def packed(writes: Sequence[Write]) -> list[Write]:
    """One transaction, with its records in as few rows as hold them. Azure throttles by the row."""
    rows = {w.key: w for w in writes if isinstance(w, Put) and w.key.startswith(_PREFIX)}
    if len(rows) < 2:
        return list(writes)
    records = [record for row in rows.values() for record in _CODEC.decode(row.data)]
    return [
        *(each for each in writes if each.key not in rows),
        *(Put(_PREFIX + c[0].id, _CODEC.encode(tuple(c)), Expect.ABSENT) for c in _chunks(records)),
    ]


def _chunks(records: Sequence[Record]) -> Iterator[list[Record]]:
    chunk: list[Record] = []
    chars = 0
    for record in records:
        texts = (value for value in vars(record).values() if isinstance(value, str))
        chars += _FIXED_CHARS_PER_RECORD + sum(map(len, texts))
        chunk.append(record)
        if chars >= _CHARS_PER_ROW:
            yield chunk
            chunk, chars = [], 0
    if chunk:
        yield chunk


def outbox_rows(store: Store) -> Iterator[Row]:
    return store.query(Table.LIVE, EVERYTHING, Span.prefix(_PREFIX))


def records_in(row: Row) -> tuple[Record, ...]:
    """Empty only if the row cannot be read."""
    return _CODEC.decode_or_none(row.data) or ()
