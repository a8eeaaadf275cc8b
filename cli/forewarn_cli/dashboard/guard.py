"""Who may use the dashboard. `LoopbackOnly` has checked Host and Origin before this."""

import secrets
from typing import Final

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forewarn_contract.refusals import Forbidden, Unauthenticated
from forewarn_contract.web.problems import problem

API_PREFIX: Final = "/api/"
# Another site cannot send a custom header without a CORS preflight, and none is ever granted.
# A cookie would not do for the key: browsers send it to every port on loopback.
KEY_HEADER: Final = "X-Forewarn-Key"

_CONTENT_SECURITY_POLICY: Final = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_RESPONSE_HEADERS: Final = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """With no `key`, calls still need the header, but any value will do."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app, self._key = app, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        answer = self._refusal(scope["path"], Headers(scope=scope)) or self._app
        await answer(scope, receive, send_guarded)

    def _refusal(self, path: str, headers: Headers) -> Response | None:
        # A link from a chat or an alert may open the page, which holds no data by itself.
        opens_page = path == "/" and headers.get("sec-fetch-dest") == "document"
        if headers.get("sec-fetch-site", "none") not in ("same-origin", "none") and not opens_page:
            return problem(Forbidden.status, "foreign_site", "Another site made this request.")
        if not path.startswith(API_PREFIX):
            return None
        given = headers.get(KEY_HEADER)
        if given is None:
            message = (
                "This is the dashboard, for a browser. Give the control plane's address as --url."
            )
            return problem(Forbidden.status, "no_key", message)
        if self._key and not secrets.compare_digest(given.encode(), self._key.encode()):
            message = "Open the whole address that `forewarn dashboard` printed, with its key."
            return problem(Unauthenticated.status, "wrong_key", message)
        return None
