"""Each alert opens and resolves. test_alert_delivery.py has what is then sent."""

from dataclasses import replace

import pytest

from forewarn_protocol.sync import Drain, Phase
from tests.rigs.plane.world import World


def changes(world, kind):
    return [
        record.step for record in world.history(reason=kind, step="alert_opened,alert_resolved")
    ]


ONCE = ["alert_opened", "alert_resolved"]


def take_a_turn(world, vm, took_s):
    vm.drain(world.event("Reboot", vm))
    world.wait(took_s)
    vm.recover()


def test_a_failed_drain_alerts_through_its_retries_until_one_succeeds():
    world = World()
    a, _ = world.scale_set(2)
    event = world.event("Reboot", a)
    a.fail(event, 2)
    a.report(event, drain=Drain.RUNNING)
    a.fail(event, 3)
    assert world.alerts()["drain_failed"].events == (event.key,)
    a.drain(event)
    assert changes(world, "drain_failed") == ONCE


def test_what_happened_during_an_outage_alerts_when_the_journal_arrives():
    world = World()
    a, _ = world.scale_set(2)
    steps = [("drain_started", "forced"), ("started", "hit_undrained"), ("recovered", "ready")]
    a.sync([a.entry(*step) for step in steps])
    assert world.alerts().keys() == {"drain_forced", "hit_undrained"}
    world.wait(910)
    assert changes(world, "drain_forced") == changes(world, "hit_undrained") == ONCE


def test_an_observing_agent_does_not_alert_for_being_hit():
    world = World()
    a, _ = world.scale_set(2)
    a.configure(observe=True)
    a.sync([a.entry("started", "hit_undrained")])
    assert world.alerts() == {}


def test_a_queue_that_cannot_finish_in_time_alerts_at_once_for_those_at_risk():
    world = World()
    vms = world.scale_set(4)
    for _ in range(2):
        take_a_turn(world, vms[3], 600)
    for vm in vms[:2]:
        vm.report(world.event("Reboot", vm))
    assert world.alerts() == {}
    vms[2].report(world.event("Reboot", vms[2]))
    assert world.alerts()["queue_too_long"].vms == ("web_2",)
    vms[2].recover()
    assert changes(world, "queue_too_long") == ONCE


@pytest.mark.parametrize("turns_s", [[], [60], [3000], [60, 60], [60, 60, 3000], [3000, 60]])
def test_a_queue_that_finishes_in_good_time_pages_nobody(turns_s):
    world = World()
    vms = world.scale_set(4)
    for took_s in turns_s:
        take_a_turn(world, vms[3], took_s)
    events = [world.event("Reboot", vm) for vm in vms]
    for vm, event in zip(vms, events, strict=True):
        vm.report(event)
    for vm, event in zip(vms, events, strict=True):
        assert vm.drain(event).approval
        world.wait(30)
        vm.recover()
    assert changes(world, "queue_too_long") == []


def test_a_queue_of_unknown_pace_alerts_five_minutes_before_a_limit_breaks():
    world = World()
    for vm in world.scale_set(3):
        vm.report(world.event("Reboot", vm))
    world.wait(470)
    assert world.alerts() == {}
    world.wait(20)
    assert world.alerts()["queue_too_long"].vms == ("web_2",)


def test_a_slow_reboot_is_not_silence_until_it_has_lasted_a_quarter_of_an_hour():
    world = World()
    vm, _ = world.scale_set(2)
    event = world.event("Redeploy", vm)
    vm.drain(event)
    vm.report(replace(event, status="Started"))
    vm.alive = False
    world.wait(880)
    assert world.alerts() == {}
    world.wait(30)
    assert world.alerts().keys() == {"member_silent"}


def test_a_new_vm_that_is_restarted_and_never_boots_alerts_for_its_slot():
    world = World()
    world.scale_set(2)
    new = world.vm("web_9", "web")
    new.sync(healthy=False)
    assert new.drain(world.event("Reboot", new, source="User")).approval
    new.alive = False
    world.wait(1000)
    assert world.alerts()["member_silent"].vms == ("web_9",)


def test_a_wrong_clock_alerts():
    world = World()
    vm, _ = world.scale_set(2)
    vm.sync(clock_skew_s=3600)
    vm.sync(clock_skew_s=0)
    assert changes(world, "clock_wrong") == ONCE


def test_a_queue_behind_a_sick_vm_alerts():
    world = World()
    a, b, _ = world.scale_set(3)
    a.sync(healthy=False)
    b.report(world.event("Reboot", b, due_in=3600))
    world.wait(70)
    assert world.alerts()["queue_too_long"].vms == ("web_1",)


def test_a_stuck_recovery_alerts():
    world = World()
    a, _ = world.scale_set(2)
    a.sync(phase=Phase.REJOINING)
    world.wait(850)
    assert world.alerts() == {}
    world.wait(60)
    a.recover()
    assert changes(world, "recovery_stuck") == ONCE


def test_an_unknown_event_alerts_while_it_is_listed():
    world = World()
    a, _ = world.scale_set(2)
    a.report(world.event("Implode", a, status="Advisory", due_in=None))
    a.recover()
    assert changes(world, "unknown_event") == ONCE


