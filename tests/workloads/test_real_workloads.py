import pytest

from benchmarks.workloads import haproxy
from benchmarks.workloads.haproxy import Strategy, Wave

pytestmark = pytest.mark.system


def test_haproxy_fails_no_request_through_a_wave(tmp_path):
    outcome = haproxy.run_wave(tmp_path, Strategy.FOREWARN, haproxy.OVERLAPPING)
    assert (outcome.failed, outcome.reboots) == (0, 5)
    assert outcome.requests > 500


def test_the_same_load_does_fail_when_nothing_drains(tmp_path):
    wave = Wave("short", [("Reboot", range(5))], overlapping=True)
    assert haproxy.run_wave(tmp_path, Strategy.NOTHING, wave).failed > 0
