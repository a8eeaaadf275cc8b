"""`forewarn context add`, `use`, `list` and `remove`."""

import os
from dataclasses import asdict
from typing import Annotated

import typer

from forewarn_cli.options import URL_VARIABLE, AsJson
from forewarn_cli.output import print_json, stderr, stdout
from forewarn_cli.screens.screen import Screen

Name = Annotated[str, typer.Argument(metavar="NAME", help="The context's name.")]

context = typer.Typer(no_args_is_help=True, help="Save control planes by name, and choose one.")


@context.command()
def add(
    name: Name,
    address: Annotated[
        str, typer.Option("--url", metavar="URL", help="The control plane's address.")
    ],
    audience: Annotated[
        str,
        typer.Option(
            metavar="URI",
            help="The control plane's app registration, api://CLIENT_ID. Needed with https.",
        ),
    ] = "",
    subscription: Annotated[
        str, typer.Option(metavar="ID", help="The subscription that the control plane serves.")
    ] = "",
) -> None:
    """Save a control plane under a name.

    This replaces any context with that name. The first context that you save becomes current.

    Examples:
      forewarn context add prod --url https://NAME.azurewebsites.net --audience api://CLIENT_ID
      forewarn context add trial --url http://127.0.0.1:7071
    """
    from forewarn_cli.contexts.saved import changing, checked

    new = checked(name, address, audience, subscription)
    with changing() as saved:
        verb = "Replaced" if new.name in saved.contexts else "Added"
        if not saved.contexts:
            saved.current = new.name
        saved.contexts[new.name] = new
    if saved.current == new.name:
        _say(f"{verb} {new.name}, which is the current context.")
        _warn_of_the_variable(new.url)
    else:
        _say(f"{verb} {new.name}. To make it current: forewarn context use {new.name}")


@context.command()
def use(name: Name) -> None:
    """Make a context current, so that commands use it by default.

    Examples:
      forewarn context use prod
    """
    from forewarn_cli.contexts.saved import changing

    with changing() as saved:
        chosen = saved.named(name)
        saved.current = chosen.name
    _say(f"The current context is {chosen.name}, at {chosen.url}.")
    _warn_of_the_variable(chosen.url)


@context.command("list")
def list_(as_json: AsJson = False) -> None:
    """Show the saved contexts, and which is current.

    Examples:
      forewarn context list
    """
    from forewarn_cli.contexts.saved import HOW_TO_ADD, read

    saved = read()
    contexts = saved.contexts.values()
    if as_json:
        print_json([asdict(each) | {"current": each.name == saved.current} for each in contexts])
    elif contexts:
        rows = (
            [
                each.name,
                "yes" if each.name == saved.current else "",
                each.url,
                each.subscription or "",
                each.audience or "",
            ]
            for each in contexts
        )
        screen = Screen()
        screen.table(("NAME", "CURRENT", "URL", "SUBSCRIPTION", "AUDIENCE"), rows, indent=0)
        screen.show()
    else:
        stderr().print(f"No context is saved. {HOW_TO_ADD}", soft_wrap=True)
    if current := saved.in_use():
        _warn_of_the_variable(current.url)


@context.command()
def remove(name: Name) -> None:
    """Forget a context. Its control plane is not touched.

    Examples:
      forewarn context remove trial
    """
    from forewarn_cli.contexts.saved import changing

    with changing() as saved:
        gone = saved.contexts.pop(saved.named(name).name)
    # No other context becomes current, or the next command would reach one that nobody chose.
    _say(f"Removed {gone.name}." + " No context is current now." * (gone.name == saved.current))


def _say(sentence: str) -> None:
    stdout().print(sentence, soft_wrap=True)


def _warn_of_the_variable(url: str) -> None:
    if os.environ.get(URL_VARIABLE, "").strip().rstrip("/").lower() not in ("", url.lower()):
        note = (
            f"{URL_VARIABLE} is set, and wins over the current context. Unset it to use the "
            "context."
        )
        stderr().print(note, style="yellow", soft_wrap=True)
