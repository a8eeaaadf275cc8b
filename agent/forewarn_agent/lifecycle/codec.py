"""Dataclasses to JSON and back. Unknown fields are ignored; a wrong type is refused."""

import json
import math
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Final, TypeVar, cast, get_args, get_origin, get_type_hints

from forewarn_protocol.limits import MAX_TEXT_CHARS

T = TypeVar("T")


def _as_stored(message: Any) -> dict[str, Any]:
    return {key: getattr(message, name) for name, key, _, _ in _fields_of(message.__class__)}


_ENCODER: Final = json.JSONEncoder(default=_as_stored, separators=(",", ":"))


def encode(message: object) -> bytes:
    return _ENCODER.encode(message).encode()


def load_json(body: bytes) -> Any:
    """Raises ValueError for anything but JSON."""
    try:
        return json.loads(body.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def decode(kind: type[T], value: object) -> T:
    """Build `kind` from parsed JSON. Raises ValueError, naming the field at fault."""
    return cast(T, _decode(kind, value, kind.__name__))


def clean_text(text: str, max_chars: int = MAX_TEXT_CHARS) -> str:
    """Text that is valid Unicode, and safe in an environment variable."""
    return text[:max_chars].encode(errors="replace").decode().replace("\0", "?")


def _decode(kind: Any, value: Any, path: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _decode(arguments[0], value, path)
    if origin is tuple and isinstance(value, list):
        return tuple(_decode(arguments[0], each, path) for each in value)
    if origin is dict and isinstance(value, dict):
        return {key: _decode(arguments[1], each, path) for key, each in value.items()}
    if is_dataclass(kind) and isinstance(value, dict):
        return _decode_fields(kind, value, path)
    if kind is float and type(value) in (int, float) and abs(value) < math.inf:
        return value
    if kind is not float and type(value) is kind:
        return value
    raise ValueError(f"{path} has the wrong type")


def _decode_fields(kind: Any, value: dict[str, Any], path: str) -> Any:
    found = {}
    for name, key, hint, required in _fields_of(kind):
        if key in value:
            found[name] = _decode(hint, value[key], f"{path}.{key}")
        elif required:
            raise ValueError(f"{path}.{key} is missing")
    return kind(**found)


@cache
def _fields_of(kind: Any) -> list[tuple[str, str, Any, bool]]:
    """Each field's name, its key in JSON, its type, and whether it is required."""
    hints = get_type_hints(kind)
    return [
        (f.name, f.metadata.get("stored_as", f.name), hints[f.name], _is_required(f))
        for f in fields(kind)
    ]


def _is_required(field: Field[Any]) -> bool:
    return field.default is MISSING and field.default_factory is MISSING
