"""`policy plan` and `doctor` on a group whose driver needs a quorum."""

import pytest

from forewarn_agent.config.workload import DRIVERS
from forewarn_contract.quorum import QUORUM_DRIVERS, quorum_problem


def test_each_is_a_driver():
    assert set(DRIVERS) > QUORUM_DRIVERS


@pytest.mark.parametrize(
    ("driver", "members", "floor", "warns"),
    [
        ("etcd", 3, None, True),
        ("etcd", 3, 2, False),
        ("etcd", 4, 2, True),
        ("etcd", 5, 2, True),
        ("etcd", 1, None, False),
        ("pacemaker", 2, None, True),
        ("pacemaker", 2, 1, False),
        ("web", 3, None, False),
        ("from-a-newer-agent", 3, None, False),
    ],
)
def test_the_floor_must_reach_the_quorum(driver, members, floor, warns):
    assert bool(quorum_problem(["", driver], members, floor)) is warns
