"""The commands' options. Each imports its work when it runs, so that `--help` stays quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Final

import typer

from forewarn_cli.failures import UsageError
from forewarn_cli.options import AsJson, Audience, Url
from forewarn_cli.scaleset.rule import Rule
from forewarn_contract.protection import MAX_LEASE_S, Level
from forewarn_protocol.clock import format_duration, parse_duration

AZURE_PANEL: Final = "Azure"


class Threat(StrEnum):
    SCALE_IN = "scale-in"
    SCALE_SET_ACTIONS = "scale-set-actions"


Subscription = Annotated[
    str | None,
    typer.Option(
        "--subscription",
        envvar="AZURE_SUBSCRIPTION_ID",
        metavar="ID",
        help="The subscription's id or name. By default, the context's, or else the Azure CLI's.",
        rich_help_panel=AZURE_PANEL,
    ),
]
ArmUrl = Annotated[
    str | None,
    typer.Option(
        "--arm-url",
        envvar="FOREWARN_ARM_URL",
        metavar="URL",
        help="Resource Manager's address. By default, that of the Azure CLI's cloud.",
        rich_help_panel=AZURE_PANEL,
    ),
]
VmName = Annotated[
    str, typer.Argument(metavar="VM", help="NAME, RESOURCE_GROUP/NAME or a resource id.")
]


def protect(
    vm: VmName,
    threat: Annotated[
        Threat,
        typer.Option(
            "--from",
            case_sensitive=False,
            metavar="WHAT",
            help="What to protect the VM from: scale-in, or scale-set-actions, which also covers "
            "upgrades and reimages.",
        ),
    ] = Threat.SCALE_IN,
    duration: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="DURATION",
            help="Protect the VM only for this long. The control plane then ends this lease.",
        ),
    ] = None,
    subscription: Subscription = None,
    arm_url: ArmUrl = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Keep a scale set from removing one of its VMs.

    Without --for, protection lasts until `forewarn unprotect`.

    Examples:
      forewarn protect web_3
      forewarn protect prod/web_3 --from scale-set-actions --for 4h
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.scaleset import protection
    from forewarn_cli.subscription.account import Account

    account, level = Account(subscription, arm_url), Level(threat)
    if duration is None:
        protection.protect(account, ControlClient(url, audience) if url else None, vm, level)
    else:
        for_s = _lease_seconds(duration)
        protection.lease(account, ControlClient(url, audience), vm, level, for_s)


def unprotect(
    vm: VmName,
    subscription: Subscription = None,
    arm_url: ArmUrl = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Lift a VM's protection, and end its leases.

    Examples:
      forewarn unprotect web_3
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.scaleset import protection
    from forewarn_cli.subscription.account import Account

    control = ControlClient(url, audience) if url else None
    protection.unprotect(Account(subscription, arm_url), control, vm)


def preview(
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many VMs to remove.")],
    scale_set: Annotated[
        str | None,
        typer.Argument(metavar="SCALE_SET", help="NAME, RESOURCE_GROUP/NAME or a resource id."),
    ] = None,
    rule: Annotated[
        Rule | None,
        typer.Option(
            "--rule",
            case_sensitive=False,
            metavar="RULE",
            help="Default, OldestVM or NewestVM. By default the set's own, if that is known.",
        ),
    ] = None,
    saved: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="A saved list of the set's VMs, as JSON from `az`. Needs no sign-in.",
        ),
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Read the limits from this policy file, and not from the control plane.",
        ),
    ] = None,
    as_json: AsJson = False,
    subscription: Subscription = None,
    arm_url: ArmUrl = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Estimate which VMs a scale-in would remove, in order, and why.

    Examples:
      forewarn scale-in preview prod/web --count 3
      forewarn scale-in preview --from instances.json --count 3 --rule OldestVM
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.scaleset import preview
    from forewarn_cli.subscription.account import Account

    control = None
    if saved and not scale_set:
        source = preview.from_file(saved)
    elif scale_set and not saved:
        control = ControlClient(url, audience) if url and not policy else None
        source = preview.from_azure(Account(subscription, arm_url), scale_set)
    else:
        raise UsageError("Give either SCALE_SET or --from FILE.")
    preview.preview(source, rule, count, policy or control, as_json=as_json)


def doctor(
    group: Annotated[
        str, typer.Option(metavar="GLOB", help="Examine only the groups that match.")
    ] = "*",
    as_json: AsJson = False,
    subscription: Subscription = None,
    arm_url: ArmUrl = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Find settings that would let a VM go down undrained, and say how to fix each.

    It changes nothing, and exits 1 on a serious finding.

    Examples:
      forewarn doctor
      forewarn doctor --group 'prod/*' --json
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.scaleset.doctor import diagnose
    from forewarn_cli.subscription.account import Account

    control = ControlClient(url, audience) if url else None
    if not diagnose(Account(subscription, arm_url), control, group, as_json=as_json):
        raise typer.Exit(1)


def _lease_seconds(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UsageError(f"--for: {error}.") from None
    if not 0 < seconds <= MAX_LEASE_S:
        raise UsageError(
            f"--for must be more than zero, and {format_duration(MAX_LEASE_S)} at most."
        )
    return seconds


scale_in = typer.Typer(no_args_is_help=True, help="See what a scale-in would do.")
scale_in.command()(preview)
