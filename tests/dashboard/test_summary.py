import pytest
from hypothesis import given
from hypothesis import strategies as st

from forewarn_contract.interruptions.episodes import episodes_of
from forewarn_contract.interruptions.past import Past
from forewarn_contract.interruptions.period import Period
from forewarn_contract.interruptions.summary import (
    MAX_BUCKETS,
    MAX_GROUPS_LISTED,
    summarise,
)
from tests.rigs.plane.records import in_order, script

HOUR = Period(0, 3600)


def rebooted(start, length=600, **about):
    """Out of service from `start` for `length`, and struck a minute in."""
    steps = (
        f"{start} seen, {start} drain_started, {start + 30} drained, "
        f"{start + 60} started:hit_drained, {start + 90} gone, {start + length} recovered"
    )
    return script(steps, **about)


def summary_of(*scripts, period=HOUR, open_events=()):
    return summarise(Past(period, episodes_of(in_order(*scripts), 0, open_events)))


def test_the_share_counts_each_vm_and_leaves_out_freezes_that_were_ridden_out():
    summary = summary_of(
        *(rebooted(100, vm=name) for name in "abc"),
        script("0 seen, 900 started:hit_undrained, 1020 gone", vm="d", event="E2"),
        script("0 seen, 900 started:ridden_out, 990 gone", vm="e", event="E3", kind="Freeze"),
    )
    assert summary.drained_share == 0.75
    assert (summary.total.drained, summary.total.undrained, summary.total.ridden_out) == (3, 1, 1)
    assert summary.total.vm_minutes_out == 3 * 10 + 2
    assert [(miss.vm, miss.time) for miss in summary.misses] == [("d", 900)]
    assert [(each.name, each.vm_minutes_out) for each in summary.types] == [
        ("Reboot", 32),
        ("Freeze", 0),
    ]


def test_a_drain_with_no_strike_costs_minutes_and_gives_no_share():
    summary = summary_of(script("0 seen, 60 drain_started, 90 drained, 200 gone, 240 recovered"))
    assert (summary.drained_share, summary.total.vm_minutes_out) == (None, 3)


def test_overlapping_drains_of_one_vm_are_counted_once():
    summary = summary_of(rebooted(0), rebooted(300, event="E2"))
    assert (summary.total.drained, summary.total.vm_minutes_out) == (2, 15)


def test_time_back_in_service_between_two_tries_is_not_counted():
    steps = (
        "0 seen, 0 drain_started, 30 drain_failed, 40 given_back, 60 recovered, "
        "3000 drain_started:forced, 3030 drain_failed, 3040 drain_started:forced, 3050 drained, "
        "3060 started:hit_drained, 3090 gone, 3120 recovered"
    )
    total = summary_of(script(steps)).total
    assert (total.vm_minutes_out, total.forced_drains, total.failed_drains) == (3, 1, 2)


@pytest.mark.parametrize(
    ("ending", "minutes", "still_out"),
    [("", 60, 1), (", 600 closed", 10, 0), (", 1200 left", 20, 0)],
)
def test_a_vm_that_never_returns_counts_until_it_leaves_its_group(ending, minutes, still_out):
    steps = script(f"0 seen, 0 drain_started, 30 drained, 60 started:hit_drained{ending}")
    summary = summary_of(steps, open_events={"E1"})
    assert (summary.total.vm_minutes_out, summary.vms_still_out) == (minutes, still_out)
    assert summary.total.drained == 1


def test_an_interruption_on_the_edge_belongs_to_the_period_that_it_begins():
    before, after = (
        summary_of(rebooted(540), period=period).total
        for period in (Period(0, 600), Period(600, 1200))
    )
    assert (before.drained, before.vm_minutes_out) == (0, 1)
    assert (after.drained, after.vm_minutes_out) == (1, 9)


def test_the_worst_groups_are_listed_and_all_are_in_the_total():
    count = MAX_GROUPS_LISTED + 5
    summary = summary_of(
        *(rebooted(0, 120 + n, vm=f"vm{n}", group=f"g{n}") for n in range(count)),
        script("0 seen, 9 started:hit_undrained, 10 gone", group="hit"),
        rebooted(7200, vm="later", group="untouched"),
    )
    assert [each.name for each in summary.groups[:2]] == ["hit", f"g{count - 1}"]
    assert (len(summary.groups), summary.groups_touched) == (MAX_GROUPS_LISTED, count + 1)
    assert summary.total.drained == count


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 3000), st.integers(91, 900))),
    st.integers(0, 2000),
    st.integers(1, 400_000),
)
def test_minutes_match_a_count_of_seconds_and_the_buckets_add_up(reboots, since, length):
    period = Period(since, since + length)
    scripts = (rebooted(at, s, vm=vm, event=f"E{n}") for n, (vm, at, s) in enumerate(reboots))
    summary = summary_of(*scripts, period=period)
    out = {(vm, t) for vm, at, s in reboots for t in range(at, at + s) if period.holds(t)}
    assert summary.total.vm_minutes_out == pytest.approx(len(out) / 60)
    assert sum(each.vm_minutes_out for each in summary.buckets) == pytest.approx(len(out) / 60)
    assert sum(each.drained for each in summary.buckets) == summary.total.drained
    assert len(summary.buckets) <= MAX_BUCKETS + 1
