"""The command tree."""

import inspect
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Annotated, Any, Final

import typer
from rich.markup import escape
from typer.core import TyperGroup

from forewarn_cli.commands import alerts, policy
from forewarn_cli.commands.history import explain, history
from forewarn_cli.commands.overrides import approve, forget, hold, release
from forewarn_cli.commands.status import status
from forewarn_cli.contexts.choosing import follow_contexts
from forewarn_cli.contexts.commands import context
from forewarn_cli.dashboard import dashboard
from forewarn_cli.estate.commands import drill, enroll, unenroll
from forewarn_cli.failures import reported
from forewarn_cli.local.demo import demo
from forewarn_cli.local.serve import serve
from forewarn_cli.local.simulate import simulate
from forewarn_cli.report import report
from forewarn_cli.rolls import commands as roll
from forewarn_cli.rolls.parking import drain, undrain
from forewarn_cli.scaleset.commands import doctor, protect, scale_in, unprotect
from forewarn_protocol import __version__

Command = Callable[..., None]

EXAMPLES: Final = "Examples:\n"


class Commands(TyperGroup):
    """Lists commands in the order of PANELS, and reports their failures."""

    def list_commands(self, ctx: Any) -> list[str]:
        order = {name: at for at, name in enumerate(chain.from_iterable(PANELS.values()))}
        return sorted(self.commands, key=lambda name: order.get(name, len(order)))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _lay_out_help(self, ctx)
        with reported():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with reported():
            return super().invoke(ctx)


def _lay_out_help(command: Any, context: Any) -> None:
    """A docstring is plain text, wrapped to the terminal, with its examples last."""
    prose, heading, examples = inspect.cleandoc(command.help or "").partition(EXAMPLES)
    paragraphs = (" ".join(each.split()) for each in prose.strip().split("\n\n"))
    command.help = escape("\n\n".join(paragraphs))
    if examples:
        # Typer takes off the indent of every line but the first.
        command.epilog = escape(f"\n{heading}{examples}")
    for parameter in command.get_params(context):
        # Otherwise the help would show a flag as taking a <bool>.
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _lay_out_help(each, context)


def _group(summary: str, *commands: Command) -> typer.Typer:
    group = typer.Typer(help=summary, no_args_is_help=True)
    for command in commands:
        group.command()(command)
    return group


PANELS: Final[Mapping[str, Mapping[str, Command | typer.Typer]]] = {
    "Protect VMs that already run": {"enroll": enroll, "drill": drill, "unenroll": unenroll},
    "See what is happening": {
        "status": status,
        "explain": explain,
        "history": history,
        "report": report,
        "dashboard": dashboard,
    },
    "Step in": {"hold": hold, "release": release, "approve": approve, "forget": forget},
    "Do your own work, such as patching": {
        "roll": _group(
            "Patch or restart a whole group, within its budget.",
            roll.start,
            roll.status,
            roll.pause,
            roll.resume,
            roll.cancel,
        ),
        "drain": drain,
        "undrain": undrain,
    },
    "Set the rules": {
        "policy": _group(
            "Check, plan, apply and show the policy.",
            policy.check,
            policy.plan,
            policy.apply,
            policy.show,
        ),
        "alerts": _group("Test the policy's alert routes.", alerts.test),
    },
    "Keep scale sets safe": {
        "doctor": doctor,
        "protect": protect,
        "unprotect": unprotect,
        "scale-in": scale_in,
    },
    "Choose a control plane": {"context": context},
    "Run it on this machine": {"demo": demo, "serve": serve, "simulate": simulate},
}

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"forewarn {__version__}")
        raise typer.Exit


@app.callback()
def forewarn(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Keep a fleet serving through Azure Scheduled Events.

    Exit codes: 0 done, 1 failed or found problems, 2 bad input.

    Examples:
      forewarn context add prod --url https://NAME.azurewebsites.net --audience api://CLIENT_ID
      forewarn status
    """


for panel, commands in PANELS.items():
    for name, command in commands.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(command)
follow_contexts(app)
