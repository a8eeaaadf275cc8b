"""Storage behaviour: what calls cost, and what races and faults may not break."""

import contextlib
from dataclasses import replace

import pytest

from forewarn_control.services.passes import run_pass
from forewarn_control.services.queries.status import fleet_status
from forewarn_control.services.sweep import sweep
from forewarn_control.services.sync import handle_sync
from forewarn_control.storage.model import Conflict, Put, Span, StoreError, Table
from forewarn_control.storage.rows.groups import MEMBER, partition_of
from forewarn_control.storage.rows.outbox import outbox_rows, records_in
from forewarn_protocol.sync import EventReport, Mark
from tests.rigs.plane.faults import FaultyStore, failing
from tests.rigs.plane.world import CALLER, World

FAULTS = pytest.mark.parametrize(
    "fault",
    [
        failing(Conflict(), after_commit=True),
        failing(StoreError(), after_commit=True),
        failing(StoreError(), after_commit=False),
    ],
    ids=["committed-conflict", "committed-error", "lost"],
)


def test_an_idle_heartbeat_is_three_storage_calls_and_runs_no_pass():
    world = World()
    vm = world.scale_set(40)[0]
    world.now += 300
    world.store.reset()
    assert 240 <= vm.call().next_call_s <= 300
    total = world.store.total
    assert (total.calls, total.rows_read, total.rows_written) == (3, 2, 1)


def test_a_pass_that_decides_much_keeps_its_records_in_few_rows():
    world = World()
    vms = world.scale_set(300)
    sweep(world.plane)
    world.call_s = 0
    for vm in vms:
        vm.call(events=(EventReport(event=world.event("Reboot", vm)),))
    before = {row.key for row in outbox_rows(world.store)}

    run_pass(world.plane, "prod/web")

    rows = [row for row in outbox_rows(world.store) if row.key not in before]
    assert len({each.vm for row in rows for each in records_in(row)} - {""}) >= 290
    assert len(rows) < 15


@pytest.mark.parametrize(("due_in", "most_s"), [(900, 10), (86400, 60)])
def test_a_waiting_agent_calls_sooner_when_its_event_is_due_within_the_hour(due_in, most_s):
    world = World()
    vm = world.vm("db")
    vm.report(world.event("Reboot", vm, due_in=due_in))
    assert 0.8 * most_s <= vm.answer.next_call_s <= most_s


def test_news_that_missed_a_pass_is_called_back_for_promptly():
    world = World()
    (a,) = world.scale_set(1)
    world.call_s = 0.001
    event = world.event("Reboot", a, source="User")
    assert a.report(event) is None
    assert a.answer.next_call_s < 0.1
    world.now += a.answer.next_call_s
    assert a.report(event).admission == 1


def test_a_report_that_commits_after_a_later_pass_has_read_is_called_back_for_promptly():
    store = FaultyStore()
    world = World(store=store)
    a, b, _ = world.scale_set(3)

    def overtaken(commit):
        b.sync(feed_ok=False)
        return commit()

    store.at_transaction(1, overtaken)
    event = world.event("Reboot", a)
    assert a.report(event) is None
    assert a.answer.next_call_s < 0.2
    assert a.report(event).admission == 1
    assert a.answer.next_call_s >= 8


def test_an_older_picture_is_ignored():
    world = World()
    a, _ = world.scale_set(2)
    late = a.request(healthy=False)
    a.sync(healthy=True)
    answer = handle_sync(world.plane, CALLER, late)
    assert (answer.mark, answer.stored) == (late.mark, Mark(1, a.seq))
    assert world.group().available == 2


def test_an_entry_from_a_later_epoch_cannot_put_the_mark_out_of_reach():
    world = World()
    a, _ = world.scale_set(2)
    a.sync([replace(a.entry("seen"), mark=Mark(99, 1))])
    a.sync([a.entry("gone")])
    assert [record.step for record in world.history()] == ["gone"]


@FAULTS
@pytest.mark.parametrize("transaction", [1, 2, 3], ids=["report", "claim", "decision"])
def test_a_fault_at_any_write_leaves_history_whole_and_single(fault, transaction):
    store = FaultyStore()
    world = World(store=store)
    a, _ = world.scale_set(2)
    event = world.event("Reboot", a)
    journal, events = [a.entry("seen", event_id=event.id)], (EventReport(event=event),)
    store.at_transaction(transaction, fault)
    with contextlib.suppress(StoreError):
        a.sync(journal, events=events)
    world.now += 6
    a.sync(journal, events=events)
    assert a.decision(event).admission == 1
    assert [record.step for record in world.history()] == ["seen", "admitted"]


def test_a_pass_that_stalls_past_its_claim_commits_nothing():
    store = FaultyStore()
    world = World(store=store)
    a, b, _ = world.scale_set(3)
    first, second = world.event("Reboot", a, due_in=2000), world.event("Reboot", b, due_in=900)

    def overtaken(commit):
        world.now += 6
        assert b.report(second).admission == 1
        return commit()

    store.at_transaction(3, overtaken)
    assert a.report(first).admission is None
    assert [record.vm for record in world.history(step="admitted")] == ["web_1"]


@FAULTS
@pytest.mark.parametrize("transaction", [2, 3, 4], ids=["day", "by-event", "outbox"])
def test_a_sweep_that_fails_halfway_loses_and_repeats_no_record(fault, transaction):
    store = FaultyStore()
    world = World(store=store)
    a, _ = world.scale_set(2)
    a.drain(world.event("Reboot", a))
    before = world.history()
    store.at_transaction(transaction, fault)
    sweep(world.plane)
    assert store.countdown <= 0
    assert world.history() == before
    world.sweep()
    assert world.history() == world.history(event="e0001") == before


@pytest.mark.timeout(600)
def test_a_pass_too_large_for_one_transaction_decides_for_everyone(store):
    world = World('[defaults]\nmax_unavailable = "50%"', store=store)
    world.call_s, world.peers_call = 0, False
    vms = world.scale_set(120)
    world.now += 10
    vms[0].sync(healthy=False)
    for vm in vms[1:]:
        vm.report(world.event("Reboot", vm))
    for _ in range(2):
        world.now += 1
        for vm in vms:
            vm.call()
        world.sweep()
    assert len(world.group().events) == 119
    assert len(world.history(step="admitted")) == 59


def test_one_damaged_group_does_not_stop_the_sweep_of_the_rest():
    world = World()
    world.scale_set(1, "api")
    world.scale_set(2)
    row = world.store.get(Table.LIVE, partition_of("prod/api"), MEMBER.key("id-api_0"))
    newer = Put(row.key, row.data.replace('"format":1', '"format":2'), row.etag)
    world.store.transact(Table.LIVE, row.partition, [newer])
    with pytest.raises(StoreError, match="newer Forewarn"):
        world.vms[0].sync()
    summary = sweep(world.plane)
    assert (summary.failures, summary.members) == (0, 2)
    assert world.vms[0].sync().group == "prod/api"


def test_a_group_that_has_emptied_leaves_no_live_rows():
    world = World()
    vm = world.vm("db")
    vm.sync()
    vm.sync(retiring=True)
    vm.alive = False
    world.wait(3800)
    assert list(world.store.query(Table.LIVE, Span.only(partition_of("prod/db")))) == []


def test_the_status_of_one_group_reads_no_other():
    world = World()
    world.scale_set(30, "api")
    world.scale_set(2)
    world.store.reset()
    assert [group.members for group in fleet_status(world.plane, "Prod/Web").groups] == [2]
    assert world.store.total.rows_read < 10
    assert fleet_status(world.plane, "prod/nothing").groups == ()
