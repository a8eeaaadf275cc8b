"""An operator's terminal, and a control plane that may write protection."""

import json
import os
from contextlib import closing, contextmanager

from typer.testing import CliRunner

from forewarn_cli.app import app
from forewarn_contract.arm.instances import Instances
from forewarn_control.http.app import create_app
from forewarn_control.http.protection import lease_routes
from forewarn_control.identity.local import LocalDirectory, LocalGate
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.protection.leases import Leases
from forewarn_control.services.queries.leases import lease_views
from forewarn_control.storage.backends.sqlite import SqliteStore
from forewarn_control.storage.limits import LimitedStore
from tests.rigs.http.api import serving_app
from tests.rigs.http.fake_azure.sdk import NamedCredential


def forewarn(*words):
    return CliRunner().invoke(app, [str(word) for word in words], prog_name="forewarn")


def sign_in(directory, patch, arm, tokens=None, accounts=None):
    """Put an `az` on PATH that knows `arm`'s subscription, and a token for each resource."""
    accounts = accounts or [{"id": arm.subscription_id, "name": "Prod", "isDefault": True}]
    answers = {"account list": accounts}
    for resource, token in (tokens or {arm.url: "operator"}).items():
        answers[f"--resource {resource}"] = {"accessToken": token, "expires_on": 4102444800}
    cases = [f"*'{words}'*) echo '{json.dumps(answer)}' ;;" for words, answer in answers.items()]
    script = directory / "az"
    script.write_text("\n".join(["#!/bin/sh", 'case "$*" in', *cases, "*) exit 1 ;;", "esac"]))
    script.chmod(0o755)
    patch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    for name in [name for name in os.environ if name.startswith(("FOREWARN_", "AZURE_"))]:
        # That one keeps the SDK off the real metadata address.
        if name != "AZURE_POD_IDENTITY_AUTHORITY_HOST":
            patch.delenv(name)
    patch.setenv("FOREWARN_ARM_URL", arm.url)


class Control:
    """Its clock moves, and it sweeps, only when told to."""

    def __init__(self, store, arm):
        self.now = arm.clock()
        self.plane = ControlPlane(store, LocalDirectory(), clock=lambda: self.now)
        instances = Instances(arm.url, NamedCredential("control"), arm.subscription_id)
        self.leases = Leases(self.plane, instances)

    def sweep_after(self, seconds):
        self.now += seconds
        self.leases.sweep()

    def views(self):
        return lease_views(self.plane)


@contextmanager
def control_plane(directory, arm, role=True):
    with closing(SqliteStore(directory / "control.db")) as store:
        control = Control(LimitedStore(store), arm)
        leases = control.leases if role else Leases(control.plane)
        with serving_app(create_app(control.plane, LocalGate(), [lease_routes(leases)])) as api:
            control.url = api.url
            yield control
