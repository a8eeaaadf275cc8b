"""Azure's Instance Metadata Service. `http.client` uses no proxy and follows no redirect."""

import re
import threading
import time
from collections import deque
from contextlib import closing
from http.client import OK, HTTPConnection
from typing import Any, Final
from urllib.parse import urlencode, urlsplit

from forewarn_agent.adapters.web import NoReply, exchange
from forewarn_agent.errors import CallFailed
from forewarn_agent.lifecycle import SendApproval, parse_feed
from forewarn_agent.lifecycle.codec import clean_text, encode, load_json
from forewarn_protocol.limits import MAX_ARM_ID_CHARS, MAX_GROUP_TAG_CHARS, MAX_NAME_CHARS, MAX_TIME
from forewarn_protocol.sync import GROUP_TAG, MAX_ADDRESSES, VmFacts

EVENTS_PATH: Final = "/metadata/scheduledevents?api-version=2020-07-01"
INSTANCE_PATH: Final = "/metadata/instance?api-version=2021-03-01"
TOKEN_PATH: Final = "/metadata/identity/oauth2/token?api-version=2018-02-01"

REPLY_TIMEOUT_S: Final = 5.0
TOKEN_TIMEOUT_S: Final = 10.0
# The first request switches the feed on, which can take two minutes.
FIRST_REPLY_TIMEOUT_S: Final = 130.0
# IMDS allows a VM five requests a second. Polls use at most three of them and never wait, so all
# other calls share two.
MAX_OTHER_CALLS: Final = 2
RATE_WINDOW_S: Final = 1.05
TOKEN_RENEWAL_S: Final = 300.0

_HEADERS: Final = {"Metadata": "true"}

# Worked out once, so that the VM's facts do not change with each look at the clocks.
_BOOTED_AT: Final = min(max(round(time.time() - time.monotonic()), 0), MAX_TIME)


class Imds:
    def __init__(self, url: str, *, paced: bool = True) -> None:
        self._window_s = RATE_WINDOW_S if paced else 0
        self._address = urlsplit(url).netloc
        self._feed_connection = HTTPConnection(self._address)
        self._recent_calls = deque([float("-inf")] * MAX_OTHER_CALLS, MAX_OTHER_CALLS)
        self._rate_lock = threading.Lock()

    def poll(self, timeout_s: float) -> bytes:
        """The Scheduled Events document, over one kept connection. For one thread only."""
        return _exchange(self._feed_connection, EVENTS_PATH, timeout_s)

    def approve(self, order: SendApproval) -> bool:
        """False if the event has changed, started or gone, and so nothing was sent."""
        body = encode({"StartRequests": [{"EventId": order.event_id}]})
        # Wait until the rate limit allows both calls, so that the POST follows the read at once.
        self._wait_for_room(calls=2)
        with closing(HTTPConnection(self._address)) as connection:
            if not order.holds_for(parse_feed(_exchange(connection, EVENTS_PATH, REPLY_TIMEOUT_S))):
                return False
            _exchange(connection, EVENTS_PATH, REPLY_TIMEOUT_S, body)
        return True

    def identity(self) -> VmFacts:
        return _read_identity(_read_object(self._call(INSTANCE_PATH)))

    def token(self, audience: str, client_id: str) -> tuple[str, float]:
        """A managed-identity token, and when it expires."""
        query = {"resource": audience} | ({"client_id": client_id} if client_id else {})
        reply = _read_object(self._call(f"{TOKEN_PATH}&{urlencode(query)}", TOKEN_TIMEOUT_S))
        token, expires_on = reply.get("access_token"), str(reply.get("expires_on"))
        # Checked here, since a library that refused the header would quote it.
        is_token = isinstance(token, str) and re.fullmatch("[!-~]+", token)
        if not is_token or not re.fullmatch("[0-9]{1,12}", expires_on):
            raise CallFailed("IMDS sent no usable token")
        return str(token), float(expires_on)

    def _call(self, path: str, timeout_s: float = REPLY_TIMEOUT_S) -> bytes:
        self._wait_for_room(calls=1)
        with closing(HTTPConnection(self._address)) as connection:
            return _exchange(connection, path, timeout_s)

    def _wait_for_room(self, calls: int) -> None:
        with self._rate_lock:
            time.sleep(max(0, self._recent_calls[calls - 1] + self._window_s - time.monotonic()))
            self._recent_calls.extend([time.monotonic()] * calls)


