import asyncio
import json
from dataclasses import asdict

import pytest
from prometheus_client.parser import text_string_to_metric_families

from forewarn_control.hosts.server import local_app
from forewarn_control.services.operations import approve_event
from forewarn_control.storage.model import EVERYTHING, StoreError, Table
from forewarn_protocol.limits import MAX_REQUEST_BYTES
from forewarn_protocol.sync import SYNC_PATH, EventReport
from tests.rigs.http.api import Served
from tests.rigs.plane.faults import FaultyStore
from tests.rigs.plane.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def api(world):
    with Served(world.plane) as api:
        yield api


def rows(world):
    return [list(world.store.query(table, EVERYTHING)) for table in Table]


def sync_of(world, steps=()):
    vm = world.vm("db")
    events = (EventReport(event=world.event("Reboot", vm, source="User")),)
    request = vm.request([vm.entry(step) for step in steps], events=events)
    return json.loads(json.dumps(asdict(request)))


def changed(path, value):
    def change(body):
        *parents, last = path
        target = body
        for parent in parents:
            target = target[parent]
        target[last] = value
        return json.dumps(body)

    return change


EVENT = ("picture", "events", 0, "event")


@pytest.mark.parametrize(
    ("spoil", "status", "cause"),
    [
        (lambda _: "", 400, "not JSON"),
        (lambda _: b"\xff\xfe\xfd", 400, "not JSON"),
        (lambda body: json.dumps(body)[:-20], 400, "not JSON"),
        (lambda _: "[]", 400, "body: Input should be an object"),
        (lambda _: "9" * 9000, 400, "not JSON"),
        (lambda _: "[" * 100_000, 400, "nested more than 16"),
        (changed(["extra"], json.loads("[" * 16 + "]" * 16)), 400, "nested more than 16"),
        (changed(["extra"], "x" * MAX_REQUEST_BYTES), 413, "256 KiB"),
        (lambda _: (b" " * 1024 for _ in range(300)), 413, "256 KiB"),
        (changed(["picture", "vm", "vm_id"], "a/b"), 400, "picture.vm.vm_id"),
        (changed(["picture", "healthy"], "yes"), 400, "picture.healthy"),
        (changed(["mark", "seq"], 2**70), 400, "mark.seq"),
        (changed(["journal"], {}), 400, "journal"),
        (changed(["journal"], [{}] * 101), 400, "more than 100 entries"),
        (changed([*EVENT, "not_before"], float("nan")), 400, "event.not_before"),
        (changed([*EVENT, "not_before"], 1e18), 400, "event.not_before"),
        (changed([*EVENT, "resources"], []), 400, "event.resources"),
        (changed([*EVENT, "resources"], ["x" * 129]), 400, "longer than 128 characters"),
        (changed([*EVENT, "description"], "\ud800"), 400, "Invalid JSON"),
    ],
)
def test_a_bad_sync_is_refused_with_its_cause_and_changes_nothing(world, api, spoil, status, cause):
    before = rows(world)
    response = api.post(SYNC_PATH, data=spoil(sync_of(world, ["seen"])))
    assert (response.status_code, cause in response.json()["message"]) == (status, True)
    assert rows(world) == before


def test_fields_from_a_newer_agent_are_ignored(world, api):
    body = sync_of(world)
    body["weather"] = body["picture"]["weather"] = {"wind": [1, 2]}
    assert api.post(SYNC_PATH, json=body).json()["decisions"][0]["admission"] == 1


@pytest.mark.parametrize(
    ("field", "value"), [("time", "noon"), ("message", "\ud800"), ("message", "x" * 3000)]
)
def test_one_rejected_journal_entry_does_not_block_the_rest(world, api, field, value):
    body = sync_of(world, ["seen", "drain_started", "drained"])
    body["journal"][1][field] = value
    body["journal"].append("not even an entry")
    assert api.post(SYNC_PATH, json=body).json()["acknowledged"] == {"epoch": 1, "seq": 3}
    assert [record.step for record in world.history(actor="agent")] == [
        "seen",
        "journal_gap",
        "drained",
    ]


def test_a_storage_fault_is_503():
    store = FaultyStore()
    store.read_error = StoreError("the disk is on fire")
    world = World(store=store)
    with Served(world.plane) as api:
        response = api.post(SYNC_PATH, json=sync_of(world))
    assert (response.status_code, response.json()["reason"]) == (503, "storage_failed")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example:80"},
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(world, api, headers):
    hold = {"group": "*", "for_s": 60, "reason": "x"}
    assert api.post("/api/v1/hold", json=hold, headers=headers).status_code == 403
    assert world.status().holds == ()
    assert api.post("/api/v1/hold", json=hold, headers={"Origin": api.url}).status_code == 200


def test_metrics_describe_the_fleet(world, api):
    odd = 'a"b\\c'
    a, b, _ = world.scale_set(3, group_tag=odd)
    a.fail(world.event("Reboot", a), 2)
    event = world.event("Redeploy", b)
    b.report(event)
    samples = {
        (sample.name.removeprefix("forewarn_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(api.get("/api/v1/metrics").text)
        for sample in family.samples
    }
    assert (samples["members", odd], samples["available", odd], samples["slots", odd]) == (3, 2, 1)
    assert samples["events", "Redeploy", odd, "waiting"] == 1
    assert samples["alert_vms", odd, "drain_failed"] == 1
    assert samples["next_last_moment_timestamp_seconds", odd] == event.not_before - 120


@pytest.mark.parametrize(
    ("events", "names", "name", "tracked"),
    [(3, 999, "x" * 61, 3), (1, 999, "x" * 125, 0), (4, 60, "\U0001f525" * 125, 2)],
    ids=["as much as an agent sends", "one event too large", "text that grows when stored"],
)
def test_no_picture_within_the_limit_of_a_request_is_refused(
    world, api, events, names, name, tracked
):
    vm = world.vm("db")
    others = [f"{name}{number:03d}" for number in range(names)]
    reports = tuple(EventReport(event=world.event("Reboot", vm, *others)) for _ in range(events))
    body = json.dumps(asdict(vm.request(events=reports)), ensure_ascii=False).encode()
    assert len(body) > 120_000
    assert api.post(SYNC_PATH, data=body).status_code == 200
    assert (world.group("prod/db").members, len(world.group("prod/db").events)) == (1, tracked)
    for event in world.group("prod/db").events:
        approve_event(world.plane, event.id, "ops", force=True)


def test_a_caller_that_hangs_up_in_mid_body_is_no_error_of_ours(world):
    parts = [{"type": "http.request", "body": b"{", "more_body": True}, {"type": "http.disconnect"}]
    scope = {"type": "http", "method": "POST", "path": SYNC_PATH}
    sent = []

    async def receive():
        return parts.pop(0)

    async def send(message):
        sent.append(message)

    app = local_app(world.plane)
    asyncio.run(app({**scope, "headers": [], "query_string": b""}, receive, send))

    assert sent[0]["status"] == 400
