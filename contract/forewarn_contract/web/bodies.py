"""Reading a request's body and query within the limits."""

import json
from functools import cache
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect

from forewarn_contract.refusals import BadInput, TooLarge
from forewarn_contract.requests import MAX_FILTER_CHARS
from forewarn_protocol.limits import MAX_NESTING_LEVELS, MAX_REQUEST_BYTES

T = TypeVar("T")
NameInQuery = Annotated[str, Query(min_length=1, max_length=MAX_FILTER_CHARS)]


async def read_json(request: Request) -> Any:
    body = await _read_body(request)
    too_deep = BadInput("too_deep", f"The body is nested more than {MAX_NESTING_LEVELS} deep.")
    try:
        document = json.loads(body)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise BadInput("malformed", f"The body is not JSON: {error}.") from None
    level = [document]
    for _ in range(MAX_NESTING_LEVELS):
        level = [inner for outer in level for inner in _inside(outer)]
    if any(isinstance(value, dict | list) for value in level):
        raise too_deep
    return document


async def _read_body(request: Request) -> bytearray:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                limit = f"{MAX_REQUEST_BYTES // 1024} KiB"
                raise TooLarge("too_large", f"The body is larger than the limit of {limit}.")
    except ClientDisconnect:
        # Callers give up on a busy server, and a traceback for each would keep it busy.
        raise BadInput("malformed", "The caller hung up before its body was read.") from None
    return body


def _inside(value: object) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def describe(location: tuple[int | str, ...], message: str) -> str:
    return f"{'.'.join(map(str, location)) or 'body'}: {message}"


def validate(adapter: TypeAdapter[T], document: object) -> T:
    try:
        # Only from JSON does strict validation build dataclasses and tuples.
        return adapter.validate_json(json.dumps(document), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput("malformed", describe(first["loc"], first["msg"])) from None


def json_body(kind: type[T]) -> Any:
    """A body parameter. Put it after the caller, so that a stranger's body is never read.

    FastAPI's own body parameters read any amount, and do so before sign-in.
    """
    # Built on first use, to spare a cold start.
    adapter = cache(lambda: TypeAdapter(kind))

    async def read(request: Request) -> T:
        return validate(adapter(), await read_json(request))

    return Depends(read)
