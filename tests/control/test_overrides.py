from dataclasses import replace

import pytest

from forewarn_contract.refusals import BadInput, Clash, NotFound
from forewarn_control.services.holds import place_hold, release_holds
from forewarn_control.services.operations import approve_event, approve_for_vm, forget_vm
from forewarn_control.services.queries.explain import explain_event
from forewarn_control.services.queries.status import hold_effect
from forewarn_control.storage.model import Conflict
from forewarn_protocol.sync import Drain, Phase, Relay
from tests.rigs.plane.faults import FaultyStore, failing
from tests.rigs.plane.world import World


def hold(world, match="prod/*", for_s=7200):
    return place_hold(world.plane, match, for_s, "Sale week", "oncall")


def approve(world, event, force=False):
    return approve_event(world.plane, event.id, "oncall", force=force)


def test_a_hold_stops_platform_events_and_own_maintenance_until_it_is_released():
    world = World("[defaults]\nmax_unavailable = 3")
    a, b, c, _ = world.scale_set(4)
    hold(world, "PROD/*")
    reboot = world.event("Reboot", a)
    assert "Sale week" in a.report(reboot).message
    assert b.report(world.maintenance(b)).reason == "held"
    assert c.report(world.event("Reboot", c, source="User")).admission == 1
    with pytest.raises(NotFound, match=r"covered by the hold on prod/\*"):
        release_holds(world.plane, "prod/web", "oncall")
    release_holds(world.plane, "prod/*", "lead")
    assert a.report(reboot).admission == 2
    records = world.history(group="prod/web", step="held,released")
    assert [(each.step, each.actor, each.event_type) for each in records] == [
        ("held", "oncall", ""),
        ("released", "lead", ""),
        ("released", "lead", "Reboot"),
        ("released", "lead", "Maintenance"),
    ]


def test_a_hold_runs_out():
    world = World()
    a, _ = world.scale_set(2)
    hold(world, for_s=100)
    event = world.event("Reboot", a)
    a.report(event)
    world.wait(101)
    assert (a.decision(event).admission, world.status().holds) == (1, ())
    assert [record.reason for record in world.history(step="released")] == ["expired"]


def test_a_hold_lists_the_events_that_it_cannot_stop():
    world = World()
    a, b, c, d = world.scale_set(4)
    a.drain(world.event("Reboot", a, due_in=86400))
    b.report(world.event("Reboot", b, due_in=900))
    c.report(world.event("Reboot", c, due_in=86400, source="User"))
    d.report(world.event("Reboot", d, due_in=86400))
    unstoppable = hold_effect(world.plane, hold(world)).unstoppable
    assert sorted(event.vms[0].name for event in unstoppable) == ["web_0", "web_1", "web_2"]


def test_a_pass_that_began_before_a_hold_approves_nothing_once_the_hold_has_returned():
    store = FaultyStore()
    world = World(store=store)
    a, _ = world.scale_set(2)
    event = world.event("Reboot", a, due_in=86400)
    a.report(event)

    def held_meanwhile(commit):
        assert hold_effect(world.plane, hold(world)).unstoppable == ()
        return commit()

    store.at_transaction(3, held_meanwhile)
    decision = a.report(event, Phase.DRAINED, drain=Drain.DONE, admission=1)
    assert (decision.reason, decision.approval) == ("held", None)


@pytest.mark.parametrize("transaction", [1, 2], ids=["first", "second"])
@pytest.mark.parametrize(
    ("command", "step"),
    [
        (lambda world, _: hold(world), "held"),
        (approve, "consented"),
        (lambda world, event: approve(world, event, force=True), "approved"),
        (lambda world, _: approve_for_vm(world.plane, "web_0", None, "oncall"), "consented"),
        (lambda world, _: forget_vm(world.plane, "web_0", None, "oncall", force=True), "left"),
    ],
    ids=["hold", "approve", "force", "for-vm", "forget"],
)
def test_a_commit_that_comes_back_as_a_conflict_is_recorded_once(command, step, transaction):
    store = FaultyStore()
    world = World(store=store)
    a, _ = world.scale_set(2)
    event = world.event("Reboot", a)
    a.report(event)
    store.at_transaction(transaction, failing(Conflict(), after_commit=True))
    command(world, event)
    assert store.countdown <= 0
    assert [record.actor for record in world.history(step=step)] == ["oncall"]


