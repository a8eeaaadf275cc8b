"""Limits always hold. Preferences hold until keeping them would break a limit."""

from dataclasses import replace

import pytest

from forewarn_control.services.holds import place_hold
from forewarn_protocol.sync import Drain, Phase
from tests.rigs.plane.world import World

HOUR = 3600
QUORUM = "[defaults]\nmin_available = 2"


def zonal(policy, zones, fact="zone"):
    world = World(policy)
    vms = [world.vm(f"web_{n}", "web", **{fact: zone}) for n, zone in enumerate(zones)]
    for vm in vms:
        vm.sync()
    return world, vms


def reboots(world, vms, due_in, **fields):
    deadline = world.now + due_in
    events = [replace(world.event("Reboot", vm, **fields), not_before=deadline) for vm in vms]
    for vm, event in zip(vms, events, strict=True):
        vm.report(event)
    return events


def admitted(world):
    return [vm.name for each in world.group().events for vm in each.vms if vm.holds_slot]


def test_a_rules_floor_applies_beside_the_defaults_budget():
    world = World('[defaults]\nmax_unavailable = 1\n[[groups]]\nmatch = "*"\nmin_available = 2')
    reboots(world, world.scale_set(6)[:4], 900)
    assert admitted(world) == ["web_0"]


@pytest.mark.parametrize(("due_in", "at_once"), [(9 * HOUR, 2), (900, 3)])
def test_beside_a_floor_a_fifth_go_at_a_time_and_no_more_than_must(due_in, at_once):
    world = World("[defaults]\nmin_available = 5")
    reboots(world, world.scale_set(10)[:8], due_in)
    assert len(admitted(world)) == at_once
    assert len(world.history(reason="gave_way")) == at_once - 2
    assert (world.group().breaks_at, world.alerts()) == (None, {})


@pytest.mark.parametrize("kind", ["Freeze", "Maintenance"])
@pytest.mark.parametrize(("slots", "taken"), [(2, 2), (3, 2), (5, 4)])
def test_work_that_could_wait_leaves_one_of_three_slots_or_more(kind, slots, taken):
    world = World(f"[defaults]\nmax_unavailable = {slots}")
    *vms, last, _ = world.scale_set(8)
    for vm in vms:
        vm.report(world.maintenance(vm) if kind == "Maintenance" else world.event(kind, vm))
    assert len(admitted(world)) == taken
    assert (last.report(world.event("Reboot", last)).admission is not None) == (slots > 2)


@pytest.mark.parametrize(("due_in", "alerts"), [(900, {"queue_too_long"}), (9 * HOUR, set())])
def test_a_peer_that_fails_in_mid_drain_alerts_if_the_slot_cannot_be_given_back(due_in, alerts):
    world = World()
    vm, peer, _ = world.scale_set(3)
    (event,) = reboots(world, [vm], due_in)
    peer.sync(healthy=False)
    assert (vm.drain(event).approval, world.alerts()) == (None, {})
    world.wait(70)
    assert world.alerts().keys() == alerts
    peer.sync(healthy=True)
    assert (vm.drain(event).approval is not None, world.alerts()) == (True, {})


