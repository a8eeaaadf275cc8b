"""Which control plane a command reaches. Every command with a `url` is given it from here.

Options win over environment variables, which win over the current context. A context is used whole
or not at all, so that its token and its VMs never go to another context's control plane.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer

from forewarn_cli.failures import UsageError
from forewarn_cli.options import CONNECTION_PANEL
from forewarn_cli.output import stderr
from forewarn_cli.screens.screen import naming_context

if TYPE_CHECKING:
    from forewarn_cli.contexts.saved import Context

Arguments = dict[str, Any]

FIELDS: Final = ("url", "audience", "subscription")

ContextName = Annotated[
    str | None,
    typer.Option(
        "--context",
        metavar="NAME",
        help="Use this saved context, and not the current one. Give its name or subscription id.",
        rich_help_panel=CONNECTION_PANEL,
    ),
]


def follow_contexts(app: typer.Typer) -> None:
    for command in app.registered_commands:
        if command.callback and "url" in inspect.signature(command.callback).parameters:
            command.callback = _following(command.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            follow_contexts(group.typer_instance)


def _following(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(invocation: typer.Context, context: str | None, **arguments: Any) -> None:
        chosen = _choose(context, arguments, dict(_origins(invocation)))
        with naming_context(chosen.name if chosen and context else None):
            command(**arguments | (_values(chosen, arguments) if chosen else {}))

    signature, keyword = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
    added = (
        inspect.Parameter("invocation", keyword, annotation=typer.Context),
        inspect.Parameter("context", keyword, annotation=ContextName, default=None),
    )
    whole = signature.replace(parameters=[*signature.parameters.values(), *added])
    run.__signature__ = whole  # type: ignore[attr-defined]
    return run


def _origins(invocation: typer.Context) -> Iterator[tuple[str, str]]:
    """The option or variable that gave each field."""
    for parameter in invocation.command.params:
        if parameter.name in FIELDS and (source := invocation.get_parameter_source(parameter.name)):
            if source.name == "COMMANDLINE":
                yield parameter.name, parameter.opts[0]
            elif source.name == "ENVIRONMENT":
                yield parameter.name, str(parameter.envvar)


def _choose(name: str | None, arguments: Arguments, origins: Mapping[str, str]) -> "Context | None":
    from forewarn_cli.contexts.saved import read

    typed = {field: origin for field, origin in origins.items() if origin.startswith("--")}
    if arguments.get("all_contexts"):
        if others := [*typed.values(), *["--context"] * (name is not None)]:
            raise UsageError(f"Choose one of --all-contexts and {others[0]}.")
        return None
    if name is not None:
        if "url" in typed:
            raise UsageError("Choose one of --context and --url.")
        context = read().chosen_by(name)
        if clash := next(_clashes(context, arguments, typed), None):
            raise UsageError(f"{clash}. Drop one of them.")
        return context
    # Even an empty --url, as from a script's unset variable, must not fall to the current context.
    if "url" in origins or not (current := read().in_use()):
        return None
    if clash := next(_clashes(current, arguments, origins), None):
        note = f"{clash}, so that context is not used. To choose a context, give --context."
        stderr().print(note, style="yellow", soft_wrap=True)
        return None
    return current


def _clashes(context: "Context", arguments: Arguments, origins: Mapping[str, str]) -> Iterator[str]:
    given = [(field, origin, arguments[field]) for field, origin in origins.items()]
    if "subscription" in arguments:
        given += (("subscription", "The resource id", each) for each in _in_ids(arguments))
    for field, origin, value in given:
        own = getattr(context, field)
        if own and _plain(value) != _plain(own):
            yield f"{origin} differs from the {field} of the context {context.name}, {own}"


def _plain(value: str) -> str:
    return value.strip().lower().removesuffix("/.default").rstrip("/")


def _in_ids(arguments: Arguments) -> Iterator[str]:
    """A resource id brings its own subscription."""
    for value in arguments.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and (
                found := re.match(r"(?i)\s*/subscriptions/([^/]+)", each)
            ):
                yield found[1]


def _values(context: "Context", arguments: Arguments) -> Arguments:
    return {
        field: getattr(context, field) or arguments[field] for field in FIELDS if field in arguments
    }
