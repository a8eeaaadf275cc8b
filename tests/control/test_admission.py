from dataclasses import replace

import pytest

from forewarn_protocol.sync import Drain, Phase, TrafficFacts
from tests.rigs.plane.world import World

QUORUM = "[defaults]\nmin_available = 2"


def budget(limit):
    return World(f"[defaults]\nmax_unavailable = {limit}")


def test_the_default_budget_is_a_fifth_rounded_down():
    world = World()
    vms = world.scale_set(14)
    decisions = [vm.report(world.event("Reboot", vm)) for vm in vms[:4]]
    assert [each.admission for each in decisions] == [1, 2, None, None]
    assert [each.reason for each in decisions[2:]] == ["budget_full", "queued"]
    assert "web_0 and web_1" in decisions[2].message


def test_a_shared_event_waits_until_every_vm_has_reported_it():
    world = budget(2)
    a, b, _ = world.scale_set(3)
    event = world.event("Reboot", "WEB_0", b)
    first = a.report(event)
    assert (first.admission, first.reason) == (None, "not_reported")
    assert b.report(event).admission == a.report(event).admission == 1


def test_a_slot_returns_only_when_its_vm_is_serving_again():
    world = World()
    a, b, _ = world.scale_set(3)
    first, second = world.event("Reboot", a), world.event("Reboot", b)
    a.drain(first)
    for phase in (Phase.RECOVERING, Phase.REJOINING):
        a.sync(events=(), phase=phase)
        assert b.report(second).admission is None
    a.recover()
    assert b.report(second).admission == 2


def test_a_slot_is_kept_by_an_agent_that_has_not_read_the_feed_since_it_lost_its_state():
    world = World()
    a, b, _ = world.scale_set(3)
    a.drain(world.event("Reboot", a))
    a.sync(events=(), phase=Phase.SERVING, feed_ok=False)
    assert b.report(world.event("Reboot", b)).reason == "budget_full"


@pytest.mark.parametrize("trouble", [{"healthy": False}, {"shutting_down": True}])
def test_a_vm_that_is_out_for_its_own_reasons_uses_the_budget(trouble):
    world = World()
    a, b, _ = world.scale_set(3)
    a.sync(**trouble)
    assert b.report(world.event("Reboot", b)).reason == "budget_full"


@pytest.mark.parametrize(
    ("kind", "fields", "uses_budget"),
    [
        ("Reboot", {"status": "Started"}, True),
        ("Preempt", {"due_in": 30}, True),
        ("Implode", {"status": "Started"}, True),
        ("Implode", {}, False),
        ("Freeze", {"status": "Started", "duration_s": 5}, False),
        ("Freeze", {"status": "Started", "duration_s": 30}, False),
    ],
)
def test_a_hit_uses_the_budget_unless_it_is_ridden_out(kind, fields, uses_budget):
    world = World()
    a, b, _ = world.scale_set(3)
    assert a.report(world.event(kind, a, **fields)).admission is None
    assert (b.report(world.event("Reboot", b)).admission is None) == uses_budget


def test_a_vm_struck_before_it_could_report_is_counted():
    world = budget(2)
    a, b, c, _ = world.scale_set(4)
    a.report(world.event("Reboot", a, b, status="Started"))
    assert c.report(world.event("Reboot", c)).reason == "budget_full"


def test_the_queue_goes_by_deadline_with_freezes_and_then_own_maintenance_last():
    world = World()
    vms = world.scale_set(5)
    vms[0].drain(world.event("Reboot", vms[0]))
    events = [
        world.maintenance(vms[1]),
        world.event("Freeze", vms[2], due_in=800),
        world.event("Reboot", vms[3], due_in=5000),
        world.event("Redeploy", vms[4], due_in=4000),
    ]
    for vm, event in zip(vms[1:], events, strict=True):
        vm.report(event)
    order = [each.type for each in world.group().events if each.queue_position]
    assert order == ["Redeploy", "Reboot", "Freeze", "Maintenance"]


