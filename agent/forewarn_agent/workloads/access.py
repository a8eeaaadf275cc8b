"""Reaching a workload over the network, with TLS and credentials from files."""

import json
import socket
import ssl
from base64 import b64encode
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from http import HTTPStatus
from http.client import HTTP_PORT, HTTPS_PORT, HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

from forewarn_agent.tls import client_context
from forewarn_agent.workloads.base import Failed, quoted, require

CALL_TIMEOUT_S: Final = 5
# A peer that is paused accepts the connection and says nothing.
PEER_TIMEOUT_S: Final = 2
# For all of a cluster's peers, which are asked at once.
SURVEY_S: Final = 3
MAX_REPLY_BYTES: Final = 64 * 1024 * 1024


class BadStatus(Failed):
    """The server answered, and a driver may know what its status means."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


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
    ca, cert, key = files = [settings.get(key) for key in ("ca_file", "cert_file", "key_file")]
    try:
        return _context(ca, cert, key, tuple(Path(f).stat().st_mtime_ns for f in files if f))
    except OSError as error:
        raise Failed(f"ca_file, cert_file or key_file cannot be loaded: {error}.") from None


@lru_cache(maxsize=8)
def _context(
    ca_file: str | None, cert_file: str | None, key_file: str | None, _saved_at: tuple[int, ...]
) -> ssl.SSLContext:
    """Kept until a file changes, since loading the VM's authorities takes 20 ms."""
    context = client_context(ca_file)
    if cert_file:
        # With no password at all, OpenSSL would prompt for that of an encrypted key.
        context.load_cert_chain(cert_file, key_file, password="")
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


def remedy(error: Exception, *, is_secure: bool) -> str:
    """What to try after a connection has failed in this way."""
    if isinstance(error, ConnectionRefusedError):
        return " Start the server, or set the URL to where it listens."
    if isinstance(error, ssl.SSLCertVerificationError):
        return " Set ca_file, and use a name or address that the certificate has."
    if isinstance(error, ssl.SSLError) and "WRONG_VERSION" in str(error):
        return " The server does not use TLS, so correct the URL's scheme."
    if isinstance(error, (ssl.SSLError, ConnectionResetError, HTTPException)):
        if is_secure:
            return " If the server wants a client certificate, set cert_file and key_file."
        return " If the server uses TLS, correct the URL's scheme and set ca_file."
    return ""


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
        if status != HTTPStatus.OK:
            raise BadStatus(f"{self.url} answered {status}: {quoted(content)}", status)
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
            advice = remedy(error, is_secure=bool(self._tls))
            raise Failed(f"{self.url} does not answer: {problem}.{advice}") from None
