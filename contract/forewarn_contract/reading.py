"""Reading an answer, which may come from a newer control plane than its reader."""

from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter
from pydantic_core import SchemaValidator, core_schema

T = TypeVar("T")


def read_answer(kind: type[T], document: object) -> T:
    """Unknown fields are dropped, and a value that an enum lacks stays plain text.

    So a reader needs a fallback for each enum, and must not ask it for `.name` or `.value`.
    Requests and stored rows use the same enums, and stay strict.
    """
    return cast(T, _validator(cast(type, kind)).validate_python(document))


@cache
def _validator(kind: type) -> SchemaValidator:
    return SchemaValidator(_opened(TypeAdapter(kind).core_schema))


def _opened(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_opened, schema))
    if not isinstance(schema, dict):
        return schema
    copy: Any = {key: _opened(value) for key, value in schema.items()}
    if copy.get("type") not in ("enum", "literal"):
        return copy
    ref = copy.pop("ref", None)
    return core_schema.union_schema([copy, core_schema.str_schema()], mode="left_to_right", ref=ref)