def test_a_feed_that_stays_unreadable_alerts():
    world = World()
    a, _ = world.scale_set(2)
    a.sync(feed_ok=False)
    world.wait(310)
    a.sync(feed_ok=True)
    assert changes(world, "feed_failing") == ONCE


def test_a_whole_group_in_trouble_is_one_alert():
    world = World()
    for vm in world.scale_set(40):
        vm.alive = False
    world.wait(1000)
    assert world.alerts()["member_silent"].count == 40
    assert changes(world, "member_silent") == ["alert_opened"]


@pytest.mark.parametrize(
    "policy",
    [
        'windows = [{ days = ["Sat"], from = "22:00", to = "04:00", zone = "UTC" }]',
        "blackouts = [{ from = 2027-03-01T00:00:00Z, to = 9999-12-31T23:59:59-05:00 }]",
        'approval = "manual"',
    ],
    ids=["window", "blackout", "manual"],
)
def test_an_event_that_can_never_fit_alerts_at_once_whatever_else_keeps_it_back(policy):
    world = World(f"[defaults]\n{policy}")
    a, b, _ = world.scale_set(3)
    event = world.event("Redeploy", a, b, due_in=7 * 86400)
    a.report(event)
    b.report(event)
    assert world.alerts()["never_fits"].events == (event.key,)


def test_an_alert_for_several_events_does_not_call_them_one():
    world = World('[defaults]\napproval = "manual"')
    for vm in world.scale_set(2):
        vm.report(world.event("Reboot", vm))
    assert world.alerts()["needs_person"].message.startswith("Each event for web_0 and web_1 waits")


@pytest.mark.parametrize(
    ("kind", "policy"),
    [
        ("needs_person", 'approval = "manual"'),
        ("never_fits", "min_available = 3"),
        ("queue_too_long", ""),
    ],
)
def test_restarting_an_agent_does_not_page_again_for_its_waiting_event(kind, policy):
    world = World(f"[defaults]\n{policy}")
    sick, vm, _ = world.scale_set(3)
    sick.sync(healthy=False)
    vm.report(world.event("Reboot", vm, due_in=3600))
    world.wait(70)
    vm.sync(feed_ok=False)
    vm.sync(feed_ok=True)
    assert changes(world, kind) == ["alert_opened"]
    vm.recover()
    assert changes(world, kind) == ONCE


@pytest.mark.parametrize(("retry_s", "told"), [(300, []), (730, ONCE)])
def test_a_first_failed_drain_alerts_only_once_its_last_moment_is_near(retry_s, told):
    world = World()
    a, _ = world.scale_set(2)
    event = world.event("Reboot", a)
    a.note(event, "drain_failed")
    a.fail(event, 1)
    a.report(event, drain=Drain.RUNNING)
    world.wait(retry_s)
    a.note(event, "drained")
    a.drain(event)
    assert changes(world, "drain_failed") == told


def test_a_drain_that_failed_twice_during_an_outage_alerts():
    world = World()
    a, _ = world.scale_set(2)
    a.sync([a.entry(step, event_id="e") for step in ("drain_started", "drain_failed") * 2])
    assert "drain_failed" in world.alerts()


@pytest.mark.parametrize("status", ["Advisory", "Scheduled", "Started"])
def test_a_rebalance_recommendation_is_recorded_and_costs_nothing(status):
    world = World()
    a, _ = world.scale_set(2)
    event = world.event("SpotRebalanceRecommendation", a, status=status, due_in=None)
    a.note(event, "seen", "unknown_event")
    assert a.report(event).reason == "advisory"
    bare = "cannot be acted on: it has no EventId (id unknown, type SpotRebalanceRecommendation)."
    a.note(None, "malformed", message=bare)
    world.wait(1000)
    assert (world.group().available, world.history(step="alert_opened")) == (2, ())
    assert world.history(step="seen")[0].reason == "advisory"


@pytest.mark.parametrize(
    ("kind", "trouble"),
    [
        ("stays_out", {"healthy": False}),
        ("stays_out", {"ready": False}),
        ("recovery_stuck", {"phase": Phase.RECOVERING}),
        ("feed_failing", {"feed_ok": False}),
    ],
)
def test_an_alert_does_not_resolve_because_its_vm_goes_silent(kind, trouble):
    world = World()
    a, _ = world.scale_set(2)
    a.sync(**trouble)
    world.wait(960)
    a.alive = False
    world.wait(1000)
    assert changes(world, kind) == changes(world, "member_silent") == ["alert_opened"]


@pytest.mark.parametrize("last_words", [{}, {"shutting_down": True}, {"ready": False}])
@pytest.mark.parametrize("dies", [True, False])
def test_a_new_vm_that_holds_a_slot_and_never_serves_alerts(last_words, dies):
    world = World()
    world.scale_set(2)
    new = world.vm("web_9", "web")
    new.sync(healthy=False)
    event = world.event("Reboot", new, source="User")
    new.drain(event)
    new.report(replace(event, status="Started"))
    new.sync(**last_words)
    new.alive = not dies
    world.wait(1600)
    assert [alert.vms for alert in world.alerts().values()] == [("web_9",)]
