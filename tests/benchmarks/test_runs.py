"""Each timed benchmark still runs. What it times is never judged here."""

import subprocess
import sys
from pathlib import Path

from benchmarks import approval, cost, idle, load, preempt
from benchmarks.figures import at_most, percentile

ROOT = Path(__file__).parents[2]


def test_idle_usage_is_read_from_each_process(tmp_path):
    usage = idle.idle_usage(tmp_path, window_s=0.1)
    assert {"baseline", "agent"} <= usage.keys()
    assert all(each.resident_mib > 5 for each in usage.values())


def test_the_leak_measure_counts_the_polls_that_it_asks_for(tmp_path):
    assert idle.leak(tmp_path, polls=100).polls >= 100


def test_both_watchers_run_their_hook_after_the_poll_that_shows_a_preempt(tmp_path):
    found = preempt.reactions(tmp_path, events=1, vms=1)
    assert [len(found["agent"]), len(found["baseline"])] == [1, 1]
    assert all(reaction.after_poll_ms > 0 for (reaction,) in found.values())


def test_an_approval_is_timed_from_the_drain_before_it(tmp_path):
    (delay_ms,) = approval.delays_ms(tmp_path, groups=1, sizes=[1])
    assert delay_ms > 0


def test_a_crowd_joins_and_calls_a_real_server(tmp_path):
    found = load.drive(tmp_path, groups=2, group_vms=10, stages=[(300, 1)], warm_up=(300, 0.2))
    (stage,) = found.stages
    assert (found.members, stage.tally.errors) == (20, [])
    assert stage.tally.latencies_s


def test_the_cost_estimate_is_for_the_instances_that_are_deployed():
    template = (ROOT / "infra/bicep/modules/app.bicep").read_text()
    assert f"instanceMemoryMB: {cost.INSTANCE_GB * 1024:.0f}\n" in template
    assert f"var callsPerInstance = {cost.CALLS_PER_INSTANCE}\n" in template


def test_a_figure_past_its_target_is_marked_missed():
    slowest = percentile(range(1, 301), 99)
    assert str(at_most("p99", slowest, 250, "{} ms")) == "p99: 297 ms [at most 250 ms: MISSED]"
    assert at_most("p99", 250, 250, "{} ms").met


def test_an_unknown_measure_is_refused_with_the_choices():
    command = [sys.executable, "-m", "benchmarks", "idel"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 2
    assert "Choose from: idle, " in result.stderr
