"""What enrolment keeps, refuses and takes back."""

import io
import zipfile

import pytest

from forewarn_cli.estate.config import AgentConfig
from tests.rigs.http.cli import flat
from tests.rigs.http.estate import config_in
from tests.rigs.http.fake_azure.arm_writes import CUT_SHORT, REBOOTED

HOOKS = '[hooks]\ndrain = "/etc/forewarn/drain.sh"\n'
SCRIPT = {"drain.sh": "#!/bin/sh\n"}


def file_in(package, name):
    archive = zipfile.ZipFile(io.BytesIO(package))
    return archive.read(f"config/{name}"), archive.getinfo(f"config/{name}").external_attr >> 16


def test_a_first_install_that_fails_is_taken_back(estate, flexible):
    _, vms = estate.scale_set(flexible=flexible)
    before = estate.snapshot()
    estate.broken.update(dict.fromkeys(vms, 12))
    said = estate.enroll("web", "--observe", "--group", "shop", code=1).stderr
    assert "could not be installed" in said
    assert "The change was undone" in said
    assert (len(dict(estate.commands)), estate.snapshot()) == (1, before)
    assert all(vm.latest_model for vm in vms) or flexible


def test_an_upgrade_that_fails_leaves_new_vms_the_version_that_works(estate, config, flexible):
    scale_set, vms = estate.scale_set(2, flexible=flexible)
    estate.enroll(*config("drain_lead_s = 100"))
    works, install = scale_set.applications, estate.arm.writes.run_in_guest
    estate.arm.writes.run_in_guest = lambda vm, action, command, package: (
        12 if config_in(package)["drain_lead_s"] == 200 else install(vm, action, command, package)
    )
    assert "was undone" in estate.enroll(*config("drain_lead_s = 200"), code=1).stderr
    assert {each.applications == works for each in (scale_set, *vms)} == {True}
    assert estate.arm.galleries.versions == [works[0]["packageReferenceId"]]
    assert "Nothing needs changing" in estate.enroll("web").stdout


def test_a_reboot_during_the_install_has_it_run_again(estate):
    _, (vm,) = estate.scale_set(1)
    install, codes = estate.arm.writes.run_in_guest, [REBOOTED]
    estate.arm.writes.run_in_guest = lambda *given: codes.pop() if codes else install(*given)
    estate.enroll()
    assert (estate.members, codes) == ([vm.name], [])


def test_an_install_that_did_not_end_in_success_is_made_again(estate):
    _, (vm,) = estate.scale_set(1)
    estate.enroll()
    vm.installed = {name: (v, CUT_SHORT.format("Install")) for name, (v, _) in vm.installed.items()}
    estate.enroll()
    assert [result for _, result in vm.installed.values()] == ["Update SUCCESS"]


@pytest.mark.parametrize("by", ["this release", "0.2.0"])
def test_an_upgrade_keeps_the_driver_and_the_hooks(estate, config, by):
    _, (vm,) = estate.scale_set(1)
    estate.enroll(*config(HOOKS, **SCRIPT), "--driver", "web", "--observe")
    old = estate.packages[vm]
    if by == "0.2.0":
        estate.blobs.content = {k: v for k, v in estate.blobs.content.items() if "configs" not in k}
    assert "Nothing needs changing" in estate.enroll("web").stdout

    assert "config drop observe = true: web" in flat(estate.enroll("web", "--no-observe").stdout)
    assert {**config_in(estate.packages[vm]), "observe": True} == config_in(old)
    assert file_in(estate.packages[vm], "drain.sh") == file_in(old, "drain.sh")


def test_each_option_replaces_only_its_own_part_and_the_plan_shows_it(estate, config, tmp_path):
    _, (vm,) = estate.scale_set(1)
    estate.enroll(
        *config(f"drain_lead_s = 100\n{HOOKS}", **SCRIPT), "--driver", "etcd", "--observe"
    )
    plan = flat(estate.enroll("web", "--driver", "patroni", "--driver", "ETCD").stdout)
    assert 'change workload.driver from "etcd" to ["patroni", "etcd"]' in plan
    assert "drop observe" in plan
    assert config_in(estate.packages[vm])["hooks"] == {"drain": "/etc/forewarn/drain.sh"}

    (tmp_path / "config/drain.sh").unlink()
    plan = flat(estate.enroll(*config("drain_lead_s = 200")).stdout)
    for change in ("drain_lead_s from 100 to 200", "drop hooks.drain", "drop the file drain.sh"):
        assert change in plan
    assert config_in(estate.packages[vm])["workload"] == {"driver": ["patroni", "etcd"]}
    estate.enroll(*config('[workload]\ndriver = "slurm"'))
    assert config_in(estate.packages[vm])["workload"] == {"driver": "slurm"}


def test_a_vm_that_is_new_to_an_availability_set_gets_its_peers_config(estate):
    group = estate.arm.add_availability_set("prod", "web")
    estate.arm.add_vm("prod", "a", availability_set=group)
    estate.enroll("web", "--driver", "etcd")
    new = estate.arm.add_vm("prod", "b", availability_set=group)
    estate.enroll("web")
    assert config_in(estate.packages[new])["workload"] == {"driver": "etcd"}


