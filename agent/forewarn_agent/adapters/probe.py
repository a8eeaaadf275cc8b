"""`GET /healthz` for the load balancer. One thread, which no slow caller can hold up."""

import ipaddress
import selectors
import socket
import threading
import time
from contextlib import suppress
from typing import Final

from forewarn_agent.config.loading import TrafficConfig
from forewarn_agent.errors import Failure
from forewarn_agent.system import system

MAX_CONNECTIONS: Final = 128
MAX_REQUEST_BYTES: Final = 8192
# systemd takes a moment to let go of a socket that it held.
BIND_ATTEMPTS: Final = 20
BIND_WAIT_S: Final = 0.05
ASK_TIMEOUT_S: Final = 5.0

# `answers_on` recognises an agent of any version by these exact bytes.
_NOT_FOUND: Final = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_HEAD: Final = (
    b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n"
    b"Connection: close\r\n\r\n"
)
# A load balancer reads the status. Azure's Application Health extension also needs this body.
_HEALTHY: Final = b"200 OK", b'{"ApplicationHealthState": "Healthy"}'
_UNHEALTHY: Final = b"503 Service Unavailable", b'{"ApplicationHealthState": "Unhealthy"}'


def bind(address: str, port: int) -> socket.socket:
    is_v6 = ipaddress.ip_address(address).version == 6
    family = socket.AF_INET6 if is_v6 else socket.AF_INET
    return socket.create_server((address, port), family=family, dualstack_ipv6=is_v6)


def answers_on(address: str, port: int) -> bool:
    """Whether what listens there, on this VM, is an agent's probe."""
    host = "127.0.0.1" if ipaddress.ip_address(address).is_unspecified else address
    with suppress(OSError), socket.create_connection((host, port), ASK_TIMEOUT_S) as connection:
        connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
        return connection.recv(MAX_REQUEST_BYTES) == _NOT_FOUND
    return False


def listener_for(
    traffic: TrafficConfig | None, supervisor: "system.Supervisor"
) -> socket.socket | None:
    """The socket that the last run listened on, if the config still asks for it, or a new one."""
    port = traffic.probe_port if traffic else None
    if held := supervisor.held_socket():
        wanted = (str(ipaddress.ip_address(traffic.probe_bind)), port) if traffic else None
        if held.getsockname()[:2] == wanted:
            return held
        held.close()
        supervisor.drop_socket()
    if traffic is None or port is None:
        return None
    for _ in range(BIND_ATTEMPTS):
        try:
            listener = bind(traffic.probe_bind, port)
        except OSError as error:
            problem = error.strerror
            time.sleep(BIND_WAIT_S)
        else:
            supervisor.hold_socket(listener)
            return listener
    raise Failure(f"The probe cannot listen on port {port}: {problem}.")


class Probe:
    def __init__(self, listener: socket.socket, ok: bool) -> None:
        self.ok = ok
        self._listener = listener
        # Oldest first, each with as much of its request as has come.
        self._requests: dict[socket.socket, bytes] = {}
        self._selector = selectors.DefaultSelector()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ, listener)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            for key, _ in self._selector.select():
                if key.data is self._listener:
                    self._accept()
                elif key.data in self._requests:
                    self._read(key.data)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        if len(self._requests) >= MAX_CONNECTIONS:
            self._close(next(iter(self._requests)))
        connection.setblocking(False)
        self._requests[connection] = b""
        self._selector.register(connection, selectors.EVENT_READ, connection)

    def _read(self, connection: socket.socket) -> None:
        with suppress(OSError):
            chunk = connection.recv(MAX_REQUEST_BYTES)
            request = self._requests[connection] = self._requests[connection] + chunk
            if request.endswith((b"\r\n\r\n", b"\n\n")):
                connection.send(self._reply(request))
            elif chunk and len(request) < MAX_REQUEST_BYTES:
                return
        self._close(connection)

    def _close(self, connection: socket.socket) -> None:
        del self._requests[connection]
        self._selector.unregister(connection)
        connection.close()

    def _reply(self, request: bytes) -> bytes:
        target = b"".join(request.split()[1:2]).partition(b"?")[0]
        if target != b"/healthz":
            return _NOT_FOUND
        status, body = _HEALTHY if self.ok else _UNHEALTHY
        return _HEAD % (status, len(body)) + (b"" if request.startswith(b"HEAD ") else body)
