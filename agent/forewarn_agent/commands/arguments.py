"""What every command's parser shares."""

import argparse
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from forewarn_agent.config.loading import Config
from forewarn_agent.system import system
from forewarn_protocol.clock import parse_duration

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Handler = Callable[[Config, argparse.Namespace], int]

# The formatter keeps the example's lines as they are, and so does not wrap the description.
HELP_WIDTH = 79


def add_command(
    commands: Commands, name: str, summary: str, example: str, handler: Handler
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=textwrap.fill(f"{summary[0].upper()}{summary[1:]}.", HELP_WIDTH),
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help=f"the agent's config file (default: {system.CONFIG_FILE})",
    )
    parser.set_defaults(handler=handler)
    return parser


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
