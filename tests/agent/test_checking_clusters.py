"""What `check` and `status` say of the service's cluster, and of reboots that take no slot."""

import json
import shutil
from dataclasses import replace

import pytest

from forewarn_protocol.peers import Peer
from forewarn_sim.azure.serving import LoopbackServer, Response, reserve_port
from tests.rigs.processes.agent import script
from tests.rigs.processes.waiting import eventually


def findings(rig, *words):
    checks = json.loads(rig.command("check", "--json", *words).stdout)["checks"]
    return {each["name"]: each for each in checks}


def test_check_asks_can_spare_as_for_a_reboot_and_quotes_its_no(rig):
    told = '"$1 $FOREWARN_ASKED [$FOREWARN_GOING] $FOREWARN_SECONDS_LEFT"'
    hook = script(rig.directory / "can-spare", f"set -u\necho noise\necho {told}\nexit 1")
    rig.configure(hooks={"can_spare": hook})
    found = findings(rig)["can_spare"]
    assert (found["ok"], found["message"]) == (False, "It says no: Reboot before_drain [] 900")
    assert findings(rig, "--offline")["can_spare hook"]["ok"]


@pytest.fixture
def in_a_cluster(rig):
    """Its etcd leads, and lists two other members, which do not answer."""
    nowhere = [f"http://127.0.0.1:{reserve_port(rig)}"]
    members = [
        {"ID": str(number), "name": name, "clientURLs": nowhere, "peerURLs": nowhere}
        for number, name in enumerate(["web_1", "web_2", "witness"], 1)
    ]
    answer = {"header": {"member_id": "1"}, "leader": "1", "health": "true", "members": members}
    etcd = rig.enter_context(LoopbackServer(lambda _: Response.json(answer)))
    rig.configure(workload={"driver": "etcd", "url": etcd.url})
    return rig


def wait_for_outsiders(rig, *names):
    def is_so():
        return json.loads(rig.command("status", "--json").stdout).get("outsiders") == list(names)

    eventually(lambda: is_so() and rig.pictures[-1].outsiders == names, f"it names {names}")


def test_a_group_of_one_is_told_the_tag_to_set_and_the_agent_sees_it_set(in_a_cluster):
    rig = in_a_cluster
    rig.group_size = 1
    rig.start_and_join()
    wait_for_outsiders(rig, "web_2", "witness")
    status = rig.command("status").stdout
    assert "alone in its group, but its cluster also has web_2, witness" in status
    assert "`forewarn-group` tag" in status
    found = findings(rig)["can_spare"]
    assert (found["ok"], "forewarn-group" in found["message"]) == (False, True)
    assert "only just joined" in found["remedy"]
    rig.endpoint.vm = replace(rig.endpoint.vm, tags={"forewarn-group": "etcd"})
    eventually(lambda: rig.pictures[-1].vm.group_tag == "etcd", "the agent reports the tag")


def test_a_member_outside_a_larger_group_is_named(in_a_cluster):
    rig = in_a_cluster
    rig.group_size, rig.peers = 2, (Peer(name="WEB_2"),)
    rig.start_and_join()
    wait_for_outsiders(rig, "witness")
    found = findings(rig)["cluster"]
    assert (found["ok"], found["message"].endswith("group: witness.")) == (True, True)


@pytest.mark.skipif(not shutil.which("apt-config"), reason="it asks apt")
@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ('Unattended-Upgrade::Automatic-Reboot "true";', True),
        ('unattended-upgrade { automatic-reboot "yes"; };', True),
        ('Unattended-Upgrade::Automatic-Reboot "false";', False),
        ('Unattended-Upgrade::Automatic-Reboot-WithUsers "true";', False),
    ],
)
def test_check_warns_of_unattended_reboots(rig, monkeypatch, text, warns):
    script(rig.directory / "unattended-upgrade", "")
    (rig.directory / "apt.conf").write_text(f'Dir::Etc "{rig.directory}/none";\n{text}\n')
    monkeypatch.setenv("PATH", str(rig.directory), prepend=":")
    monkeypatch.setenv("APT_CONFIG", str(rig.directory / "apt.conf"))
    done = rig.command("check", "--offline")
    assert (done.returncode, "warn  reboots" in done.stdout) == (0, warns)
