"""`forewarn roll`."""

import re
import uuid
from typing import TYPE_CHECKING, Annotated

import typer

from forewarn_cli.failures import UsageError
from forewarn_cli.options import AsJson, Audience, Everything, Url
from forewarn_cli.output import print_json
from forewarn_cli.screens.screen import Screen
from forewarn_protocol.clock import parse_duration
from forewarn_protocol.work import TASK_NAME_PATTERN

if TYPE_CHECKING:
    from forewarn_cli.client.control import ControlClient

AnyGroups = Annotated[
    str | None,
    typer.Argument(
        metavar="[GROUP]",
        help="A group's name, or a glob in quotes. Not needed if there is only one roll.",
    ),
]
Command = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[-- COMMAND]",
        help="A command to run on this machine for each drained VM. {vm}, {id}, {resource_group} "
        "and {instance_id} are filled in.",
    ),
]
Detach = Annotated[
    bool,
    typer.Option(
        "--detach", help="Return at once, and let the roll go on. Only for a task's roll."
    ),
]
Alone = Annotated[
    bool, typer.Option("--alone", help="Go ahead even if no other VM of the group is serving.")
]
DespiteNo = Annotated[
    bool,
    typer.Option("--despite-no", help="Go ahead even if the `can_spare` hook says no."),
]
Why = Annotated[
    str, typer.Option("--reason", metavar="TEXT", help="Your reason, such as a change ticket's id.")
]


def start(
    group: Annotated[
        str, typer.Argument(metavar="GROUP", help="A group's name, or a glob in quotes.")
    ],
    reason: Why,
    command: Command = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The task to run on each VM, from a [tasks.NAME] in the agent's config.",
        ),
    ] = None,
    soak: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long a VM must stay healthy before the next VM goes."
        ),
    ] = "2m",
    max_failures: Annotated[
        int,
        typer.Option(
            metavar="COUNT", min=0, help="How many VMs may fail without halting the roll."
        ),
    ] = 0,
    alone: Alone = False,
    despite_hold: Annotated[
        bool,
        typer.Option(
            "--despite-hold", help="Ignore windows, and any hold or blackout that is not strict."
        ),
    ] = False,
    despite_no: DespiteNo = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Show the order and the expected time, and start nothing."),
    ] = False,
    detach: Detach = False,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Drain, work on and recover each VM of a group, within its budget.

    The first VM goes alone. The exit code is 0 when every VM is done, and 1 if any failed, was
    skipped or was not reached. With --task, Ctrl-C leaves the roll running. With a command, Ctrl-C
    pauses the roll.

    Examples:
      forewarn roll start prod/kafka --task patch --reason CHG123
      forewarn roll start 'prod/*' --task patch --reason CHG123 --dry-run
      forewarn roll start prod/web --reason CHG124 -- az vm restart --ids {id}
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_cli.rolls.following import follow
    from forewarn_cli.rolls.runner import Runner
    from forewarn_cli.rolls.screens import write_plans
    from forewarn_cli.rolls.stopping import watching_for_stop
    from forewarn_contract.rolls import RollPlan

    if (task is None) == (not command):
        raise UsageError("Give the work, as either --task NAME or `-- COMMAND`.")
    if task is not None and not re.fullmatch(TASK_NAME_PATTERN, task := task.strip().lower()):
        raise UsageError("--task takes the NAME of a [tasks.NAME] in the VMs' config, not a path.")
    _refuse_to_detach(command, detach=detach)
    client, roll_id = ControlClient(url, audience), str(uuid.uuid4())
    runner = Runner(client, command) if command else None
    request = {
        "id": roll_id,
        "group": group,
        "reason": read_reason(reason),
        "task": task,
        "runner": runner.id if runner else None,
        "soak_s": _read_soak(soak),
        "max_failures": max_failures,
        "alone": alone,
        "despite_hold": despite_hold,
        "despite_no": despite_no,
    }
    plans = parsed(list[RollPlan], client.post("rolls/plan" if dry_run else "rolls/start", request))
    screen = Screen(everything=dry_run)
    write_plans(screen, plans, with_order=dry_run)
    if detach and not dry_run:
        screen.say("The roll has started. To follow it:")
        screen.command("roll", "status", group)
    if dry_run or detach:
        screen.show()
        return
    with watching_for_stop() as stop:
        screen.show()
        follow(client, roll_id, [each.group for each in plans], runner, stop)


