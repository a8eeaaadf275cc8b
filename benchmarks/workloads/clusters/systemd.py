"""A worker under the real systemd. Told to stop, it finishes the job in hand."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from benchmarks.workloads import rig
from benchmarks.workloads.cluster import Cluster, Tally
from benchmarks.workloads.clusters.jobs import Ledger
from benchmarks.workloads.hosts import Host

_UNIT: Final = """
[Unit]
DefaultDependencies=no
[Service]
ExecStart=/bin/sh {script}
KillMode=mixed
"""
# Runs systemd as a user manager, which leaves the real machine alone. It listens on the system
# manager's socket path, so that `systemctl` finds it.
_BOOT: Final = """
mount -n -t cgroup2 none /sys/fs/cgroup
mkdir -p /sys/fs/cgroup/{cgroup}/init.scope /run/systemd/system
echo 0 > /sys/fs/cgroup/{cgroup}/init.scope/cgroup.procs
export XDG_RUNTIME_DIR=/run SYSTEMD_UNIT_PATH=/etc/systemd/system HOME=/run
export SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none
exec /lib/systemd/systemd --user --log-target=console --unit=worker.target
"""
_CLEAN_UP: Final = """
mount -n -t cgroup2 none /sys/fs/cgroup
[ ! -e /sys/fs/cgroup/{cgroup} ] || find /sys/fs/cgroup/{cgroup} -depth -type d -exec rmdir {{}} +
[ -e /sys/fs/cgroup/{cgroup} ] || echo gone
"""


class Systemd(Cluster):
    driver = "systemd"
    policy = "max_unavailable = 1"
    every_s = 0.2

    def install(self) -> None:
        self.ledger = Ledger(self.directory)
        for host in self.hosts:
            job = self.ledger.job(f"{host.name}-$name")
            loop = f"trap stop=1 TERM; until [ $stop ]; do name=$(date +%s%N); {job}; done"
            self.add_unit(host, "worker", loop)
            (units(host) / "worker.target").write_text("[Unit]\nWants=worker.service\n")
            cgroup = f"{self.directory.name}-{host.name}"
            host.boots_with(["sh", "-ec", _BOOT.format(cgroup=cgroup)], own_pids=False)
            self.stack.callback(_remove_cgroup, host, cgroup)

    def add_unit(self, host: Host, name: str, script: str) -> None:
        unit = _UNIT.format(script=host.write(f"{name}.sh", script))
        (units(host) / f"{name}.service").write_text(unit)

    def settings(self, host: Host) -> dict[str, Any]:
        return {"units": ["worker"]}

    def is_up(self) -> bool:
        return all(h.run("systemctl", "is-active", "worker") == "active\n" for h in self.hosts)

    def clients(self) -> list[Callable[[int], bool | None]]:
        seen = self.ledger.count("ended").total()

        def note_an_end(number: int) -> bool | None:
            nonlocal seen
            if self.ledger.count("ended").total() == seen:
                return None
            seen += 1
            return True

        return [note_an_end]

    def harm(self) -> Tally:
        """A job was cut short if its host began a later one."""
        begun = list(self.ledger.count("began"))
        latest = {name.partition("-")[0]: name for name in begun}.values()
        return {"jobs cut short": len(set(self.ledger.unfinished) - set(latest))}


def units(host: Host) -> Path:
    return host.own("/etc/systemd/system")


def _remove_cgroup(host: Host, cgroup: str) -> None:
    host.kill()
    with suppress(TimeoutError):
        rig.wait_until(
            lambda: host.run("sh", "-c", _CLEAN_UP.format(cgroup=cgroup)), "the cgroup is gone"
        )
