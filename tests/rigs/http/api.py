"""The real app on a real socket."""

import threading
from types import SimpleNamespace

import requests
from starlette.responses import PlainTextResponse

from forewarn_cli.client.control import ControlClient
from forewarn_contract.refusals import Unauthenticated
from forewarn_contract.web.loopback import listen, loopback_server
from forewarn_control.hosts.server import local_app
from forewarn_control.http.app import create_app
from forewarn_control.identity.access import Caller, Role

TOKEN = "the-operators-own-token"
AUDIENCE = "api://forewarn"


class Api(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=60, **options)


class Person:
    """A gate that takes every caller for one person. With a `token`, they must show it."""

    def __init__(self, token=None):
        self.role, self.name, self._token = Role.OPERATOR, "sre@example.com", token

    def identify(self, authorization):
        if self._token and authorization != f"Bearer {self._token}":
            raise Unauthenticated("no_token", "Sign in.")
        return Caller("person", self.name, frozenset({self.role}))


class Served(Api):
    """Serves `plane` until it is closed, and calls it. With no `gate` it is the local server."""

    def __init__(self, plane, gate=None, routers=(), tls=None):
        listener = listen(0)
        super().__init__(f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}")
        self.gate, self.down, self.calls = gate, False, []
        self._app = create_app(plane, gate, routers) if gate else local_app(plane)
        self._server = loopback_server(self._answer)
        if tls:
            self._server.config.ssl_certfile, self.verify = tls.server_file, str(tls.ca_file)
        threading.Thread(target=self._server.run, args=([listener],), daemon=True).start()

    def close(self):
        super().close()
        # Not waited for: uvicorn takes a fifth of a second to stop.
        self._server.should_exit = self._server.force_exit = True

    def client(self, token=TOKEN):
        signed = SimpleNamespace(token=token)
        credential = SimpleNamespace(get_token=lambda scope: signed, forget=lambda: None)
        return ControlClient(self.url, AUDIENCE, credential)

    @property
    def posts(self):
        return [path for method, path in self.calls if method == "POST"]

    async def _answer(self, scope, receive, send):
        self.calls.append((scope["method"], scope["path"]))
        app = PlainTextResponse("The app is stopped.", 503) if self.down else self._app
        await app(scope, receive, send)
