"""The figures of benchmarks/workloads/."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import mkdtemp
from typing import Final

from benchmarks.figures import Figure
from benchmarks.workloads import haproxy, trials
from benchmarks.workloads.cluster import Cluster
from benchmarks.workloads.clusters.etcd import Etcd
from benchmarks.workloads.clusters.opensearch import OpenSearch
from benchmarks.workloads.clusters.pacemaker import Pacemaker
from benchmarks.workloads.clusters.patroni import Patroni
from benchmarks.workloads.clusters.redis_sentinel import RedisSentinel
from benchmarks.workloads.clusters.slurm import Slurm
from benchmarks.workloads.clusters.systemd import Systemd
from benchmarks.workloads.clusters.web import Web
from benchmarks.workloads.haproxy import Strategy

# The most that each count may reach with Forewarn.
TARGETS: Final[dict[type[Cluster], Mapping[str, int]]] = {
    Web: {"failed": 0, "alerts": 0},
    Systemd: {"jobs cut short": 0},
    Etcd: {"failed": 0, "leader hit": 0},
    Patroni: {"lost": 0, "promotions": 1},
    RedisSentinel: {"lost": 0, "leader hit": 0},
    OpenSearch: {"lost": 0, "seen red": 0, "shards copied": 0},
    Slurm: {"jobs cut short": 0, "nodes left out": 0},
    Pacemaker: {"leader hit": 0, "seen running twice": 0},
}


def haproxy_figures(directory: Path) -> Iterator[Figure]:
    for wave in (haproxy.IN_TURN, haproxy.OVERLAPPING):
        for strategy in Strategy:
            outcome = haproxy.run_wave(Path(mkdtemp(dir=directory)), strategy, wave)
            result = f"{outcome.failed} of {outcome.requests:,} requests failed"
            target = "none" if strategy is Strategy.FOREWARN else ""
            yield Figure(f"HAProxy, {wave.name}, {strategy}", result, target, not outcome.failed)


def driver_figures(kind: type[Cluster], directory: Path) -> Iterator[Figure]:
    for story in (trials.wave, trials.pause):
        yield _figure(kind, story, forewarn=True)
        yield _figure(kind, story, forewarn=False)
    if kind is Etcd:
        yield _figure(kind, trials.rolling_patch, forewarn=True)


def _figure(kind: type[Cluster], story: trials.Story[Cluster], *, forewarn: bool) -> Figure:
    with trials.site(kind, forewarn=forewarn) as site:
        tally = trials.play(site, story)
    limits = TARGETS[kind] if forewarn else {}
    return Figure(
        f"{kind.driver}, {story.__name__}, {Strategy.FOREWARN if forewarn else Strategy.NOTHING}",
        "; ".join(f"{name} {count:g}" for name, count in tally.items()),
        ", ".join(f"{name} at most {limit}" for name, limit in limits.items()),
        all(tally[name] <= limit for name, limit in limits.items()),
    )
