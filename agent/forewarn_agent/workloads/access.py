"""Reaching a workload over the network, with TLS and credentials from files."""

import json
import socket
import ssl
from base64 import b64encode
from collections.abc import Mapping
from contextlib import closing
from http import HTTPStatus
from http.client import HTTP_PORT, HTTPS_PORT, HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

from forewarn_agent.workloads.base import Failed, quoted, require

CALL_TIMEOUT_S: Final = 5
# A peer that is paused accepts the connection and says nothing.
PEER_TIMEOUT_S: Final = 2
MAX_REPLY_BYTES: Final = 64 * 1024 * 1024


def secret(file: str) -> str:
    try:
        text = Path(file).read_text(encoding="utf-8-sig").rstrip("\n")
    except OSError as error:
        raise Failed(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Failed(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    require(text and text.isprintable(), f"{file} must hold the password alone, on one line.")
    return text


def tls(settings: Mapping[str, Any]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.get("ca_file"))
        if "cert_file" in settings:
            # With no password at all, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(settings["cert_file"], settings.get("key_file"), password="")
    except OSError as error:
        raise Failed(f"ca_file, cert_file or key_file cannot be loaded: {error}.") from None
    return context


def basic_authorization(settings: Mapping[str, Any]) -> str:
    if "password_file" not in settings:
        return ""
    pair = f"{settings['user']}:{secret(settings['password_file'])}"
    return f"Basic {b64encode(pair.encode()).decode()}"


def is_refused(url: str, usual_port: int = 0) -> bool:
    """Whether nothing listens there. A server that is slow or unreachable may still be working."""
    parts = urlsplit(url)
    port = parts.port or usual_port or (HTTPS_PORT if parts.scheme == "https" else HTTP_PORT)
    try:
        socket.create_connection((parts.hostname, port), CALL_TIMEOUT_S).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


class Http:
    """One server. It uses no proxy, and follows no redirect."""

    def __init__(
        self,
        url: str,
        settings: Mapping[str, Any],
        authorization: str = "",
        timeout_s: float = CALL_TIMEOUT_S,
    ) -> None:
        self.url = url
        self._parts = urlsplit(url)
        self._tls = tls(settings) if self._parts.scheme == "https" else None
        self._headers = {"Content-Type": "application/json"}
        if authorization:
            self._headers["Authorization"] = authorization
        self._timeout_s = timeout_s

    def ask(self, method: str, path: str, body: object = None, timeout_s: float = 0) -> Any:
        """The JSON of a good answer."""
        status, content = self.call(method, path, body, timeout_s)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise Failed(f"{self.url} answered {status}. Check user, password_file and cert_file.")
        require(status == HTTPStatus.OK, f"{self.url} answered {status}: {quoted(content)}")
        try:
            return json.loads(content)
        except ValueError:
            raise Failed(f"{self.url} did not answer in JSON. Check url.") from None

    def call(
        self, method: str, path: str, body: object = None, timeout_s: float = 0
    ) -> tuple[int, str]:
        place, timeout_s = self._parts.netloc, timeout_s or self._timeout_s
        connection = HTTPConnection(place, timeout=timeout_s)
        if self._tls:
            connection = HTTPSConnection(place, timeout=timeout_s, context=self._tls)
        target = self._parts.path.rstrip("/") + path if path else self._parts.path or "/"
        try:
            with closing(connection):
                content = None if body is None else json.dumps(body)
                connection.request(method, target, content, self._headers)
                reply = connection.getresponse()
                return reply.status, reply.read(MAX_REPLY_BYTES).decode(errors="replace")
        except (OSError, HTTPException) as error:
            problem = error if isinstance(error, OSError) else type(error).__name__
            raise Failed(f"{self.url} does not answer: {problem}.") from None
