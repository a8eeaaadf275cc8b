"""How a command fails: a sentence with the remedy on stderr, and an exit code."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Final

import typer

from forewarn_cli.output import stderr, styled

DEBUG_VARIABLE: Final = "FOREWARN_DEBUG"
# A connection string typed in the wrong place would be quoted back, into a pipeline's log.
_STORAGE_SECRET: Final = re.compile(r"\b(AccountKey|SharedAccessSignature|sig)=[^;\s]+", re.I)


class Failure(Exception):
    """The command could not do its job. The message says why, and what to do about it."""

    exit_code: ClassVar[int] = 1


class UsageError(Failure):
    """What was typed, or a file that it names, is wrong. Trying again will not help."""

    exit_code = 2


def cause_of(error: OSError) -> str:
    """Such as `permission denied`, without Python's error number."""
    cause = error.strerror or str(error) or type(error).__name__
    return cause[:1].lower() + cause[1:]


@contextmanager
def reported() -> Iterator[None]:
    """Wraps every command, so that none ends in a traceback."""
    try:
        yield
    except (typer.Exit, typer.Abort, BrokenPipeError):
        raise
    except Exception as error:
        # Typer has shown a bare command's help already, and gives its error no public name.
        if os.environ.get(DEBUG_VARIABLE) or type(error).__name__ == "NoArgsIsHelpError":
            raise
        failure = _as_failure(error)
        message = _STORAGE_SECRET.sub(r"\1=...", str(failure))
        stderr().print(styled("Error:", "bold red"), message, soft_wrap=True)
        raise typer.Exit(failure.exit_code) from None


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, typer.TyperException):
        return _misuse(error)
    if isinstance(error, OSError):
        subject = f"{error.filename}: " if error.filename else ""
        return Failure(f"{subject}{cause_of(error)}.")
    return Failure(
        f"Forewarn has a fault ({type(error).__name__}: {error}). "
        f"Run it again with {DEBUG_VARIABLE}=1, and report the output."
    )


def _misuse(error: typer.TyperException) -> UsageError:
    sentence = error.format_message()
    end = "" if sentence.endswith((".", "?", "?)")) else "."
    context = getattr(error, "ctx", None)
    command = context.command_path if context else "forewarn"
    return UsageError(f"{sentence}{end} See `{command} --help`.")