class TestZones:
    @pytest.mark.parametrize("fact", ["zone", "fault_domain"])
    def test_go_one_at_a_time(self, fact):
        world, vms = zonal("", "1231231231", fact)
        events = reboots(world, vms[:4], 9 * HOUR)
        assert admitted(world) == ["web_0", "web_3"]
        decision = vms[1].decision(events[1])
        assert decision.reason == "other_zone"
        assert decision.message.startswith(f"One {fact.replace('_', ' ')} goes at a time, and")

    def test_go_together_where_a_limit_would_break_otherwise(self):
        world, vms = zonal("", "1234512345")
        reboots(world, vms[:4], 900)
        world.wait(1)
        assert (len(admitted(world)), world.group().breaks_at) == (2, None)

    def test_as_a_limit_let_a_whole_zone_go_and_never_two(self):
        world, vms = zonal("[defaults]\nmax_unavailable_zones = 1", "1231231231")
        whole = world.event("Reboot", *vms[0:9:3])
        for vm in vms[0:9:3]:
            vm.report(whole)
        assert admitted(world) == ["web_0", "web_3", "web_6"]
        assert vms[1].report(world.event("Reboot", vms[1], source="User")).reason == "zones_full"

    @pytest.mark.parametrize(
        ("policy", "reason"), [("", "draining"), ("max_unavailable_zones = 1", "zones_full")]
    )
    def test_a_sick_vm_stops_the_others_only_as_a_limit(self, policy, reason):
        world, vms = zonal(f"[defaults]\n{policy}", "1231231231")
        vms[0].sync(healthy=False)
        assert vms[1].report(world.event("Reboot", vms[1])).reason == reason

    def test_a_vm_stuck_in_its_turn_does_not_stop_the_others_for_ever(self):
        world, vms = zonal("", "1231231231")
        vms[0].drain(world.event("Reboot", vms[0]))
        vms[0].sync(events=(), phase=Phase.RECOVERING)
        (event,) = reboots(world, vms[1:2], 9 * HOUR)
        assert admitted(world) == ["web_0"]
        world.wait(910)
        assert vms[1].report(event).admission

    def test_do_not_bind_a_users_restart(self):
        world, vms = zonal("", "1231231231")
        reboots(world, vms[:2], 900, source="User")
        assert len(admitted(world)) == 2

    def test_a_vm_in_no_known_zone_counts_as_one_of_its_own(self):
        world = World("[defaults]\nmax_unavailable_zones = 1")
        reboots(world, world.scale_set(10)[:2], 900, source="User")
        assert admitted(world) == ["web_0"]


class TestHolds:
    def held(self, count, **options):
        world = World(QUORUM)
        vms = world.scale_set(3)
        place_hold(world.plane, "*", 7 * 24 * HOUR, "Sale", "operator", **options)
        return world, vms, reboots(world, vms[:count], 2 * HOUR)

    def test_give_way_late_and_for_no_more_events_than_they_must(self):
        world, vms, events = self.held(3)
        last_moment = events[0].not_before - 120
        assert [each.gives_way for each in world.group().events] == [True, True, False]
        for turns_left, vm, event in zip((2, 1), vms, events, strict=False):
            world.wait(last_moment - turns_left * 900 - 30 - world.now)
            assert (admitted(world), world.alerts()) == ([], {})
            world.wait(40)
            assert vm.drain(event).approval
            assert world.alerts().keys() == {"hold_gave_way"}
            world.wait(300)
            vm.recover()
        world.wait(last_moment - 10 - world.now)
        assert (vms[2].decision(events[2]).reason, world.alerts()) == ("held", {})

    def test_stay_for_an_event_that_will_fit_at_its_deadline(self):
        world, _, _ = self.held(1)
        world.wait(2 * HOUR - 130)
        assert (admitted(world), world.alerts()) == ([], {})

    def test_that_are_strict_never_give_way_and_alert_at_once(self):
        world, _, events = self.held(3, strict=True)
        assert world.alerts().keys() == {"queue_too_long"}
        assert world.group().breaks_at == events[0].not_before - 120
        world.wait(2 * HOUR - 130)
        assert admitted(world) == []

    def test_reckon_a_turn_by_the_longest_of_late(self):
        world = World(QUORUM)
        a, b, _ = world.scale_set(3)
        a.drain(world.event("Reboot", a))
        world.wait(1000)
        a.recover()
        place_hold(world.plane, "*", 24 * HOUR, "Sale", "operator")
        events = reboots(world, [a, b], 2 * HOUR)
        ahead_s = events[0].not_before - 120 - world.group().events[0].expected_at
        assert ahead_s == pytest.approx(1500, abs=10)

    def test_do_not_reckon_on_days_because_one_vm_was_stuck_for_days(self):
        world = World(QUORUM)
        a, b, _ = world.scale_set(3)
        a.drain(world.event("Reboot", a))
        world.now += 48 * HOUR
        a.recover()
        place_hold(world.plane, "*", 24 * HOUR, "Sale", "operator")
        reboots(world, [a, b], 9 * HOUR)
        assert admitted(world) == []

    def test_alert_even_for_an_event_that_another_preference_gave_way_for(self):
        world = World("[defaults]\nmin_available = 5")
        vms = world.scale_set(10)[:8]
        events = reboots(world, vms, 900)
        (passed,) = world.history(reason="gave_way")
        place_hold(world.plane, "*", HOUR, "Sale", "operator")
        vm, event = next(
            pair for pair in zip(vms, events, strict=True) if pair[0].name == passed.vm
        )
        assert vm.drain(event).approval
        assert vm.name in world.alerts()["hold_gave_way"].vms

    def test_never_give_way_for_own_maintenance(self):
        world, vms, _ = self.held(2)
        patch = world.maintenance(vms[2])
        vms[2].report(patch)
        world.wait(2 * HOUR - 130)
        assert vms[2].decision(patch).reason == "held"


