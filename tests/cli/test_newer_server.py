"""The commands and the dashboard's server, before a control plane that knows more than they do."""

import json

import pytest
import requests

from forewarn_cli.client.control import ControlClient
from forewarn_cli.dashboard.server import Dashboard
from forewarn_protocol.sync import Drain, Phase
from forewarn_sim.azure.serving import LoopbackServer, Response
from tests.rigs.http.cli import Cli, flat
from tests.rigs.plane.stories import announce, busy_fleet

CODES = ("stage", "reason", "kind", "standing", "state", "level", "cause", "phase", "drain", "step")
LEASE = {"group": "prod/web", "vm": "web_1", "vm_id": "i", "until": None, "actor": ""}


def newer(value):
    if isinstance(value, list):
        return list(map(newer, value))
    if not isinstance(value, dict):
        return value
    if "leases" in value:
        value["leases"] = [{**LEASE, "state": "protected", "level": "scale-in"}]
    return {key: f"new{key}" if key in CODES else newer(each) for key, each in value.items()}


@pytest.fixture
def ahead(cli):
    """The address of the real control plane, with every code in its answers changed."""

    def relay(request):
        route = request.path.removeprefix("/api/v1/")
        body = json.loads(request.body) if request.body else None
        answer = ControlClient(cli.url, None).send(request.method, route, request.query, body)
        return Response.json(newer(answer.json()))

    with LoopbackServer(relay) as server:
        yield server.url


def page_data(url, route, **query):
    with Dashboard(ControlClient(url, None)) as dashboard, requests.Session() as session:
        session.trust_env = False
        key = {"X-Forewarn-Key": "none"}
        answer = session.get(f"{dashboard.url}api/{route}", params=query, headers=key)
    assert answer.ok, answer.text
    return answer.json()


def test_the_commands_show_unknown_codes_as_text(ahead, world):
    event, cli = busy_fleet(world)["failing"], Cli(ahead)
    status = flat(cli.out("status"))
    for said in ("newkind in prod/web", "newstage", "(newcause)", "web_1 newlevel - newstate"):
        assert said in status
    explained = cli.out("explain", event.key)
    for said in ("newstage", "web_3: newdrain", "newreason", "newstep"):
        assert said in explained
    assert "newstep" in cli.out("history")
    assert "newstage" in cli.out("hold", "*", "--for", "1h", "--reason", "Sale")
    assert "Lifted the hold on *" in cli.out("release", "*")


def test_the_dashboards_server_passes_unknown_codes_on(ahead, world):
    event = busy_fleet(world)["failing"]
    status = page_data(ahead, "status")
    assert {(each["kind"], each["severity"]) for each in status["alerts"]} == {
        ("newkind", "error"),
        ("newkind", "warning"),
    }
    assert page_data(ahead, "explain", event=event.key)["event"]["stage"] == "newstage"
    assert page_data(ahead, "timeline", group="prod/web")["lane_count"] == 10


def test_the_page_is_given_the_terminals_order_of_alerts(cli, world):
    busy_fleet(world)
    alerts, text = page_data(cli.url, "status")["alerts"], cli.out("status")
    assert [(each["kind"], each["severity"]) for each in alerts] == [
        ("drain_failed", "error"),
        ("member_silent", "error"),
        ("needs_person", "warning"),
    ]
    assert alerts == sorted(alerts, key=lambda each: text.index(f"{each['kind']} in "))


def test_a_drain_that_is_tried_again_has_failed_on_both_screens(cli, world):
    vm, *_ = world.scale_set(5)
    event = announce(world, "Reboot", vm)
    admission = vm.report(event).admission
    vm.report(event, Phase.DRAINING, drain=Drain.RUNNING, failures=1, admission=admission)
    assert "web_0: drain failed" in cli.out("explain", event.key)
    shown = page_data(cli.url, "explain", event=event.key)["event"]
    assert shown["vms"][0]["drain_failed"]
    assert shown["needs_person"]
    assert not shown["awaits_approval"]
