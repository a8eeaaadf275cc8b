"""As much of the Azure CLI and Microsoft Graph as Forewarn uses, with Graph's refusals.

`FakeAz` installs this as `az`, beside the files that it reads.
"""

import argparse
import json
import re
import sys
import uuid
from pathlib import Path

HERE = Path(__file__).parent
SUBSCRIPTION = "00000000-0000-0000-0000-00000000000a"
# Not the public cloud's, so that a hard-coded address fails.
GRAPH = "https://graph.example/"


def refuse(code, message):
    sys.exit(f"ERROR: {json.dumps({'error': {'code': code, 'message': message}})}")


def update_application(app, body):
    api = body.get("api", app["api"])
    stored = {scope["id"] for scope in app["api"]["oauth2PermissionScopes"]}
    for client in api["preAuthorizedApplications"]:
        if not set(client["delegatedPermissionIds"]) <= stored:
            refuse("InvalidValue", "A Permission Id cannot be found in the AppPermissions sets.")
    kept = {item["id"] for item in api["oauth2PermissionScopes"] + body.get("appRoles", [])}
    enabled = stored | {role["id"] for role in app["appRoles"] if "appRoles" in body}
    if enabled - kept:
        refuse("CannotDeleteOrUpdateEnabledEntitlement", "Disable it first.")
    if any("origin" in role for role in body.get("appRoles", [])):
        refuse("Request_BadRequest", "Property 'origin' is read-only.")
    app.update(body)
    app["appRoles"] = [role | {"origin": "Application"} for role in app["appRoles"]]


def keyed(objects, key, blank, method, body, headers):
    if key in objects:
        return objects[key] if method == "GET" else objects[key].update(body)
    if method != "PATCH" or "Prefer=create-if-missing" not in headers:
        refuse("Request_ResourceNotFound", "No such object.")
    objects[key] = {"id": str(uuid.uuid4())} | blank | body
    return objects[key]


def assignments(state, url, method, body):
    held = state.setdefault("assignments", [])
    if method == "POST":
        if body in held:
            refuse("Request_BadRequest", "Permission being assigned already exists on the object")
        held.append(body)
        return body
    base, _, skip = url.partition("?skip=")
    index = int(skip or 0)
    more = {"@odata.nextLink": f"{base}?skip={index + 1}"} if index + 1 < len(held) else {}
    return {"value": held[index : index + 1]} | more


def rest(state, url, method, body, headers):
    path = url.removeprefix(f"{GRAPH}v1.0/")
    apps = state.setdefault("applications", {})
    if "denied" in state:
        refuse("Authorization_RequestDenied", "Insufficient privileges.")
    if match := re.fullmatch(r"applications\(uniqueName='(.+)'\)", path):
        if match[1] in state.get("deleted", {}):
            taken = "Another object with the same value for property uniqueName already exists."
            refuse("Request_BadRequest", taken)
        api = {"oauth2PermissionScopes": [], "preAuthorizedApplications": []}
        blank = {"appId": str(uuid.uuid4()), "identifierUris": [], "appRoles": [], "api": api}
        return keyed(apps, match[1], blank, method, body, headers)
    if message := state.pop("replica_behind", ""):
        refuse("Request_BadRequest", message)
    if match := re.fullmatch(r"applications/(.+)", path):
        (app,) = (app for app in apps.values() if app["id"] == match[1])
        return update_application(app, body)
    if match := re.fullmatch(r"servicePrincipals\(appId='(.+)'\)", path):
        return keyed(state.setdefault("principals", {}), match[1], {}, method, body, headers)
    if re.match(r"servicePrincipals/.+/appRoleAssignedTo", path):
        return assignments(state, url, method, body)
    return refuse("BadRequest", f"Unknown address {url}")


def graph(state, given):
    return rest(state, given.url, given.method, given.body, given.headers)


def entra_group(state, given):
    if given.group not in state.get("groups", {}):
        sys.exit(f"ERROR: Group {given.group} is not found in Graph.")
    return {"id": state["groups"][given.group], "displayName": given.group}


def set_secret(state, given):
    if given.vault_name not in state.get("vaults", {}):
        sys.exit(f"ERROR: There is no vault {given.vault_name}.")
    if not re.fullmatch(r"[0-9a-zA-Z-]{1,127}", given.name):
        refuse("BadParameter", "The request URI contains an invalid name.")
    value = state["vaults"][given.vault_name][given.name] = Path(given.file).read_text()
    return {"name": given.name, "value": value}


def in_tenant(command, given):
    file = HERE / "tenant.json"
    state = json.loads(file.read_text())
    try:
        return command(state, given)
    finally:
        file.write_text(json.dumps(state))


def token(tokens, resource):
    return (
        tokens.get(resource.rstrip("/")) or tokens.get("") or sys.exit("ERROR: No such resource.")
    )


def main():
    with (HERE / "calls").open("a") as calls:
        print(*sys.argv[1:], file=calls)
    parser = argparse.ArgumentParser()
    parser.add_argument("command", nargs="+")
    parser.add_argument("--output", choices=["json", "tsv", "none"], required=True)
    for option in ("--method", "--url", "--resource", "--subscription", "--tenant"):
        parser.add_argument(option)
    for option in ("--group", "--vault-name", "--name", "--file", "--query"):
        parser.add_argument(option)
    parser.add_argument("--body", type=json.loads)
    parser.add_argument("--headers", nargs="+", default=[])
    given = parser.parse_args()
    login = json.loads((HERE / "login.json").read_text())
    if login["error"]:
        sys.exit(login["error"])
    answer = {
        "account get-access-token": lambda: token(login["tokens"], given.resource),
        "account list": lambda: login["accounts"],
        "account show": lambda: {"id": SUBSCRIPTION},
        "cloud show": lambda: {"endpoints": {"microsoftGraphResourceId": GRAPH}},
        "rest": lambda: in_tenant(graph, given),
        "ad group show": lambda: in_tenant(entra_group, given),
        "keyvault secret set": lambda: in_tenant(set_secret, given),
    }[" ".join(given.command)]()
    if given.query:
        answer = answer[given.query]
    if answer is not None and given.output != "none":
        print(answer if given.output == "tsv" else json.dumps(answer))


if __name__ == "__main__":
    main()
