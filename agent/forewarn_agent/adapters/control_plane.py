"""Calls to the control plane."""

import base64
import os
import ssl
import time
from collections import deque
from functools import cached_property
from http import HTTPStatus
from http.client import HTTPConnection, HTTPSConnection
from typing import Any, Final
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from forewarn_agent.adapters.imds import Imds, Tokens
from forewarn_agent.adapters.web import NoReply, Reply, exchange
from forewarn_agent.config.loading import Config
from forewarn_agent.errors import CallFailed
from forewarn_agent.lifecycle.codec import clean_text, decode, encode, load_json
from forewarn_agent.tls import client_context
from forewarn_protocol import __version__
from forewarn_protocol.hosts import is_loopback
from forewarn_protocol.sync import SYNC_PATH, SyncAnswer, SyncRequest

REPLY_TIMEOUT_S: Final = 15.0
MAX_MESSAGE_CHARS: Final = 500
# Azure's NAT forgets an idle connection without a word, and a call on it would hang.
MAX_IDLE_S: Final = 120.0


class ControlLink:
    def __init__(self, config: Config, imds: Imds) -> None:
        config.require_control_plane()
        self._url = urlsplit(config.control_url.rstrip("/"))
        self.tokens = (
            Tokens(imds, config.audience, config.identity_client_id) if config.sends_token else None
        )
        # Connections that no thread is using, each with the time of its last call.
        self._idle: deque[tuple[HTTPConnection, float]] = deque()

    def sync(self, request: SyncRequest) -> SyncAnswer:
        try:
            answer = decode(SyncAnswer, self.post(SYNC_PATH, request))
        except ValueError as error:
            raise CallFailed(f"the control plane's answer is unreadable: {error}") from None
        if answer.mark != request.mark:
            raise CallFailed("the control plane's answer was for a different request")
        return answer

    def health(self) -> None:
        self._call("/api/health", {}, REPLY_TIMEOUT_S, None)

    def post(self, path: str, body: object, timeout_s: float = REPLY_TIMEOUT_S) -> Any:
        """Send JSON, which may hold dataclasses, as this VM. Raises `CallFailed`."""
        headers = {"Authorization": f"Bearer {self.tokens.get()}"} if self.tokens else {}
        try:
            return self._call(path, headers, timeout_s, encode(body))
        except CallFailed as failure:
            if self.tokens and failure.status == HTTPStatus.UNAUTHORIZED:
                self.tokens.forget()
            raise

    def _call(
        self, path: str, headers: dict[str, str], timeout_s: float, body: bytes | None
    ) -> Any:
        headers = {**headers, "User-Agent": f"forewarn-agent/{__version__}"}
        connection = self._take_connection()
        try:
            reply = exchange(connection, self._url.path + path, headers, timeout_s, body)
        except NoReply as fault:
            reason = "tls" if fault.is_tls else ""
            raise CallFailed(f"the control plane did not answer ({fault})", reason=reason) from None
        self._idle.append((connection, time.monotonic()))
        return _read(reply)

    def _take_connection(self) -> HTTPConnection:
        try:
            connection, used_at = self._idle.pop()
        except IndexError:
            return self._new_connection()
        if time.monotonic() - used_at > MAX_IDLE_S:
            connection.close()
        return connection

    def _new_connection(self) -> HTTPConnection:
        url = self._url
        if url.scheme == "http":
            return HTTPConnection(url.netloc)
        try:
            proxy = _proxy_for(url)
            if proxy is None:
                return HTTPSConnection(url.netloc, context=self._tls)
            connection = HTTPSConnection(proxy.hostname or "", proxy.port or 80, context=self._tls)
        except ValueError:
            raise CallFailed("https_proxy is not a URL") from None
        connection.set_tunnel(url.hostname or "", url.port or 443, _proxy_headers(proxy))
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """The system's roots, or the bundle that the Azure CLI and SDKs would be given."""
        try:
            return client_context(os.environ.get("REQUESTS_CA_BUNDLE") or None)
        except OSError as error:
            raise CallFailed(f"REQUESTS_CA_BUNDLE cannot be read: {error}", reason="tls") from None


def _proxy_for(url: SplitResult) -> SplitResult | None:
    proxy = getproxies().get("https")
    if not proxy or is_loopback(url.hostname) or proxy_bypass(url.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def _read(reply: Reply) -> Any:
    status = reply.status
    try:
        document = load_json(reply.content)
    except ValueError:
        document = None
    if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
        if document is None:
            raise CallFailed(f"the control plane answered {status}, but not with JSON", status)
        return document
    refusal = document if isinstance(document, dict) else {}
    said = clean_text(str(refusal.get("message", "")), MAX_MESSAGE_CHARS)
    message = f"the control plane answered {status}" + (f": {said}" if said else "")
    raise CallFailed(message, status, str(refusal.get("reason", "")))