@pytest.mark.parametrize("force", [False, True])
def test_approve_refuses_an_event_that_has_changed_since_status_last_showed_it(force):
    world = World()
    a, b, _ = world.scale_set(3)
    freeze = world.event("Freeze", a)
    a.report(freeze)
    world.call_s = 0
    wider = replace(freeze, type="Redeploy", resources=(a.name, b.name))
    a.report(wider)
    assert world.group().events[0].type == "Freeze"
    with pytest.raises(Clash, match="now a Redeploy of web_0 and web_1"):
        approve(world, freeze, force)
    assert world.history(actor="oncall") == ()
    a.sync()
    assert "the Redeploy of web_0 and web_1" in approve(world, wider, force).message


def test_manual_approval_applies_by_type_and_waits_for_consent():
    world = World('[defaults]\nmax_unavailable = 2\napproval = { redeploy = "Manual" }')
    a, b, _ = world.scale_set(3)
    event = world.event("Redeploy", a)
    assert a.report(event).reason == "needs_consent"
    assert b.report(world.event("Reboot", b)).admission == 1
    approve(world, event)
    approve(world, event)
    assert a.report(event).approval is None
    assert a.drain(event).approval
    assert [record.actor for record in world.history(step="consented")] == ["oncall"]
    assert "needs_person" not in world.alerts()


def test_consent_does_not_carry_over_to_an_event_that_has_changed():
    world = World()
    vm = world.vm("db")
    freeze = world.event("Freeze", vm)
    vm.report(freeze)
    approve(world, freeze)
    assert vm.report(freeze).admission == 1
    assert vm.report(replace(freeze, type="Redeploy")).reason == "needs_consent"


def test_consent_does_not_pass_a_hold_and_says_so():
    world = World()
    vm = world.vm("db")
    hold(world)
    event = world.event("Reboot", vm)
    vm.report(event)
    assert "Held by oncall" in approve(world, event).message


def test_force_approves_at_once_past_the_barrier_and_the_budget():
    world = World()
    a, b, _ = world.scale_set(3)
    event = world.event("Reboot", a, b)
    a.report(event)
    approve(world, event, force=True)
    approve(world, event, force=True)
    assert a.report(event).approval.forced
    assert b.report(event).approval.forced
    assert world.group().available == 1
    assert [(r.vm, r.actor, r.reason) for r in world.history(step="approved")] == [
        ("web_0", "oncall", "forced_by_operator"),
        ("web_1", "oncall", "forced_by_operator"),
    ]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("Preempt", {}),
        ("Implode", {}),
        ("Reboot", {"status": "Started"}),
        ("Maintenance", {"source": "Local"}),
    ],
)
def test_even_force_does_not_approve(kind, fields):
    world = World()
    a, _ = world.scale_set(2)
    event = world.event(kind, a, **fields)
    a.report(event)
    with pytest.raises(Clash):
        approve(world, event, force=True)
    assert a.report(event).approval is None


def test_an_event_is_named_by_any_unambiguous_start_of_its_id():
    world = World()
    a, b, _ = world.scale_set(3)
    a.report(world.event("Reboot", a, id="AB-1"))
    b.report(world.event("Reboot", b, id="ab-2"))
    with pytest.raises(BadInput, match="AB-1 and AB-2"):
        explain_event(world.plane, "ab")
    with pytest.raises(NotFound):
        approve_event(world.plane, "x' or 'a' eq 'a", "oncall", force=True)
    b.report(world.event("Reboot", b, id="cd-345"))
    with pytest.raises(BadInput, match="at least 4 characters"):
        approve_event(world.plane, "c", "oncall", force=True)
    assert "the Reboot of web_1" in approve_event(world.plane, "cd-3", "oncall", force=True).message
    assert explain_event(world.plane, "Ab-2").event.vms[0].name == "web_1"


