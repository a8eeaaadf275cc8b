from datetime import UTC, datetime

import pytest

from forewarn_contract.refusals import NotFound
from forewarn_contract.requests import HistoryQuery
from forewarn_control.services.queries.explain import explain_event
from forewarn_control.services.queries.history import search_history
from forewarn_control.storage.batches import delete_rows
from forewarn_control.storage.model import Expect, Put, Span, Table
from forewarn_protocol.sync import EventReport
from tests.rigs.plane.world import World


def when(time):
    return datetime.fromtimestamp(time, UTC)


def test_pages_cover_filed_and_unfiled_records_once_in_order(store):
    world = World(store=store)
    vm = world.vm("db")
    for number in range(30):
        world.now += 8 * 3600
        vm.sync([vm.entry("seen", message=str(number))])
        if number == 20:
            world.sweep()
    messages, cursor = [], None
    while cursor or not messages:
        page = search_history(world.plane, HistoryQuery(limit=7, cursor=cursor))
        messages += [record.message for record in page.records]
        cursor = page.next
        world.sweep()
    assert messages == [str(number) for number in range(30)]


def test_filters_ignore_case_and_match_whole_names():
    world = World()
    vms = [*world.scale_set(11), *world.scale_set(1, "api")]
    for vm in vms:
        vm.sync([vm.entry("drain_failed", event_type="Reboot", message=f"Disk of {vm.name} full")])
    assert [record.vm for record in world.history(vm="WEB_1")] == ["web_1"]
    assert [record.vm for record in world.history(vm="id-api_0")] == ["api_0"]
    assert len(world.history(group="Prod/W*", step="Drain_Failed", type="reboot")) == 11
    assert [record.vm for record in world.history(text="FULL api_0")] == ["api_0"]


def test_a_period_reads_only_its_own_days():
    world = World()
    vm = world.vm("db")
    for _ in range(20):
        world.now += 86400
        vm.sync([vm.entry("seen")])
        world.sweep()
    world.store.reset()
    found = world.history(since=when(world.now - 2.5 * 86400), until=when(world.now - 3600))
    # Each day also has the two ends of a gap in the sweep.
    assert (len(found), world.store.total.rows_read) == (2, 6)


def test_a_fast_clock_cannot_put_a_step_after_the_decision_that_it_led_to():
    world = World()
    a, _ = world.scale_set(2)
    event = world.event("Reboot", a)
    a.request(events=(EventReport(event=event),))
    a.sync([a.entry("seen", time=world.now + 3600)])
    assert [record.step for record in world.history()] == ["seen", "admitted"]


def test_records_are_kept_for_the_retention_and_then_go_from_both_copies():
    world = World()
    vm = world.vm("db")
    vm.sync([vm.entry("seen", event_id="abc")])
    world.sweep()
    world.now += 399.9 * 86400
    world.sweep()
    assert len(explain_event(world.plane, "abc").records) == 1
    world.now += 2 * 86400
    world.sweep()
    assert world.history() == ()
    with pytest.raises(NotFound):
        explain_event(world.plane, "abc")


def test_a_full_journal_of_the_longest_escaped_messages_is_stored(store):
    world = World(store=store)
    vm = world.vm("db")
    message = "\U0001f525\x7f\x00" * 200
    vm.sync([vm.entry("drain_failed", event_id="/#?~" * 32, message=message) for _ in range(100)])
    world.sweep()
    assert [record.message for record in world.history(event="/#?")] == [message] * 100


def test_a_start_of_an_id_that_many_events_share_misses_none_of_their_records(monkeypatch):
    monkeypatch.setattr("forewarn_control.services.queries.history.MAX_RECORDS_OF_AN_EVENT", 3)
    world = World()
    vm = world.vm("db")
    ids = ["A5", "A4", "B1", "A3", "A2", "A1"]
    for event_id in ids:
        vm.sync([vm.entry("seen", event_id=event_id)])
    world.sweep()
    assert [record.event_id for record in world.history(event="a")] == [*ids[:2], *ids[3:]]


BY_VM = Span.only("by-vm")


def busy_history():
    world = World()
    wanted, other = world.scale_set(2)
    for _ in range(4):
        other.sync([other.entry("seen") for _ in range(100)])
        wanted.note(None, "seen")
        world.sweep()
    return world


@pytest.mark.parametrize("vm", ["WEB_0", "id-web_0"])
def test_a_vms_history_reads_only_its_own_rows(vm):
    world = busy_history()
    world.vms[0].note(None, "gone")
    world.store.reset()
    assert [record.step for record in world.history(vm=vm)] == ["seen"] * 4 + ["gone"]
    assert world.store.total.rows_read < 10
    first = search_history(world.plane, HistoryQuery(vm=vm, limit=3))
    assert first.records + world.history(vm=vm, cursor=first.next) == world.history(vm="w?b_0")


def test_a_vms_history_from_before_it_had_a_copy_is_found_while_the_sweep_makes_one(monkeypatch):
    world = busy_history()
    delete_rows(world.store, Table.HISTORY, list(world.store.query(Table.HISTORY, BY_VM)))
    uptime = f'{{"format":1,"value":{{"up_since":0,"last_sweep":{world.now}}}}}'
    world.plane.commit("fleet", [Put("c|uptime", uptime, Expect.ANYTHING)])
    monkeypatch.setattr("forewarn_control.services.sweep.INDEXED_PER_SWEEP", 150)
    for _ in range(4):
        world.store.reset()
        assert len(world.history(vm="web_0")) == 4
        rows_read = world.store.total.rows_read
        world.sweep()
    assert rows_read < 10


def test_a_vms_copies_go_with_the_rest_of_old_history():
    world = busy_history()
    world.now += 402 * 86400
    world.sweep()
    assert not list(world.store.query(Table.HISTORY, BY_VM, Span.prefix("n|")))