class TestForcedVms:
    def all_forced(self):
        world = World()
        vms = world.scale_set(4)
        for vm in vms:
            vm.configure(drain_lead_s=900)
        events = [world.event("Reboot", vm) for vm in vms[:3]]
        for vm, event in zip(vms, events, strict=False):
            vm.report(event, Phase.DRAINED, drain=Drain.DONE, forced=True)
        return world, vms, events

    def approved(self, vms, events):
        return [vm.name for vm, e in zip(vms, events, strict=False) if vm.drain(e).approval]

    def test_are_approved_a_budgets_worth_at_a_time(self):
        _, vms, events = self.all_forced()
        assert self.approved(vms, events) == ["web_0"]
        vms[0].recover()
        assert self.approved(vms[1:], events[1:]) == ["web_1"]

    def test_wait_only_for_a_boot_when_time_is_short_and_the_last_for_a_return(self):
        _, vms, events = self.all_forced()
        for number, following in ((0, ["web_1"]), (1, [])):
            vms[number].drain(events[number])
            vms[number].report(replace(events[number], status="Started"), booted=True)
            assert self.approved(vms[number + 1 :], events[number + 1 :]) == following

    def test_still_wait_for_a_vm_that_is_really_down(self):
        _, vms, events = self.all_forced()
        vms[3].sync(healthy=False)
        assert self.approved(vms, events) == []


class TestSlowDrains:
    def slow(self):
        world = World('[defaults]\napproval = "never"')
        vms = world.scale_set(3)
        began = vms[2].entry("drain_started", time=world.now - 120)
        vms[2].sync([began, vms[2].entry("started", "hit_undrained")])
        world.wait(910)
        return world, vms, world.event("Reboot", vms[0])

    def test_start_earlier_but_pass_no_gate(self):
        world, (vm, _, _), event = self.slow()
        vm.report(event)
        world.wait(900 - 226 - 15)
        assert vm.decision(event).admission is None
        world.wait(20)
        assert [record.reason for record in world.history(step="admitted")] == ["slow_drains"]
        assert (vm.drain(event).approval, world.alerts()) == (None, {})

    def test_alert_with_the_lead_to_set_where_there_is_no_room(self):
        world, (vm, sick, _), event = self.slow()
        sick.sync(healthy=False)
        vm.report(event)
        world.wait(700)
        assert vm.decision(event).admission is None
        assert "Set it to 226" in world.alerts()["lead_too_short"].facts.cause


def test_a_peer_that_is_about_to_be_forced_is_named_as_unavailable():
    world = World('[defaults]\napproval = "never"')
    a, b, c = world.scale_set(3)
    reboots(world, [a, b], 125)
    c.report(world.event("Reboot", c))
    assert b.answer.unavailable == ("web_0",)
    assert c.answer.unavailable == ("web_0", "web_1")
