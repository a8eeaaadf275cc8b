"""The deployed app's surroundings on loopback, and the app itself running in them."""

import json
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import requests

from forewarn_control.storage.backends.table_storage import TableStore
from forewarn_control.storage.model import EVERYTHING, Table
from forewarn_sim.azure.imds import Token, TokenRefused
from forewarn_sim.azure.serving import Authority, LoopbackServer, Response
from forewarn_sim.fleet.processes import Program
from tests.rigs.http.fake_azure.arm import FakeArm
from tests.rigs.http.fake_azure.arm_model import Identity, new_guid
from tests.rigs.http.fake_azure.entra import TOKEN_LIFE_S, FakeEntra
from tests.rigs.http.fake_azure.sdk import NamedCredential
from tests.rigs.plane.azurite import ACCOUNTS, run_azurite
from tests.rigs.processes.waiting import eventually

ROOT = Path(__file__).parents[3]


class Cloud(ExitStack):
    """Entra, ARM and Table Storage over TLS, each wanting a token, and the app's own identity.

    `environment` is all that a process needs in order to import `function_app` and serve.
    """

    def __init__(self, directory):
        super().__init__()
        self.authority = tls = Authority(directory)
        self.identity = Identity("control-plane")
        self._header = new_guid()
        options = ["--oauth", "basic", "--cert", tls.server_file, "--key", tls.server_file]
        self._table_port = self.enter_context(run_azurite(*options))
        self.entra = self.enter_context(FakeEntra(tls))
        self.arm = self.enter_context(FakeArm(tls, principal_of=self._holder_of_arm_token))
        identity_endpoint = self.enter_context(LoopbackServer(self._app_token))
        self.environment = {
            "FOREWARN_TENANT_ID": self.entra.tenant_id,
            "FOREWARN_CLIENT_ID": self.entra.client_id,
            "FOREWARN_SUBSCRIPTION_ID": self.arm.subscription_id,
            "FOREWARN_IDENTITY_CLIENT_ID": self.identity.client_id,
            "FOREWARN_TABLE_ENDPOINT": f"https://127.0.0.1:{self._table_port}/{ACCOUNTS[0]}/",
            "FOREWARN_AUTHORITY_URL": f"{self.entra.url}/",
            "FOREWARN_ARM_URL": f"{self.arm.url}/",
            "FOREWARN_PROTECTION": "True",
            # How Functions offers a managed identity.
            "IDENTITY_ENDPOINT": f"{identity_endpoint.url}/msi/token",
            "IDENTITY_HEADER": self._header,
            "REQUESTS_CA_BUNDLE": str(tls.ca_file),
            "no_proxy": "127.0.0.1",
        }

    def rows(self):
        """All that is stored. The caller must trust `authority`."""
        token = self.entra.token(new_guid(), resource="https://storage.azure.com")
        endpoint = self.environment["FOREWARN_TABLE_ENDPOINT"]
        store = TableStore.from_endpoint(endpoint, NamedCredential(token))
        return [row for table in Table for row in store.query(table, EVERYTHING)]

    def vm_token(self, vm, resource, client_id):
        """An issuer for the fake IMDS. It gives tokens only for identities attached in ARM."""
        (held,) = (each for each in self.arm.every_vm() if each.vm_id == vm.vm_id)
        for identity in held.identities:
            if identity.client_id == client_id:
                token = self.entra.token(identity.principal_id, resource=resource)
                return Token(token, time.time() + TOKEN_LIFE_S)
        raise TokenRefused("invalid_request")

    def _holder_of_arm_token(self, token):
        return self.entra.principal_of(token, self.arm.url)

    def _app_token(self, request):
        asker = request.headers["X-IDENTITY-HEADER"], request.param("client_id")
        if asker != (self._header, self.identity.client_id):
            return Response.json({"statusCode": 400, "message": "No such identity."}, 400)
        resource = request.param("resource")
        token = {
            "access_token": self.entra.token(self.identity.principal_id, resource=resource),
            "expires_on": str(int(time.time()) + TOKEN_LIFE_S),
            "resource": resource,
            "token_type": "Bearer",
        }
        return Response.json(token)


class App:
    def __init__(self, directory, environment):
        self.ca_file = str(directory / "ca.pem")
        command = [sys.executable, Path(__file__).with_name("functions_host.py"), ROOT, directory]
        self.program = Program(command, directory / "host.log", environment)

    def wait_until_up(self):
        def url():
            assert self.program.exit_code is None, self.program.log_tail()
            return next((line["url"] for line in self.log() if "url" in line), None)

        self.url = eventually(url, "the app has loaded")

    def log(self):
        lines = self.program.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def call(self, method, path, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with requests.Session() as session:
            session.trust_env, session.verify = False, self.ca_file
            return session.request(method, self.url + path, headers=headers, **options)

    def sweep(self):
        assert self.call("POST", "/admin/functions/sweep").status_code == 202


@contextmanager
def running_app(directory, environment):
    app = App(directory, environment)
    app.program.start()
    try:
        app.wait_until_up()
        yield app
    finally:
        app.program.kill()
