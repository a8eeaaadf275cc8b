"""The commands' options. Each imports its work when it runs, so that `--help` stays quick."""

import re
from pathlib import Path
from typing import Annotated

import typer

from forewarn_cli.failures import UsageError
from forewarn_cli.options import AsJson, Audience, Url
from forewarn_cli.scaleset.commands import ArmUrl, Subscription
from forewarn_protocol.clock import parse_duration
from forewarn_protocol.limits import MAX_GROUP_TAG_CHARS

_TARGET = "A scale set, availability set or lone VM: NAME, RESOURCE_GROUP/NAME or a resource id."

Targets = Annotated[
    list[str], typer.Argument(metavar="TARGET...", help=f"{_TARGET} Or a glob, such as 'prod/*'.")
]
OnlyPlan = Annotated[bool, typer.Option("--plan", help="List each change, and make none.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Wait = Annotated[str, typer.Option(metavar="DURATION", help="How long to wait for the agents.")]


def enroll(
    targets: Targets,
    driver: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A built-in driver that drains the workload. Repeat it for several, in the order "
            "in which they drain. `none` drops the drivers that the target has.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A folder with agent.toml and its hooks, to install in /etc/forewarn.",
        ),
    ] = None,
    group: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="Tag the targets so that they form one group, with this name."
        ),
    ] = "",
    observe: Annotated[
        bool | None,
        typer.Option(
            "--observe/--no-observe",
            help="Have the agents report events, but never drain or approve.",
        ),
    ] = None,
    only_plan: OnlyPlan = False,
    publish_only: Annotated[
        bool,
        typer.Option(
            "--publish-only",
            help="Publish the agent's package, and print its id and its identity's id for a tool "
            "such as Terraform. The targets are not changed.",
        ),
    ] = False,
    yes: Yes = False,
    wait: Wait = "15m",
    subscription: Subscription = None,
    arm_url: ArmUrl = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Put the agent on VMs that already run, and on those that their set adds later.

    It restarts no VM. Run it again to upgrade the agent, or to finish a run that failed. The
    target keeps its drivers and its config, unless you give new ones.

    Examples:
      forewarn enroll prod/web --driver web --plan
      forewarn enroll prod/db1 prod/db2 prod/db3 --config ./db --group prod/db
      forewarn enroll 'prod/*'
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.estate.arm import Arm
    from forewarn_cli.estate.config import AgentConfig, read_folder
    from forewarn_cli.estate.enrolling import Enrolment
    from forewarn_cli.estate.keeping import Asked

    group, wait_s = _group(group), _seconds(wait)
    control = ControlClient(url, audience)
    asked = Asked(
        control_url=control.url,
        audience=(audience or "").strip().removesuffix("/.default").rstrip("/"),
        drivers=_drivers(driver),
        observe=observe,
        files=read_folder(config) if config else None,
    )
    if secrets := AgentConfig(files=asked.files or {}).why_not_publish():
        raise UsageError(secrets)
    enrolment = Enrolment(Arm(targets, subscription, arm_url), control, targets, wait_s)
    enrolment.enroll(asked, group, publish_only=publish_only, only_plan=only_plan, yes=yes)


def unenroll(
    targets: Targets,
    only_plan: OnlyPlan = False,
    yes: Yes = False,
    wait: Wait = "15m",
    subscription: Subscription = None,
    arm_url: ArmUrl = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Take VMs out of their group, and remove what `enroll` added.

    It restarts no VM.

    Examples:
      forewarn unenroll prod/web --plan
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.estate.arm import Arm
    from forewarn_cli.estate.enrolling import Enrolment

    wait_s, control = _seconds(wait), ControlClient(url, audience)
    enrolment = Enrolment(Arm(targets, subscription, arm_url), control, targets, wait_s)
    enrolment.unenroll(only_plan=only_plan, yes=yes)


def drill(
    target: Annotated[str, typer.Argument(metavar="TARGET", help=_TARGET)],
    vm: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="The VM to restart. By default, the first that is not a leader."
        ),
    ] = "",
    yes: Yes = False,
    wait: Wait = "30m",
    as_json: AsJson = False,
    subscription: Subscription = None,
    arm_url: ArmUrl = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Restart one VM through Azure, and check each step of its event.

    The steps are notice, slot, drain, approval, boot and recovery. The exit code is 1 if a step
    fails.

    Examples:
      forewarn drill prod/web
      forewarn drill prod/web --vm web_3 --yes --json
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.estate.arm import Arm, is_glob
    from forewarn_cli.estate.drilling import Drill

    if is_glob(target):
        raise UsageError("A drill restarts one VM, so give one target and not a glob.")
    wait_s, control = _seconds(wait), ControlClient(url, audience)
    planned = Drill(Arm([target], subscription, arm_url), control, target, vm.strip())
    if not planned.run(wait_s, yes=yes, as_json=as_json):
        raise typer.Exit(1)


def _drivers(options: list[str] | None) -> list[str] | None:
    """None if none was given."""
    names = [name.strip().lower() for each in options or () for name in each.split(",")]
    if not (names := list(dict.fromkeys(filter(None, names)))):
        return None
    return [] if names == ["none"] else names


def _group(text: str) -> str:
    group = text.strip().lower()
    if text and not re.fullmatch(rf"[-\w./()]{{1,{MAX_GROUP_TAG_CHARS}}}", group):
        raise UsageError("--group takes a name of letters, digits and `-_./()`, such as prod/db.")
    return group


def _seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"--wait: {error}.") from None
