"""Slurm's compute nodes, kept busy. Its controller is outside the group."""

import os
import re
from collections.abc import Callable
from operator import ge
from typing import Any, Final

from benchmarks.workloads import rig
from benchmarks.workloads.cluster import Cluster, Tally
from benchmarks.workloads.clusters.jobs import JOB_S, Ledger
from benchmarks.workloads.hosts import Host

_CONFIG: Final = """
ClusterName=bench
SlurmctldHost={controller.name}({controller.address})
SlurmUser=root
AuthInfo=socket={directory}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={controller.directory}/state
SlurmdSpoolDir={directory}/spool-%n
ProctrackType=proctrack/pgid
MpiDefault=none
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm(Cluster):
    driver = "slurm"
    policy = "max_unavailable = 1"
    every_s = 1

    def install(self) -> None:
        self.ledger = Ledger(self.directory)
        self.controller = self.outsider()
        nodes = "\n".join(
            f"NodeName={node(h)} NodeHostname={h.name} NodeAddr={h.address}" for h in self.hosts
        )
        config = _CONFIG.format(controller=self.controller, directory=self.directory, nodes=nodes)
        for host in (*self.hosts, self.controller):
            (host.own("/etc/slurm") / "slurm.conf").write_text(config)
        key = self.directory / "munge.key"
        key.touch(mode=0o600)
        key.write_bytes(os.urandom(128))
        munge = ["/usr/sbin/munged", "--foreground", "--force", f"--key-file={key}"]
        munge += [f"--socket={self.directory}/munge.socket"]
        munge += ["--pid-file=/run/munge.pid", "--seed-file=/run/munge.seed"]
        after = f"until [ -S {self.directory}/munge.socket ]; do sleep 0.1; done; exec"
        self.controller.boots_with(munge, ["sh", "-c", f"{after} /usr/sbin/slurmctld -D"])
        self.controller.start()
        for host in self.hosts:
            # Slurm learns of a reboot from the node's uptime.
            host.has_own_uptime = True
            host.boots_with(["sh", "-c", f"{after} /usr/sbin/slurmd -D"])

    def settings(self, host: Host) -> dict[str, Any]:
        return {}

    def is_up(self) -> bool:
        shown = self.controller.run("env", "SLURM_TIME_FORMAT=%s", "scontrol", "show", "nodes")
        started = re.findall(r"SlurmdStartTime=(\d+)", shown)
        booted = [(host.directory / "booted").stat().st_mtime for host in self.hosts]
        return len(started) == len(booted) and all(map(ge, map(int, started), map(int, booted)))

    def submit(self, name: str, *options: str, length_s: float = JOB_S) -> str:
        job = f"--wrap={self.ledger.job(name, length_s)}"
        words = ("sbatch", "--parsable", "--output=/dev/null", "--chdir=/", *options, job)
        return self.controller.run(*words).strip()

    def clients(self) -> list[Callable[[int], bool | None]]:
        def keep_busy(number: int) -> bool | None:
            waiting = self.controller.run("squeue", "--noheader", "--states=PENDING").splitlines()
            return bool(self.submit(str(number))) if len(waiting) < len(self.hosts) else None

        return [keep_busy]

    def await_work(self) -> None:
        """Waits only for the first jobs. Without Forewarn, no node may be left to run more."""
        if not self.acknowledged:
            super().await_work()

    def harm(self) -> Tally:
        """First gives the running jobs time to end."""
        self.controller.run("scontrol", "update", "PartitionName=all", "State=DOWN")
        running = ("squeue", "--noheader", "--states=RUNNING")
        rig.wait_until(lambda: not self.controller.run(*running), "no job runs", every_s=1)
        states = self.controller.run("sinfo", "--noheader", "--Node", "--format=%T").split()
        return {
            "jobs cut short": self.ledger.unfinished.total(),
            "nodes left out": sum(state.startswith(("down", "drain")) for state in states),
        }


def node(host: Host) -> str:
    return f"node{host.index}"
