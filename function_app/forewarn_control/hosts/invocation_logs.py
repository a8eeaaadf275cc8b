"""Logging under the Functions host, which drops any line that it cannot tie to an invocation.

The worker knows the invocation on its own threads only, and FastAPI runs routes on others.
"""

import logging
from contextvars import ContextVar
from typing import Any, Final

from starlette.types import ASGIApp, Receive, Scope, Send

# The worker's thread-local storage, and the invocation's id.
_INVOCATION: Final[ContextVar[tuple[Any, str] | None]] = ContextVar("invocation", default=None)


def enter_invocation(thread_local_storage: Any, invocation_id: str) -> None:
    _INVOCATION.set((thread_local_storage, invocation_id))


def within_invocation(app: ASGIApp) -> ASGIApp:
    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if storage := scope.get("azure_functions.thread_local_storage"):
            enter_invocation(storage, scope["azure_functions.invocation_id"])
        await app(scope, receive, send)

    return call


class _MarkThread(logging.Handler):
    """Writes nothing. It runs just before the worker's own handler, on the same thread."""

    def emit(self, record: logging.LogRecord) -> None:
        if invocation := _INVOCATION.get():
            storage, invocation_id = invocation
            storage.invocation_id = invocation_id


def set_up_logging() -> None:
    ours = logging.getLogger("forewarn")
    ours.setLevel(logging.INFO)
    ours.addHandler(_MarkThread())
    # At INFO these write two lines for every call to storage.
    for library in ("azure", "msal"):
        logging.getLogger(library).setLevel(logging.WARNING)
