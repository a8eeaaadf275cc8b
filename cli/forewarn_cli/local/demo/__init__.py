"""`forewarn demo`. Light to import, since `forewarn --help` does."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    stay: Annotated[
        bool,
        typer.Option("--stay", help="Then keep the fleet and a dashboard up, and raise events."),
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
