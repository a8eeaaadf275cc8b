"""Real clusters that are already degraded, with real agents, on the default policy.

In each case the harmful event waits, `status` says why, someone is alerted, and the event goes
ahead once the cluster is mended. A client that writes all the time loses nothing.
"""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest

from benchmarks.workloads import trials
from benchmarks.workloads.cluster import ask
from benchmarks.workloads.clusters import patroni
from benchmarks.workloads.damage import subjects
from benchmarks.workloads.damage.episodes import lone_vm, reboot
from benchmarks.workloads.damage.harm import Harm
from benchmarks.workloads.damage.witness import Witness
from benchmarks.workloads.rig import wait_until
from tests.rigs.http.cli import Cli, flat
from tests.workloads.calling import roles

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

# A no alerts once it has lasted this long.
SOON = {"settling_s": 2}


class Scene:
    def __init__(self, site):
        self.site, self.cluster = site, site.cluster
        self.harm = Harm(site)
        self.witness = Witness(site.cluster, self.harm.mend)

    def alerts(self):
        return [each for each in self.site.control.history() if each.step == "alert_opened"]

    def is_refused(self, hosts, why):
        """Reboots the hosts, and returns once `status` and an alert have said why they wait."""
        assert self.witness.begin() == {"writes", "quorum"}
        released = list(self.witness.released)
        for host in hosts:
            reboot(self.site, host)

        def has_said(text):
            assert self.witness.released == released, "\n".join(self.site.history())
            return why in flat(text)

        cli = Cli(self.site.control.url)
        wait_until(lambda: has_said(cli.out("status", code=None)), f"status says {why}", 0.5)

        def alerted():
            alerts = self.site.control.status().alerts
            return " ".join(each.facts.output for each in alerts if each.kind == "cannot_spare")

        wait_until(lambda: has_said(alerted()), f"an alert says {why}", 0.5)

    def goes_ahead(self, *hosts):
        def is_over():
            return not self.site.fleet.events and not self.witness.is_judging

        wait_until(is_over, "the events are over", 0.5)
        assert set(self.witness.released[-len(hosts) :]) == set(hosts)
        assert (self.witness.outages, self.witness.end()) == ([], 0)

    def waits_for_the_mend(self, host, why):
        self.is_refused([host], why)
        self.harm.mend()
        self.goes_ahead(host)
        self.site.settle()


@contextmanager
def scene(kind, size=3, **options):
    options = {"vm_of": lone_vm, "timings": SOON, **options}
    with trials.site(kind, size, **options) as site, site.cluster.loaded():
        try:
            yield Scene(site)
        finally:
            print("\n".join(site.history()))


def test_a_patroni_leader_waits_for_a_replica_that_was_cut_off_and_forgotten():
    with scene(subjects.PatroniPair, 2) as now:
        leader, replica = roles(now.cluster)
        now.cluster.network.cut(replica)

        def members():
            return (ask(leader, patroni.PORT, "GET /cluster") or {}).get("members", ())

        wait_until(lambda: len(members()) == 1, "Patroni forgets the replica", 0.5)
        now.waits_for_the_mend(leader, "1 member is missing from the cluster")


def test_patroni_waits_for_the_etcd_on_its_vms():
    with scene(subjects.Patroni) as now:
        cluster, (_, one, other) = now.cluster, roles(now.cluster)
        now.harm.crash(other, "etcd")
        now.is_refused([one], f"would have 1 without this VM: {other.name} is down")

        # This VM comes back from its own reboot with no etcd.
        commands = cluster.commands(one)
        one.boots_with(commands["patroni"])
        now.harm.mend()
        now.goes_ahead(one)
        now.site.settle()
        one.boots_with(*commands.values())
        now.is_refused([other], f"{one.name} is down")
        one.revive(commands["etcd"])
        now.goes_ahead(other)


class AlwaysHealthy(subjects.Patroni):
    """Otherwise a VM that is cut off soon fails `health`, and the budget may refuse first."""

    def agent_config(self, host):
        return {**super().agent_config(host), "hooks": {"health": ["true"]}}


def test_patroni_waits_for_a_peer_that_only_the_control_plane_reaches():
    with scene(AlwaysHealthy) as now:
        _, one, other = roles(now.cluster)
        now.cluster.network.cut(other)
        now.waits_for_the_mend(one, f"{other.name} is down or cut off")


def test_the_last_streaming_standby_waits_in_strict_synchronous_mode():
    with scene(subjects.StrictPatroni) as now:
        _, *replicas = roles(now.cluster)
        spare, synchronous = sorted(replicas, key=lambda h: bool(ask(h, patroni.PORT, "GET /sync")))
        # The leader goes on calling it streaming for a minute.
        now.cluster.network.cut(spare, now.cluster.replication_port)
        why = f"synchronous_mode_strict needs: member{spare.index} is not replicating"
        now.waits_for_the_mend(synchronous, why)


def test_etcd_waits_for_a_member_that_has_no_agent():
    with scene(subjects.Etcd, without_agent=1) as now:
        one, _, unwatched = now.cluster.hosts
        now.harm.power_off(unwatched)
        now.waits_for_the_mend(one, f"{unwatched.name} is down")


def test_vms_that_were_never_tagged_wait_for_the_tag_and_then_take_turns():
    with scene(subjects.Etcd, vm_of=partial(lone_vm, group="")) as now:
        one, other, _ = now.cluster.hosts
        now.is_refused([one, other], "the same forewarn-group tag")
        for machine in now.site.fleet.machines:
            machine.endpoint.vm = replace(machine.vm, tags={"forewarn-group": "db"})
        now.goes_ahead(one, other)


def test_two_of_ten_healthy_vms_take_turns_when_both_run_etcd():
    with scene(subjects.Patroni, 10, timings=None) as now:
        voters = [host for host in now.cluster.stores if host is not now.cluster.leader()][:2]
        now.witness.begin()
        alerts = now.alerts()
        for host in voters:
            reboot(now.site, host)
        now.goes_ahead(*voters)
        assert now.alerts() == alerts


def test_redis_waits_for_a_dead_sentinel():
    with scene(subjects.Redis) as now:
        _, one, other = roles(now.cluster)
        now.harm.crash(other, "sentinel")
        now.waits_for_the_mend(one, f"the Sentinel at {other.address}:26379 is down")
