#!/usr/bin/env python3
"""Create or repair the control plane's app registration, and print its client id.

Works on the Azure CLI's current subscription. Safe to run again: it removes nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]

AZURE_CLI_CLIENT_ID = "04b07795-8ddb-461a-bbee-02f9e1bf7b46"
# The ids need only be unique within one registration. Assignments refer to them: never change one.
SCOPE_ID = "5f0c3a51-6d0e-4f0b-9a57-0f1b7c2d8e40"
ROLES = {
    "Reader": ("b3e1d7a2-48c5-4c1e-8d36-7a90c4f25b11", "Sees status, history and policy."),
    "Operator": (
        "e84a62c9-1b7f-4d93-a5c0-3d6f8b1e7c22",
        "Sees everything, changes the policy, and acts on every group.",
    ),
}

# For a while after a write, another of Entra's replicas may deny that the object exists.
NOT_REPLICATED = (
    "Request_ResourceNotFound",
    "does not reference a valid application object",
    " does not exist ",
    # Entra's message really does lack the word "be".
    "service principal being created must in the local tenant",
    "cannot be found in the AppPermissions sets",
    "Permission being assigned was not found",
)
# Entra keeps a deleted registration for 30 days, and its name with it.
NAME_IS_TAKEN = "same value for property uniqueName"
FREE_THE_NAME = (
    "A deleted app registration still has the name that Forewarn needs. In Entra, open "
    "App registrations > Deleted applications. Restore that registration, or delete it permanently."
)
RETRY_WAITS_S = (1, 2, 4, 8, 15, 30)


class AzError(Exception):
    """The Azure CLI failed; the message is its own."""


def az(*arguments: str, environment: Mapping[str, str] | None = None) -> Any:
    try:
        done = subprocess.run(
            ["az", *arguments, "--output", "json"],
            env={**os.environ, **(environment or {})},
            # If `az` asked a question, it would wait unseen, since its output is captured.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    except FileNotFoundError:
        raise AzError("The Azure CLI (az) is not on PATH.") from None
    if done.returncode:
        raise AzError(done.stderr.strip())
    return json.loads(done.stdout or "null")


def graph(method: str, url: str, body: Json | None = None, *, create: bool = False) -> Any:
    arguments = ["rest", "--method", method, "--url", url]
    if body is not None:
        arguments += ["--body", json.dumps(body), "--headers", "Content-Type=application/json"]
    if create:
        arguments.append("Prefer=create-if-missing")
    for wait_s in RETRY_WAITS_S:
        try:
            return az(*arguments)
        except AzError as error:
            if not any(sign in str(error) for sign in NOT_REPLICATED):
                raise
        time.sleep(wait_s)
    return az(*arguments)


def upsert(url: str, body: Json) -> Any:
    # Only a creation answers with the object.
    return graph("PATCH", url, body, create=True) or graph("GET", url)


def merged(present: list[Json], ours: list[Json], key: str) -> list[Json]:
    """Graph replaces a list whole, so what the team added must be sent again."""
    own_keys = {item[key] for item in ours}
    theirs = [item for item in present if item[key] not in own_keys]
    # `origin` comes with every role, and may not be written.
    return [{k: v for k, v in item.items() if k != "origin"} for item in theirs] + ours


def expose_api(url: str, app: Json) -> None:
    roles = [
        {
            "id": role_id,
            "value": name,
            "displayName": name,
            "description": description,
            "allowedMemberTypes": ["User", "Application"],
            "isEnabled": True,
        }
        for name, (role_id, description) in ROLES.items()
    ]
    scope = {
        "id": SCOPE_ID,
        "value": "user_impersonation",
        "type": "Admin",
        "adminConsentDisplayName": "Use Forewarn",
        "adminConsentDescription": "Call Forewarn with the roles of the signed-in user.",
        "isEnabled": True,
    }
    api = {
        **app["api"],
        "requestedAccessTokenVersion": 2,
        "oauth2PermissionScopes": merged(app["api"]["oauth2PermissionScopes"], [scope], "id"),
    }
    exposed = {
        "identifierUris": sorted({*app["identifierUris"], f"api://{app['appId']}"}),
        "appRoles": merged(app["appRoles"], roles, "id"),
        "api": api,
    }
    # The policy's `operators` may name groups. Listing only those that hold a role here keeps a
    # token under Entra's limit of 200 groups, past which it lists none.
    if app.get("groupMembershipClaims") in (None, "None"):
        exposed["groupMembershipClaims"] = "ApplicationGroup"
    graph("PATCH", url, exposed)

    # A second call, because a scope must exist before a client is pre-authorised for it.
    azure_cli = {"appId": AZURE_CLI_CLIENT_ID, "delegatedPermissionIds": [SCOPE_ID]}
    clients = merged(api["preAuthorizedApplications"], [azure_cli], "appId")
    graph("PATCH", url, {"api": {**api, "preAuthorizedApplications": clients}})


def assign(root: str, resource_id: str, wanted: set[tuple[str, str]]) -> None:
    """Make each (principal, role id) assignment that is missing."""
    url = f"{root}/servicePrincipals/{resource_id}/appRoleAssignedTo"
    page_url = url
    while page_url:
        page = graph("GET", page_url)
        wanted = wanted - {(held["principalId"], held["appRoleId"]) for held in page["value"]}
        page_url = page.get("@odata.nextLink")
    for principal, role in sorted(wanted):
        graph("POST", url, {"principalId": principal, "resourceId": resource_id, "appRoleId": role})


def register(subscription: str, assignments: set[tuple[str, str]]) -> str:
    root = az("cloud", "show")["endpoints"]["microsoftGraphResourceId"].rstrip("/") + "/v1.0"
    # One registration for each subscription, so that a token or role for one subscription is no use
    # in another. The registration is found again by `uniqueName`, since display names are not
    # unique.
    app = upsert(
        f"{root}/applications(uniqueName='forewarn-{subscription}')",
        {"displayName": f"Forewarn {subscription}", "signInAudience": "AzureADMyOrg"},
    )
    expose_api(f"{root}/applications/{app['id']}", app)
    # Agents hold no role, and would get no token if assignment were required.
    principal = upsert(
        f"{root}/servicePrincipals(appId='{app['appId']}')", {"appRoleAssignmentRequired": False}
    )
    assign(root, principal["id"], assignments)
    return str(app["appId"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ROLES:
        parser.add_argument(
            f"--{name.lower()}",
            dest=name,
            action="append",
            default=[],
            type=uuid.UUID,
            metavar="OBJECT_ID",
            help=f"give a user, group or service principal the {name} role (repeatable)",
        )
    holders = vars(parser.parse_args())
    assignments = {(str(who), ROLES[name][0]) for name in ROLES for who in holders[name]}
    try:
        print(register(az("account", "show")["id"], assignments))
    except AzError as error:
        print(error, file=sys.stderr)
        if NAME_IS_TAKEN in str(error):
            print(FREE_THE_NAME, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