class TestApprovingForAHungVm:
    def ordered(self):
        world = World()
        hung, near, other = world.scale_set(3)
        hung.alive = False
        world.now += 1
        approve_for_vm(world.plane, "web_0", None, "oncall")
        return world, hung, near, other

    def test_reaches_a_neighbour_at_its_next_idle_heartbeat_until_one_has_sent_it(self):
        _, _, near, other = self.ordered()
        assert near.sync().relays == (Relay(vm_id="id-web_0", vm_name="web_0"),)
        assert near.sync().relays
        near.sync([near.entry("approval_sent", relayed_for="id-web_0")])
        assert near.answer.relays == other.sync().relays == ()

    def test_ends_when_the_vm_speaks_again(self):
        world, hung, near, _ = self.ordered()
        hung.sync()
        world.sweep()
        assert near.sync().relays == ()

    def test_ends_in_time(self):
        world, _, near, _ = self.ordered()
        world.wait(1300)
        assert near.sync().relays == ()

    def test_given_again_lasts_from_then_and_is_recorded(self):
        world, _, near, _ = self.ordered()
        world.wait(1100)
        approve_for_vm(world.plane, "web_0", None, "lead")
        world.wait(300)
        assert near.sync().relays
        assert [record.actor for record in world.history(step="consented")] == ["oncall", "lead"]

    def test_given_again_stands_though_the_vm_had_spoken_in_between(self):
        world, hung, near, _ = self.ordered()
        hung.sync()
        world.now += 1
        assert (
            "Another VM of the same set approves"
            in approve_for_vm(world.plane, "web_0", None, "lead").message
        )
        assert near.sync().relays

    def test_releases_no_other_vm_that_is_serving_and_says_what_it_did(self):
        world = World()
        hung, near, _ = world.scale_set(3)
        shared = world.event("Redeploy", hung, near, due_in=86400)
        near.report(shared)
        hung.report(world.event("Reboot", hung, source="User"))
        message = approve_for_vm(world.plane, "web_0", None, "oncall").message
        assert near.report(shared).approval is None
        assert [record.event_type for record in world.history(step="approved")] == ["Reboot"]
        assert "Forced the Reboot E0002-EVENT." in message
        assert (
            "Did not approve the Redeploy E0001-EVENT, whose other VMs have not drained." in message
        )

    def test_releases_a_shared_event_that_waits_only_for_it(self):
        world = World("[defaults]\nmax_unavailable = 2")
        hung, near, _ = world.scale_set(3)
        shared = world.event("Redeploy", hung, near)
        hung.report(shared)
        near.drain(shared)
        approve_for_vm(world.plane, "web_0", None, "oncall")
        assert near.report(shared).approval.forced

    def test_carries_a_shared_event_that_was_forced_by_its_id(self):
        world = World()
        hung, also_hung, near = world.scale_set(3)
        shared = world.event("Redeploy", hung, also_hung)
        hung.report(shared)
        approve(world, shared, force=True)
        approve_for_vm(world.plane, "web_0", None, "oncall")
        assert near.sync().relays[0].terms == shared.terms

    def test_is_refused_for_a_vm_with_no_neighbour(self):
        world = World()
        world.vm("db").sync()
        with pytest.raises(Clash, match="only its own agent can approve"):
            approve_for_vm(world.plane, "db", None, "oncall")


def test_forget_frees_a_dead_vms_slot_at_once():
    world = World()
    a, b, _ = world.scale_set(3)
    a.drain(world.event("Reboot", a))
    event = world.event("Reboot", b)
    b.report(event)
    with pytest.raises(Clash, match="not silent"):
        forget_vm(world.plane, "web_0", None, "oncall")
    a.alive = False
    world.wait(190)
    forget_vm(world.plane, "web_0", None, "oncall")
    assert b.report(event).admission == 2
    assert [record.actor for record in world.history(step="left")] == ["oncall"]


def test_a_name_that_two_vms_share_must_be_narrowed():
    world = World()
    world.vm("db", vm_id="one", group_tag="east").sync()
    world.vm("db", vm_id="two", group_tag="west").sync()
    with pytest.raises(BadInput, match="one in east and two in west"):
        forget_vm(world.plane, "db", None, "oncall")
    assert forget_vm(world.plane, "db", "West", "oncall", force=True).group == "west"


def test_explain_names_every_hold_rule_and_vm_in_the_way():
    world = World()
    a, b, c, _ = world.scale_set(4)
    a.drain(world.event("Reboot", a))
    b.report(world.event("Reboot", b, source="User"))
    hold(world)
    event = world.event("Reboot", c, due_in=2000)
    c.report(event)
    blockers = explain_event(world.plane, event.id).blockers
    assert [each.reason for each in blockers] == ["held", "budget_full", "budget_full"]
    assert blockers[2].message == (
        "web_0 is out (drained), and has a slot for the Reboot E0001-EVENT of web_0."
    )
