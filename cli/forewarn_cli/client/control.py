"""Calls to the control plane."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Final, TypeVar
from urllib.parse import SplitResult, urlsplit

import requests

from forewarn_cli.client.signin import OperatorCredential
from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.options import LOCAL_PORT
from forewarn_protocol import __version__
from forewarn_protocol.hosts import is_loopback

T = TypeVar("T")
Query = Mapping[str, str | int | None]

API_ROOT: Final = "/api/v1/"
CONNECT_TIMEOUT_S: Final = 10
# Allows for a Function app's cold start.
READ_TIMEOUT_S: Final = 90
_USAGE_STATUSES: Final = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
_SIGN_IN_REMEDIES: Final = {
    "wrong_audience": "Give that as --audience.",
    "token_not_yet_valid": "Check this machine's clock.",
    "no_token": "Use its https address, with --audience.",
}


class Unreachable(Failure):
    """No answer came, or the control plane is down for now. Calling again may work."""


class Refused(Failure):
    """The control plane understood, and said no."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Unreadable(Failure):
    def __init__(self) -> None:
        super().__init__(
            f"This command ({__version__}) cannot read the answer. "
            "Check --url, and install the version that the control plane runs."
        )


class ControlClient:
    """Made from `--url` and `--audience`. Threads may share one. It raises only `Failure`."""

    def __init__(
        self, url: str | None, audience: str | None, credential: OperatorCredential | None = None
    ) -> None:
        address = _address(url)
        self.url = address.geturl().rstrip("/")
        self._credential = credential or OperatorCredential()
        self.audience = _audience(audience) if address.scheme == "https" else None
        self._scope = self.audience and f"{self.audience}/.default"
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"forewarn/{__version__}"
        # A proxy would carry a plain call off this machine.
        self._session.trust_env = self._scope is not None
        # Set as `auth`, since requests would let ~/.netrc replace a plain header.
        self._session.auth = self._sign

    def get(self, route: str, **query: str | int | None) -> Any:
        """The JSON at a route under /api/v1/. A query value of None is left out."""
        return self._document(self.send("GET", route, query))

    def post(self, route: str, body: Mapping[str, object]) -> Any:
        return self._document(self.send("POST", route, body=body))

    def send(
        self, method: str, route: str, query: Query | None = None, body: object = None
    ) -> requests.Response:
        """The answer as it came, whatever its status. A redirect is not followed."""
        try:
            response = self._session.request(
                method,
                self.url + API_ROOT + route,
                params=query,
                json=body,
                timeout=(CONNECT_TIMEOUT_S, READ_TIMEOUT_S),
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise Unreachable(self._no_answer(error, method)) from error
        except UnicodeEncodeError as error:
            raise UsageError("An argument is not valid text. Type it again, in UTF-8.") from error
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            self._credential.forget()
        return response

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._scope:
            token = self._credential.get_token(self._scope).token
            request.headers["Authorization"] = f"Bearer {token}"
        return request

    def _no_answer(self, error: requests.RequestException, method: str) -> str:
        if isinstance(error, requests.exceptions.SSLError):
            return (
                f"No trusted TLS connection could be made to {self.url}. Check --url, "
                "or set REQUESTS_CA_BUNDLE if your network has its own certificate authority."
            )
        if isinstance(error, requests.exceptions.ProxyError):
            return f"The proxy could not reach {self.url}. Check HTTPS_PROXY and NO_PROXY."
        if _never_connected(error):
            check = "your network" if self._scope else "that `forewarn serve` is running"
            return f"Nothing answers at {self.url}. Check the address, and {check}."
        if method == "GET":
            return f"The control plane at {self.url} did not finish its answer. Try again."
        return (
            f"The control plane at {self.url} did not finish its answer, but may have acted. "
            "Look at `forewarn history --since 5m` before you try again."
        )

    def _document(self, response: requests.Response) -> Any:
        try:
            document = response.json()
        except (ValueError, RecursionError):
            raise self._stranger(response) from None
        if response.status_code == HTTPStatus.OK:
            return document
        match document:
            case {"reason": str(reason), "message": str(message)}:
                raise self._refusal(response.status_code, reason, message)
        raise self._stranger(response)

    def _refusal(self, status: int, reason: str, message: str) -> Failure:
        if reason == "no_such_route":
            return Failure(
                f"{self.url} has no such route. Give --url with no path, "
                f"and check that the control plane is as new as this command ({__version__})."
            )
        if status in _USAGE_STATUSES:
            return UsageError(message)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return Unreachable(message)
        if status == HTTPStatus.UNAUTHORIZED:
            remedy = _SIGN_IN_REMEDIES.get(reason, "Run `az login`, then try again.")
            return Refused(reason, f"Your sign-in was refused. {message} {remedy}")
        return Refused(reason, message)

    def _stranger(self, response: requests.Response) -> Failure:
        """An answer from whatever stands in front of the control plane, or in its place."""
        status = response.status_code
        if response.is_redirect:
            return Failure(
                f"{self.url} answered with a redirect, which is not followed, to keep your "
                "sign-in safe. Give the control plane's own address as --url."
            )
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            return Unreachable(
                f"{self.url} answered with HTTP {status}. Try again; if it lasts, read its "
                "Function app's log."
            )
        return Failure(
            f"{self.url} answered with HTTP {status}, but not as Forewarn does. "
            "Check --url, and that the app is running and allows calls from your network."
        )


def parsed(kind: type[T], document: object) -> T:
    """An answer as the class that the control plane wrote it from."""
    # Slow to import, and `--json` does without.
    from pydantic import ValidationError

    from forewarn_contract.reading import read_answer

    try:
        return read_answer(kind, document)
    except ValidationError as error:
        raise Unreadable from error


def _never_connected(error: requests.RequestException) -> bool:
    # requests gives one class for a refused connection and a dropped one; urllib3's cause differs.
    return any(hasattr(cause, "reason") for cause in error.args)


def _address(url: str | None) -> SplitResult:
    if not url or not url.strip():
        raise UsageError(
            "Say where the control plane is, with --url or FOREWARN_URL, or `forewarn context`. "
            f"`forewarn serve` listens at http://127.0.0.1:{LOCAL_PORT}."
        )
    # Strict, so that no two parsers can disagree on the host. Never print the URL: it may hold a
    # password.
    shape = r"https?://(?:[-\w.]+|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?(?:/[-\w.]*)*"
    match = re.fullmatch(shape, url.strip(), re.IGNORECASE | re.ASCII)
    if not match or int(match["port"] or 0) >= 2**16:
        raise UsageError(
            "--url must look like https://NAME.azurewebsites.net or "
            f"http://127.0.0.1:{LOCAL_PORT}, with no query or user."
        )
    try:
        address = urlsplit(match[0])
    except ValueError as error:
        raise UsageError(f"--url is not an address: {error}.") from error
    if address.scheme == "http" and not is_loopback(address.hostname):
        raise UsageError(f"Plain http is only for loopback. Use --url https://{address.netloc}.")
    return address


def _audience(audience: str | None) -> str:
    resource = (audience or "").strip().removesuffix("/.default").rstrip("/")
    if not re.fullmatch(r"\w[-\w.:/]*", resource, re.ASCII):
        raise UsageError(
            "An https control plane needs --audience or FOREWARN_AUDIENCE: "
            "its app registration, as api://CLIENT_ID."
        )
    return resource
