"""Puts the fake `az` on PATH, and steers it through the files beside it."""

import json
import os
import sys
import time
from pathlib import Path

PROGRAM = Path(__file__).with_name("az_program.py")
ANY_RESOURCE = ""


class FakeAz:
    def __init__(self, directory, patch):
        self.folder = directory / "az-bin"
        self.folder.mkdir(exist_ok=True)
        (self.folder / "az").write_text(f"#!{sys.executable} -S\n{PROGRAM.read_text()}")
        (self.folder / "az").chmod(0o755)
        (self.folder / "calls").write_text("")
        self._login = {"accounts": [], "tokens": {}, "error": ""}
        self._change_login()
        self.save_tenant({})
        patch.setenv("PATH", str(self.folder), prepend=os.pathsep)

    def knows(self, accounts):
        self._change_login(accounts=accounts)

    def gives(self, token, life_s=3600, resource=ANY_RESOURCE):
        answer = {"accessToken": token, "expires_on": int(time.time() + life_s)}
        self._change_login(tokens=self._login["tokens"] | {resource: answer}, error="")

    def fails(self, message):
        self._change_login(error=message)

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    def load_tenant(self):
        """What Microsoft Graph and the key vaults have in them."""
        return json.loads((self.folder / "tenant.json").read_text())

    def save_tenant(self, state):
        (self.folder / "tenant.json").write_text(json.dumps(state))

    def _change_login(self, **changes):
        self._login |= changes
        (self.folder / "login.json").write_text(json.dumps(self._login))


def sign_in(directory, patch, arm, tokens=None, accounts=None):
    """An operator whose `az` knows `arm`'s subscription, and a token for each resource."""
    az = FakeAz(directory, patch)
    az.knows(accounts or [{"id": arm.subscription_id, "name": "Prod", "isDefault": True}])
    for resource, token in (tokens or {arm.url: "operator"}).items():
        az.gives(token, resource=resource)
    for name in [name for name in os.environ if name.startswith(("FOREWARN_", "AZURE_"))]:
        # That one keeps the SDK off the real metadata address.
        if name != "AZURE_POD_IDENTITY_AUTHORITY_HOST":
            patch.delenv(name)
    patch.setenv("FOREWARN_ARM_URL", arm.url)
