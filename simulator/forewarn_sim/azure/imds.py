"""The Instance Metadata Service over HTTP: one feed for a set, one loopback port for each VM."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from http import HTTPStatus
from typing import Any, Final, Self

from forewarn_sim.azure import compute, feed
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.feed import ApprovalAttempt, Feed, FeedEvent, Quirks, Transition
from forewarn_sim.azure.serving import LoopbackServer, Request, Response

MAX_REQUESTS_PER_S: Final = 5
MAX_TOKEN_REQUESTS_PER_S: Final = 20
MAX_LOGGED_REQUESTS: Final = 20_000
OLDEST_TOKEN_API_VERSION: Final = "2018-02-01"
# The whole instance document, which includes what `Route.COMPUTE` returns.
_WHOLE_INSTANCE: Final = "/metadata/instance"
_IDENTITY_SELECTORS: Final = ("client_id", "object_id", "msi_res_id")


class Route(Enum):
    EVENTS = ("GET", "/metadata/scheduledevents")
    APPROVE = ("POST", "/metadata/scheduledevents")
    COMPUTE = ("GET", "/metadata/instance/compute")
    TOKEN = ("GET", "/metadata/identity/oauth2/token")


@dataclass(frozen=True)
class Token:
    access_token: str
    expires_on: float


class TokenRefused(Exception):
    """Raised by an issuer with Azure's error code, such as `invalid_resource`."""


# Given the VM, the resource and the client id if one was named.
Issuer = Callable[[Vm, str, str | None], Token]


@dataclass(frozen=True)
class Served:
    # When the request arrived.
    time: float
    route: Route | None
    request: Request
    # None: the connection was dropped.
    response: Response | None


@dataclass
class _Fault:
    routes: tuple[Route, ...]
    response: Response | None
    times: float


class FakeImds:
    """A `Feed` on the wall clock. `on_transition` hears each change, in order, on one thread."""

    def __init__(
        self,
        quirks: Quirks | None = None,
        *,
        issuer: Issuer | None = None,
        rate_limit: bool = True,
        on_transition: Callable[[Transition], None] = lambda transition: None,
    ) -> None:
        self.issuer = issuer
        self.rate_limit = rate_limit
        self.transitions: list[Transition] = []
        self._feed = Feed(quirks)
        self._on_transition = on_transition
        self._changed = threading.Condition()
        self._endpoints: list[Endpoint] = []
        self._closed = False
        self._ticker = threading.Thread(target=self._tick, name="fake-imds", daemon=True)
        self._ticker.start()

    def add(self, vm: Vm) -> "Endpoint":
        self._endpoints.append(endpoint := Endpoint(self, vm))
        return endpoint

    def schedule(self, type: str, resources: Sequence[str], **details: Any) -> FeedEvent:
        with self._editing() as now:
            return self._feed.schedule(now, type, resources, **details)

    def change(self, event_id: str, **fields: Any) -> FeedEvent:
        with self._editing() as now:
            return self._feed.change(now, event_id, **fields)

    def start(self, event_id: str) -> None:
        with self._editing() as now:
            self._feed.start(now, event_id)

    def cancel(self, event_id: str) -> None:
        with self._editing() as now:
            self._feed.cancel(now, event_id)

    def finish(self, event_id: str) -> None:
        with self._editing() as now:
            self._feed.finish(now, event_id)

    def approve(self, vm: str, *event_ids: str) -> int:
        with self._editing() as now:
            return self._feed.approve(now, vm, *event_ids)

    def document(self, vm: str, api_version: str = feed.API_VERSIONS[0]) -> dict[str, Any]:
        with self._changed:
            return self._feed.document(time.time(), vm, api_version)

    @property
    def events(self) -> dict[str, FeedEvent]:
        with self._changed:
            return dict(self._feed.events)

    @property
    def approvals(self) -> list[ApprovalAttempt]:
        with self._changed:
            return list(self._feed.approvals)

    def close(self) -> None:
        with self._editing():
            self._closed = True
        self._ticker.join()
        for endpoint in self._endpoints:
            endpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _editing(self) -> Iterator[float]:
        with self._changed:
            self._changed.notify()
            yield time.time()

    def _tick(self) -> None:
        while not self._closed:
            with self._changed:
                transitions = self._feed.advance(time.time())
                if not transitions and not self._closed:
                    wait_s = self._feed.next_change() - time.time()
                    self._changed.wait(min(wait_s, threading.TIMEOUT_MAX))
            for transition in transitions:
                self._on_transition(transition)
                self.transitions.append(transition)


