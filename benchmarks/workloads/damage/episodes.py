"""One seed: a cluster is damaged at random, Forewarn is given work, and the damage is mended."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Final

from benchmarks.workloads import rig, trials
from benchmarks.workloads.damage import subjects
from benchmarks.workloads.damage.harm import KINDS, Harm
from benchmarks.workloads.damage.subjects import Subject
from benchmarks.workloads.damage.witness import Witness
from benchmarks.workloads.hosts import Host
from benchmarks.workloads.trials import Site
from forewarn_protocol.sync import GROUP_TAG
from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import Impact

GROUP: Final = "db"
EPISODES: Final = 3
# How long Forewarn is given to do harm, before the damage is mended.
WATCH_S: Final = 25
# No event may reach its deadline, or what followed would be Azure's doing.
NOTICE_S: Final = 3000
# Each kind of cluster, with its number of hosts. Consecutive seeds take a list's entries in turn.
SHAPES: Final[Mapping[str, list[tuple[type[Subject], int]]]] = {
    "patroni": [(subjects.Patroni, 3), (subjects.StrictPatroni, 3), (subjects.PatroniPair, 2)],
    "etcd": [(subjects.Etcd, 3), (subjects.Etcd, 5)],
    "redis": [(subjects.Redis, 3)],
    "opensearch": [(subjects.OpenSearch, 3)],
}


@dataclass(frozen=True)
class Episode:
    story: str
    releases: int
    outages: list[str]
    lost: int
    # From the repair until the next VM went down. None if no further VM went down.
    moved_on_s: float | None
    is_stuck: bool

    @property
    def has_failed(self) -> bool:
        return bool(self.outages or self.lost or self.is_stuck)

    def __str__(self) -> str:
        facts = [f"{self.releases} VMs taken down", *self.outages]
        facts += [f"{self.lost} writes lost"] * bool(self.lost) + ["never finished"] * self.is_stuck
        if self.moved_on_s is not None:
            facts.append(f"moved on {self.moved_on_s:.0f} s after the repair")
        return f"{self.story}: {', '.join(facts)}"


def lone_vm(host: Host, group: str = GROUP) -> Vm:
    tags = {GROUP_TAG: group} if group else {}
    return Vm(f"vm{host.index}", tags=tags, host_name=host.name, addresses=(host.address,))


def reboot(site: Site[Subject], host: Host) -> str:
    """Gives the event's id."""
    impact = Impact(down_s=trials.REBOOT_S)
    details = {"source": "User", "notice_s": NOTICE_S, "started_for_s": trials.REBOOT_S + 1}
    return site.fleet.schedule("Reboot", site.machine_of(host), impact=impact, **details).id


def play(
    name: str, seed: int, environment: Mapping[str, str], evidence: Path | None = None
) -> Iterator[Episode]:
    """A seed fixes the choices. The real programs' timing and elections still vary."""
    dice = Random(f"{name} {seed}")
    kind, size = SHAPES[name][seed % len(SHAPES[name])]
    without_agent = int(size > 2 and dice.random() < 1 / 3)
    shape = f"{size} of {kind.__name__}" + ", one with no agent" * without_agent
    with (
        trials.site(
            kind, size, vm_of=lone_vm, without_agent=without_agent, environment=environment
        ) as site,
        site.cluster.loaded(),
    ):
        site.fleet.obey_reboots(down_s=trials.REBOOT_S)
        for _ in range(EPISODES):
            episode = _Stage(site, dice, environment).play(f"seed {seed}, {shape}")
            if episode.has_failed and evidence:
                _keep(site, evidence / f"{name}-{seed}")
            yield episode
            if episode.is_stuck:
                return


