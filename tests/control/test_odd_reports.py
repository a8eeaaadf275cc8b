"""A valid report, however odd, must not stop its group, the sweep, or what people read."""

import json
from dataclasses import asdict

import pytest

from forewarn_protocol.limits import MAX_EVENTS_PER_PICTURE, MAX_NAME_CHARS, MAX_VMS_PER_EVENT
from forewarn_protocol.sync import SYNC_PATH, EventReport
from tests.rigs.http.api import Served
from tests.rigs.plane.world import World

WIDE = "\U0001f525"
OTHERS = [f"vm{number}" for number in range(MAX_VMS_PER_EVENT - 1)]


def own_maintenance_with_a_deadline(world, vm):
    return [world.event("Maintenance", vm, source="Local")]


def a_late_freeze_of_the_most_vms(world, vm):
    return [world.event("Freeze", vm, *OTHERS, due_in=60)]


def the_longest_names(world, vm):
    longest = WIDE * MAX_NAME_CHARS
    return [world.event(longest, vm, longest, id=longest, status=longest, source=longest)]


def ids_that_keys_and_filters_treat_specially(world, vm):
    ids = ("/", "~", "%", "'", "\x00", "\x7f", "ß", "|", "=2F", "*", " ")
    return [world.event("Reboot", vm, id=each) for each in ids]


def the_most_events(world, vm):
    return [world.event("Redeploy", vm, due_in=-world.now) for _ in range(MAX_EVENTS_PER_PICTURE)]


def one_id_twice_and_another_vms_event(world, vm):
    twice = [world.event("Reboot", vm, vm, id="same"), world.event("Preempt", vm, id="SAME")]
    return [*twice, world.event("Reboot", "")]


@pytest.mark.parametrize(
    "events_of",
    [
        own_maintenance_with_a_deadline,
        a_late_freeze_of_the_most_vms,
        the_longest_names,
        ids_that_keys_and_filters_treat_specially,
        the_most_events,
        one_id_twice_and_another_vms_event,
    ],
)
def test_the_group_and_every_view_outlast(events_of):
    world = World()
    odd, peer = world.scale_set(2, group_tag="[*" + WIDE * 254)
    events = events_of(world, odd)
    request = odd.request(events=tuple(EventReport(event=event) for event in events))
    world.now += 1
    with Served(world.plane) as api:
        assert api.post(SYNC_PATH, data=json.dumps(asdict(request))).status_code == 200
        assert peer.report(world.event("Terminate", peer)).admission
        world.sweep()
        for view in ("status", "members", "metrics", "history", "explain"):
            query = {"event": events[0].id} if view == "explain" else {}
            assert api.get(f"/api/v1/{view}", params=query).status_code == 200


def test_history_holds_each_vm_of_a_decision_too_large_for_one_transaction():
    world = World()
    vm = world.vm("db", group_tag=WIDE * 256)
    vm.report(*a_late_freeze_of_the_most_vms(world, vm))
    assert sorted(record.vm for record in world.history(step="waiting")) == sorted(["db", *OTHERS])
