"""The running agent's calls to IMDS and the control plane."""

import json
import time

import pytest

from forewarn_agent.adapters.control_plane import ControlLink
from forewarn_agent.adapters.imds import Imds
from forewarn_agent.config.loading import load_config
from forewarn_agent.errors import CallFailed
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.imds import FakeImds, Route, Token
from forewarn_sim.azure.serving import LoopbackServer, Response
from tests.rigs.processes.agent import LoneAgent, script
from tests.rigs.processes.waiting import eventually


def client(rig, monkeypatch):
    for name, value in rig.environment.items():
        monkeypatch.setenv(name, value)
    return ControlLink(load_config(rig.machine.config_file), Imds(rig.endpoint.url))


def issue_tokens(rig, life_s=3600):
    issued = []

    def issue(vm, resource, client_id):
        issued.append((resource, client_id))
        return Token(f"secret-{len(issued)}", time.time() + life_s)

    rig.imds.issuer = issue
    return issued


@pytest.mark.parametrize(
    "vm",
    [
        Vm("db", zone="2", tags={"Forewarn-Group": "etcd;prod"}),
        Vm.uniform("my_web", 13, spot=True, addresses=("10.0.0.4", "fd00::4")),
        Vm.flexible("api", fault_domain=2),
    ],
)
def test_the_identity_names_the_scale_set_of_either_kind(vm):
    with FakeImds() as imds:
        facts = Imds(imds.add(vm).url).identity()
    assert (facts.vm_id, facts.name, facts.spot) == (vm.vm_id, vm.name, vm.spot)
    assert (facts.scale_set_id, facts.zone) == (vm.scale_set_id or "", vm.zone)
    assert facts.fault_domain == str(vm.fault_domain)
    assert facts.addresses == vm.addresses
    assert facts.host_name == ("my_web00000D" if vm.spot else vm.name.replace("_", ""))
    assert facts.group_tag == ("etcd;prod" if vm.name == "db" else "")


def test_imds_errors_at_start_up_and_later_are_outlasted_without_a_flood_of_log(rig):
    for status in (410, 429, 500):
        rig.endpoint.fail(Route.COMPUTE, status=status, times=1)
        rig.endpoint.fail(Route.EVENTS, status=status, times=3)
    for body in (b"", b'{"Events": [{', b"[" * 100_000, b" " * 2_000_000 + b'{"Events": []}'):
        rig.endpoint.fail(Route.EVENTS, status=200, body=body, times=3)
    rig.endpoint.drop(Route.EVENTS, times=3)
    rig.endpoint.fail(Route.APPROVE, times=1)
    event = rig.schedule("Reboot")
    rig.start()
    rig.wait_for("approval_sent")
    assert [each.event_id for each in rig.imds.approvals] == [event.id]
    assert len([line for line in rig.log if "IMDS cannot be read" in line["message"]]) == 1


def test_a_restart_during_an_imds_outage_keeps_the_deadline(rig):
    rig.admits = False
    rig.start_and_join()
    rig.schedule("Reboot", notice_s=900)
    rig.wait_for("seen")
    rig.kill()
    rig.endpoint.fail(status=410)
    rig.configure(drain_lead_s=900)
    rig.start()
    assert rig.wait_for("drain_started").reason == "forced"


def test_a_preempt_waits_for_neither_a_hung_hook_nor_a_hung_control_plane(rig):
    drain = script(rig.directory / "drain", f"touch {rig.directory}/$1; exec sleep 600")
    rig.configure(hooks={"drain": drain})
    rig.start_and_join()
    rig.schedule("Reboot")
    eventually((rig.directory / "Reboot").exists, "the first drain runs")
    preempted = (rig.directory / "Preempt").exists
    rig.override = lambda call: eventually(preempted, "the Preempt drains") and None
    rig.schedule("Preempt", notice_s=300)
    assert eventually(preempted, "the Preempt drains")


def test_an_event_that_gains_a_vm_between_two_polls_is_not_approved(rig):
    gate = rig.directory / "gate"
    drain = ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.02; done"]
    rig.configure(hooks={"drain": drain}, testing={"poll_s": 3600, "retry_s": 0.02})
    event = rig.schedule("Redeploy")
    rig.start()
    rig.wait_for("drain_started")
    rig.imds.change(event.id, resources=["web_1", "web_2"])
    gate.touch()
    rig.wait_for_polls(2)
    assert rig.imds.approvals == []
    rig.imds.change(event.id, resources=["web_1"])
    assert rig.wait_for("approval_sent").reason == "accepted"


