"""A scripted control plane on a real socket, for a dashboard to stand in front of."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import uvicorn
from starlette.responses import PlainTextResponse

from forewarn_cli.client.control import ControlClient
from forewarn_contract.refusals import Unauthenticated
from forewarn_contract.web.loopback import listen
from forewarn_control.http.app import create_app
from forewarn_control.identity.access import Caller, Role
from forewarn_protocol.sync import Drain, Phase

TOKEN = "the-operators-own-token"
AUDIENCE = "api://forewarn"


class Plane:
    """Serves `world`. With an authority for `tls` it wants TOKEN, as a deployed one would."""

    def __init__(self, world, tls=None):
        self.role, self.name = Role.OPERATOR, "sre@example.com"
        self.down = False
        self.calls = []
        self._tls, self._app = tls, create_app(world.plane, self)
        listener = listen(0)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        certificate = tls.server_file if tls else None
        config = uvicorn.Config(self, lifespan="off", log_config=None, ssl_certfile=certificate)
        self._server = uvicorn.Server(config)
        threading.Thread(target=self._server.run, args=([listener],), daemon=True).start()

    def close(self):
        self._server.should_exit = self._server.force_exit = True

    def identify(self, authorization):
        if self._tls and authorization != f"Bearer {TOKEN}":
            raise Unauthenticated("no_token", "Sign in.")
        return Caller("person", self.name, frozenset({self.role}))

    def client(self, token=TOKEN):
        signed = SimpleNamespace(token=token)
        credential = SimpleNamespace(get_token=lambda scope: signed, forget=lambda: None)
        return ControlClient(self.url, AUDIENCE, credential)

    @property
    def posts(self):
        return [path for method, path in self.calls if method == "POST"]

    async def __call__(self, scope, receive, send):
        self.calls.append((scope["method"], scope["path"]))
        app = PlainTextResponse("The app is stopped.", 503) if self.down else self._app
        await app(scope, receive, send)


def journal(vm, event, step, reason="test", **fields):
    about = {"event_id": event.id, "event_type": event.type, "not_before": event.not_before}
    vm.sync([vm.entry(step, reason, **about, **fields)])


def announce(vm, event):
    journal(vm, event, "seen", "scheduled")
    vm.report(event)
    return event


def drain(vm, event, takes_s=30):
    journal(vm, event, "drain_started", "admitted")
    vm.report(event, Phase.DRAINING, drain=Drain.RUNNING, admission=vm.report(event).admission)
    vm.world.wait(takes_s)
    journal(vm, event, "drained")
    vm.drain(event)


def strike_and_recover(vm, event, reason="hit_drained", impact_s=120, recovery_s=30):
    event = replace(event, status="Started", not_before=None)
    journal(vm, event, "started", reason)
    vm.report(event)
    vm.world.wait(impact_s)
    journal(vm, event, "gone", "finished")
    if reason == "hit_drained":
        vm.sync(events=(), phase=Phase.RECOVERING)
        vm.world.wait(recovery_s)
        journal(vm, event, "recovered", "serving")
    vm.recover()


def reboot(vm):
    """From notice to recovery: three minutes out of service."""
    event = announce(vm, vm.world.event("Reboot", vm))
    drain(vm, event)
    strike_and_recover(vm, event)
    return event
