"""Logging under the Functions host, which drops any line that it cannot tie to an invocation.

On Python 3.13 the worker reads the invocation from a context variable of its own. It sets that
for a timer, but not for an async function, whose routes FastAPI runs on other threads.
"""

import logging
import sys
from typing import Final

from starlette.types import ASGIApp, Receive, Scope, Send

# Loaded by the worker before the app, and no part of the zip.
WORKER_MODULE: Final = "azure_functions_runtime"


def within_invocation(app: ASGIApp) -> ASGIApp:
    invocation = getattr(sys.modules.get(WORKER_MODULE), "invocation_id_cv", None)
    if invocation is None:
        return app

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        # A route's thread gets a copy of this context.
        token = invocation.set(scope.get("azure_functions.invocation_id"))
        try:
            await app(scope, receive, send)
        finally:
            invocation.reset(token)

    return call


def set_up_logging() -> None:
    logging.getLogger("forewarn").setLevel(logging.INFO)
    # At INFO these write two lines for every call to storage.
    for library in ("azure", "msal"):
        logging.getLogger(library).setLevel(logging.WARNING)
