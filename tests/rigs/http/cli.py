"""The real commands, run in this process."""

import functools
import json
import sys

import typer.testing
from typer.testing import CliRunner

from forewarn_cli.app import app

FOREWARN = (sys.executable, "-m", "forewarn_cli")
HOSTILE = "\x1b]0;title\x07\x1b[2J[bold red]x[/]\x9b\u202e:smile:"

# Building every command's options anew would be nearly half the cost of each run.
typer.testing._get_command = functools.cache(typer.testing._get_command)


class Cli:
    """Runs a command in this process: into a pipe, or on a terminal of so many `columns`."""

    def __init__(self, url=None):
        self.url = url

    def __call__(self, *words, code=0, columns=None, **env):
        terminal = {"TTY_COMPATIBLE": "1", "COLUMNS": str(columns)} if columns else {}
        plain = {"TERM": "dumb", "NO_COLOR": "1"}
        env = {"FOREWARN_URL": self.url, **plain, **terminal, **env}
        if columns:
            # Rich gives a dumb terminal 80 columns unless it knows both sizes.
            env["LINES"] = "50"
        result = CliRunner().invoke(app, list(map(str, words)), env=env, prog_name="forewarn")
        assert code in (None, result.exit_code), (result.output, result.exception)
        return result

    def out(self, *words, **options):
        return self(*words, **options).stdout

    def json(self, *words, **options):
        return json.loads(self.out(*words, "--json", **options))

    def error(self, *words, code=1, **options):
        """The one line that a failure prints, with nothing on stdout."""
        result = self(*words, code=code, **options)
        assert result.stdout == ""
        [line] = result.stderr.splitlines()
        assert line.startswith("Error: ")
        assert "has a fault" not in line
        return line


def forewarn(*words):
    """With no control plane unless `--url` names one, and whatever exit code comes of it."""
    return Cli()(*words, code=None)


def flat(text):
    """With its wrapping and alignment taken out."""
    return " ".join(text.split())
