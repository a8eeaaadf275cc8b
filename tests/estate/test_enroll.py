"""What enroll adds to each kind of target, and what unenroll leaves."""

import io
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from forewarn_cli.app import app
from tests.rigs.http.cli import flat
from tests.rigs.http.estate import TOKENS, config_in
from tests.rigs.http.fake_azure.arm_model import Identity, new_guid

THEIR_APPLICATION = {
    "packageReferenceId": "/subscriptions/s/galleries/theirs/applications/shop/versions/1.0.0",
    "configurationReference": "https://example.invalid/config?sig=their-secret",
    "order": 1,
}


def theirs():
    return {
        "identities": (Identity("shop"), Identity("monitoring")),
        "applications": (THEIR_APPLICATION,),
        "tags": {"Team": "shop"},
    }


def build(estate, kind):
    """The target's names, and its VMs."""
    arm = estate.arm
    if kind in ("uniform", "flexible"):
        system = {"principal_id": new_guid()} if kind == "uniform" else {"flexible": True}
        return ["prod/web"], estate.scale_set(**theirs(), **system)[1]
    group = arm.add_availability_set("prod", "web") if kind == "availability set" else None
    vms = [
        arm.add_vm("prod", "db1", availability_set=group, principal_id=new_guid(), **theirs()),
        arm.add_vm("prod", "db2", availability_set=group, os_type="Windows"),
        arm.add_vm("prod", "db3", availability_set=group, identities=(Identity("only"),)),
    ]
    return ["web"] if group else ["prod/db1", "DB2", vms[2].id], vms


@pytest.mark.parametrize("kind", ["uniform", "flexible", "availability set", "named VMs"])
def test_every_vm_reports_and_unenroll_leaves_what_was_there(estate, kind):
    estate.arm.unconfirmed.page_size = 2
    names, vms = build(estate, kind)
    before = estate.snapshot()
    words = [*names, "--observe", "--group", "Shop"]

    result = estate.enroll(*words)
    assert estate.members == sorted(vm.name for vm in vms)
    assert [(group.name, group.members) for group in estate.world.status().groups] == [("shop", 3)]
    for vm in vms:
        held = before[0][vm.id]
        assert set(held["identities"]) <= set(vm.identities)
        assert (held["principal_id"], held["applications"]) == (
            vm.principal_id,
            vm.applications[:-1],
        )
        assert held["tags"].items() <= vm.tags.items()
    assert not any(each in result.output for each in (*TOKENS.values(), "their-secret"))

    writes = estate.writes
    assert "Nothing needs changing" in estate.enroll(*words).stdout
    assert estate.writes == writes

    estate.unenroll(*names)
    assert (estate.members, estate.snapshot()) == ([], before)
    assert "Nothing needs changing" in estate.unenroll(*names).stdout


def test_a_vm_that_the_set_adds_later_gets_the_agent_and_notice(estate, config, flexible):
    scale_set, vms = estate.scale_set(1, flexible=flexible)
    before = estate.snapshot()[0][scale_set.id]
    estate.enroll(*config("drain_lead_s = 400"))
    assert (scale_set.terminate_minutes, scale_set.os_image_notification) == (7, True)
    if flexible:
        assert vms[0].notices["terminateNotificationProfile"]["notBeforeTimeout"] == "PT7M"
    new = estate.arm.add_instance(scale_set)
    estate.arm.writes.provision(new)
    assert new.name in estate.members
    estate.unenroll()
    assert (estate.members, estate.snapshot()[0][scale_set.id]) == ([], before)
    assert (new.identities, new.applications) == ((), ())


@pytest.mark.parametrize(
    ("fields", "notices"),
    [
        ({"spot": True}, (None, True)),
        ({"size": "Standard_NC6s_v3"}, (5, False)),
        ({"terminate_minutes": 12, "os_image_notification": True}, (12, True)),
    ],
    ids=["spot", "gpu", "their own"],
)
def test_notices_are_added_only_where_azure_has_them_and_the_set_does_not(estate, fields, notices):
    estate.arm.unconfirmed.flexible_vm_shows_notification = False
    scale_set, _ = estate.scale_set(1, flexible=True, **fields)
    before = estate.snapshot()
    estate.enroll()
    assert (scale_set.terminate_minutes, scale_set.os_image_notification) == notices
    estate.unenroll()
    assert estate.snapshot() == before


