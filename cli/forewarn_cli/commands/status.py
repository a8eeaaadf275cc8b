"""`forewarn status`."""

from typing import Annotated

import typer

from forewarn_cli.failures import UsageError
from forewarn_cli.options import AllContexts, AsJson, Audience, Everything, Url
from forewarn_cli.output import print_json
from forewarn_cli.screens.screen import Screen
from forewarn_cli.times import read_duration


def status(
    group: Annotated[
        str | None, typer.Option("--group", "-g", metavar="GLOB", help="Only these groups.")
    ] = None,
    everything: Everything = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep refreshing, until Ctrl-C.")
    ] = False,
    every: Annotated[
        str, typer.Option(metavar="DURATION", help="How often --watch refreshes.")
    ] = "5s",
    as_json: AsJson = False,
    url: Url = None,
    audience: Audience = None,
    all_contexts: AllContexts = False,
) -> None:
    """Show what needs a person, and each group's budget and queue.

    Examples:
      forewarn status
      forewarn status --group 'prod/*' --watch
      forewarn status --all-contexts
      forewarn status --json | jq '.alerts'
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_cli.contexts.status import show_status
    from forewarn_cli.screens.status import write_status
    from forewarn_cli.screens.watch import keep_showing
    from forewarn_contract.answers import Status

    if watch and as_json:
        raise UsageError("--json prints one value, so it cannot go with --watch. Drop one of them.")
    every_s = read_duration(every, "--every")
    if all_contexts:
        show_status(
            group, everything=everything, as_json=as_json, every_s=every_s if watch else None
        )
        return
    client = ControlClient(url, audience)
    if as_json:
        print_json(client.get("status", group=group))
        return

    def look() -> Screen:
        screen = Screen(everything=everything)
        write_status(screen, parsed(Status, client.get("status", group=group)), group)
        return screen

    if watch:
        keep_showing(look, every_s)
    else:
        look().show()
