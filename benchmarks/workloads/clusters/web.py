"""nginx behind HAProxy, with keep-alive on both sides and no retries."""

import socket
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Final

from benchmarks.workloads.cluster import Cluster, ask
from benchmarks.workloads.hosts import Host

FRONT_PORT: Final = 80
CLIENTS: Final = 6
TRAFFIC_WAIT_S: Final = 2
LIMIT_S: Final = 2
_NGINX: Final = """
load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;
daemon off; pid /run/nginx.pid; error_log stderr; user root;
events {{}}
http {{
    access_log off;
    server {{
        listen {address}:{port};
        location = /healthz {{ if (-f {flag_file}) {{ return 503; }} return 200 true; }}
        location = /work {{ echo_sleep 0.1; echo true; }}
        location / {{ return 200 true; }}
    }}
}}
"""
# Like Azure's HTTP probe, one bad answer marks a backend down, and one good answer up.
_HAPROXY: Final = """
defaults
    mode http
    retries 0
    http-reuse safe
    timeout connect 5s
    timeout client 30s
    timeout server 30s
    timeout check 1s
listen web
    bind {address}:{port}
    balance roundrobin
    option httpchk GET /healthz
    default-server check inter 500ms fall 1 rise 1
"""


class Web(Cluster):
    driver = "web"
    policy = "max_unavailable = 1"

    def install(self) -> None:
        for host in self.hosts:
            host.own("/var/lib/nginx")
            facts = {"address": host.address, "port": port(host), "flag_file": flag_file(host)}
            config = host.write("nginx.conf", _NGINX.format(**facts))
            host.boots_with(["/usr/sbin/nginx", "-e", "stderr", "-c", config])
        self.front = self.outsider()
        servers = "".join(f"    server {h.name} {h.address}:{port(h)}\n" for h in self.hosts)
        head = _HAPROXY.format(address=self.front.address, port=FRONT_PORT)
        config = self.front.write("haproxy.cfg", head + servers)
        self.front.boots_with(["/usr/sbin/haproxy", "-db", "-f", config])
        self.front.start()

    def settings(self, host: Host) -> dict[str, Any]:
        return {"url": f"http://{host.address}:{port(host)}", "limit_s": LIMIT_S}

    def agent_config(self, host: Host) -> dict[str, Any]:
        traffic = {"flag_file": flag_file(host), "wait_s": TRAFFIC_WAIT_S}
        return {**super().agent_config(host), "traffic": traffic}

    def is_up(self) -> bool:
        backends = all(ask(host, port(host), "GET /healthz") for host in self.hosts)
        return backends and bool(ask(self.front, FRONT_PORT, "GET /"))

    def prepare(self) -> None:
        """Each backend also has a client that stays connected and says nothing more."""
        for host in self.hosts:
            idle = self.stack.enter_context(socket.create_connection((host.address, port(host))))
            idle.sendall(b"GET / HTTP/1.1\r\nHost: web\r\n\r\n")

    def clients(self) -> list[Callable[[int], bool | None]]:
        return [self._client() for _ in range(CLIENTS)]

    def _client(self) -> Callable[[int], bool]:
        connection = HTTPConnection(self.front.address, FRONT_PORT, timeout=30)
        self.stack.callback(connection.close)

        def request(number: int) -> bool:
            with suppress(OSError, HTTPException):
                connection.request("GET", "/work")
                if connection.getresponse().read() == b"true\n":
                    return True
            connection.close()
            return False

        return request


def port(host: Host) -> int:
    """The hosts share one table of connections, so each needs a port of its own."""
    return 8080 + host.index


def flag_file(host: Host) -> Path:
    return host.directory / "drained"
