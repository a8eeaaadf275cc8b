"""The steps of `make deploy`: which failures pass with time, and the remedy for the rest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, TypeVar

from infra import entra
from release.tools import BuildError

T = TypeVar("T")

# Azure says that a new role takes up to ten minutes to arrive.
PATIENCE_S: Final = 15 * 60
RETRY_S: Final = 30


class Stopped(Exception):
    """The message says what failed, and ends with the remedy."""


@dataclass(frozen=True)
class Step:
    doing: str
    remedy: str
    # Better remedies, by words in the error. The first that matches wins.
    remedies: Mapping[str, str] = field(default_factory=dict)
    # Words in the errors that occur until a new identity or role takes effect. Such errors are
    # retried.
    passing: tuple[str, ...] = ()


def attempt(
    step: Step, work: Callable[[], T], sleep: Callable[[float], None], clock: Callable[[], float]
) -> T:
    print(f"{step.doing}...", flush=True)
    give_up_at = clock() + PATIENCE_S
    while True:
        try:
            return work()
        except (entra.AzError, BuildError) as error:
            text = str(error).strip()
        if clock() >= give_up_at or not any(sign in text for sign in step.passing):
            remedy = next((r for sign, r in step.remedies.items() if sign in text), step.remedy)
            raise Stopped(f"{step.doing} failed:\n{text}\n\n{remedy}")
        print(f"  New roles take minutes to take effect. Trying again in {RETRY_S} s.", flush=True)
        sleep(RETRY_S)


_OWNER: Final = "Ask for the Owner role on the subscription."
_OTHER_REGION: Final = (
    "An earlier deployment used another region. Set AZURE_LOCATION to that region. Or, to change "
    "region, first delete the old resource group, and remove the old deployment with "
    "`az deployment sub delete`."
)
_NETWORK: Final = (
    "If you set privateNetwork, deploy from a machine that can reach the private endpoints."
)

SIGN_IN: Final = Step(
    "Checking the sign-in", "Run `az login`.", {"not on PATH": "Install the Azure CLI."}
)
OPERATOR: Final = Step(
    "Looking you up in Entra", "Run `az login`, as a user or service principal of this tenant."
)
SETTINGS: Final = Step(
    "Choosing the region", "Run `az upgrade` and `az login`.", {"AuthorizationFailed": _OWNER}
)
BUILD: Final = Step("Building the app", "Check that pip reaches its package index.")
REGISTER: Final = Step(
    "Registering the app in Entra",
    "Ask for the Cloud Application Administrator role in Entra.",
    {entra.NAME_IS_TAKEN: entra.FREE_THE_NAME},
    passing=entra.NOT_REPLICATED,
)
TEMPLATE: Final = Step(
    "Deploying the template, which takes some minutes",
    "Fix the error above. The parameters are in infra/bicep/main.bicepparam.",
    {
        "RequestDisallowedByPolicy": "Comply with the Azure Policy named above, "
        "or ask for an exemption.",
        "AuthorizationFailed": _OWNER,
        "does not have permission": _OWNER,
        "RedundancyConfigurationNotAvailableInRegion": "The region has no zones. "
        "Set storageSku to 'Standard_LRS' in infra/bicep/main.bicepparam.",
        "InvalidDeploymentLocation": _OTHER_REGION,
        "InvalidResourceGroupLocation": _OTHER_REGION,
        "MissingSubscriptionRegistration": "Register the resource provider named above, "
        "with `az provider register`.",
        "DeploymentActive": "Wait for the deployment that is under way to end.",
        "Error BCP": "Fix infra/bicep/main.bicepparam, or run `az bicep upgrade`.",
    },
    passing=("PrincipalNotFound", "RoleDefinitionDoesNotExist"),
)
UPLOAD: Final = Step(
    "Uploading the app",
    _NETWORK,
    {
        "InaccessibleStorageException": "The app cannot reach its storage account. If a policy "
        "closed the account's public access, set privateNetwork in infra/bicep/main.bicepparam.",
        "appears to be unhealthy": "Read AppExceptions in the app's Application Insights.",
        "ongoing deployment": "Wait for the upload that is under way to end.",
    },
    # The host needs its storage role to start, and to make the key that `az` checks it with.
    passing=("InaccessibleStorageException", "Failed to fetch host key", "appears to be unhealthy"),
)
ANSWER: Final = Step(
    "Waiting for the control plane to answer you",
    "If the control plane refused you, run `az login` for a token that has your new role. "
    f"If it did not answer, read AppExceptions in its Application Insights. {_NETWORK}",
    # Retry on any of `forewarn`'s own errors: the app may still be starting, and its role or the
    # operator's may not have taken effect.
    passing=("Error: ",),
)
SECRETS: Final = Step(
    "Resolving the Key Vault references",
    "Forewarn is running, but alert routes may lack their secrets for a day. In the portal, "
    "choose Pull reference values under the app's Environment variables.",
)
CONTEXT: Final = Step(
    "Saving the context",
    "Forewarn is running, but the command line has not saved its address. Until that is fixed, "
    "run the `export` line above.",
)
