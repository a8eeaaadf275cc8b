"""Each driver on its real program: under real agents, and then hook by hook for the hard cases."""

import time

import pytest

from benchmarks.real_workloads import TARGETS
from benchmarks.workloads import trials
from benchmarks.workloads.cluster import ask
from benchmarks.workloads.clusters import patroni
from benchmarks.workloads.clusters.etcd import Etcd
from benchmarks.workloads.clusters.opensearch import OpenSearch
from benchmarks.workloads.clusters.pacemaker import Pacemaker
from benchmarks.workloads.clusters.patroni import Patroni
from benchmarks.workloads.clusters.redis_sentinel import RedisSentinel
from benchmarks.workloads.clusters.slurm import Slurm
from benchmarks.workloads.clusters.systemd import Systemd
from benchmarks.workloads.clusters.web import Web
from benchmarks.workloads.rig import wait_until
from tests.workloads.calling import fails, passes, peer, roles

# The limit is for a machine that is busy with much else.
pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]


def survives(site, story, hits, allowing=()):
    """Plays the story, holds it to the benchmark's targets, and then stops the agents."""
    tally = trials.play(site, story)
    limits = TARGETS[type(site.cluster)]
    missed = [name for name in limits if tally[name] > limits[name] and name not in allowing]
    assert (missed, tally["hits"]) == ([], hits), (tally, site.history())
    for machine in site.fleet.machines:
        machine.agent.kill()
    return tally


def test_opensearch():
    with trials.site(OpenSearch) as site:
        survives(site, trials.one_reboot, hits=1)
        cluster, (first, second, _) = site.cluster, site.cluster.hosts
        key = "cluster.routing.allocation.enable"

        def settings():
            return cluster.ask("GET /_cluster/settings?flat_settings=true")["persistent"]

        assert settings() == {}
        passes(cluster.hook(first, "check"))
        for host in (first, first, second):
            passes(cluster.hook(host, "drain"))
        assert "stays paused for host1" in passes(cluster.hook(first, "recover"))
        assert settings()[key] == "primaries"
        passes(cluster.hook(second, "recover"))
        assert settings() == {}

        cluster.ask("PUT /lone", {"settings": {"number_of_shards": 3, "number_of_replicas": 0}})
        assert "only working copy" in fails(cluster.hook(first, "drain", seconds_left=1))
        assert settings() == {}
        cluster.ask("DELETE /lone")

        assert "going too" in fails(cluster.hook(first, "can_spare", going_peers=[peer(second)]))
        # An index that is made under the hold gets no replica by itself.
        passes(cluster.hook(first, "drain"))
        for name, hook in {"late": "can_spare", "later": "drain"}.items():
            cluster.ask(f"PUT /{name}", {"settings": {"number_of_shards": 3}})
            assert cluster.ask(f"GET /_cluster/health/{name}")["unassigned_shards"] == 3
            wait_until(lambda: cluster.hook(first, hook).returncode == 0, "it has copies")  # noqa: B023
            assert cluster.ask(f"GET /_cluster/health/{name}")["unassigned_shards"] < 3
        passes(cluster.hook(first, "recover"))
        wait_until(cluster.is_up, "every index is green", 0.5)

        cluster.ask("PUT /_cluster/settings", {"persistent": {key: "primaries"}})
        assert "as a person set it" in passes(cluster.hook(first, "drain"))
        passes(cluster.hook(first, "recover"))
        assert settings() == {key: "primaries"}

        # The cluster goes on listing the node for half a minute.
        cluster.network.cut(second)
        assert "host1 is down or cut off" in fails(cluster.hook(first, "can_spare"))


def test_web():
    with trials.site(Web) as site:
        survives(site, trials.wave, hits=3)


def test_web_fails_requests_without_forewarn():
    with trials.site(Web, forewarn=False) as site:
        assert trials.play(site, trials.one_reboot)["failed"] > 0


def test_etcd():
    with trials.site(Etcd) as site:
        # etcd drops whatever is proposed in the moment that its lead moves.
        tally = survives(site, trials.wave, hits=3, allowing=["failed"])
        assert tally["failed"] < tally["served"] / 20
        cluster = site.cluster
        leader, one, other = roles(cluster)
        passes(cluster.hook(one, "check"))
        fails(cluster.hook(one, "leader"))
        assert "None of" in fails(cluster.hook(leader, "drain", peers=[peer(one), peer(other)]))
        sooner = [peer(one, 60), peer(other, 90)]
        assert "None of" in fails(cluster.hook(leader, "brace", peers=sooner, seconds_left=120))
        passes(cluster.hook(leader, "drain", peers=sooner))
        assert cluster.leader() is other
        passes(cluster.hook(other, "brace", peers=[peer(leader, 3600)]))
        assert cluster.leader() is one
        other.kill()
        assert "not running" in passes(cluster.hook(other, "drain"))


def test_etcd_braces_and_says_so():
    with trials.site(Etcd) as site:
        survives(site, trials.pause, hits=1, allowing=["failed"])
        assert "Moved leadership to host" in "".join(site.history())


def test_patroni():
    with trials.site(Patroni) as site:
        assert survives(site, trials.wave, hits=3)["leader hit"] == 0
        cluster = site.cluster
        leader, one, other = roles(cluster)
        passes(cluster.hook(one, "check"))
        assert "401" in fails(cluster.hook(one, "check", {"user": "nobody"}))
        assert "stays the leader" in passes(cluster.hook(leader, "brace", duration=9))
        assert "No replica" in fails(cluster.hook(leader, "drain", peers=[peer(one), peer(other)]))
        passes(cluster.hook(leader, "brace", duration=60, peers=[peer(one, 3600)]))
        assert ask(other, patroni.PORT, "GET /primary")