def test_a_sole_identity_is_used_since_a_second_would_break_its_users(estate, flexible):
    only = Identity("forewarn-agent-shop")
    _, (vm,) = estate.scale_set(1, flexible=flexible, identities=(only,))
    assert "will use the identity forewarn-agent-shop" in estate.enroll().stdout
    assert (vm.identities, estate.arm.galleries.identities) == ((only,), {})
    assert config_in(estate.packages[vm])["identity_client_id"] == only.client_id
    estate.unenroll()
    assert vm.identities == (only,)


def test_the_plan_lists_each_change_and_makes_none(estate):
    estate.scale_set()
    plan = flat(estate.cli.out("enroll", "prod/web", "--observe", "--group", "shop", "--plan"))
    for change in (
        "create the identity forewarn-agent-web-",
        "publish a Linux package for web",
        "install the agent: web",
        "turn on terminate notification (5 min): web",
        "turn on os-image notification (15 min): web",
        "attach the identity",
        "set the tag forewarn-group to shop: web",
        "update VMs to the scale set's latest model: web_0, web_1, web_2",
        "a route out",
    ):
        assert change in plan
    assert (estate.writes, estate.blobs.content) == ([], {})
    estate.enroll()
    writes = estate.writes
    assert "retire and remove the agent: web" in estate.cli.out("unenroll", "web", "--plan")
    assert estate.writes == writes


@pytest.mark.parametrize(("answer", "code"), [("", 1), ("\n", 1), ("n\n", 1), ("y\n", 0)])
def test_it_asks_first(estate, answer, code):
    estate.scale_set(1)
    words = ["enroll", "web", "--observe", "--url", estate.control.url]
    result = CliRunner().invoke(app, words, input=answer)
    assert (result.exit_code, bool(estate.writes)) == (code, not code)


def test_a_new_config_is_an_update_and_its_old_package_is_deleted(estate, config, flexible):
    _, vms = estate.scale_set(2, flexible=flexible)
    estate.enroll(*config("drain_lead_s = 100"))
    estate.enroll(*config("drain_lead_s = 200"))
    assert [action for _, action in estate.commands] == ["install"] * 2 + ["update"] * 2
    assert [config_in(estate.packages[vm])["drain_lead_s"] for vm in vms] == [200, 200]
    (version,) = estate.arm.galleries.versions
    assert all(version.rpartition("/")[2] in each for each in estate.blobs.content)


def test_what_a_peer_still_uses_is_not_deleted(estate, config):
    _, stays = (estate.arm.add_vm("prod", name) for name in ("db1", "db2"))
    estate.enroll("db1", "db2", "--observe", "--group", "db")
    estate.enroll("db1", *config()[1:])
    estate.unenroll("db1")
    assert estate.arm.galleries.versions == [stays.applications[0]["packageReferenceId"]]
    assert tuple(estate.arm.galleries.identities.values()) == stays.identities
    assert estate.members == ["db2"]


def test_what_another_set_was_given_is_not_deleted(estate, config):
    web, _ = estate.scale_set(1)
    estate.enroll()
    api, _ = estate.scale_set(0, "api", applications=web.applications, identities=web.identities)
    estate.enroll(*config())
    estate.unenroll()
    assert estate.arm.galleries.versions == [api.applications[0]["packageReferenceId"]]
    assert tuple(estate.arm.galleries.identities.values()) == api.identities


def test_an_agent_from_another_gallery_is_left_alone(estate):
    version = THEIR_APPLICATION["packageReferenceId"].replace("shop", "forewarn-linux")
    estate.scale_set(1, applications=({"packageReferenceId": version},))
    for command in (estate.enroll, estate.unenroll):
        assert "from another gallery" in command(code=1).stderr
    assert estate.writes == []


@pytest.mark.parametrize(("theirs", "minutes"), [(None, 10), (6, 6)])
def test_a_longer_lead_lengthens_only_a_notice_that_enroll_added(estate, config, theirs, minutes):
    scale_set, _ = estate.scale_set(1, terminate_minutes=theirs)
    estate.enroll()
    estate.enroll(*config("drain_lead_s = 600"))
    assert scale_set.terminate_minutes == minutes