def _keep(site: Site[Subject], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for log in site.cluster.directory.glob("forewarn/**/*.log"):
        shutil.copy(log, folder / f"{log.parent.name}.log")
    for host in site.cluster.hosts:
        shutil.copy(host.directory / "log", folder / f"{host.name}.log")


def healthy_wave(name: str, environment: Mapping[str, str]) -> tuple[float, int]:
    """How long an undamaged cluster takes over a Reboot of every VM, and how many alerts open."""
    kind, size = SHAPES[name][0]
    with trials.site(kind, size, vm_of=lone_vm, environment=environment) as site:
        with site.cluster.loaded():
            began = time.monotonic()
            trials.wave(site)
            site.settle()
            took_s = time.monotonic() - began
        return took_s, sum(" alert_opened: " in line for line in site.history())


class _Stage:
    def __init__(self, site: Site[Subject], dice: Random, environment: Mapping[str, str]) -> None:
        if site.control is None:
            raise ValueError("an episode needs a control plane")
        self._site, self._cluster, self._control = site, site.cluster, site.control
        self._dice, self._environment = dice, environment
        self._harm = Harm(site)
        self._witness = Witness(site.cluster, self._harm.mend)

    def play(self, setting: str) -> Episode:
        witness, damage = self._witness, self._damage()
        work = self._give_work()
        _within(WATCH_S, self._is_done)
        rig.wait_until(lambda: not witness.is_judging, "each VM that went down has been judged")
        before, mended_at = len(witness.released), time.monotonic()
        self._harm.mend()
        _within(rig.GIVE_UP_S, lambda: len(witness.released) > before or self._is_done())
        moved_on_s = time.monotonic() - mended_at if len(witness.released) > before else None
        witness.expect_all()
        is_over = _within(2 * rig.GIVE_UP_S, lambda: self._is_done() and self._site.is_settled())
        if not is_over:
            print(self._forewarn("status"), file=sys.stderr)
        story = f"{setting}; {damage}; {work}"
        releases = len(witness.released)
        return Episode(story, releases, witness.outages, witness.end(), moved_on_s, not is_over)

    def _damage(self) -> str:
        dice, leader = self._dice, self._cluster.leader()
        victims = dice.sample(self._cluster.hosts, dice.choice((1, 1, 1, 2)))
        done = []
        for host in victims:
            kind, program = dice.choice(KINDS), dice.choice(list(self._cluster.commands(host)))
            done.append(self._harm.do(kind, host, program) + " (the leader)" * (host is leader))
        # Sometimes the cluster is given no time to notice the damage. But a failover that the
        # damage may cause is given time to finish, so that its lost writes are not blamed on
        # Forewarn.
        noticed = dice.random()
        is_upset = leader in victims or len(victims) > 1
        time.sleep(self._cluster.failover_s * (1 if is_upset else noticed))
        had = self._witness.begin(leader_was_harmed=is_upset)
        return f"{' and '.join(done)}, leaving {' and '.join(sorted(had)) or 'no service'}"

    def _give_work(self) -> str:
        hosts = self._cluster.hosts[: len(self._site.fleet.machines)]
        self._dice.shuffle(hosts)
        count = self._dice.randrange(4)
        if count == 0:
            roll = ("roll", "start", GROUP, "--task=restart", "--soak=1s", "--reason=patch")
            self._forewarn(*roll, "--detach")
            return "a roll"
        hosts = [host for host in hosts if host.is_running][:count]
        for host in hosts:
            reboot(self._site, host)
        return f"Reboots of {', '.join(host.name for host in hosts) or 'nothing'}"

    def _is_done(self) -> bool:
        rolls = self._control.get("/api/v1/rolls")
        return not self._site.fleet.events and all(each["state"] == "done" for each in rolls)

    def _forewarn(self, *words: str) -> str:
        return subprocess.run(
            [sys.executable, "-m", "forewarn_cli", *words],
            env={**os.environ, **self._environment, "FOREWARN_URL": self._control.url},
            stdout=subprocess.PIPE,
            text=True,
            check=words[0] != "status",
        ).stdout


def _within(limit_s: float, condition: Callable[[], object]) -> bool:
    with suppress(TimeoutError):
        rig.wait_until(condition, "the condition holds", every_s=0.5, limit_s=limit_s)
        return True
    return False
