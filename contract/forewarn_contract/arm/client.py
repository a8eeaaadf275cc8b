"""The SDK client that reaches Azure Resource Manager, and its errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential
    from azure.core.pipeline import PipelineRequest
    from azure.mgmt.compute import ComputeManagementClient

# By the Azure CLI's name for each cloud.
ARM_URLS: Final = {
    "AzureCloud": "https://management.azure.com",
    "AzureUSGovernment": "https://management.usgovcloudapi.net",
    "AzureChinaCloud": "https://management.chinacloudapi.cn",
}
# The Compute API version. The SDK's default is the newest, which sovereign clouds get months late.
# Protecting a Flexible set's VM needs 2023-09-01.
API_VERSION: Final = "2024-03-01"
CONNECT_TIMEOUT_S: Final = 5
READ_TIMEOUT_S: Final = 10
MAX_BACKOFF_S: Final = 8
# Between polls of a 202 that gives no Retry-After. Compute allows 15 a minute for one operation.
POLL_INTERVAL_S: Final = 5

_VERSION_IN_URL: Final = re.compile(r"(?<=[?&]api-version=)[^&]*")

# How Azure words the 400 that it gives for some deleted instances, in place of a 404.
_NOT_ACTIVE: Final = "not an active Virtual Machine Scale Set VM"
# Any other 404 may come from a proxy, or mean that the subscription is hidden from the caller.
_GONE: Final = {"NotFound", "ResourceNotFound", "ParentResourceNotFound", "ResourceGroupNotFound"}


class ArmFailure(Exception):
    """A call to ARM failed. `status` is None if no answer came."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def refused(self) -> bool:
        """Whether ARM certainly did not act on the call, and never will."""
        return self.status is not None and 400 <= self.status < 500 and self.status != 408


class Gone(ArmFailure):
    """What the call named does not exist."""


@contextmanager
def arm_failures() -> Iterator[None]:
    """Raise each error of the SDK as an ArmFailure."""
    from azure.core.exceptions import AzureError

    try:
        yield
    except AzureError as error:
        status = getattr(error, "status_code", None)
        detail = getattr(error, "error", None)
        message = str(getattr(detail, "message", None) or error.message).strip()
        missing = status == 404 and getattr(detail, "code", "") in _GONE
        kind = Gone if missing or _NOT_ACTIVE in message else ArmFailure
        raise kind(message, status) from error


def compute_client(
    url: str,
    credential: "TokenCredential",
    subscription: str,
    *,
    retries: int,
    timeout_s: float = READ_TIMEOUT_S,
    api_version: str = API_VERSION,
) -> "ComputeManagementClient":
    """A client for the ARM at `url`, which asks `credential` for tokens for that cloud.

    Each retry first sleeps for as long as a 429 says, which can be minutes. A caller that must
    answer promptly takes none, and gets the 429 as an `HttpResponseError`.
    """
    # A quarter of a second that commands and routes with no use for ARM should not pay.
    from azure.core.pipeline.policies import RetryPolicy, SansIOHTTPPolicy
    from azure.mgmt.compute import ComputeManagementClient

    class NoNewerVersion(SansIOHTTPPolicy[Any, Any]):
        """The client has no setting for its version. ARM's links echo ours, so they stay whole."""

        def on_request(self, request: "PipelineRequest[Any]") -> None:
            call = request.http_request
            if "/providers/microsoft.compute/" in urlsplit(call.url).path.lower():
                call.url = _VERSION_IN_URL.sub(lambda asked: min(asked[0], api_version), call.url)

    base_url = url.rstrip("/")
    parts = urlsplit(base_url)
    if parts.scheme != "https" or not parts.hostname or parts.path or parts.query:
        raise ValueError(f"{url!r} is not an ARM address such as {ARM_URLS['AzureCloud']}")
    return ComputeManagementClient(
        credential,
        subscription,
        base_url,
        credential_scopes=[f"{base_url}/.default"],
        connection_timeout=min(CONNECT_TIMEOUT_S, timeout_s),
        read_timeout=timeout_s,
        polling_interval=POLL_INTERVAL_S,
        per_call_policies=[NoNewerVersion()],
        retry_policy=RetryPolicy(
            retry_total=retries, retry_status=retries, retry_backoff_max=MAX_BACKOFF_S
        ),
    )
