import pytest

from forewarn_protocol.events import AgentPolicy
from forewarn_protocol.limits import MAX_EVENTS_PER_PICTURE
from tests.rigs.lifecycle import LEAD_S, Story, event, started


def theirs(kind="Reboot", id="n1", **fields):
    return event(kind, id, vms=["web_7"], **fields)


@pytest.mark.parametrize(
    ("listed", "min_available", "calls"),
    [
        (theirs(), None, True),
        (theirs("Redeploy"), None, True),
        (theirs("Freeze"), None, True),
        (theirs("Terminate"), 2, True),
        (theirs("Terminate"), None, False),
        (theirs("Freeze", duration_s=5), 2, False),
        (theirs("Preempt"), 2, False),
        (theirs("Hibernate"), 2, False),
        (started(theirs()), 2, False),
    ],
)
def test_a_neighbours_event_that_needs_a_slot_is_answered_once(listed, min_available, calls):
    vm = Story()
    vm.policy = AgentPolicy(min_available=min_available)
    vm.heartbeat()
    idle, before = vm.picture, len(vm.requests)
    vm.poll(listed)
    vm.poll(listed, theirs("Preempt", "other"))
    assert len(vm.requests) - before == calls
    vm.wait(300)
    assert (vm.picture, vm.requests[-1].neighbours_events) == (idle, ("N1",) * calls)
    before = len(vm.requests)
    vm.poll()
    assert len(vm.requests) == before


def test_the_answer_keeps_to_the_spread_and_holds_the_newest_keys():
    vm, old = Story(), [theirs(id=f"N{n}") for n in range(40)]
    vm.spread_s = 10
    vm.poll(*old)
    before = len(vm.requests)
    vm.poll(theirs(id="NEW"), *old)
    vm.wait(4.9)
    assert len(vm.requests) == before
    vm.wait(0.2)
    keys = vm.requests[-1].neighbours_events
    assert (len(keys), keys[-2:]) == (MAX_EVENTS_PER_PICTURE, ("N39", "NEW"))


def test_behind_a_long_queue_the_answer_waits_for_the_next_call():
    vm = Story()
    vm.has_long_queue, vm.next_call_s = True, 40
    vm.heartbeat()
    before = len(vm.requests)
    vm.poll(theirs())
    vm.wait(39)
    assert len(vm.requests) == before
    vm.wait(2)
    assert vm.requests[-1].neighbours_events == ("N1",)


def test_an_event_seen_during_a_call_gets_a_call_of_its_own():
    vm = Story()
    vm.answers = False
    vm.heartbeat()
    vm.poll(theirs())
    vm.tell(vm.reply_to(vm.requests[-1]))
    assert vm.requests[-1].neighbours_events == ("N1",)


@pytest.mark.parametrize(
    ("listed", "named"),
    [
        (theirs(in_s=LEAD_S), True),
        (theirs(in_s=LEAD_S + 30), True),
        (theirs(in_s=None), True),
        (started(theirs()), True),
        (theirs("Preempt"), True),
        (theirs("Terminate"), True),
        (theirs(), False),
        (started(theirs("Freeze", duration_s=5)), False),
    ],
)
def test_with_no_control_plane_a_hook_is_still_told_who_is_about_to_be_out(listed, named):
    vm = Story()
    vm.online = False
    vm.poll(event(in_s=LEAD_S), listed, event("Preempt", "P", vms=["WEB_2"]))
    assert vm.running[0].environment["FOREWARN_UNAVAILABLE"] == "web_2,web_3" + ",web_7" * named
