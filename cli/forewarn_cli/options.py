"""Options and help text that commands share."""

from typing import Annotated, Final

import typer

# Where `forewarn serve` listens unless told otherwise.
LOCAL_PORT: Final = 7071
CONNECTION_PANEL: Final = "Control plane"
URL_VARIABLE: Final = "FOREWARN_URL"

Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        envvar=URL_VARIABLE,
        metavar="URL",
        help="The control plane's address. By default, the current context's.",
        rich_help_panel=CONNECTION_PANEL,
    ),
]
Audience = Annotated[
    str | None,
    typer.Option(
        "--audience",
        envvar="FOREWARN_AUDIENCE",
        metavar="URI",
        help="The control plane's app registration, api://CLIENT_ID. Needed with https.",
        rich_help_panel=CONNECTION_PANEL,
    ),
]
AllContexts = Annotated[
    bool,
    typer.Option(
        "--all-contexts",
        help="Run against every saved context.",
        rich_help_panel=CONNECTION_PANEL,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Everything = Annotated[
    bool, typer.Option("--all", help="List every row, even where a list is long.")
]
EventId = Annotated[str, typer.Argument(metavar="EVENT", help="An event's id, or the start of it.")]
