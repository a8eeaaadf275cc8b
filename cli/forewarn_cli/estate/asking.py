"""The question before a change."""

from contextlib import suppress

import typer

from forewarn_cli.failures import Failure
from forewarn_cli.output import one_line


def ask(question: str) -> None:
    """Returns only after a yes."""
    with suppress(typer.Abort):
        if typer.confirm(one_line(question), err=True):
            return
    raise Failure("Nothing was changed. To go ahead without being asked, give --yes.")
