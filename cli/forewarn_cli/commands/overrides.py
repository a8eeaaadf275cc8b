"""`forewarn hold`, `release`, `approve` and `forget`."""

import time
from typing import Annotated

import typer

from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.options import AllContexts, AsJson, Audience, Url
from forewarn_cli.output import one_line, print_json, stdout
from forewarn_cli.screens.screen import Screen
from forewarn_cli.times import read_duration, read_end
from forewarn_protocol.clock import iso_time
from forewarn_protocol.limits import MAX_HOLD_DAYS

Groups = Annotated[
    str, typer.Argument(metavar="GROUP", help="A group's name, or a glob in quotes.")
]
GroupOfVm = Annotated[
    str | None,
    typer.Option(
        "--group", "-g", metavar="NAME", help="The VM's group, if its name is not unique."
    ),
]
Why = Annotated[
    str, typer.Option("--reason", metavar="TEXT", help="Your reason, which history records.")
]
Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Do not ask first if this affects someone else's hold.")
]


def hold(
    group: Groups,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Your reason, which is shown with the hold.")
    ],
    duration: Annotated[
        str | None,
        typer.Option(
            "--for", metavar="DURATION", help="How long the hold lasts, such as 30m, 2h, 3d or 2w."
        ),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="When the hold ends, in UTC. A date means the end of that day."
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Never give way, even if waiting will break a limit.")
    ] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
    all_contexts: AllContexts = False,
) -> None:
    """Keep Azure's maintenance from starting early, and own work from beginning, for a time.

    Azure still starts each event when it is due. If waiting until then would take too many VMs
    out at once, the hold gives way: the VMs take their turns early, and an alert opens.

    Examples:
      forewarn hold prod/web --for 2h --reason "Release 4.2 is going out"
      forewarn hold 'shop/*' --until 2027-01-04T08:00 --reason "Holiday sale"
      forewarn hold '*' --for 30m --reason "Incident 1234" --strict
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_cli.client.holds import say_first, touched_by
    from forewarn_cli.contexts.holds import hold_everywhere
    from forewarn_cli.screens.holds import write_hold
    from forewarn_cli.screens.status import NAMING_HINT
    from forewarn_contract.answers import HoldPlaced
    from forewarn_contract.requests import MAX_HOLD_S

    end: dict[str, float | str]
    if duration is not None and until is None:
        end = {"for_s": (for_s := read_duration(duration, "--for"))}
    elif until is not None and duration is None:
        ends_at = read_end(until, "--until")
        end, for_s = {"until": iso_time(ends_at)}, ends_at - time.time()
    else:
        raise UsageError("Say when the hold ends, with either --for or --until.")
    if for_s > MAX_HOLD_S:
        raise UsageError(f"A hold may last {MAX_HOLD_DAYS}d at most. For longer, use a blackout.")
    if not reason.strip():
        raise UsageError("--reason is empty. Say why, for whoever finds the hold.")
    request = {"group": group, **end, "reason": reason.strip(), "strict": strict}
    if all_contexts:
        hold_everywhere(group, request, yes=yes, as_json=as_json)
        return
    client = ControlClient(url, audience)
    say_first("replaces", [("", client, touched_by(client, group).replaced)], yes=yes)
    document = client.post("hold", request)
    placed = parsed(HoldPlaced, document)
    if not placed.groups:
        # `forewarn hold web && deploy` must not go on as if prod/web were held.
        raise Failure(
            f"No group matches {one_line(placed.hold.match)}, so nothing is held. {NAMING_HINT} "
            "The hold is stored, and will cover any group that matches later. `forewarn release` "
            "lifts it."
        )
    if as_json:
        print_json(document)
        return
    screen = Screen()
    write_hold(screen, placed)
    screen.show()


def release(
    group: Groups,
    reason: Why = "",
    yes: Yes = False,
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
    all_contexts: AllContexts = False,
) -> None:
    """Lift a hold, or every hold that a glob covers.

    Examples:
      forewarn release prod/web
      forewarn release '*'
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_cli.client.holds import say_first, touched_by
    from forewarn_cli.contexts.holds import release_everywhere
    from forewarn_cli.screens.holds import after_release
    from forewarn_contract.answers import HoldView

    if all_contexts:
        release_everywhere(group, reason, yes=yes, as_json=as_json)
        return
    client = ControlClient(url, audience)
    touched = touched_by(client, group)
    say_first("lifts", [("", client, touched.lifted)], yes=yes, only_to_ask=True)
    document = client.post("release", {"group": group, "reason": reason})
    if as_json:
        print_json(document)
        return
    for sentence in after_release(parsed(list[HoldView], document), touched.remaining):
        _say(sentence)


def approve(
    event: Annotated[
        str | None, typer.Argument(metavar="EVENT", help="An event's id, or the start of it.")
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Approve at once, even if the VMs have not drained. This cannot be undone.",
        ),
    ] = False,
    vm: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A hung VM. Another VM of the same set approves for it. Needs --force.",
        ),
    ] = None,
    group: GroupOfVm = None,
    reason: Why = "",
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Consent to an event that waits for a person, or force an event to start.

    Without --force, the event still waits for room in the budget, and its VMs drain first.

    Examples:
      forewarn approve 3F2A9C1E
      forewarn approve 3F2A9C1E --force --reason "CHG-1234"
      forewarn approve --vm web_3 --force
    """
    from forewarn_cli.client.control import ControlClient

    if (event is None) == (vm is None):
        raise UsageError(
            "Name either an event, or a hung VM with --vm. `forewarn status` lists both."
        )
    if event is not None:
        if group is not None:
            raise UsageError("--group goes only with --vm. An event's id is enough by itself.")
        request = {"event": event.strip(), "force": force, "reason": reason}
        _report(ControlClient(url, audience).post("approve", request), as_json)
        return
    if not force:
        raise UsageError(
            "--vm approves with no drain, and cannot be undone. Add --force to confirm."
        )
    request = {"vm": vm, "group": group, "reason": reason}
    _report(ControlClient(url, audience).post("approve-vm", request), as_json)


def forget(
    vm: Annotated[str, typer.Argument(metavar="VM", help="The VM's name in Azure, or its vmId.")],
    force: Annotated[
        bool, typer.Option("--force", help="Drop the VM even if its agent still calls.")
    ] = False,
    group: GroupOfVm = None,
    reason: Why = "",
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Drop a dead VM from its group, to free the budget.

    If the VM's agent is still calling, this needs --force. The VM rejoins its group if its agent
    reports it healthy again.

    Examples:
      forewarn forget web_3
      forewarn forget db-1 --group prod/db
    """
    from forewarn_cli.client.control import ControlClient

    request = {"vm": vm, "group": group, "force": force, "reason": reason}
    _report(ControlClient(url, audience).post("forget", request), as_json)


def _report(document: object, as_json: bool) -> None:
    from forewarn_cli.client.control import parsed
    from forewarn_contract.answers import Done

    if as_json:
        print_json(document)
        return
    done = parsed(Done, document)
    _say(f"{done.event_id} in {done.group}: {done.message}" if done.event_id else done.message)


def _say(sentence: str) -> None:
    stdout().print(one_line(sentence), soft_wrap=True)
