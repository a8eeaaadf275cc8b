"""The operator's own Entra ID sign-in.

Never a managed identity: on a VM in Azure, that would put the VM's name in history and its rights
in the hands of whoever is logged in, and anywhere else the search for one only wastes time.
"""

import logging
import os
import re
import threading
import time
from typing import TYPE_CHECKING, Any, Final

from forewarn_cli.failures import Failure
from forewarn_cli.output import one_line

if TYPE_CHECKING:
    from azure.core.credentials import AccessToken, TokenCredential

# `az` is slow to start on a busy machine, and the SDK allows it only 10.
AZ_TIMEOUT_S: Final = 60
RENEW_BEFORE_EXPIRY_S: Final = 120
MAX_CAUSE_CHARS: Final = 300
_PIPELINE_REMEDY: Final = "Check the AZURE_* variables, or unset them to use `az login`."


class NotSignedIn(Failure):
    """There is no token, so the call was never sent."""


class OperatorCredential:
    """A credential for Azure's SDK clients. It keeps its tokens, and raises only `Failure`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tokens: dict[tuple[str, ...], AccessToken] = {}

    def get_token(self, *scopes: str, **_: Any) -> "AccessToken":
        with self._lock:
            token = self._tokens.get(scopes)
            if token is None or token.expires_on - time.time() < RENEW_BEFORE_EXPIRY_S:
                token = self._tokens[scopes] = _sign_in(scopes)
            return token

    def forget(self) -> None:
        """After a refusal, so that a long-running command picks up a new `az login`."""
        with self._lock:
            self._tokens.clear()


def _pipeline_credential() -> "TokenCredential | None":
    from azure.identity import EnvironmentCredential, WorkloadIdentityCredential

    if os.environ.get("AZURE_CLIENT_SECRET") or os.environ.get("AZURE_CLIENT_CERTIFICATE_PATH"):
        return EnvironmentCredential()
    if os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
        return WorkloadIdentityCredential()
    return None


def _sign_in(scopes: tuple[str, ...]) -> "AccessToken":
    from azure.core.exceptions import AzureError
    from azure.identity import AzureCliCredential, CredentialUnavailableError

    # The SDK would log the failure that is reported below.
    logging.getLogger("azure.identity").setLevel(logging.CRITICAL)
    try:
        if credential := _pipeline_credential():
            return credential.get_token(*scopes)
    except (AzureError, ValueError, OSError) as error:
        raise NotSignedIn(f"Could not sign in ({_cause(error)}). {_PIPELINE_REMEDY}") from error
    az: TokenCredential = AzureCliCredential(process_timeout=AZ_TIMEOUT_S)
    try:
        return az.get_token(*scopes)
    except (AzureError, ValueError) as error:
        if isinstance(error, CredentialUnavailableError) and "not found" in str(error):
            raise NotSignedIn(
                "Signing in needs the Azure CLI. Install it, then run `az login`."
            ) from error
        raise NotSignedIn(
            f"The Azure CLI could not sign you in ({_cause(error)}). {_az_remedy(error, scopes)}"
        ) from error


def _az_remedy(error: Exception, scopes: tuple[str, ...]) -> str:
    # Entra ID's code for an audience that the tenant does not have.
    if "AADSTS500011" in str(error):
        return "Check --audience, and the tenant in `az account show`."
    return f"Run `az login --scope {' '.join(scopes)}`."


def _cause(error: Exception) -> str:
    """The first sentence. Trace ids and links follow it."""
    said = one_line(str(error).strip().partition("\n")[0]).removeprefix("ERROR: ")
    return re.split(r"\.(?:\s|$)", said)[0][:MAX_CAUSE_CHARS]
