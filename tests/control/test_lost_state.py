"""What history and the pager get from an agent that was reimaged or rolled back."""

from dataclasses import replace

import pytest

from forewarn_control.services.sync import handle_sync
from forewarn_protocol.sync import EventReport, Mark, Phase
from tests.rigs.plane.stories import announce, drain, strike_and_recover
from tests.rigs.plane.world import CALLER, World


@pytest.fixture
def world():
    return World()


def drained(world, kind="Reboot"):
    vm = world.scale_set(2)[0]
    event = announce(world, kind, vm, noted=True)
    drain(vm, event)
    return vm, event


def tell_afresh(vm, event, *steps, listed=None, **fields):
    """From a new run of the agent, which knows of no drain."""
    vm.alive = False
    vm.world.now += 60
    entries = [vm.entry(*step.split(":"), event_id=event.key, **fields) for step in steps]
    entries = [replace(each, mark=Mark(2, each.mark.seq)) for each in entries]
    events = (EventReport(event=listed),) if listed else ()
    request = vm.request(entries, events=events, phase=Phase.RECOVERING)
    answer = handle_sync(vm.world.plane, CALLER, replace(request, mark=Mark(2, vm.seq)))
    assert not entries or answer.acknowledged == entries[-1].mark


def story(world):
    return [(each.step, each.reason) for each in world.history(actor="agent")]


@pytest.mark.parametrize("kind", ["Reboot", "Terminate"])
def test_a_vm_that_was_drained_and_then_reimaged_was_not_hit_undrained(world, kind):
    vm, event = drained(world, kind)
    before, started = story(world), replace(event, status="Started")
    tell_afresh(vm, event, "seen:started", "started:hit_undrained", listed=started)
    world.wait(60)
    assert story(world) == [*before, ("started", "hit_drained")]
    assert world.history(step="alert_opened") == ()


def test_a_vm_that_came_back_from_a_reimage_before_the_event_was_hit_undrained(world):
    vm, event = drained(world)
    tell_afresh(vm, event, "seen:scheduled", listed=event)
    tell_afresh(vm, event, "started:hit_undrained", listed=replace(event, status="Started"))
    assert "hit_undrained" in world.alerts()


@pytest.mark.parametrize("step", ["recovered", "changed"])
def test_a_vm_whose_drain_had_ceased_to_count_was_hit_undrained(world, step):
    vm, event = drained(world)
    tell_afresh(vm, event, step, "gone:hit_undrained")
    assert "hit_undrained" in world.alerts()


def test_a_snapshot_that_is_rolled_back_adds_nothing_to_a_finished_event(world):
    vm, event = drained(world)
    strike_and_recover(vm, event)
    before = story(world)
    tell_afresh(vm, event, "gone:hit_undrained", "recovered")
    assert (story(world), world.alerts()) == (before, {})


def test_an_entry_that_is_sent_again_under_a_new_number_is_stored_once(world):
    vm, event = drained(world)
    (began,) = world.history(step="drain_started")
    tell_afresh(vm, event, "drain_started", time=began.time)
    assert world.history(step="drain_started") == (began,)


def test_steps_that_really_happen_again_after_a_restart_are_all_stored(world):
    vm, event = drained(world)
    strike_and_recover(vm, event)
    before = story(world)
    steps = ["changed", "drain_started", "drained", "started", "gone", "recovered"]
    tell_afresh(vm, event, *steps)
    assert story(world) == [*before, *((step, "test") for step in steps)]
