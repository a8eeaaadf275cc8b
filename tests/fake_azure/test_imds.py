import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import requests

from forewarn_sim.azure import imds as imds_module
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.feed import Change
from forewarn_sim.azure.imds import FakeImds, Route, Token, TokenRefused
from tests.rigs.processes.waiting import eventually

EVENTS = "/metadata/scheduledevents?api-version=2020-07-01"
COMPUTE = "/metadata/instance/compute?api-version=2021-03-01"
TOKEN = "/metadata/identity/oauth2/token?api-version=2018-02-01"
HEADER = {"Metadata": "true"}


def issue(vm, resource, client_id):
    if resource != "api://ours":
        raise TokenRefused("invalid_resource")
    return Token(f"{vm.name} as {client_id}", 4_000_000_000)


@pytest.fixture
def imds():
    with FakeImds(issuer=issue, rate_limit=False) as imds:
        yield imds


@pytest.fixture
def vm(imds):
    return imds.add(Vm.uniform("web", 0))


def call(vm, path, method="GET", headers=HEADER, **options):
    return requests.request(method, vm.url + path, headers=headers, **options)


def test_an_approval_on_one_port_starts_the_event_on_every_port(imds, vm):
    other = imds.add(Vm.uniform("web", 1))
    event = imds.schedule("Reboot", ["web_0"])
    assert call(other, EVENTS, "POST", json={"StartRequests": [{"EventId": event.id}]}).ok
    assert call(vm, EVENTS).json()["Events"][0]["EventStatus"] == "Started"
    assert [approval.vm for approval in imds.approvals] == ["web_1"]


def test_an_event_runs_its_course_though_nobody_polls():
    heard = []
    with FakeImds(on_transition=heard.append) as imds:
        event = imds.schedule("Reboot", ["web_0"], notice_s=0.01, started_for_s=0.01)
        eventually(lambda: len(heard) == 3, "the event is over")
    assert [t.change for t in heard] == [Change.SCHEDULED, Change.STARTED, Change.FINISHED]
    assert heard[1].time == event.not_before


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", EVENTS, {}, 400),
        ("GET", EVENTS, {"Metadata": "True"}, 400),
        ("GET", EVENTS, {**HEADER, "X-Forwarded-For": "127.0.0.1"}, 400),
        ("GET", EVENTS + "&api-version=2020-07-01", HEADER, 400),
        ("GET", "/metadata/scheduledevents", HEADER, 400),
        ("GET", "/metadata/scheduledevents?api-version=latest", HEADER, 400),
        ("GET", "/metadata/scheduledevents?api-version=2021-03-01", HEADER, 400),
        ("GET", "/metadata/instance/compute?api-version=2020-07-01", HEADER, 400),
        ("GET", "/metadata/nothing?api-version=2021-03-01", HEADER, 404),
        ("PUT", EVENTS, HEADER, 405),
    ],
)
def test_a_bad_request_is_refused(vm, method, path, headers, status):
    assert call(vm, path, method, headers).status_code == status


@pytest.mark.parametrize("body", ["", "[]", '{"StartRequests": [{"EventId": 1}]}'])
def test_a_malformed_approval_is_refused(imds, vm, body):
    assert call(vm, EVENTS, "POST", data=body).status_code == 400
    assert imds.approvals == []


def test_compute_tells_lone_uniform_and_flexible_vms_apart(imds):
    vms = [Vm("db", tags={"a": "b"}), Vm.uniform("web", 13, spot=True), Vm.flexible("api")]
    lone, uniform, flexible = (call(imds.add(vm), COMPUTE).json() for vm in vms)
    assert lone["resourceId"].endswith("/Microsoft.Compute/virtualMachines/db")
    assert lone["tagsList"] == [{"name": "a", "value": "b"}]
    assert (uniform["name"], uniform["priority"]) == ("web_13", "Spot")
    assert uniform["resourceId"].endswith("/virtualMachineScaleSets/web/virtualMachines/13")
    assert lone["virtualMachineScaleSet"] == uniform["virtualMachineScaleSet"] == {"id": ""}
    assert flexible["virtualMachineScaleSet"]["id"].endswith("/virtualMachineScaleSets/api")
    assert flexible["resourceId"].endswith(f"/virtualMachines/{flexible['name']}")


def test_an_old_compute_version_lacks_newer_fields(vm):
    facts = call(vm, "/metadata/instance/compute?api-version=2019-06-04").json()
    assert "tagsList" in facts and "priority" not in facts


def test_a_token_comes_from_the_issuer_with_every_value_a_string(vm):
    reply = call(vm, TOKEN + "&resource=api://ours&client_id=app").json()
    assert (reply["access_token"], reply["expires_on"]) == ("web_0 as app", "4000000000")
    assert all(isinstance(value, str) for value in reply.values())


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("", "invalid_request"),
        ("&resource=api://ours&client_id=a&object_id=b", "invalid_request"),
        ("&resource=api://theirs", "invalid_resource"),
    ],
)
def test_a_bad_token_request_gets_azures_error_code(vm, query, error):
    reply = call(vm, TOKEN + query)
    assert (reply.status_code, reply.json()["error"]) == (400, error)


def test_the_sixth_request_in_a_second_is_throttled_on_that_vm_alone(imds, vm, monkeypatch):
    clock = SimpleNamespace(time=imds_module.time.time, monotonic=lambda: 0)
    monkeypatch.setattr(imds_module, "time", clock)
    imds.rate_limit = True
    assert [call(vm, EVENTS).status_code for _ in range(6)] == [200] * 5 + [429]
    assert call(vm, TOKEN + "&resource=api://ours").ok
    assert call(imds.add(Vm("db")), EVENTS).ok
    clock.monotonic = lambda: 1
    assert call(vm, EVENTS).ok


def test_faults_strike_their_own_route_in_order_and_are_logged(vm):
    vm.fail(Route.EVENTS, status=410, times=1)
    vm.drop(Route.EVENTS, times=1)
    vm.fail(Route.EVENTS, status=200, body=b'{"Events": [')
    assert call(vm, COMPUTE).ok
    assert call(vm, EVENTS).status_code == 410
    with pytest.raises(requests.ConnectionError):
        call(vm, EVENTS)
    assert call(vm, EVENTS).text == '{"Events": ['
    vm.heal()
    assert call(vm, EVENTS).json()["Events"] == []
    answers = [served.response and served.response.status for served in vm.requests(Route.EVENTS)]
    assert answers == [410, None, 200, 200]


def test_a_stalled_reply_shows_the_feed_as_it_is_when_released(imds, vm):
    vm.stall()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(call, vm, EVENTS)
        with pytest.raises(TimeoutError):
            reply.result(timeout=0.1)
        imds.schedule("Reboot", ["web_0"])
        vm.heal()
        assert len(json.loads(reply.result().text)["Events"]) == 1