def status(
    group: AnyGroups = None,
    everything: Everything = False,
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Show each group's latest roll, and what every VM in it waits for.

    Examples:
      forewarn roll status
      forewarn roll status prod/kafka --all
    """
    from forewarn_cli.client.control import ControlClient

    document = ControlClient(url, audience).get("rolls", group=group)
    _show(document, as_json=as_json, everything=everything)


def pause(
    group: AnyGroups = None, as_json: AsJson = False, url: Url = None, audience: Audience = None
) -> None:
    """Pause a roll. Work that has already begun on a VM runs to its end.

    Examples:
      forewarn roll pause prod/kafka
    """
    from forewarn_cli.client.control import ControlClient

    document = ControlClient(url, audience).post("rolls/pause", {"group": group or "*"})
    _show(document, as_json=as_json)


def resume(
    group: AnyGroups = None,
    command: Command = None,
    detach: Detach = False,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Go on with a paused or halted roll, trying its failed VMs again first.

    If the roll runs a command, give the command again after the group. It is never stored.

    Examples:
      forewarn roll resume prod/kafka
      forewarn roll resume prod/web -- az vm restart --ids {id}
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_cli.rolls.following import follow, require_success_elsewhere
    from forewarn_cli.rolls.runner import Runner
    from forewarn_cli.rolls.screens import write_abandoned
    from forewarn_cli.rolls.stopping import watching_for_stop
    from forewarn_contract.rolls import RollView

    _refuse_to_detach(command, detach=detach)
    client = ControlClient(url, audience)
    runner = Runner(client, command) if command else None
    group = group or _the_only_roll(client, or_with_failures=True)
    request = {"group": group, "runner": runner.id if runner else None}
    document = client.post("rolls/resume", request)
    rolls = parsed(list[RollView], document)
    if detach:
        _show(document)
        return
    with watching_for_stop() as stop:
        write_abandoned(screen := Screen(), rolls)
        screen.show()
        for roll_id in dict.fromkeys(each.id for each in rolls):
            groups = [each.group for each in rolls if each.id == roll_id]
            follow(client, roll_id, groups, runner, stop)
        require_success_elsewhere(client, rolls)


def cancel(
    group: AnyGroups = None, as_json: AsJson = False, url: Url = None, audience: Audience = None
) -> None:
    """End a roll. Work that has begun runs to its end, and only a failed VM stays drained.

    Examples:
      forewarn roll cancel prod/kafka
    """
    from forewarn_cli.client.control import ControlClient

    client = ControlClient(url, audience)
    _show(client.post("rolls/cancel", {"group": group or _the_only_roll(client)}), as_json=as_json)


def read_reason(reason: str) -> str:
    if not reason.strip():
        raise UsageError("--reason is empty. Say why, for whoever finds the VM out of service.")
    return reason.strip()


def _read_soak(text: str) -> float:
    try:
        return 0 if text.strip() == "0" else parse_duration(text)
    except ValueError as error:
        raise UsageError(f"--soak: {error}.") from None


def _refuse_to_detach(command: list[str] | None, *, detach: bool) -> None:
    if command and detach:
        raise UsageError("A command runs on this machine, so --detach is only for a --task.")


def _the_only_roll(client: "ControlClient", *, or_with_failures: bool = False) -> str:
    """The only roll's first group, which stands for its later groups too. `*` if no roll."""
    from forewarn_cli.client.control import parsed
    from forewarn_contract.rolls import OVER, RollState, RollView
    from forewarn_contract.wording import listed

    latest = parsed(list[RollView], client.get("rolls"))
    rolls = [each for each in latest if each.state not in OVER]
    if or_with_failures and not rolls:
        rolls = [each for each in latest if each.state == RollState.DONE and each.failed]
    if len({each.id for each in rolls}) > 1:
        raise UsageError(f"Name the group: there are rolls in {listed(r.group for r in rolls)}.")
    return rolls[0].group if rolls else "*"


def _show(document: object, *, as_json: bool = False, everything: bool = False) -> None:
    from forewarn_cli.client.control import parsed
    from forewarn_cli.rolls.screens import write_rolls
    from forewarn_contract.rolls import RollView

    if as_json:
        print_json(document)
        return
    screen = Screen(everything=everything)
    write_rolls(screen, parsed(list[RollView], document))
    screen.show()
