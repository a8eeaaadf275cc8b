"""`make deploy`, against the fake `az`."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from infra import entra
from release import deploy_steps
from release.deploy import Workstation, deploy
from release.deploy_steps import Stopped
from release.tools import ROOT, BuildError
from tests.rigs.http.fake_azure.az import PROGRAM, FakeAz

SUBSCRIPTION = "5ab5c41b-0000-0000-0000-00000000000a"
ME = "aaaaaaaa-0000-0000-0000-000000000001"
ACCOUNT = {"id": SUBSCRIPTION, "name": "Contoso Prod", "user": {"type": "user", "name": "ana"}}
FIRST_TIME = {"AZURE_LOCATION": "westeurope", "ALERT_EMAIL": "ops@example.com"}
CREATE = "deployment sub create"
UPLOAD = "functionapp deployment source config-zip"
REFRESH = "rest --method POST --url /subscriptions/"
NO_ROLE_YET = "Zip deployment failed. InaccessibleStorageException: 403"
# Fails once for each line of the file named for its first argument.
FOREWARN = """#!/bin/sh
cd "$(dirname "$0")"
echo "$@" >> forewarn.calls
[ -s "$1.errors" ] || exit 0
head -n 1 "$1.errors"; sed -i 1d "$1.errors"; exit 1
"""


class Desk:
    def __init__(self, directory, patch):
        self.az = FakeAz(directory, patch)
        self.az.knows([ACCOUNT])
        self.folder = directory / "deploy-bin"
        self.folder.mkdir()
        program = PROGRAM.with_name("az_deploying.py").read_text()
        for name, text in {"az": f"#!{sys.executable} -S\n{program}", "forewarn": FOREWARN}.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755)
        (self.folder / "forewarn.calls").touch()
        (self.folder / "azure.json").write_text("{}")
        self.change(account=ACCOUNT, objectId=ME, calls=[], errors={})
        patch.setenv("PATH", str(self.folder), prepend=os.pathsep)
        self.waited_s = 0
        self.build_error = None

    @property
    def azure(self):
        return json.loads((self.folder / "azure.json").read_text())

    @property
    def forewarn_calls(self):
        return (self.folder / "forewarn.calls").read_text().splitlines()

    def change(self, **changes):
        (self.folder / "azure.json").write_text(json.dumps(self.azure | changes))

    def fail(self, command, *errors):
        if command == "build":
            self.build_error = errors[0]
        elif command in ("policy", "context"):
            (self.folder / f"{command}.errors").write_text("".join(f"{e}\n" for e in errors))
        else:
            self.change(errors=self.azure["errors"] | {command: errors})

    def deploy(self, given=FIRST_TIME, ask=None):
        here = Workstation(
            self.folder / "forewarn", self._build, self._sleep, lambda: self.waited_s, ask
        )
        deploy(here, given)

    def stop(self, given=FIRST_TIME):
        with pytest.raises(Stopped) as stopped:
            self.deploy(given)
        return str(stopped.value)

    def _sleep(self, seconds):
        self.waited_s += seconds

    def _build(self, work, out):
        if error := self.build_error:
            self.build_error = None
            raise BuildError(error)
        with zipfile.ZipFile(out / "app.zip", "w") as archive:
            archive.writestr("host.json", "{}")
        return out / "app.zip"


@pytest.fixture
def desk(tmp_path, monkeypatch):
    return Desk(tmp_path, monkeypatch)


def test_it_deploys_uploads_and_saves_a_context_and_a_repeat_needs_no_settings(desk):
    desk.deploy()
    tenant, azure = desk.az.load_tenant(), desk.azure
    app = tenant["applications"][f"forewarn-{SUBSCRIPTION}"]
    (held,) = tenant["assignments"]
    assert (held["principalId"], held["appRoleId"]) == (ME, entra.ROLES["Operator"][0])
    assert (azure["code"], "posted" in azure, desk.waited_s) == (["host.json"], False, 0)
    assert azure["deployments"]["forewarn"]["properties"]["parameters"]["enrollerIds"] == {
        "value": [ME]
    }
    address = f"--url https://127.0.0.1:9 --audience api://{app['appId']}"
    assert desk.forewarn_calls == [
        f"policy show {address}",
        f"context add contoso-prod {address} --subscription {SUBSCRIPTION}",
        "context use contoso-prod",
    ]

    desk.deploy({})
    assert (desk.az.load_tenant(), desk.azure["deployments"]) == (tenant, azure["deployments"])


def test_what_is_not_given_is_asked_for(desk):
    answers = iter([" North Europe", "ops@example.com"])
    desk.deploy({}, ask=lambda question: next(answers))
    assert desk.azure["locations"] == {"forewarn": "northeurope"}


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ({"AZURE_LOCATION": ""}, "make deploy AZURE_LOCATION=..."),
        ({"ALERT_EMAIL": " "}, "make deploy ALERT_EMAIL=..."),
        ({"AZURE_LOCATION": "mars"}, "one of: northeurope, westeurope"),
        ({"ALERT_EMAIL": "a@example.com,b@example.com"}, "not one mail address"),
        ({"AZURE_SUBSCRIPTION_ID": "Staging"}, "az account set"),
    ],
)
def test_a_bad_setting_stops_it_before_any_change(desk, given, remedy):
    assert remedy in desk.stop(FIRST_TIME | given)
    assert (desk.az.load_tenant(), CREATE in desk.azure["calls"]) == ({}, False)


def test_it_waits_out_each_new_role_and_then_has_the_secrets_resolved(desk):
    desk.change(alertSecrets={"vaultId": "vault"})
    desk.fail(CREATE, "(RoleDefinitionDoesNotExist)")
    desk.fail(UPLOAD, NO_ROLE_YET, "Failed to fetch host key to check for function app status")
    desk.fail("policy", "Error: Storage is unavailable.")
    desk.deploy()
    assert desk.waited_s == 4 * deploy_steps.RETRY_S
    assert "/sites/app/config/configreferences/appsettings/refresh?" in desk.azure["posted"]


def test_a_role_that_never_arrives_is_given_up_on(desk, monkeypatch):
    monkeypatch.setattr(deploy_steps, "RETRY_S", 300)
    desk.fail(UPLOAD, *[NO_ROLE_YET] * 10)
    assert "set privateNetwork" in desk.stop()
    assert desk.waited_s == deploy_steps.PATIENCE_S


# Each case starts some fifty processes.
@pytest.mark.system
@pytest.mark.parametrize(
    ("command", "error", "remedy"),
    [
        ("account show", "No subscription found.", "`az login`"),
        ("ad signed-in-user show", "AADSTS70043", "`az login`"),
        ("deployment sub show", "(AuthorizationFailed)", "Owner role"),
        ("functionapp list-flexconsumption-locations", "not recognized", "`az upgrade`"),
        ("build", "No matching distribution", "package index"),
        (CREATE, "(RedundancyConfigurationNotAvailableInRegion)", "Standard_LRS"),
        (CREATE, "(SomethingNew)", "main.bicepparam"),
        (UPLOAD, "Ip Forbidden", "private endpoints"),
        ("policy", "Killed", "AppExceptions"),
        (REFRESH, "Bad Request", "Pull reference values"),
        ("context", "Error: permission denied", "`export` line"),
    ],
)
def test_a_failure_stops_it_with_the_remedy_and_a_repeat_finishes(desk, command, error, remedy):
    desk.change(alertSecrets={"vaultId": "vault"})
    desk.fail(command, error)
    _, cause, advice = desk.stop().partition(error)
    assert (cause, remedy in advice, desk.waited_s) == (error, True, 0)
    assert "context use contoso-prod" not in desk.forewarn_calls
    if command in desk.azure["errors"]:
        assert desk.azure["calls"][-1] == command

    desk.deploy()
    assert desk.forewarn_calls[-1] == "context use contoso-prod"
    assert len(desk.az.load_tenant()["assignments"]) == 1


@pytest.mark.parametrize(
    ("tenant", "remedy"),
    [
        ({"denied": True}, "Cloud Application Administrator"),
        ({"deleted": {f"forewarn-{SUBSCRIPTION}": {}}}, "Deleted applications"),
    ],
)
def test_a_refusal_by_entra_stops_it_before_the_template(desk, tenant, remedy):
    desk.az.save_tenant(tenant)
    assert remedy in desk.stop()
    assert CREATE not in desk.azure["calls"]


def test_a_move_to_another_region_is_refused_with_the_remedy(desk):
    desk.deploy()
    assert "used another region" in desk.stop({"AZURE_LOCATION": "northeurope"})


def test_a_pipeline_can_deploy_and_subscriptions_of_one_name_get_a_context_each(desk):
    desk.change(account=ACCOUNT | {"user": {"type": "servicePrincipal", "name": "client"}})
    desk.az.knows([ACCOUNT, {"id": "other", "name": "contoso prod"}])
    desk.deploy()
    assert desk.forewarn_calls[-1] == "context use contoso-prod-5ab5c41b"


def test_without_az_the_command_exits_1_and_says_so(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "release.deploy"],
        cwd=ROOT,
        env=os.environ | {"PATH": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Install the Azure CLI." in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "error",
    [
        "The appId 'x' of the service principal does not reference a valid application object.",
        "Resource 'x' does not exist or one of its queried reference-property objects is absent.",
        "the backing application of the service principal being created must in the local tenant",
    ],
)
def test_entra_is_asked_again_on_each_error_that_the_azure_cli_retries(desk, monkeypatch, error):
    monkeypatch.setattr(entra, "RETRY_WAITS_S", (0,))
    desk.az.save_tenant({"replica_behind": error})
    entra.register(SUBSCRIPTION, set())
    tenant = desk.az.load_tenant()
    assert ("replica_behind" in tenant, len(tenant["principals"])) == (False, 1)