def test_the_readmes_commands_need_only_the_saved_context(estate, tmp_path, monkeypatch):
    estate.scale_set()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("AZURE_SUBSCRIPTION_ID")
    address = ("--url", estate.control.url, "--subscription", estate.arm.subscription_id)
    estate.cli("context", "add", "prod", *address)
    lines = (Path(__file__).parents[2] / "README.md").read_text().splitlines()
    plan, enroll, drill = (
        line.partition("#")[0].split()[1:] for line in lines if line.startswith(".venv/bin/")
    )
    for words in (plan, enroll):
        assert CliRunner().invoke(app, words, input="y\n").exit_code == 0
    # These agents see no event, so the drill gets as far as its restart.
    CliRunner().invoke(app, [*drill, "--wait", "0s"], input="y\n")
    assert (len(estate.members), estate.writes[-1]) == (3, "restart")


def test_publish_only_prints_ids_that_work_and_leaves_the_set_alone(estate):
    scale_set, _ = estate.scale_set(0, upgrade_mode="Rolling")
    lines = estate.enroll("web", "--observe", "--publish-only").stdout.splitlines()
    version, identity = (line.split('"')[1] for line in lines[-2:])
    assert scale_set.revision == 1
    scale_set.applications = ({"packageReferenceId": version},)
    scale_set.identities = (estate.arm.galleries.identities[identity.lower()],)
    estate.arm.writes.provision(estate.arm.add_instance(scale_set))
    assert estate.members == ["web_0"]


def test_a_folder_saved_on_windows_runs_on_linux_and_hidden_files_stay_here(estate, config):
    _, (vm,) = estate.scale_set(1)
    files = {"hooks/drain.sh": "\ufeff#!/bin/sh\r\ntrue\r\n", ".env": "KEY=1", ".git/HEAD": ""}
    estate.enroll(*config("\ufeffdrain_lead_s = 100\r\n", **files))
    package = zipfile.ZipFile(io.BytesIO(estate.packages[vm]))
    assert package.read("config/hooks/drain.sh") == b"#!/bin/sh\ntrue\n"
    assert package.getinfo("config/hooks/drain.sh").external_attr >> 16 & 0o777 == 0o700
    assert [name for name in package.namelist() if "/." in name] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("drain_lead = 1", 'unknown key "drain_lead"'),
        ("drain_lead_s = ", "agent.toml is not valid TOML"),
        ("observe = true".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_config_reaches_no_vm(estate, config, text, cause):
    estate.scale_set(1)
    assert cause in estate.cli.error("enroll", *config(text), "--yes", code=2)
    assert estate.writes == []


def test_bad_targets_and_options_name_their_remedy(estate, tmp_path):
    _, (member,) = estate.scale_set(1, flexible=True)
    estate.arm.add_vm("test", "web", tags={"Forewarn-Group": "theirs"})
    for words, code, remedy in [
        (["prod/web"], 2, "--driver or --config"),
        (["prod/web", "--config", tmp_path], 2, "a folder with agent.toml"),
        (["prod/web", "--observe", "--group", "a*"], 2, "--group takes"),
        (["prod/web", "--observe", "--wait", "soon"], 2, "--wait"),
        (["prod/web", "--driver", "wbe"], 2, "patroni"),
        (["prod/web", "--driver", "systemd"], 2, "the systemd driver needs units"),
        (["../web", "--observe"], 2, "is not NAME"),
        (["web", "--observe"], 2, "ambiguous"),
        ([member.name, "--observe"], 2, "is in the set prod/web"),
        (["prod/api", "--observe"], 1, "You can see no scale set"),
        (["test/web", "--observe", "--group", "db"], 1, "is tagged forewarn-group=theirs"),
    ]:
        assert remedy in estate.enroll(*words, code=code).stderr
    assert estate.writes == []


def test_it_needs_this_control_planes_gallery_and_the_right_to_upload(estate):
    estate.scale_set(1)
    (gallery,) = estate.arm.galleries.documents.values()
    estate.blobs.may_use = lambda token: False
    assert "Storage Blob Data Contributor" in estate.enroll(code=1).stderr
    gallery["tags"]["forewarn-packages"] = "http://127.0.0.1:9/packages"
    assert "is not the address of a storage container" in estate.enroll(code=1).stderr
    gallery["tags"]["forewarn-url"] = "https://other.invalid"
    assert "There is a gallery for https://other.invalid" in estate.enroll(code=1).stderr
    assert estate.writes == []
