"""What each route is told: growth, alerts from before it was added, kinds, and notices."""

from itertools import pairwise

import pytest

from forewarn_contract.policy.document import PolicyError, parse_policy
from forewarn_control.core.alerts.life import RETELL_S
from forewarn_control.core.alerts.pages import RECENT_S
from forewarn_control.services.alerting.dispatch import Dispatcher
from forewarn_control.storage.rows.pages import PAGE, PAGES
from tests.rigs.plane.paging import Alerting, route
from tests.rigs.plane.stories import announce


def test_an_alert_that_grows_pages_again_under_a_new_key_and_both_resolve(receiver):
    world = Alerting(route("json"), HOOK=receiver.url)
    world.peers_call = False
    vms = world.scale_set(50)
    vms[0].alive = False
    world.wait(1000)
    for vm in vms[:40]:
        vm.alive = False
    world.wait(1000)
    first, second = receiver.bodies
    assert "This alert now covers 40 in all." in second["lines"][0]
    assert first["id"] != second["id"]
    for vm in vms:
        vm.alive = True
    world.wait(60)
    resolved = {body["id"] for body in receiver.bodies if body["state"] == "resolved"}
    assert resolved == {first["id"], second["id"]}


def test_an_alert_that_moves_to_another_vm_says_so_and_one_that_shrinks_does_not(receiver):
    world = Alerting(route("json"), HOOK=receiver.url)
    a, b, c = world.scale_set(3)
    for vm in (a, b):
        vm.sync(clock_skew_s=3600)
    world.wait(RETELL_S)
    a.sync(clock_skew_s=0)
    world.wait(2 * RETELL_S)
    assert len(receiver.bodies) == 2
    c.sync(clock_skew_s=3600)
    world.wait(60)
    assert ["web_1 and web_2." in body["lines"][0] for body in receiver.bodies[2:]] == [True]


def test_a_vm_that_flaps_beside_another_pages_at_a_bounded_rate():
    world = Alerting("")
    steady, flapping = world.scale_set(2)
    steady.sync(clock_skew_s=3600)
    for minute in range(60):
        flapping.sync(clock_skew_s=3600 * (minute % 2))
        world.wait(60)
    times = [record.time for record in world.history(step="alert_grew")]
    assert len(times) > 1
    assert min(later - earlier for earlier, later in pairwise(times)) >= RETELL_S


def test_a_route_added_later_gets_the_open_alerts_once_and_their_end(receiver):
    world = Alerting(route("json"), HOOK=receiver.url, LATER=receiver.url)
    vm = world.trouble("db")
    world.trouble("past").recover()
    world.wait(4000)
    receiver.bodies.clear()
    world.apply(route("json") + route("json", "LATER"))
    world.wait(300)
    assert [(each["state"], each["groups"]) for each in receiver.bodies] == [("open", ["prod/db"])]
    vm.recover()
    world.sweep()
    assert receiver.told()[1:] == [("resolved", "unknown_event")] * 2


@pytest.mark.parametrize(
    ("keys", "kinds"),
    [
        ("", {"unknown_event", "clock_wrong", "hit_undrained"}),
        ('min_severity = "Error"', {"hit_undrained"}),
        ('kinds = ["clock_wrong", "HIT_UNDRAINED"]', {"clock_wrong", "hit_undrained"}),
        ('kinds = ["clock_wrong", "hit_undrained"]\nmin_severity = "error"', {"hit_undrained"}),
    ],
)
def test_a_route_gets_only_its_kinds_and_severities(receiver, keys, kinds):
    world = Alerting(route("json", keys=keys), HOOK=receiver.url)
    vm = world.trouble("db")
    vm.sync([vm.entry("started", "hit_undrained")], clock_skew_s=3600)
    world.wait(120)
    assert sorted(receiver.told()) == [("open", kind) for kind in sorted(kinds)]


@pytest.mark.parametrize(
    ("kind", "keys", "problem"),
    [
        ("json", 'kinds = ["silent"]', "use one of: .*member_silent"),
        ("json", 'kinds = "member_silent"', "must be a list"),
        ("json", 'min_severity = "critical"', "use one of: error, warning"),
        ("json", "kinds = []", "nothing to send"),
        ("json", 'kinds = ["clock_wrong"]\nmin_severity = "error"', "nothing to send"),
        ("json", 'notices = "yes"', "true or false"),
        ("pagerduty", "notices = true", "would page for routine events"),
    ],
)
def test_a_route_that_cannot_be_meant_is_refused(kind, keys, problem):
    with pytest.raises(PolicyError, match=problem):
        parse_policy(route(kind, keys=keys))


def test_a_route_that_opts_in_gets_one_notice_of_each_event(receiver):
    policy = route("json", match="prod/web", keys="kinds = []\nnotices = true")
    world = Alerting(policy + route("slack", "PAGER"), HOOK=receiver.url, PAGER=receiver.url)
    vms = world.scale_set(12)
    shared = announce(world, "Freeze", *vms[:2], noted=True, duration_s=5)
    announce(world, "Freeze", *world.scale_set(2, "api"), noted=True, duration_s=5)
    world.sweep()
    singles = [announce(world, "Freeze", vm, noted=True, duration_s=5) for vm in vms]
    world.sweep()
    Dispatcher(world.plane, world.settings).enqueue(world.history())
    world.wait(4000)
    assert receiver.told() == [("notice", "notice")] * 3
    told = [(each["id"], each["type"]) for body in receiver.bodies for each in body["events"]]
    assert told == [(event.key, "Freeze") for event in (shared, *singles)]


@pytest.mark.parametrize("kind", ["slack", "teams"])
def test_a_notice_in_chat_names_the_vm_and_does_not_look_like_an_alert(receiver, kind):
    world = Alerting(route(kind, keys="notices = true"), HOOK=receiver.url)
    announce(world, "Freeze", world.scale_set(2)[0], noted=True, duration_s=5)
    world.sweep()
    (text,) = map(str, receiver.bodies)
    assert "1 new event in prod/web" in text
    assert "prod/web, web_0: seen." in text
    assert "attention" not in text


def test_an_alert_that_is_over_does_not_page_again_while_history_cannot_be_filed(
    receiver, monkeypatch
):
    world = Alerting(route("json"), HOOK=receiver.url)
    with monkeypatch.context() as patched:
        patched.setattr("forewarn_control.services.sweep.FILING_S", -1)
        vm = world.trouble("db")
        world.wait(60)
        vm.recover()
        world.wait(RECENT_S + 300)
    world.wait(120)
    assert receiver.told() == [("open", "unknown_event"), ("resolved", "unknown_event")]
    assert not PAGE.all(world.store, PAGES)
