"""`make deploy`: the control plane, for the Azure CLI's current subscription."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final

from infra import entra
from infra.entra import AzError, Json, az
from release import deploy_steps as steps
from release import function, tools
from release.deploy_steps import Stopped, attempt

PARAMETERS: Final = tools.ROOT / "infra" / "bicep" / "main.bicepparam"
FOREWARN: Final = Path(sys.executable).with_name("forewarn")


@dataclass(frozen=True)
class Workstation:
    forewarn: Path = FOREWARN
    build: Callable[[Path, Path], Path] = function.build
    sleep: Callable[[float], None] = time.sleep
    clock: Callable[[], float] = time.monotonic
    # None: nobody is there to ask.
    ask: Callable[[str], str] | None = None


def deploy(here: Workstation, given: Mapping[str, str]) -> None:
    """Every step is safe to repeat, and those that change nothing come first."""
    do = partial(attempt, sleep=here.sleep, clock=here.clock)
    account = do(steps.SIGN_IN, lambda: az("account", "show"))
    subscription = account["id"]
    _check_subscription(account, given.get("AZURE_SUBSCRIPTION_ID", "").strip())
    print(f"Deploying to {account['name']} ({subscription}).", flush=True)

    def there(*arguments: str, environment: Mapping[str, str] | None = None) -> Any:
        # Name the subscription each time, since `az account set` in another terminal changes the
        # current one.
        return az(*arguments, "--subscription", subscription, environment=environment)

    name = given.get("AZURE_ENV_NAME") or "forewarn"
    operator = do(steps.OPERATOR, lambda: _operator(account))
    settings = do(steps.SETTINGS, lambda: _settings(there, name, given, here.ask))
    with tempfile.TemporaryDirectory() as work:
        package = do(steps.BUILD, lambda: here.build(Path(work, "app"), Path(work)))
        role = (operator, entra.ROLES["Operator"][0])
        client_id = do(steps.REGISTER, lambda: entra.register(subscription, {role}))
        settings |= {
            "AZURE_ENV_NAME": name,
            "FOREWARN_CLIENT_ID": client_id,
            "FOREWARN_ENROLLER_ID": operator,
        }
        create = ("deployment", "sub", "create", "--name", name, "--parameters", str(PARAMETERS))
        location = ("--location", settings["AZURE_LOCATION"])
        made = do(steps.TEMPLATE, lambda: there(*create, *location, environment=settings))
        outputs = _values(made, "outputs")
        upload = (
            *("functionapp", "deployment", "source", "config-zip", "--src", str(package)),
            *("--resource-group", outputs["resourceGroupName"], "--name", outputs["appName"]),
            # Azure would otherwise build a Python app, from a requirements.txt that is not there.
            *("--build-remote", "false"),
        )
        do(steps.UPLOAD, lambda: there(*upload))

    url, audience = outputs["controlUrl"], outputs["audience"]
    print(f"export FOREWARN_URL={url} FOREWARN_AUDIENCE={audience}", flush=True)
    address = ("--url", url, "--audience", audience)
    # This call succeeds only once the token, the operator's role and the app's role on its tables
    # all work.
    do(steps.ANSWER, lambda: tools.run(here.forewarn, "policy", "show", *address))
    if _values(made, "parameters").get("alertSecrets"):
        refresh = f"{outputs['appId']}/config/configreferences/appsettings/refresh"
        call = ("rest", "--method", "POST", "--url", f"{refresh}?api-version=2022-03-01")
        do(steps.SECRETS, lambda: there(*call))

    def save_context() -> str:
        context = _context_name(account)
        add = ("context", "add", context, *address, "--subscription", subscription)
        tools.run(here.forewarn, *add)
        tools.run(here.forewarn, "context", "use", context)
        return context

    context = do(steps.CONTEXT, save_context)
    print(f"Forewarn is running, as the context {context}. Try: {here.forewarn} status")


def _check_subscription(account: Json, named: str) -> None:
    # `forewarn` goes by the variable, and `az` does not.
    if named and named.lower() not in (account["id"].lower(), account["name"].lower()):
        raise Stopped(
            f"AZURE_SUBSCRIPTION_ID is {named}, but the Azure CLI is set to {account['name']}. "
            "Run `az account set --subscription ID` to deploy to the subscription that the "
            "variable names, or unset the variable."
        )


def _operator(account: Json) -> str:
    user = account["user"]
    if user["type"] == "user":
        return str(az("ad", "signed-in-user", "show")["id"])
    return str(az("ad", "sp", "show", "--id", user["name"])["id"])


def _settings(
    there: Callable[..., Any], name: str, given: Mapping[str, str], ask: Callable[[str], str] | None
) -> dict[str, str]:
    """What main.bicepparam reads: as given, or else as last deployed, or else as answered."""
    try:
        last = _values(there("deployment", "sub", "show", "--name", name), "parameters")
    except AzError as error:
        if "DeploymentNotFound" not in str(error):
            raise
        last = {}

    def choose(variable: str, before: str, question: str) -> str:
        value = given.get(variable, "").strip() or before
        if not value and ask:
            value = ask(f"{question} ").strip()
        if not value:
            raise Stopped(f"{question} Give the answer with `make deploy {variable}=...`.")
        return value

    region = choose(
        "AZURE_LOCATION", last.get("location", ""), "Which region should Forewarn run in?"
    )
    region = region.lower().replace(" ", "")
    offered = sorted(
        each["name"] for each in there("functionapp", "list-flexconsumption-locations")
    )
    if region not in offered:
        raise Stopped(
            f"{region} does not offer Flex Consumption to this subscription. "
            f"Set AZURE_LOCATION to one of: {', '.join(offered)}."
        )
    mailed = next(iter(last.get("alertEmails", [])), "")
    email = choose(
        "ALERT_EMAIL", mailed, "Which email address should be alerted if Forewarn stops?"
    )
    if not re.fullmatch(r"[^@\s,;]+@[^@\s,;]+", email):
        raise Stopped(f"{email!r} is not one mail address. Set ALERT_EMAIL to a single address.")
    return {"AZURE_LOCATION": region, "ALERT_EMAIL": email}


def _values(deployment: Json, part: str) -> Json:
    entries = deployment["properties"].get(part) or {}
    return {name: entry.get("value") for name, entry in entries.items()}


def _context_name(account: Json) -> str:
    """The subscription's name, plus the start of its id if two subscriptions' names would clash."""

    def plain(each: Json) -> str:
        return "-".join(re.findall(r"[a-z0-9]+", each["name"].lower()))

    others = {plain(each) for each in az("account", "list") if each["id"] != account["id"]}
    name = plain(account)
    return name if name and name not in others else f"{name}-{account['id'][:8]}".lstrip("-")


def main() -> int:
    try:
        deploy(Workstation(ask=input if sys.stdin.isatty() else None), os.environ)
    except Stopped as stop:
        print(f"\n{stop}\nThen run `make deploy` again: it is safe to repeat.", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, EOFError):
        print("\nInterrupted. `make deploy` is safe to repeat.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
