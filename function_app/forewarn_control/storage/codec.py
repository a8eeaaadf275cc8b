"""Values as row data, each with the version of its format, and text as part of a key."""

import hashlib
from dataclasses import dataclass
from typing import Final, Generic, TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from forewarn_control.storage.model import StoreError

T = TypeVar("T")

MAX_KEY_PART_CHARS: Final = 200


@dataclass(frozen=True)
class _Envelope(Generic[T]):
    format: int
    value: T


class Codec(Generic[T]):
    """A field with a default can be added within a format. Any other change needs a new one."""

    def __init__(self, kind: type[T], format_version: int = 1) -> None:
        self._format = format_version
        self._adapter: TypeAdapter[_Envelope[T]] = TypeAdapter(_Envelope[kind])  # type: ignore[valid-type]

    def encode(self, value: T) -> str:
        text = self._adapter.dump_json(
            _Envelope(self._format, value), ensure_ascii=True, by_alias=True
        ).decode()
        # JSON leaves this one control character bare, and the store takes none.
        return text.replace("\x7f", "\\u007f")

    def decode(self, data: str) -> T:
        try:
            envelope = self._adapter.validate_json(data)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            message = f"A stored row is damaged at {where!r}, or is from a newer Forewarn."
            raise StoreError(message) from None
        if envelope.format != self._format:
            raise StoreError(f"A stored row has format {envelope.format}, from a newer Forewarn.")
        return envelope.value


def key_part(text: str) -> str:
    """Any text as characters that Azure allows in a key. Different texts stay different."""
    # Table Storage mishandles "%" in a key, and "~" ends a range of keys here.
    escaped = quote(text, safe="", errors="surrogatepass").replace("~", "%7E").replace("%", "=")
    if len(escaped) <= MAX_KEY_PART_CHARS:
        return escaped
    return f"{escaped[:MAX_KEY_PART_CHARS]}+{hashlib.sha256(escaped.encode()).hexdigest()[:32]}"