@pytest.mark.parametrize(
    ("text", "name", "content"),
    [
        ('[workload]\npassword_file = "/etc/forewarn/pg.pass"', "pg.pass", "hunter2"),
        ('[workload.etcd]\nkey_file = "/etc/forewarn/tls/a.key"', "tls/a.key", "hunter2"),
        ("[workload]\nsentinel_password_file = 'C:\\Forewarn\\PW.txt'", "pw.txt", "hunter2"),
        ("", "both.pem", "hunter2\r\n-----BEGIN EC PRIVATE KEY-----\r\n"),
        ("", "notepad.pem", "\ufeff-----BEGIN PRIVATE KEY-----\r\nhunter2"),
        ("", "values.yaml", "key: |\n  -----BEGIN RSA PRIVATE KEY-----\n  hunter2"),
    ],
)
def test_a_secret_is_never_published(estate, config, text, name, content):
    estate.scale_set(1)
    said = estate.cli.error("enroll", *config(text, **{name: content}), "--yes", code=2)
    assert (name in said, "Key Vault" in said, "hunter2" in said) == (True, True, False)
    assert (estate.writes, estate.blobs.content) == ([], {})


def start_roll(estate):
    for agent in estate.agents.values():
        agent.configure(tasks=("patch",))
    estate.cli("roll", "start", "prod/web", "--task", "patch", "--reason", "x", "--detach")


def test_no_agent_is_restarted_during_a_roll(estate, config):
    estate.scale_set()
    estate.enroll(*config())
    start_roll(estate)
    writes = estate.writes
    assert "has a roll under way" in estate.enroll(*config("drain_lead_s = 9"), code=1).stderr
    assert "has a roll under way" in estate.unenroll(code=1).stderr
    assert "Nothing needs changing" in estate.enroll("web").stdout
    assert estate.writes == writes


def test_a_roll_that_starts_after_the_plan_is_waited_for(estate, config, flexible):
    estate.scale_set(flexible=flexible)
    estate.enroll(*config())
    estate.arm.jobs.before = lambda operation: operation == "put_version" and start_roll(estate)
    said = estate.enroll(*config("drain_lead_s = 9"), "--wait", "0s", code=1).stderr
    assert "has a roll under way" in said
    assert [action for _, action in estate.commands] == ["install"] * 3


def test_a_cluster_driver_on_a_vm_that_is_alone_names_the_tag(estate):
    for name in ("db1", "db2"):
        estate.arm.add_vm("prod", name)
    words = ("enroll", "db1", "db2", "--driver", "patroni", "--plan")
    assert "the same forewarn-group tag" in estate.cli.out(*words)
    assert "the same forewarn-group tag" not in estate.cli.out(*words, "--group", "db")


def test_a_glob_has_one_plan_and_a_result_for_each_target(estate):
    for name in ("web", "api"):
        estate.scale_set(1, name, flexible=name == "api")
    estate.scale_set(1, "busy", azure_roll="RollingForward")
    estate.scale_set(1, "aks-pool", tags={"aks-managed-poolName": "pool"})
    estate.broken[estate.arm.add_vm("prod", "broken")] = 12
    estate.arm.add_vm("test", "web")

    result = estate.enroll("PROD/*", "--observe", code=1)
    assert result.stdout.count("Changes") == 1
    assert sorted(line.split(".")[0] for line in result.stdout.splitlines()[-4:]) == [
        "prod/api is enrolled, and its agent is reporting",
        "prod/broken is not done",
        "prod/busy is not done",
        "prod/web is enrolled, and its agent is reporting",
    ]
    assert "prod/broken and prod/busy (2 of 4 targets)" in result.stderr
    assert len(estate.members) == 2

    assert "Nothing needs changing" in estate.enroll("prod/[aw]??").stdout
    assert "matches dev/*" in estate.enroll("dev/*", code=1).stderr
    estate.unenroll("*")
    assert (estate.members, estate.arm.galleries.versions) == ([], [])


def test_peers_are_enrolled_together_or_not_at_all(estate):
    estate.arm.add_vm("prod", "db1")
    estate.arm.add_vm("prod", "db2", tags={"forewarn-group": "theirs"})
    assert (
        "must be changed together with"
        in estate.enroll("db*", "--observe", "--group", "db", code=1).stderr
    )
    assert estate.writes == []


def test_a_kept_config_that_no_longer_passes_stops_no_other_target(estate, config, monkeypatch):
    for name in ("web", "api"):
        estate.scale_set(1, name)
    estate.enroll("api", "--observe")
    with monkeypatch.context() as older_release:
        older_release.setattr(AgentConfig, "check", lambda *_: None)
        estate.enroll(*config("no_such_key = 1"), "--observe")
    said = estate.enroll("prod/*", code=1).stdout
    assert "prod/api is enrolled" in said
    assert "no_such_key" in said.partition("prod/web is not done")[2]
