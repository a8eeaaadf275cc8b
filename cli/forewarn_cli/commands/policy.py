"""`forewarn policy check`, `plan`, `apply` and `show`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from forewarn_cli.failures import UsageError
from forewarn_cli.options import AllContexts, AsJson, Audience, Everything, Url
from forewarn_cli.output import inert, one_line, print_json, stderr, stdout
from forewarn_cli.screens.screen import Screen
from forewarn_cli.screens.words import utc
from forewarn_contract.wording import counted

File = Annotated[Path, typer.Argument(metavar="FILE", help="A policy, in TOML.")]


def check(file: File, as_json: AsJson = False) -> None:
    """Check a policy file. This needs no control plane.

    Examples:
      forewarn policy check policy.toml
    """
    from forewarn_cli.policy_file import read_policy
    from forewarn_contract.policy.document import parse_policy

    try:
        policy = parse_policy(read_policy(file))
    except UsageError as failure:
        if as_json:
            print_json({"valid": False, "problems": str(failure).splitlines()})
        raise
    if as_json:
        print_json({"valid": True, "problems": []})
        return
    rules = counted(len(policy.groups), "group rule")
    routes = counted(len(policy.alerts), "alert route")
    stdout().print(f"{file} is valid: {rules}, {routes}.", soft_wrap=True)


def plan(
    file: File,
    everything: Everything = False,
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
    all_contexts: AllContexts = False,
) -> None:
    """Show what a policy file would change, group by group.

    Examples:
      forewarn policy plan policy.toml
      forewarn policy plan policy.toml --json | jq '.base_version'
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_cli.contexts.policy import plan_everywhere
    from forewarn_cli.policy_file import read_policy
    from forewarn_cli.screens.plan import write_plan
    from forewarn_contract.answers import Plan

    text = read_policy(file)
    if all_contexts:
        plan_everywhere(file, text, everything=everything, as_json=as_json)
        return
    document = ControlClient(url, audience).post("policy/plan", {"text": text})
    if as_json:
        print_json(document)
        return
    screen, planned = Screen(everything=everything), parsed(Plan, document)
    write_plan(screen, planned)
    if planned.diff and not any(rule.refused for rule in planned.idle_rules):
        screen.say("To apply it (this is refused if the live policy changes first):")
        screen.command("policy", "apply", str(file), "--base-version", str(planned.base_version))
    screen.show()


def apply(
    file: File,
    base_version: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Apply only if the live policy is still this version, which `plan` prints.",
        ),
    ] = None,
    allow_unmatched: Annotated[
        bool,
        typer.Option(
            "--allow-unmatched",
            help="Accept a rule whose `match` looks mistyped, or whose groups earlier rules take.",
        ),
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
    all_contexts: AllContexts = False,
) -> None:
    """Make a file the live policy, as a new version.

    Examples:
      forewarn policy apply policy.toml
      forewarn policy apply policy.toml --base-version 7
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_cli.contexts.policy import apply_everywhere
    from forewarn_cli.policy_file import read_policy, refuse_if_empty
    from forewarn_cli.screens.plan import write_applied
    from forewarn_contract.answers import Applied, Plan

    if all_contexts:
        if base_version is not None:
            raise UsageError(
                "Each context counts its own versions, so --base-version cannot go with "
                "--all-contexts."
            )
        apply_everywhere(file, read_policy(file), allow_unmatched=allow_unmatched, as_json=as_json)
        return
    text, client = read_policy(file), ControlClient(url, audience)
    planned = parsed(Plan, client.post("policy/plan", {"text": text}))
    refuse_if_empty(file, text, planned)
    base = planned.base_version if base_version is None else base_version
    request = {"text": text, "base_version": base, "allow_unmatched": allow_unmatched}
    document = client.post("policy/apply", request)
    if as_json:
        print_json(document)
        return
    screen = Screen()
    write_applied(screen, file, parsed(Applied, document), planned)
    screen.show()


def show(
    version: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Print this earlier version.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Print the live policy, and who applied it.

    The name and the time go to stderr, so that stdout is exactly the file that was applied.

    Examples:
      forewarn policy show
      forewarn policy show --version 6 > previous.toml
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_contract.answers import PolicyView

    document = ControlClient(url, audience).get("policy", version=version)
    if as_json:
        print_json(document)
        return
    found = parsed(PolicyView, document)
    if found.at is None:
        origin = "Version 0 is the built-in defaults, with no file."
    else:
        origin = f"Version {found.version}, applied by {found.actor} at {utc(found.at)}."
    stderr().print(one_line(origin), style="dim", soft_wrap=True)
    # TOML is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write(inert(found.text).encode())
    sys.stdout.buffer.flush()