def test_redis_sentinel():
    with trials.site(RedisSentinel) as site:
        survives(site, trials.pause, hits=1)
        cluster = site.cluster
        master, one, other = roles(cluster)

        def priorities():
            servers = map(cluster.connect, (master, one, other))
            return [int(each("CONFIG", "GET", "replica-priority")[1]) for each in servers]

        cluster.connect(one)("CONFIG", "SET", "replica-priority", 5)
        passes(cluster.hook(one, "check"))
        for _ in range(2):
            passes(cluster.hook(master, "drain", peers=[peer(one, 600)]))
        assert (cluster.leader(), priorities()) == (other, [1_000_100, 5, 100])
        passes(cluster.hook(master, "recover"))
        assert priorities() == [100, 5, 100]
        wrong = {"password_file": str(master.write("wrong", "hunter2"))}
        said = fails(cluster.hook(master, "health", wrong))
        assert "did not accept the password" in said and "hunter2" not in said


def test_systemd():
    with trials.site(Systemd, size=2) as site:
        survives(site, trials.one_reboot, hits=1)
        cluster, host = site.cluster, site.cluster.hosts[0]
        cluster.add_unit(host, "stubborn", "trap '' TERM; sleep 600")
        host.run("systemctl", "start", "stubborn")
        host.run("systemctl", "stop", "worker")
        both = {"units": ["worker", "stubborn"]}
        said = passes(cluster.hook(host, "drain", both, event_type="Preempt", seconds_left=8))
        assert "did not stop cleanly: stubborn.service" in said
        assert "Started stubborn.service." in passes(cluster.hook(host, "recover", both))
        assert "worker.service is inactive" in fails(cluster.hook(host, "health", both))
        assert "no unit typo.service" in fails(cluster.hook(host, "drain", {"units": ["typo"]}))


def test_slurm():
    with trials.site(Slurm, size=2) as site:
        survives(site, trials.one_reboot, hits=1)
        cluster, (host, other) = site.cluster, site.cluster.hosts
        control = cluster.controller.run
        control("scancel", "--user=root")
        control("scontrol", "update", "NodeName=node1", "State=DRAIN", "Reason=bad disk")
        control("scontrol", "update", "PartitionName=all", "State=UP")
        passes(cluster.hook(other, "drain"))
        assert "Forewarn did not set: bad disk" in passes(cluster.hook(other, "recover"))

        job = cluster.submit("long", length_s=600)
        wait_until(lambda: cluster.ledger.count("began")["long"], "the job runs")
        assert f"still run: {job}" in fails(cluster.hook(host, "drain", {"hook_timeout_s": 1}))
        said = passes(cluster.hook(host, "drain", event_type="Preempt", seconds_left=30))
        assert f"requeued {job}" in said
        assert control("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "PENDING\n"
        assert "Forewarn: Preempt" in fails(cluster.hook(host, "ready"))
        host.kill()
        # Slurm keeps whole seconds.
        time.sleep(2)
        host.start()
        wait_until(lambda: cluster.hook(host, "ready").returncode == 0, "its successor is ready")


def test_pacemaker():
    with trials.site(Pacemaker) as site:
        survives(site, trials.one_reboot, hits=1)
        cluster = site.cluster
        active, one, other = roles(cluster)

        def standby(host, *words):
            return host.run("crm_attribute", f"--node={host.name}", "--name=standby", *words)

        passes(cluster.hook(active, "can_spare"))
        assert "host" in fails(cluster.hook(active, "can_spare", group_size=1))
        said = fails(cluster.hook(active, "can_spare", going_peers=[peer(one)]))
        assert f"Corosync needs 2 votes, and would have 1 without this VM: {one.name}" in said
        assert "Nothing that could move" in passes(cluster.hook(one, "brace", duration=9))
        assert "Corosync waits" in passes(cluster.hook(active, "brace", duration=1))
        assert "due no later than this Freeze" in fails(
            cluster.hook(active, "brace", peers=[peer(one), peer(other, 5)])
        )
        for host in (one, other):
            standby(host, "--update=on")
        assert "would not move service" in fails(cluster.hook(active, "drain"))
        assert "would not move service" in fails(cluster.hook(active, "can_spare"))
        assert cluster.serving() == [active]
        standby(other, "--delete")
        assert "did not set" in passes(cluster.hook(one, "drain"))
        passes(cluster.hook(one, "recover"))
        assert standby(one, "--query", "--quiet") == "on\n"

        standby(active, "--lifetime=reboot", "--update=off")
        passes(cluster.hook(active, "drain"))
        assert cluster.serving() == [other]
        passes(cluster.hook(active, "unbrace"))
        assert "standby" in fails(cluster.hook(active, "ready"))
        passes(cluster.hook(active, "recover"))
        assert standby(active, "--lifetime=reboot", "--query", "--quiet") == "off\n"
        assert standby(active, "--query", "--quiet") == ""

        cluster.network.cut(one)
        wait_until(lambda: cluster.hook(active, "can_spare").returncode, "Corosync notices")
        assert f"{one.name} is down" in fails(cluster.hook(active, "can_spare"))