def test_a_spot_vm_approving_several_events_keeps_within_the_rate_limit(tmp_path):
    with LoneAgent(tmp_path, Vm("spot", spot=True), rate_limit=True) as rig:
        rig.configure(testing={})
        for _ in range(3):
            rig.schedule("Reboot")
        rig.start()
        eventually(lambda: len(rig.imds.approvals) == 3, "all are approved")
        assert {each.response.status for each in rig.endpoint.requests()} == {200}


def test_proxies_are_ignored_and_plain_http_carries_no_token(rig):
    proxied = []
    with LoopbackServer(lambda call: proxied.append(call)) as proxy:
        names = ("http_proxy", "HTTP_PROXY", "https_proxy", "ALL_PROXY")
        rig.environment = dict.fromkeys(names, proxy.url) | {"no_proxy": "", "NO_PROXY": ""}
        rig.configure(audience="api://forewarn")
        rig.schedule("Reboot")
        rig.start()
        rig.wait_for("approval_sent")
    assert (proxied, rig.endpoint.requests(Route.TOKEN)) == ([], [])
    assert not any("Authorization" in call.headers for call in rig.calls)


def test_https_carries_a_token_which_is_cached_until_refused_and_never_logged(tls_rig):
    rig, issued = tls_rig, issue_tokens(tls_rig)
    rig.start_and_join()
    eventually(lambda: len(rig.calls) > 1, "it calls again")
    assert issued == [("api://forewarn", "the-identity")]
    refusal = Response.json({"reason": "expired", "message": "Expired."}, 401)
    rig.override = lambda call: call.headers["Authorization"] == "Bearer secret-1" and refusal
    eventually(lambda: rig.calls[-1].headers["Authorization"] == "Bearer secret-2", "it renews")
    assert "Expired." in json.dumps(rig.log)
    assert "secret" not in json.dumps(rig.log)


def test_a_token_near_its_end_is_renewed_but_still_used_if_imds_is_down(tls_rig, monkeypatch):
    issue_tokens(tls_rig, life_s=200)
    control = client(tls_rig, monkeypatch)
    control.post("/x", {})
    tls_rig.endpoint.fail(Route.TOKEN, status=410)
    control.post("/x", {})
    assert len(tls_rig.endpoint.requests(Route.TOKEN)) == 2
    assert tls_rig.calls[-1].headers["Authorization"] == "Bearer secret-1"


def test_a_redirect_is_not_followed(tls_rig, monkeypatch):
    issue_tokens(tls_rig)
    tls_rig.override = lambda call: Response(307, headers={"Location": "/elsewhere"})
    with pytest.raises(CallFailed, match="307"):
        client(tls_rig, monkeypatch).post("/x", {})
    assert [call.path for call in tls_rig.calls] == ["/x"]


def test_an_unknown_certificate_is_sent_no_token(tls_rig, monkeypatch):
    issue_tokens(tls_rig)
    tls_rig.environment = {"REQUESTS_CA_BUNDLE": ""}
    with pytest.raises(CallFailed, match="certificate verify failed"):
        client(tls_rig, monkeypatch).post("/x", {})
    assert tls_rig.calls == []


def test_a_remote_control_plane_is_reached_through_the_proxy(tls_rig, monkeypatch):
    tls_rig.configure(control_url="https://forewarn.invalid", audience="api://forewarn")
    with LoopbackServer(lambda call: None) as proxy:
        tls_rig.environment = {"https_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""}
        with pytest.raises(CallFailed, match="Tunnel connection failed"):
            client(tls_rig, monkeypatch).health()


def test_an_answer_that_makes_no_sense_is_a_failed_call(rig):
    nonsense = [b"<html>", b"[]", b'{"mark": {"epoch": "1"}}', b"[" * 100_000, b'{"time": NaN}']
    rig.override = lambda call: nonsense and Response(200, nonsense.pop())
    rig.start_and_join()
    assert (nonsense, rig.process.poll()) == ([], None)