class Tokens:
    """The VM's token for the control plane, fetched again shortly before it expires."""

    def __init__(self, imds: Imds, audience: str, client_id: str) -> None:
        self._imds, self._audience, self._client_id = imds, audience, client_id
        self._held = ("", 0.0)

    def get(self) -> str:
        token, expires_on = self._held
        if time.time() < expires_on - TOKEN_RENEWAL_S:
            return token
        try:
            token, _ = self._held = self._imds.token(self._audience, self._client_id)
        except CallFailed as failure:
            if time.time() >= expires_on:
                raise CallFailed(f"no token: {failure}", reason=failure.reason) from None
        return token

    def forget(self) -> None:
        self._held = ("", 0.0)


def _exchange(
    connection: HTTPConnection, path: str, timeout_s: float, body: bytes | None = None
) -> bytes:
    try:
        status, content = exchange(connection, path, _HEADERS, timeout_s, body)
    except NoReply as fault:
        raise CallFailed(f"IMDS did not answer ({fault})") from None
    if status != OK:
        code = _error_code(content)
        raise CallFailed(f"IMDS answered {status}" + (f" ({code})" if code else ""), status, code)
    return content


def _error_code(content: bytes) -> str:
    try:
        return _text(_read_object(content), "error")
    except CallFailed:
        return ""


def _read_object(content: bytes) -> dict[str, Any]:
    try:
        document = load_json(content)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise CallFailed("IMDS sent something other than a JSON object")
    return document


def _text(document: object, key: str, max_chars: int = MAX_NAME_CHARS) -> str:
    value = document.get(key) if isinstance(document, dict) else None
    return clean_text(value, max_chars) if isinstance(value, str) else ""


def _part(document: object, key: str) -> dict[str, Any]:
    value = document.get(key) if isinstance(document, dict) else None
    return value if isinstance(value, dict) else {}


def _entries(document: dict[str, Any], key: str) -> list[object]:
    value = document.get(key)
    return value if isinstance(value, list) else []


def _read_addresses(network: dict[str, Any]) -> tuple[str, ...]:
    addresses = (
        _text(entry, "privateIpAddress")
        for interface in _entries(network, "interface")
        for family in ("ipv4", "ipv6")
        for entry in _entries(_part(interface, family), "ipAddress")
    )
    return tuple(filter(None, addresses))[:MAX_ADDRESSES]


def _read_identity(instance: dict[str, Any]) -> VmFacts:
    compute = _part(instance, "compute")
    required = ("vmId", "name", "resourceGroupName", "resourceId")
    if missing := [key for key in required if not _text(compute, key)]:
        raise CallFailed(f"IMDS did not give this VM's {', '.join(missing)}")
    resource_id = _text(compute, "resourceId", MAX_ARM_ID_CHARS)
    # IMDS names only a Flexible set. A Uniform one is the parent in the VM's own id.
    uniform = re.fullmatch(
        "(.+/virtualMachineScaleSets/[^/]+)/virtualMachines/[^/]+", resource_id, re.IGNORECASE
    )
    flexible = _text(compute.get("virtualMachineScaleSet"), "id", MAX_ARM_ID_CHARS)
    group_tags = [
        _text(tag, "value", MAX_GROUP_TAG_CHARS)
        for tag in _entries(compute, "tagsList")
        if _text(tag, "name").lower() == GROUP_TAG
    ]
    return VmFacts(
        vm_id=_text(compute, "vmId"),
        name=_text(compute, "name"),
        resource_group=_text(compute, "resourceGroupName"),
        resource_id=resource_id,
        subscription_id=_text(compute, "subscriptionId"),
        scale_set_id=uniform[1] if uniform else flexible,
        group_tag=group_tags[0] if group_tags else "",
        zone=_text(compute, "zone"),
        fault_domain=_text(compute, "platformFaultDomain"),
        spot=_text(compute, "priority").lower() in ("spot", "low"),
        host_name=_text(compute.get("osProfile"), "computerName"),
        addresses=_read_addresses(_part(instance, "network")),
        booted_at=_BOOTED_AT,
    )
