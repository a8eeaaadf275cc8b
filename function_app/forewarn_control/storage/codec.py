"""Values as row data, each with the version of its format, and text as part of a key."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Final, Generic, TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from forewarn_control.storage.model import StoreError

T = TypeVar("T")

MAX_KEY_PART_CHARS: Final = 200
# A pass finds most rows as the last one did. Their values are frozen, so callers can share them.
DECODED_ROWS_KEPT: Final = 2048
MAX_KEPT_ROW_CHARS: Final = 8000


class Unreadable(StoreError):
    """The row is damaged, or is from a newer version. Reading it again will not help."""


@dataclass(frozen=True)
class _Envelope(Generic[T]):
    format: int
    value: T


_ANY_FORMAT: Final = TypeAdapter(_Envelope[Any])
Upgrade = Callable[[Any], Any]


class Codec(Generic[T]):
    """A field with a default can be added within a format. Any other change needs an upgrade.

    The first of `upgrades` takes a value's JSON from format 1 to 2, and so on.
    """

    def __init__(self, kind: type[T], upgrades: Sequence[Upgrade] = ()) -> None:
        self._format, self._upgrades = 1 + len(upgrades), upgrades
        self._kind = kind

    @cached_property
    def _adapter(self) -> TypeAdapter[_Envelope[T]]:
        """Built on first use, since a cold start needs few of them."""
        return TypeAdapter(_Envelope[self._kind])  # type: ignore[name-defined]

    def encode(self, value: T) -> str:
        text = self._adapter.dump_json(
            _Envelope(self._format, value), ensure_ascii=True, by_alias=True
        ).decode()
        # JSON leaves this one control character bare, and the store takes none.
        return text.replace("\x7f", "\\u007f")

    def decode(self, data: str) -> T:
        value: T = _kept(self, data) if len(data) <= MAX_KEPT_ROW_CHARS else self._decoded(data)
        return value

    def _decoded(self, data: str) -> T:
        try:
            if not data.startswith(f'{{"format":{self._format},'):
                data = self._upgraded(_ANY_FORMAT.validate_json(data))
            return self._adapter.validate_json(data).value
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            message = f"A stored row is damaged at {where!r}, or is from a newer Forewarn."
            raise Unreadable(message) from None

    def decode_or_none(self, data: str) -> T | None:
        try:
            return self.decode(data)
        except Unreadable:
            return None

    def _upgraded(self, stored: _Envelope[Any]) -> str:
        if not 1 <= stored.format <= self._format:
            raise Unreadable(f"A stored row has format {stored.format}, from a newer Forewarn.")
        value = stored.value
        try:
            for upgrade in self._upgrades[stored.format - 1 :]:
                value = upgrade(value)
        except (LookupError, TypeError, ValueError):
            raise Unreadable(f"A stored row of format {stored.format} is damaged.") from None
        return json.dumps({"format": self._format, "value": value})


_kept: Final[Callable[[Any, str], Any]] = lru_cache(DECODED_ROWS_KEPT)(Codec._decoded)


def key_part(text: str) -> str:
    """Any text as characters that Azure allows in a key. Different texts stay different."""
    # Table Storage mishandles "%" in a key, and "~" ends a range of keys here.
    escaped = quote(text, safe="", errors="surrogatepass").replace("~", "%7E").replace("%", "=")
    if len(escaped) <= MAX_KEY_PART_CHARS:
        return escaped
    return f"{escaped[:MAX_KEY_PART_CHARS]}+{hashlib.sha256(escaped.encode()).hexdigest()[:32]}"
