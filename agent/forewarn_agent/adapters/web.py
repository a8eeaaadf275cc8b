"""One HTTP exchange on a kept connection, with a bounded reply and no redirect.

This is `http.client` because `requests` would add a third to the idle agent's memory.
"""

import ssl
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException
from typing import Final, NamedTuple

CONNECT_TIMEOUT_S: Final = 5.0
MAX_REPLY_BYTES: Final = 1024 * 1024


class Reply(NamedTuple):
    status: int
    content: bytes


class NoReply(Exception):
    def __init__(self, problem: str, *, is_tls: bool = False) -> None:
        super().__init__(problem)
        self.is_tls = is_tls


def exchange(
    connection: HTTPConnection,
    path: str,
    headers: Mapping[str, str],
    timeout_s: float,
    body: bytes | None = None,
) -> Reply:
    """GET, or POST a JSON `body`. The request must be one that is safe to repeat."""
    if body is not None:
        headers = {**headers, "Content-Type": "application/json"}
    try:
        if connection.sock is not None:
            try:
                return _attempt(connection, path, headers, timeout_s, body)
            except (ConnectionError, ssl.SSLEOFError):
                # The server had closed the idle connection, which says nothing of its health.
                connection.close()
        connection.timeout = CONNECT_TIMEOUT_S
        connection.connect()
        return _attempt(connection, path, headers, timeout_s, body)
    except (OSError, HTTPException, ValueError) as error:
        connection.close()
        # The other errors quote the reply, which could hold a token.
        problem = str(error) if isinstance(error, OSError) else type(error).__name__
        raise NoReply(problem, is_tls=isinstance(error, ssl.SSLError)) from None


def _attempt(
    connection: HTTPConnection,
    path: str,
    headers: Mapping[str, str],
    timeout_s: float,
    body: bytes | None,
) -> Reply:
    connection.sock.settimeout(timeout_s)
    connection.request("GET" if body is None else "POST", path, body, headers)
    with connection.getresponse() as response:
        content = response.read(MAX_REPLY_BYTES + 1)
    if len(content) > MAX_REPLY_BYTES:
        connection.close()
        raise NoReply(f"the reply is larger than {MAX_REPLY_BYTES // 1024} KiB")
    return Reply(response.status, content)
