"""Any web server, once `[traffic]` has taken its VM out of the load balancer."""

import socket
import ssl
import sys
from collections.abc import Mapping
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

from forewarn_agent.workloads.access import CALL_TIMEOUT_S, Http
from forewarn_agent.workloads.base import Driver, Failed, require, run, wait_for

# Time for the agent to report before the event starts.
MARGIN_S: Final = 2
DEFAULT_URL: Final = "http://127.0.0.1"
MAX_BODY_BYTES: Final = 1024 * 1024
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
            return f"Stopped waiting after {limit_s:.0f} s. Connections still open: {self._open()}."
        return "No connection is left open."

    def health(self) -> None:
        for probe in self.settings.get("probes", ()):
            ask_as_balancer(probe)
        if "probes" in self.settings and self.settings["url"] == DEFAULT_URL:
            return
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


def ask_as_balancer(probe: Mapping[str, Any]) -> None:
    """Azure's load balancer takes only 200 for healthy, and follows no redirect."""
    url, timeout_s = probe["url"], min(probe.get("timeout_s", CALL_TIMEOUT_S), CALL_TIMEOUT_S)
    parts = urlsplit(url)
    try:
        if parts.scheme == "tcp":
            socket.create_connection((parts.hostname, parts.port or 0), timeout_s).close()
            return
        with closing(_connection(parts.scheme, parts.netloc, timeout_s)) as connection:
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            connection.request("GET", target, headers={"Host": probe.get("host", parts.netloc)})
            reply = connection.getresponse()
            body = reply.read(MAX_BODY_BYTES).decode(errors="replace")
    except (OSError, HTTPException) as error:
        problem = error if isinstance(error, OSError) else type(error).__name__
        raise Failed(f"{url} does not answer: {problem}.") from None
    ranges = (str(each).split("-") for each in probe.get("statuses", [HTTPStatus.OK.value]))
    is_healthy = any(int(ends[0]) <= reply.status <= int(ends[-1]) for ends in ranges)
    require(is_healthy, f"{url} answered {reply.status}.")
    require(probe.get("body", "") in body, f"{url} answered without {probe.get('body')!r}.")


def _connection(scheme: str, place: str, timeout_s: float) -> HTTPConnection:
    if scheme == "http":
        return HTTPConnection(place, timeout=timeout_s)
    # A certificate never names loopback. The load balancer checks none either, and a probe sends
    # no secret.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return HTTPSConnection(place, timeout=timeout_s, context=context)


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
