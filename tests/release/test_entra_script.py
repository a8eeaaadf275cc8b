import json
import os
import subprocess
import sys

import pytest

from forewarn_control.identity.access import Role
from release.tools import ROOT

AZURE_CLI = "04b07795-8ddb-461a-bbee-02f9e1bf7b46"
ADMINS = "aaaaaaaa-0000-0000-0000-000000000001"
SUPPORT = "aaaaaaaa-0000-0000-0000-000000000002"


class Tenant:
    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "directory.json"
        self.save({})
        fake = (ROOT / "tests/rigs/http/fake_azure/az_program.py").read_text()
        (folder / "az").write_text(f"#!{sys.executable} -S\n{fake}")
        (folder / "az").chmod(0o755)

    def load(self):
        return json.loads(self.file.read_text())

    def save(self, state):
        self.file.write_text(json.dumps(state))

    def register(self, *arguments):
        return subprocess.run(
            [sys.executable, ROOT / "infra" / "entra.py", *arguments],
            env=os.environ | {"PATH": str(self.folder), "FAKE_AZ_STATE": str(self.file)},
            capture_output=True,
            text=True,
        )


@pytest.fixture
def tenant(tmp_path):
    return Tenant(tmp_path)


def test_registers_roles_and_scope_and_a_second_run_changes_nothing(tenant):
    tenant.save({"replica_behind": True})
    first = tenant.register("--operator", ADMINS, "--reader", SUPPORT)
    state = tenant.load()
    (app,) = state["applications"].values()
    assert (first.stdout, first.stderr) == (f"{app['appId']}\n", "")

    assert app["identifierUris"] == [f"api://{app['appId']}"]
    assert app["signInAudience"] == "AzureADMyOrg"
    roles = {role["id"]: role["value"] for role in app["appRoles"]}
    assert set(roles.values()) == set(Role)
    (scope,) = app["api"]["oauth2PermissionScopes"]
    assert app["api"]["preAuthorizedApplications"] == [
        {"appId": AZURE_CLI, "delegatedPermissionIds": [scope["id"]]}
    ]
    assert state["principals"][app["appId"]]["appRoleAssignmentRequired"] is False
    held = {each["principalId"]: roles[each["appRoleId"]] for each in state["assignments"]}
    assert held == {ADMINS: Role.OPERATOR, SUPPORT: Role.READER}

    second = tenant.register("--operator", ADMINS.upper(), "--reader", SUPPORT)
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert tenant.load() == state


def test_what_the_team_added_to_the_registration_is_kept(tenant):
    tenant.register()
    state = tenant.load()
    (app,) = state["applications"].values()
    app["appRoles"].insert(0, {"id": "own", "value": "Auditor", "origin": "Application"})
    app["identifierUris"].append("api://own-name")
    clients = app["api"]["preAuthorizedApplications"]
    clients.insert(0, clients[0] | {"appId": "own-portal"})
    app["identifierUris"].sort()
    tenant.save(state)

    assert tenant.register().returncode == 0
    assert tenant.load() == state


def test_a_refusal_is_shown_and_no_client_id_is_printed(tenant):
    tenant.save({"denied": True})
    done = tenant.register()
    assert (done.returncode, done.stdout) == (1, "")
    assert "Insufficient privileges" in done.stderr


def test_after_an_uninstall_it_says_how_to_free_the_registrations_name(tenant):
    tenant.register()
    tenant.save({"deleted": tenant.load()["applications"]})
    done = tenant.register()
    assert (done.returncode, done.stdout) == (1, "")
    assert "Deleted applications" in done.stderr


def test_a_name_in_place_of_an_object_id_is_refused_before_any_change(tenant):
    done = tenant.register("--operator", "ops@example.com")
    assert done.returncode == 2
    assert "ops@example.com" in done.stderr
    assert tenant.load() == {}
