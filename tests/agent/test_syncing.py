from dataclasses import replace
from itertools import pairwise

import pytest

from forewarn_agent.lifecycle import ShuttingDown
from forewarn_agent.lifecycle.codec import encode
from forewarn_agent.lifecycle.journal import MAX_JOURNAL_ENTRIES
from forewarn_protocol.limits import MAX_EVENTS_PER_PICTURE, MAX_REQUEST_BYTES
from forewarn_protocol.sync import Mark
from tests.rigs.lifecycle import LEAD_S, T0, Story, event

REBOOT = event()


def come_and_go(vm, count):
    for number in range(count):
        vm.poll(event(id=f"N{number}"))
    vm.poll()


def test_failed_calls_back_off_to_ten_seconds_at_most():
    vm, times = Story(), []
    vm.refuses = lambda request: times.append(vm.elapsed) or 503
    vm.heartbeat()
    vm.wait(100)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert gaps[0] < gaps[1] < gaps[2]
    assert 7 < gaps[-1] == max(gaps) <= 10


def test_a_call_that_hangs_is_given_up_and_its_late_answer_ignored():
    vm = Story()
    vm.answers = False
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    late = vm.reply_to(vm.requests[-1])
    vm.wait(25)
    vm.tell(late)
    assert vm.requests[-1].mark > late.answer.mark
    assert vm.ran == []


def test_a_stale_decision_is_ignored():
    vm = Story()
    vm.poll(REBOOT)
    vm.decide(REBOOT, admission=1, version=10)
    vm.finish("drain")
    vm.decide(REBOOT, admission=None, version=9)
    assert (vm.busy, vm.requests[-1].version_seen) == ([], 10)


def test_a_control_plane_rebuilt_on_empty_storage_is_obeyed_for_the_next_event():
    vm, later = Story(), event(id="E2")
    vm.poll(REBOOT)
    vm.decide(REBOOT, version=500)
    vm.poll(later)
    vm.decide(later, admission=1, version=1)
    assert vm.busy == ["drain"]


def test_an_event_with_no_decision_keeps_the_one_it_had():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.decisions.clear()
    vm.heartbeat()
    assert vm.picture.events[0].admission == 1


@pytest.mark.parametrize(
    ("about", "waits"), [(REBOOT, True), (event("Preempt"), False), (event(in_s=LEAD_S), False)]
)
def test_a_first_report_is_spread_unless_it_is_urgent(about, waits):
    vm = Story()
    vm.spread_s = 4
    vm.heartbeat()
    vm.poll(about)
    assert bool(vm.picture.events) != waits
    vm.wait(2)
    assert vm.picture.events


def test_the_epoch_rises_at_each_start_whatever_the_clock():
    vm = Story()
    first = vm.requests[-1].mark.epoch
    vm.skew_s = -1000
    vm.restart()
    assert (first, vm.requests[-1].mark.epoch) == (T0 * 1000, first + 1)


def test_with_lost_state_and_a_clock_gone_back_no_step_is_lost():
    vm = Story(poll=False)
    vm.stored = vm.acknowledged = Mark(int(T0 * 2000), 9)
    vm.poll(REBOOT)
    vm.wait(1)
    assert (vm.steps, vm.requests[-1].mark.epoch) == (["seen"], T0 * 2000 + 1)


def test_the_journal_is_uploaded_after_an_outage_and_a_restart():
    vm = Story()
    vm.go_offline()
    come_and_go(vm, 120)
    vm.online = True
    vm.restart()
    assert sorted(vm.steps) == ["gone"] * 120 + ["seen"] * 120


def test_a_full_journal_drops_its_oldest_entries_and_says_so():
    vm = Story()
    vm.go_offline()
    come_and_go(vm, MAX_JOURNAL_ENTRIES // 2 + 5)
    vm.online = True
    vm.wait(10)
    assert (len(vm.history), vm.steps.count("journal_gap")) == (MAX_JOURNAL_ENTRIES, 1)
    assert (vm.steps[0], vm.history[-1]) == ("journal_gap", vm.logged[-1])


@pytest.mark.parametrize("status", [400, 403, 413, 422])
def test_an_entry_that_is_refused_blocks_neither_the_picture_nor_the_other_entries(status):
    vm = Story()
    vm.go_offline()
    come_and_go(vm, 20)
    vm.online = True
    bad = vm.logged[13]
    vm.refuses = lambda request: status if bad in request.journal else None
    vm.poll(REBOOT)
    assert vm.stored == vm.requests[-1].mark
    assert [each for each in vm.logged[:41] if each not in vm.history] == [bad]
    assert vm.reasons("journal_gap") == ["refused"]


@pytest.mark.parametrize("status", [400, 401, 403, 429, 503])
def test_a_spell_of_refusals_costs_no_entry_and_causes_no_storm(status):
    vm = Story()
    vm.refuses = lambda request: status
    vm.poll(REBOOT)
    vm.wait(100)
    vm.refuses = lambda request: None
    vm.wait(10)
    assert vm.steps == ["seen"]
    assert len(vm.requests) < 25


def test_a_request_keeps_within_the_limits_and_keeps_the_event_that_matters():
    vm = Story()
    names = ["web_1", *(f"{number:0100}" for number in range(200))]
    crowd = [event(id=f"N{n}", vms=names, description="\U0001f600" * 2048) for n in range(40)]
    vm.poll(*crowd, event("Preempt", "URGENT"))
    vm.finish("drain", ok=False, output="\ud800\0" * 3000)
    assert max(len(encode(request)) for request in vm.requests) <= MAX_REQUEST_BYTES
    assert vm.picture.events[0].event.id == "URGENT"
    assert vm.history[-1].message.encode().endswith(b"??")
    vm.poll(*(event(id=f"N{n}") for n in range(40)))
    assert len(vm.picture.events) == MAX_EVENTS_PER_PICTURE


def test_a_shutdown_is_announced_even_with_a_call_open_and_starts_no_hook():
    vm = Story()
    vm.answers = False
    vm.poll(event(in_s=LEAD_S + 1))
    vm.elapsed += 5
    vm.tell(ShuttingDown())
    assert (vm.picture.shutting_down, vm.ran) == (True, [])


def test_a_change_is_recorded_once():
    vm, later = Story(), replace(REBOOT, not_before=T0 + 2000)
    for _ in range(2):
        vm.poll(REBOOT)
    for _ in range(2):
        vm.poll(later)
        vm.restart()
    vm.poll(replace(later, resources=("web_2",)))
    assert (vm.steps, vm.reasons("gone")) == (["seen", "changed", "gone"], ["no_longer_named"])
