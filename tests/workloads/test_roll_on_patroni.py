"""A roll of a real Patroni cluster under writes, while Azure reboots a member in the middle."""

import pytest

from benchmarks.workloads import rig, trials
from benchmarks.workloads.clusters.patroni import Patroni
from tests.rigs.http.cli import Cli

pytestmark = pytest.mark.system


class Restartable(Patroni):
    def agent_config(self, host):
        return {**super().agent_config(host), "tasks": {"restart": {"reboot": "always"}}}


def roll_with_a_reboot(site):
    cli, [group] = Cli(site.control.url), site.control.status().groups
    rig.wait_until(lambda: site.control.status().groups[0].leaders, "the leader is known")
    site.fleet.obey_reboots(down_s=1)
    cli(
        "roll",
        "start",
        group.name,
        "--task",
        "restart",
        "--soak",
        "1s",
        "--reason",
        "1",
        "--detach",
    )
    rig.wait_until(lambda: site.control.get("/api/v1/rolls")[0]["done"], "one VM is done")
    site.reboot(site.machine_of(next(each for each in site.cluster.hosts if each.era)))
    rig.wait_until(lambda: site.control.get("/api/v1/rolls")[0]["state"] != "running", "it ends")
    assert "done, 3 of 3 done" in cli.out("roll", "status"), "\n".join(site.history())


def test_leadership_moves_once_and_no_acknowledged_write_is_lost():
    with trials.site(Restartable) as site:
        tally = trials.play(site, roll_with_a_reboot)
    print(tally)
    assert (tally["promotions"], tally["lost"], tally["hits"], tally["leader hit"]) == (1, 0, 4, 0)
