"""A refusal as an HTTP response."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Final

from fastapi.responses import JSONResponse

from forewarn_contract.refusals import Problem, Unauthenticated, Unavailable

_HEADERS_BY_STATUS: Final = {
    Unauthenticated.status: {"WWW-Authenticate": "Bearer"},
    Unavailable.status: {"Retry-After": "5"},
}


def problem(
    status: int, reason: str, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    body = asdict(Problem(reason=reason, message=message))
    return JSONResponse(body, status, headers or _HEADERS_BY_STATUS.get(status))
