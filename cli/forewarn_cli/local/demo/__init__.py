"""`forewarn demo`. It must be quick to import, since `forewarn --help` imports it."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    stay: Annotated[
        bool,
        typer.Option(
            "--stay",
            help="After the story, keep the fleet and a dashboard running, and raise your own "
            "events.",
        ),
    ] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Try your own policy.")
    ] = None,
    agent_config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Try your own hooks. They really run on this machine."),
    ] = None,
) -> None:
    """Watch a simulated fleet get through Azure maintenance.

    Real agents and the real control plane run on this machine, under a fake Azure. It needs no
    subscription, and leaves nothing behind.

    Examples:
      forewarn demo
      forewarn demo --stay --policy policy.toml
    """
    from forewarn_cli.local.demo.run import run

    raise typer.Exit(run(stay, policy, agent_config))
