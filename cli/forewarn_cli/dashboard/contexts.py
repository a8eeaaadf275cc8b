"""The dashboard over every context. Each has an app of its own, which knows only its client."""

from collections.abc import Mapping
from typing import Final

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from forewarn_cli.client.control import ControlClient
from forewarn_cli.dashboard.guard import API_PREFIX
from forewarn_cli.dashboard.routes import create_app
from forewarn_contract.web.problems import problem

CONTEXT_HEADER: Final = "X-Forewarn-Context"


class ByContext:
    """A call that names no context reaches no control plane."""

    def __init__(self, clients: Mapping[str, ControlClient]) -> None:
        self._apps = {name: create_app(client, name) for name, client in clients.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app_for(scope)(scope, receive, send)

    def _app_for(self, scope: Scope) -> ASGIApp:
        if scope["path"] == "/" and not scope["query_string"]:
            # The browser keeps the fragment, which holds the key.
            return RedirectResponse("/?context=")
        if not scope["path"].startswith(API_PREFIX):
            return next(iter(self._apps.values()))
        name = Headers(scope=scope).get(CONTEXT_HEADER, "")
        if name in self._apps:
            return self._apps[name]
        if not name and scope["path"] == f"{API_PREFIX}me":
            return JSONResponse({"contexts": list(self._apps)})
        return problem(404, "no_such_context", "This dashboard has no such context.")


def only_unnamed(app: ASGIApp) -> ASGIApp:
    """A tab left open from --all-contexts must not act here under another context's name."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        message = (
            "This dashboard was started without --all-contexts. Open the address that it printed."
        )
        is_named = CONTEXT_HEADER in Headers(scope=scope)
        await (problem(404, "no_such_context", message) if is_named else app)(scope, receive, send)

    return answer
