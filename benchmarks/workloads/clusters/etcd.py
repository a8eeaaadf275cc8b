"""etcd with its default timeouts, and a writer on each member."""

from collections.abc import Callable
from typing import Any, Final

from benchmarks.workloads.cluster import Cluster, ask
from benchmarks.workloads.hosts import Host, Words

PORT: Final = 2379
_PUT: Final = {"key": "a2V5", "value": "dmFsdWU="}


def member(host: Host, members: list[Host]) -> Words:
    client, peer = f"http://{host.address}:{PORT}", f"http://{host.address}:2380"
    peers = ",".join(f"{each.name}=http://{each.address}:2380" for each in members)
    return [
        *("etcd", f"--name={host.name}", f"--data-dir={host.directory / 'etcd'}", "--pre-vote"),
        *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        f"--initial-cluster={peers}",
    ]


class Etcd(Cluster):
    driver = "etcd"

    def install(self) -> None:
        for host in self.hosts:
            host.boots_with(member(host, self.hosts))

    def settings(self, host: Host) -> dict[str, Any]:
        return {"url": f"http://{host.address}:{PORT}"}

    def is_up(self) -> bool:
        return all(ask(host, PORT, "POST /v3/kv/put", _PUT) for host in self.hosts)

    def leader(self) -> Host | None:
        for host in self.hosts:
            status = host.is_running and ask(host, PORT, "POST /v3/maintenance/status", {})
            if status and status.get("leader") == status["header"]["member_id"]:
                return host
        return None

    def clients(self) -> list[Callable[[int], bool | None]]:
        return [_Writer(host) for host in self.hosts]


class _Writer:
    """A failed write counts only if this writer's own member is running and serving.

    So the failures while that member is down, paused or starting again are left out.
    """

    def __init__(self, host: Host) -> None:
        self._host, self._served_in = host, host.era

    def __call__(self, number: int) -> bool | None:
        era = self._host.era
        if ask(self._host, PORT, "POST /v3/kv/put", _PUT):
            self._served_in = era
            return True
        return False if self._host.era == self._served_in and self._host.is_running else None