def test_a_small_event_does_not_overtake_a_larger_one_that_waits_for_room():
    world = budget(2)
    a, b, c, d, _ = world.scale_set(5)
    a.drain(world.event("Reboot", a))
    pair = world.event("Reboot", b, c, due_in=3000)
    b.report(pair)
    assert c.report(pair).reason == "budget_full"
    assert d.report(world.event("Reboot", d, due_in=3000)).reason == "queued"


def test_an_event_that_can_never_fit_holds_up_nobody():
    world = World()
    a, b, c = world.scale_set(3)
    pair = world.event("Reboot", a, b)
    a.report(pair)
    assert b.report(pair).reason == "never_fits"
    assert c.report(world.event("Reboot", c)).admission == 1
    assert world.alerts()["never_fits"].vms == ("web_0", "web_1")


@pytest.mark.parametrize(
    ("source", "admitted"), [("Platform", False), ("?", False), ("User", True)]
)
def test_only_its_user_can_bring_forward_the_reboot_of_a_lone_vm(source, admitted):
    world = World()
    vm = world.vm("db")
    decision = vm.report(world.event("Reboot", vm, due_in=5 * 86400, source=source))
    assert (decision.admission is not None) == admitted
    assert ("needs_person" in world.alerts()) != admitted


def test_a_platform_event_leaves_one_member_serving():
    world = budget('"100%"')
    a, b = world.scale_set(2)
    a.report(world.event("Reboot", a))
    assert b.report(world.event("Reboot", b)).reason == "last_serving"


def test_an_event_days_ahead_is_handled_at_once_unless_policy_says_never():
    for policy, reason in (("", "draining"), ('[defaults]\napproval = "never"', "approval_never")):
        world = World(policy)
        vm = world.scale_set(2)[0]
        assert vm.report(world.event("Redeploy", vm, due_in=5 * 86400)).reason == reason


def test_a_platform_event_needs_something_to_drain_with():
    world = World()
    a, _ = world.scale_set(2)
    a.configure(hooks=("health",))
    event = world.event("Reboot", a)
    assert a.report(event).reason == "nothing_to_drain"
    a.configure(traffic=TrafficFacts(wait_s=10))
    assert a.decision(event).admission == 1


def test_an_observing_agent_is_never_admitted():
    world = World()
    a, _ = world.scale_set(2)
    a.configure(observe=True)
    assert a.report(world.event("Terminate", a, source="User")).reason == "observing"


def test_a_report_of_an_event_that_names_another_vm_is_ignored():
    world = World()
    a, b = world.scale_set(2)
    assert a.report(world.event("Reboot", b)) is None
    assert world.group().events == ()


@pytest.mark.parametrize(
    ("policy", "duration_s", "due_in", "reason"),
    [
        ("", 10, 900, "ridden_out"),
        ("", 11, 900, "draining"),
        ("", None, 900, "draining"),
        ("", 30, 241, "draining"),
        ("", 30, 239, "too_late"),
        ('long_freeze = "drain"', 30, 100, "draining"),
        ('long_freeze = "ride_out"', 30, 900, "ridden_out"),
        ("ride_out_freeze_s = 30", 30, 900, "ridden_out"),
    ],
)
def test_how_a_freeze_is_handled(policy, duration_s, due_in, reason):
    world = World(f"[defaults]\n{policy}")
    vm = world.scale_set(2)[0]
    event = world.event("Freeze", vm, duration_s=duration_s, due_in=due_in)
    assert vm.report(event).reason == reason


def test_terminates_pass_the_budget_and_every_rule_of_policy():
    world = World('[defaults]\napproval = "never"')
    vms = world.scale_set(3)
    assert all(vm.drain(world.event("Terminate", vm)).approval for vm in vms)


