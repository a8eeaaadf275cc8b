"""Follows docs/guides/teams.md, through the signed-in app."""

from forewarn_cli.client import signin
from tests.rigs.guides import save_context
from tests.rigs.http.cli import Cli
from tests.rigs.http.fake_azure.az import FakeAz
from tests.rigs.http.fake_azure.az_program import SUBSCRIPTION
from tests.rigs.http.signed_in import SignedIn
from tests.rigs.manual import ROOT, Page, redirected, shell
from tests.rigs.plane.stories import announce
from tests.rigs.plane.world import World

APP_NAME = f"forewarn-{SUBSCRIPTION}"
TEAM = "6f1c2a9e-3b7d-4e58-9a40-1d2c3b4a5e6f"


def make_readers(page, az):
    app = {
        "id": "forewarn",
        "appId": "9b2f6c1e-7d4a-4c3b-8e5f-0a1b2c3d4e5f",
        "identifierUris": [],
        "appRoles": [],
        "api": {"oauth2PermissionScopes": [], "preAuthorizedApplications": []},
    }
    az.save_tenant({"groups": {"Shop on call": TEAM}, "applications": {APP_NAME: app}})
    page.run_line("az ad group show", shell)
    page.run_line("python3 infra/entra.py", lambda line: shell(line, cwd=ROOT))
    tenant = az.load_tenant()
    roles = {role["id"]: role["value"] for role in tenant["applications"][APP_NAME]["appRoles"]}
    [given] = tenant["assignments"]
    assert (given["principalId"], roles[given["appRoleId"]]) == (TEAM, "Reader")


def test_a_team_gets_its_groups_and_no_more(tmp_path, monkeypatch):
    world = World()
    for group, name in (("shop", "web"), ("shop", "api"), ("data", "db")):
        world.scale_set(3, name, group_tag=f"{group}/{name}")
    monkeypatch.chdir(tmp_path)
    with Page("docs/guides/teams.md") as page, SignedIn(world, tmp_path, monkeypatch) as app:

        def forewarn_as(user, code=0):
            monkeypatch.setattr(signin.OperatorCredential, "get_token", lambda *_: user)
            cli = Cli(app.served.url)
            return lambda words: cli(*words[1:], code=code, FOREWARN_AUDIENCE=app.entra.audience)

        def run_as(user, beginning, code=0):
            page.run(beginning, lambda words: forewarn_as(user, code)(words).output)

        def save_policy(words):
            return redirected(words, lambda command: forewarn_as(operator)(command).stdout)

        operator, member = app.operator(), app.user("sam@example.com", groups=[TEAM])
        make_readers(page, FakeAz(tmp_path, monkeypatch))
        page.run("forewarn policy show", save_policy)
        with (tmp_path / "policy.toml").open("a") as policy:
            policy.write(page.file("policy.toml"))
        run_as(operator, "forewarn policy plan")
        run_as(operator, "forewarn policy apply")

        save_context(page, tmp_path)
        run_as(member, "forewarn hold '*'")
        assert sorted(hold.match for hold in world.status().holds) == ["shop/api", "shop/web"]
        run_as(member, "forewarn release '*'")
        run_as(member, "forewarn hold data/db", code=1)
        run_as(member, "forewarn policy apply", code=1)

        operator.post("hold", group="*", for_s=7200, reason="Incident 1234")
        announce(world, "Reboot", world.vms[0], id="5A1E0C7B-0000-4000-8000-000000000001")
        run_as(member, "forewarn release shop/web", code=1)
        run_as(member, "forewarn approve", code=1)
        assert world.group("shop/web").events[0].reason == "held"
