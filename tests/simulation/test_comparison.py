from dataclasses import replace
from random import Random
from xml.etree import ElementTree

import pytest

from forewarn_sim.azure.compute import Vm
from forewarn_sim.virtual.comparison.chart import chart
from forewarn_sim.virtual.comparison.results import STRATEGIES, Result, compare, figure, targets_of
from forewarn_sim.virtual.comparison.traces import TRACES, Announcement, Trace
from forewarn_sim.virtual.machine import Spec

# Two of three voters share a Reboot. One drains in 30 s, the other in 90 s. Both boot in 120 s.
SHARED_REBOOT = Trace(
    specs=[Spec(Vm.uniform("db", n), drain_s=drain_s) for n, drain_s in enumerate([30, 90, 30])],
    announcements=[Announcement(0, "Reboot", [0, 1])],
    quorum=2,
)


@pytest.mark.parametrize(
    ("strategy", "undrained", "out_s", "wait_s"),
    [
        ("Do nothing", 2, 120, 900),
        # The quick VM approves for both. Each is out for that drain, Started, and `recover`.
        ("Baseline", 1, 30 + 600 + 10, 30),
        ("Last moment", 0, 120 + 600 + 10, 900),
        # The event can never fit, so it is drained for at the last moment.
        ("Forewarn", 0, 120 + 600 + 10, 900),
    ],
)
def test_the_measures_agree_with_arithmetic(strategy, undrained, out_s, wait_s):
    measures = STRATEGIES[strategy](SHARED_REBOOT, "seed")

    assert measures.vms_lost_memory_undrained == undrained
    assert measures.minutes_without_quorum == pytest.approx(2)
    assert measures.vm_minutes_out == pytest.approx(2 * out_s / 60, abs=0.1)
    assert measures.minutes_over_budget == pytest.approx(out_s / 60, abs=0.1)
    assert measures.median_wait_minutes == pytest.approx(wait_s / 60, abs=0.1)


def test_a_wave_names_each_of_its_hundred_vms_once():
    trace = TRACES["Wave"][0](Random(1))

    assert sorted(vm for each in trace.announcements for vm in each.vms) == list(range(100))
    assert {len(each.vms) for each in trace.announcements} == {1, 2, 3}


@pytest.mark.system
def test_forewarn_meets_the_targets_on_a_wave():
    result = compare("Wave", [1])

    assert [target.met for target in targets_of(result)] == [True] * 4
    assert result.overran == ()


@pytest.mark.system
def test_no_limit_is_overrun_further_than_at_the_last_moment_and_the_chart_shows_the_run():
    result = compare("Quorum of 3", [1])

    assert result.overran == ()
    labels = {element.text for element in ElementTree.fromstring(chart([result]))}
    assert {*STRATEGIES, figure(result.means["Baseline"]["vm_minutes_out"])} <= labels


def test_a_worse_overrun_is_named(monkeypatch):
    apart = [Announcement(0, "Reboot", [0]), Announcement(0, "Reboot", [1], notice_s=1800)]
    trace = replace(SHARED_REBOOT, announcements=apart)
    monkeypatch.setitem(TRACES, "Apart", (lambda _: trace, 1))
    monkeypatch.setitem(STRATEGIES, "Forewarn", STRATEGIES["Baseline"])

    assert compare("Apart", [1]).overran == ("seed 1",)


def test_a_target_can_be_missed():
    means = {"Forewarn": {"minutes_without_quorum": 3}, "Do nothing": {"minutes_without_quorum": 2}}

    (target,) = targets_of(Result("Quorum of 3", 1, means, {}))

    assert (target.ratio, target.met) == (1.5, False)