def test_a_terminate_keeps_to_min_available():
    world = World(QUORUM)
    a, b, _ = world.scale_set(3)
    assert a.report(world.event("Terminate", a)).admission == 1
    assert b.report(world.event("Terminate", b)).reason == "below_min_available"


def test_the_tag_joins_lone_vms_into_one_group():
    world = World('[[groups]]\nmatch = "ETCD-*"\nmin_available = 2')
    vms = [world.vm(f"etcd{index}", group_tag="Etcd-Main") for index in range(3)]
    for vm in vms:
        assert vm.sync().group == "etcd-main"
    assert [vm.report(world.event("Reboot", vm)).admission for vm in vms] == [1, None, None]


class TestSickVms:
    def sick_pair(self):
        world = World()
        a, b, _ = world.scale_set(3)
        a.sync(healthy=False)
        b.sync(healthy=False)
        return world, a, b

    def test_can_be_restarted_past_the_budget_one_at_a_time(self):
        world, a, b = self.sick_pair()
        first, second = (world.event("Reboot", vm, source="User") for vm in (a, b))
        assert a.report(first, sick=True).admission == 1
        assert b.report(second, sick=True).admission is None
        assert a.drain(first).approval

    def test_wait_for_a_peer_that_drained_with_no_slot_and_has_booted(self):
        world = World()
        a, b, _ = world.scale_set(3)
        a.sync(healthy=False)
        b.report(world.event("Reboot", b, status="Started", due_in=None), Phase.DRAINED)
        restart = world.event("Reboot", a, source="User")
        assert a.report(restart, sick=True).admission is None
        b.recover()
        assert a.report(restart).admission

    def test_get_no_such_pass_for_a_platform_event(self):
        world, a, _ = self.sick_pair()
        assert a.report(world.event("Reboot", a), sick=True).reason == "budget_full"

    def test_lose_it_by_getting_better(self):
        world, a, _ = self.sick_pair()
        a.sync(healthy=True)
        assert a.report(world.event("Reboot", a, source="User"), sick=True).admission is None

    def test_can_be_restarted_out_of_a_stuck_recovery_ahead_of_the_queue(self):
        world = World()
        a, b, _ = world.scale_set(3)
        a.drain(world.event("Reboot", a))
        a.sync(events=(), phase=Phase.RECOVERING, healthy=False)
        b.report(world.event("Reboot", b, due_in=600))
        assert a.report(world.event("Reboot", a, source="User"), sick=True).admission == 2


class TestChangedEvents:
    def test_are_admitted_afresh(self):
        world = budget(2)
        a, b, _ = world.scale_set(3)
        event = world.event("Reboot", a)
        assert a.report(event).admission == 1
        wider = replace(event, resources=(a.name, b.name))
        assert a.report(wider).admission is None
        assert b.report(wider).admission == 2

    def test_keep_their_admission_when_only_the_deadline_moves(self):
        world = World()
        a, _ = world.scale_set(2)
        event = world.event("Reboot", a)
        a.report(event)
        assert a.report(replace(event, not_before=event.not_before + 60)).admission == 1

    def test_need_a_new_approval_and_keep_their_slots_meanwhile(self):
        world = World()
        a, b, _ = world.scale_set(3)
        event = world.event("Reboot", a)
        assert a.drain(event).approval
        wider = replace(event, resources=(a.name, b.name))
        kept, added = a.report(wider), b.report(wider)
        assert (kept.admission, kept.approval) == (1, None)
        assert (added.admission, added.reason) == (None, "never_fits")

    def test_a_drain_under_the_old_number_does_not_count(self):
        world = World()
        a, _ = world.scale_set(2)
        event = world.event("Freeze", a)
        a.report(event)
        reboot = replace(event, type="Reboot")
        decision = a.report(reboot, Phase.DRAINED, drain=Drain.DONE, admission=1)
        assert (decision.admission, decision.approval) == (2, None)
