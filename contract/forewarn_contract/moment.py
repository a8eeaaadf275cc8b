"""A time that is a number in Python, and ISO 8601 in UTC wherever people may read it."""

from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

from forewarn_protocol.clock import iso_time


def _from_iso(value: object) -> object:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value


Moment = Annotated[
    float,
    BeforeValidator(_from_iso),
    PlainSerializer(lambda time: iso_time(time, "microseconds"), return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
