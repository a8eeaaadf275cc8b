"""For servers that trust whoever reaches loopback: keeping out other sites open in a browser."""

import socket
from typing import Final

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from forewarn_contract.refusals import Forbidden
from forewarn_contract.web.problems import problem

LOOPBACK: Final = "127.0.0.1"
_OWN_NAMES: Final = (LOOPBACK, "localhost", "[::1]")


class LoopbackOnly:
    """A foreign Host is DNS rebinding, and a foreign Origin is another site's form or script."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _foreign_header(Headers(scope=scope)) if scope["type"] == "http" else None
        if refusal is None:
            await self._app(scope, receive, send)
        else:
            message = (
                f"This server answers only on loopback, but the {refusal} header names another "
                "site."
            )
            response = problem(Forbidden.status, f"foreign_{refusal.lower()}", message)
            await response(scope, receive, send)


def _foreign_header(headers: Headers) -> str | None:
    host = headers.get("host", "").lower()
    name, _, port = host.rpartition(":")
    if host not in _OWN_NAMES and not (name in _OWN_NAMES and port.isdigit()):
        return "Host"
    return None if headers.get("origin", f"http://{host}").lower() == f"http://{host}" else "Origin"


def listen(port: int) -> socket.socket:
    """Bound before anything else starts, so that a port in use is a plain OSError."""
    listener = socket.create_server((LOOPBACK, port), backlog=1024)
    # Connections inherit this. Without it a reply's body waits 40 ms on the client's delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def loopback_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(LoopbackOnly(app), lifespan="off", log_config=None, access_log=False)
    return uvicorn.Server(config)
