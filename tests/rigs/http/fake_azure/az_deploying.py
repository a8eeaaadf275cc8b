"""The `az` commands of `make deploy`, refusing as Azure does. The rest go to the other fake.

A test installs this as `az`, ahead of that one on PATH, and steers it through azure.json.
"""

import argparse
import json
import os
import re
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
REGIONS = ("northeurope", "westeurope")
OPTIONS = {
    "account show": (),
    "ad signed-in-user show": (),
    "ad sp show": ("--id",),
    "functionapp list-flexconsumption-locations": ("--subscription",),
    "deployment sub show": ("--subscription", "--name"),
    "deployment sub create": ("--subscription", "--name", "--location", "--parameters"),
    "functionapp deployment source config-zip": (
        *("--subscription", "--resource-group", "--name", "--src", "--build-remote"),
    ),
    "rest --method POST --url /subscriptions/": ("--subscription", "--method", "--url"),
}


def values(**given):
    return {name: {"value": value} for name, value in given.items()}


def create(state, given):
    text = Path(given.parameters).read_text()
    for name in re.findall(r"readEnvironmentVariable\('(\w+)'\)", text):
        if name not in os.environ:
            sys.exit(f"ERROR: Error BCP427: Environment variable {name} does not exist.")
    if state.setdefault("locations", {}).setdefault(given.name, given.location) != given.location:
        sys.exit("ERROR: (InvalidDeploymentLocation) It already exists in another location.")
    group = f"rg-{os.environ['AZURE_ENV_NAME']}"
    outputs = values(
        controlUrl="https://127.0.0.1:9",
        audience=f"api://{os.environ['FOREWARN_CLIENT_ID']}",
        resourceGroupName=group,
        appName="app",
        appId=f"/subscriptions/{given.subscription}/resourceGroups/{group}"
        "/providers/Microsoft.Web/sites/app",
    )
    template = Path(given.parameters).with_suffix(".bicep").read_text()
    parameters = values(
        location=os.environ["AZURE_LOCATION"],
        alertEmails=[os.environ["ALERT_EMAIL"]],
        enrollerIds=[os.environ["FOREWARN_ENROLLER_ID"]],
        alertSecrets=state.get("alertSecrets"),
    )
    made = {
        "parameters": {k: v for k, v in parameters.items() if f"\nparam {k} " in template},
        "outputs": {k: v for k, v in outputs.items() if f"\noutput {k} " in template},
    }
    state.setdefault("deployments", {})[given.name] = {"properties": made}
    return {"properties": made}


def upload(state, given):
    apps = [each["properties"]["outputs"] for each in state.get("deployments", {}).values()]
    names = [(app["resourceGroupName"]["value"], app["appName"]["value"]) for app in apps]
    if (given.resource_group, given.name) not in names:
        sys.exit("ERROR: (ResourceNotFound) No such app.")
    if given.build_remote != "false":
        sys.exit("ERROR: Zip deployment failed. The build found no requirements.txt.")
    state["code"] = zipfile.ZipFile(given.src).namelist()
    return "Deployment was successful."


def answer(state, command, given):
    if getattr(given, "subscription", state["account"]["id"]) != state["account"]["id"]:
        sys.exit("ERROR: (SubscriptionNotFound) No such subscription.")
    match command.split():
        case ["account", "show"]:
            return state["account"]
        case ["ad", kind, "show"]:
            if (kind == "sp") == (state["account"]["user"]["type"] == "user"):
                sys.exit("ERROR: /me request is only valid with delegated authentication flow.")
            return {"id": state["objectId"]}
        case ["functionapp", "list-flexconsumption-locations"]:
            return [{"name": name} for name in REGIONS]
        case ["deployment", "sub", "show"]:
            found = state.get("deployments", {}).get(given.name)
            return found or sys.exit("ERROR: (DeploymentNotFound) It could not be found.")
        case ["deployment", "sub", "create"]:
            return create(state, given)
        case ["functionapp", *_]:
            return upload(state, given)
    state["posted"] = given.url
    return None


def main():
    line = " ".join(sys.argv[1:])
    command = next((each for each in OPTIONS if line.startswith(each)), None)
    if command is None:
        other = HERE.parent / "az-bin" / "az"
        os.execv(other, [other, *sys.argv[1:]])
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="+")
    parser.add_argument("--output", choices=["json"], required=True)
    for option in OPTIONS[command]:
        parser.add_argument(option, required=True)
    file = HERE / "azure.json"
    state = json.loads(file.read_text())
    try:
        state["calls"].append(command)
        if errors := state["errors"].get(command):
            sys.exit(f"ERROR: {errors.pop(0)}")
        given = parser.parse_args()
        print(json.dumps(answer(state, command, given)))
    finally:
        file.write_text(json.dumps(state))


if __name__ == "__main__":
    main()
