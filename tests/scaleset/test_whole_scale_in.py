"""A scale-in from end to end: the deployed app, real agents, and the commands as processes."""

import json
import subprocess
import sys

import pytest

from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import Fleet, Power
from tests.rigs.http.deployed import Cloud, running_app
from tests.rigs.http.fake_azure.arm_model import Identity, new_guid, scale_in_victims
from tests.rigs.http.fake_azure.az import sign_in
from tests.rigs.processes.waiting import eventually

NOTICE_S = 300
DRAIN_LEAD_S = 120


def forewarn(*words):
    command = [sys.executable, "-m", "forewarn_cli", *words, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    with Cloud(tmp_path / "cloud") as cloud:
        for name in ("REQUESTS_CA_BUNDLE", "no_proxy"):
            monkeypatch.setenv(name, cloud.environment[name])
        yield cloud


@pytest.fixture
def app(tmp_path, monkeypatch, cloud):
    """The deployed app, and an operator who is signed in to it and to ARM."""
    (tmp_path / "app").mkdir()
    with running_app(tmp_path / "app", cloud.environment) as app:
        arm, entra = cloud.arm, cloud.entra
        app.token = entra.token(new_guid(), user="operator@example.com", roles=["Operator"])
        tokens = {arm.url: entra.token(new_guid(), resource=arm.url), entra.audience: app.token}
        sign_in(tmp_path, monkeypatch, arm, tokens)
        trusted = tmp_path / "trusted.pem"
        trusted.write_text(
            cloud.authority.ca_file.read_text() + (tmp_path / "app/ca.pem").read_text()
        )
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(trusted))
        monkeypatch.setenv("FOREWARN_URL", app.url)
        monkeypatch.setenv("FOREWARN_AUDIENCE", entra.audience)
        yield app


def test_a_busy_vm_is_spared_and_the_rest_deregister_and_go_without_waiting_out_the_notice(
    tmp_path, cloud, app
):
    def get(route, **query):
        return app.call("GET", f"/api/v1/{route}", app.token, params=query).json()

    def steps(vm):
        return [record["step"] for record in get("history", vm=vm.name)["records"]]

    arm, identity, registry = cloud.arm, Identity("workers"), tmp_path / "registry"
    registry.mkdir()
    workers = arm.add_scale_set("prod", "ci", identities=(identity,), scale_in_rule="OldestVM")
    vms = [arm.add_instance(workers, created=number) for number in range(4)]
    config = {
        "audience": cloud.entra.audience,
        "identity_client_id": identity.client_id,
        "drain_lead_s": DRAIN_LEAD_S,
    }
    with Fleet(tmp_path, app.url, config=config, issuer=cloud.vm_token) as fleet:
        machines = {}
        for number, vm in enumerate(vms):
            (registry / vm.name).touch()
            place = {"resource_group": "prod", "subscription_id": arm.subscription_id}
            deregister = {"hooks": {"drain": ["/bin/rm", "-f", registry / vm.name]}}
            machines[vm] = fleet.add(Vm.uniform("ci", number, vm_id=vm.vm_id, **place), deregister)
        eventually(lambda: len(get("members")) == 4, "every agent has joined")
        assert forewarn("doctor") == []

        busy = vms[0]
        command = [*machines[busy].agent_command("protect"), "--", "cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as job:
            eventually(lambda: "protected" in steps(busy), "the oldest VM's job has its lease")
            assert [lease["vm"] for lease in get("status")["leases"]] == [busy.name]
            predicted = forewarn("scale-in", "preview", "ci", "--count", "2")

            chosen = scale_in_victims(workers, 2, arm.unconfirmed)
            events = [fleet.schedule("Terminate", machines[vm], notice_s=NOTICE_S) for vm in chosen]
            for vm in chosen:
                eventually(lambda vm=vm: machines[vm].power is Power.ENDED, f"{vm.name} is deleted")
                arm.delete(vm)

            assert (
                [vm.name for vm in chosen] == [vm["name"] for vm in predicted] == ["ci_1", "ci_2"]
            )
            assert sorted(file.name for file in registry.iterdir()) == ["ci_0", "ci_3"]
            for vm, event in zip(chosen, events, strict=True):
                assert steps(vm).index("drained") < steps(vm).index("approved")
                assert fleet.events[event.id].started_at < event.not_before - DRAIN_LEAD_S
            assert job.poll() is None

        eventually(lambda: app.sweep() or not busy.protected, "the sweep has lifted the protection")
        assert (job.returncode, steps(busy), steps(vms[3])) == (0, ["protected", "unprotected"], [])
