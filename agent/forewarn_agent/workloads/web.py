"""Any web server, once `[traffic]` has taken its VM out of the load balancer."""

import sys
from http import HTTPStatus
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from forewarn_agent.workloads.access import Http
from forewarn_agent.workloads.base import Driver, Failed, require, run, wait_for

# Time for the agent to report before the event starts.
MARGIN_S: Final = 2
USUAL_PORTS: Final = (80, 443)
# ESTABLISHED and CLOSE_WAIT, as the kernel's tables spell them.
_MAY_BE_ANSWERING: Final = ("01", "08")
_LISTENING: Final = "0A"


class Web(Driver):
    def drain(self) -> str:
        """An idle keep-alive connection looks like a slow request, so the limit is no failure."""
        limit_s = min(self.settings["limit_s"], self.patience_s)
        limit_s = max(0, min(limit_s, self.occasion.seconds_left - MARGIN_S))
        try:
            wait_for(lambda: require(not self._open(), "Connections are open."), limit_s)
        except Failed:
            return f"Went on after {limit_s:.0f} s. Connections still open: {self._open()}."
        return "No connection is left open."

    def health(self) -> None:
        status, _ = Http(self.settings["url"], self.settings).call("GET", "")
        is_serving = status < HTTPStatus.INTERNAL_SERVER_ERROR
        require(is_serving, f"{self.settings['url']} answered {status}.")

    def check(self) -> str:
        self.health()
        ports = ", ".join(map(str, sorted(self._ports())))
        return f"The server answers. Connections open on ports {ports}: {self._open()}."

    def _ports(self) -> set[int]:
        own = urlsplit(self.settings["url"]).port
        return set(self.settings.get("ports") or ([own] if own else USUAL_PORTS))

    def _open(self) -> int:
        if sys.platform == "win32":
            found = ports_in_netstat(run("netstat", "-ano"))
        else:
            tables = filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6")))
            found = [port for table in tables for port in ports_in_table(table.read_text())]
        return sum(map(self._ports().__contains__, found))


def ports_in_table(table: str) -> list[int]:
    """The local port of each connection, even a closed one whose answer has not all been sent."""
    ports = []
    for line in table.splitlines()[1:]:
        _, local, _, state, queues = line.split()[:5]
        unsent = int(queues.partition(":")[0], 16)
        if state in _MAY_BE_ANSWERING or (unsent and state != _LISTENING):
            ports.append(int(local.partition(":")[2], 16))
    return ports


def ports_in_netstat(output: str) -> list[int]:
    """Windows translates the states. A listener has no far port, and a closed socket no owner."""
    rows = (line.split() for line in output.splitlines())
    return [
        int(row[1].rpartition(":")[2])
        for row in rows
        if row[:1] == ["TCP"] and not row[2].endswith(":0") and row[-1] != "0"
    ]


DRIVER: Final = Web
