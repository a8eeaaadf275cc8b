"""OpenSearch. It waits 2 s for a missing node, not the usual 60, since reboots here are short."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

from benchmarks.workloads import rig
from benchmarks.workloads.cluster import Cluster, Tally, ask
from benchmarks.workloads.hosts import Host, Words, as_user
from release import tools

VERSION: Final = "2.19.1"
PORT: Final = 9200
SLOW_CALL_S: Final = 30
_PACKAGE: Final = tools.TOOLS / f"opensearch-{VERSION}"
_INDEX: Final = {
    "number_of_shards": 3,
    "number_of_replicas": 1,
    "unassigned.node_left.delayed_timeout": "2s",
}
# Quick to start, rather than quick to run.
_JAVA: Final = (
    "-Xms256m -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xshare:auto -Xverify:none"
)


def _fetch(folder: Path) -> None:
    """Installs the package by URL, since it depends on a JDK that conda-forge lacks for Arm."""
    found = tools.run(
        "micromamba", "search", "-c", "conda-forge", "--json", f"opensearch={VERSION}"
    )
    url = json.loads(found)["result"]["pkgs"][0]["url"]
    tools.run("micromamba", "create", "-q", "-y", "-p", folder, url)


class OpenSearch(Cluster):
    driver = "opensearch"
    every_s = 0.25

    @classmethod
    def download(cls) -> None:
        tools.once(_PACKAGE, _fetch)

    def install(self) -> None:
        source = next(_PACKAGE.glob("**/lib/opensearch-core-*.jar")).parents[1]
        # A copy that its user can read, with no module but the one that serves HTTP.
        home = self.directory / "opensearch"
        for part in ("lib", "modules/transport-netty4"):
            shutil.copytree(source / part, home / part)
        for part in ("bin", "plugins"):
            (home / part).mkdir()
        self.java: dict[Host, Words] = {}
        for host in self.hosts:
            shutil.chown(host.directory, "nobody")
            (host.directory / "config").mkdir()
            shutil.chown(host.directory / "config", "nobody")
            host.write("config/opensearch.yml", json.dumps(self._config(host)))
            host.write("config/log4j2.properties", _LOGGING)
            places = (f"-Dopensearch.path.home={home}", f"-Djava.io.tmpdir={host.directory}")
            java = ["java", *_JAVA.split(), *places, "-Djava.security.manager=allow"]
            java += [f"-Dopensearch.path.conf={host.directory / 'config'}"]
            java += ["-Dlog4j2.disable.jmx=true", "-Dopensearch.distribution.type=tar"]
            main = ("-cp", f"{home}/lib/*", "org.opensearch.bootstrap.OpenSearch")
            self.java[host] = as_user("nobody", *java, *main)
            host.boots_with(self.java[host])
        self._homes: set[tuple[str, str]] = set()
        self._first_homes = 0
        self._red_samples = 0

    def _config(self, host: Host) -> dict[str, Any]:
        return {
            "network.host": host.address,
            "path.data": str(host.directory / "data"),
            "path.logs": str(host.directory / "logs"),
            "discovery.seed_hosts": [each.address for each in self.hosts],
            "cluster.initial_cluster_manager_nodes": [each.name for each in self.hosts],
            "node.name": host.name,
            "cluster.routing.allocation.disk.threshold_enabled": False,
            "bootstrap.system_call_filter": False,
        }

    def settings(self, host: Host) -> dict[str, Any]:
        return {"url": f"http://{host.address}:{PORT}"}

    def ask(self, request: str, body: object = None) -> Any:
        """Through the first node that answers."""
        answers = (ask(h, PORT, request, body, SLOW_CALL_S) for h in self.hosts if h.is_running)
        return next(filter(None, answers), None)

    def is_up(self) -> bool:
        health = self.ask("GET /_cluster/health?timeout=1s&cluster_manager_timeout=1s") or {}
        is_whole = health.get("number_of_nodes") == len(self.hosts)
        return is_whole and health["status"] == "green" and not health["relocating_shards"]

    def prepare(self) -> None:
        self.ask("PUT /writes", {"settings": _INDEX})
        rig.wait_until(self.is_up, "the index is green", every_s=0.5)
        self._look(0)
        self._first_homes = len(self._homes)

    def leader(self) -> Host | None:
        found = self.ask("GET /_cat/cluster_manager?format=json&local=true") or [{"node": ""}]
        return next((host for host in self.hosts if host.name == found[0]["node"]), None)

    def clients(self) -> list[Callable[[int], bool | None]]:
        return [lambda number: bool(self.ask(f"PUT /writes/_doc/{number}", {})), self._look]

    def harm(self) -> Tally:
        self.ask("POST /writes/_refresh")
        hits = self.ask("GET /writes/_search?size=10000&_source=false")["hits"]["hits"]
        return {
            "lost": len(set(self.acknowledged) - {int(hit["_id"]) for hit in hits}),
            "seen red": self._red_samples,
            "shards copied": len(self._homes) - self._first_homes,
        }

    def _look(self, number: int) -> None:
        state = self.ask("GET /_cluster/state/routing_table,blocks?local=true")
        if state is None:
            return
        shards = state["routing_table"]["indices"].get("writes", {}).get("shards", {})
        copies = [(shard, copy) for shard, each in shards.items() for copy in each]
        self._homes |= {(shard, copy["node"]) for shard, copy in copies if copy["node"]}
        idle = ("UNASSIGNED", "INITIALIZING")
        self._red_samples += any(copy["primary"] and copy["state"] in idle for _, copy in copies)


_LOGGING: Final = """
appender.console.type = Console
appender.console.name = console
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""