class Endpoint:
    """IMDS as one VM sees it."""

    def __init__(self, imds: FakeImds, vm: Vm) -> None:
        self.vm = vm
        self._imds = imds
        self._lock = threading.Lock()
        self._log: deque[Served] = deque(maxlen=MAX_LOGGED_REQUESTS)
        self._faults: list[_Fault] = []
        self._stalls: dict[Route, threading.Event] = {}
        self._recent: deque[float] = deque(maxlen=MAX_REQUESTS_PER_S)
        self._recent_tokens: deque[float] = deque(maxlen=MAX_TOKEN_REQUESTS_PER_S)
        self._server = LoopbackServer(self._serve)
        self.url = self._server.url

    def requests(self, route: Route | None = None) -> list[Served]:
        """The requests answered so far, oldest first."""
        with self._lock:
            return [served for served in self._log if route in (None, served.route)]

    def fail(
        self, *routes: Route, status: int = 500, body: bytes = b"", times: float = float("inf")
    ) -> None:
        """Give this reply on these routes, or on all, so many times or until `heal`."""
        with self._lock:
            self._faults.append(_Fault(routes or tuple(Route), Response(status, body), times))

    def drop(self, *routes: Route, times: float = float("inf")) -> None:
        """Close the connection with no reply."""
        with self._lock:
            self._faults.append(_Fault(routes or tuple(Route), None, times))

    def stall(self, route: Route = Route.EVENTS) -> None:
        """Delay replies until `heal`. Azure may delay its first reply for up to two minutes."""
        with self._lock:
            self._stalls.setdefault(route, threading.Event())

    def heal(self) -> None:
        with self._lock:
            self._faults.clear()
            while self._stalls:
                self._stalls.popitem()[1].set()

    def close(self) -> None:
        self._server.close()
        self.heal()

    def _serve(self, request: Request) -> Response | None:
        arrived = time.time()
        path = Route.COMPUTE.value[1] if request.path == _WHOLE_INSTANCE else request.path
        route = next((r for r in Route if r.value == (request.method, path)), None)
        with self._lock:
            throttled = self._throttled(route)
            fault = None if throttled else self._take_fault(route)
            stall = self._stalls.get(route) if route else None
        response: Response | None
        if throttled:
            response = _error(HTTPStatus.TOO_MANY_REQUESTS, "Too many requests")
        elif fault:
            response = fault.response
        else:
            if stall:
                stall.wait()
            response = _refusal(request, route) or self._answer(request, route)
        with self._lock:
            self._log.append(Served(arrived, route, request, response))
        return response

    def _throttled(self, route: Route | None) -> bool:
        recent = self._recent_tokens if route is Route.TOKEN else self._recent
        now = time.monotonic()
        if self._imds.rate_limit and len(recent) == recent.maxlen and now - recent[0] < 1:
            return True
        recent.append(now)
        return False

    def _take_fault(self, route: Route | None) -> _Fault | None:
        for fault in self._faults:
            if route in fault.routes and fault.times > 0:
                fault.times -= 1
                return fault
        return None

    def _answer(self, request: Request, route: Route | None) -> Response:
        version = request.param("api-version") or ""
        if route is Route.TOKEN:
            return self._token(request, version)
        known = compute.API_VERSIONS if route is Route.COMPUTE else feed.API_VERSIONS
        if version not in known:
            problem = "Bad request. api-version is invalid or was not specified in the request."
            refusal = {"error": problem, "newest-versions": known[:3]}
            return Response.json(refusal, HTTPStatus.BAD_REQUEST)
        if route is Route.COMPUTE:
            is_whole = request.path == _WHOLE_INSTANCE
            return Response.json((self.vm.instance if is_whole else self.vm.compute)(version))
        if route is Route.EVENTS:
            return Response.json(self._imds.document(self.vm.name, version))
        if not (event_ids := _start_requests(request.body)):
            return _error(HTTPStatus.BAD_REQUEST, "Bad request. The body is malformed.")
        return Response(self._imds.approve(self.vm.name, *event_ids))

    def _token(self, request: Request, version: str) -> Response:
        resource = request.param("resource")
        selectors = sum(name in request.query for name in _IDENTITY_SELECTORS)
        issuer = self._imds.issuer
        try:
            if version < OLDEST_TOKEN_API_VERSION or not resource or selectors > 1 or not issuer:
                raise TokenRefused("invalid_request")
            if resource.endswith("/.default"):
                raise TokenRefused("invalid_resource")
            token = issuer(self.vm, resource, request.param("client_id"))
        except TokenRefused as refused:
            refusal = {"error": str(refused), "error_description": "No token was issued."}
            return Response.json(refusal, HTTPStatus.BAD_REQUEST)
        now = time.time()
        reply = {
            "access_token": token.access_token,
            "refresh_token": "",
            "expires_in": str(int(token.expires_on - now)),
            "expires_on": str(int(token.expires_on)),
            "not_before": str(int(now)),
            "resource": resource,
            "token_type": "Bearer",
        }
        return Response.json(reply)


def _refusal(request: Request, route: Route | None) -> Response | None:
    if request.headers.get("Metadata") != "true":
        return _error(HTTPStatus.BAD_REQUEST, "Bad request. Required metadata header not specified")
    if "X-Forwarded-For" in request.headers:
        return _error(HTTPStatus.BAD_REQUEST, "Bad request. The request came through a proxy")
    if any(len(values) > 1 for values in request.query.values()):
        return _error(HTTPStatus.BAD_REQUEST, "Bad request. A query parameter is repeated")
    if route:
        return None
    if any(request.path == known.value[1] for known in Route):
        return _error(HTTPStatus.METHOD_NOT_ALLOWED, "Method not allowed")
    return _error(HTTPStatus.NOT_FOUND, "Not found")


def _start_requests(body: bytes) -> list[str]:
    """The ids in an approval. Empty if it is malformed."""
    try:
        event_ids = [entry["EventId"] for entry in json.loads(body)["StartRequests"]]
    except (ValueError, KeyError, TypeError):
        return []
    return event_ids if all(isinstance(event_id, str) for event_id in event_ids) else []


def _error(status: int, message: str) -> Response:
    return Response.json({"error": message}, status)
