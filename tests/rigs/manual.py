"""Follows a page of the manual: runs its commands, and holds it to what they print.

A `console` block holds commands, each after `$ ` and followed by its output. After a change to the
product, `FOREWARN_REWRITE_MANUAL=1 pytest tests/manual` puts the new output into the pages.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Read now, since some rigs clear Forewarn's variables.
_REWRITES = os.environ.get("FOREWARN_REWRITE_MANUAL")
_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# What differs from run to run: ids, dates, times of day, and lengths of time.
_VARYING = re.compile(
    r"\b[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}\b|\b[0-9A-F]{8}\b"
    r"|\d{4}-\d\d-\d\d|\d\d:\d\d(?::\d\d)?|(?:\b\d+(?:\.\d+)? ?(?:ms|s|min|m|h|d)\b ?)+",
    re.IGNORECASE,
)


def _steady(output):
    lines = (" ".join(_VARYING.sub("#", line).split()) for line in output.strip().splitlines())
    return list(lines)


def shell(line, **options):
    """What a command that must succeed prints."""
    done = subprocess.run(line, shell=True, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def redirected(words, perform):
    """Runs a command that ends in `> FILE`."""
    *command, arrow, name = words
    assert arrow == ">"
    Path(name).write_text(perform(command))
    return ""


class Page:
    """Use it in `with`, which fails unless every command on the page was run, in order."""

    def __init__(self, path):
        self._path = ROOT / path
        self._text = self._path.read_text()
        self._steps = [
            step
            for block in _BLOCK.finditer(self._text)
            if block[1] == "console"
            for step in _STEP.finditer(self._text, *block.span(2))
        ]
        self._outputs, self._has_drifted = [], False

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        # All of the page or none, so that its ids and times come from one run.
        for (start, end), output in reversed(self._outputs if self._has_drifted else []):
            self._text = self._text[:start] + output + self._text[end:]
            self._path.write_text(self._text)
        assert error or not self._steps, f"never run: {[step[1] for step in self._steps]}"

    def file(self, name, number=0):
        """A block that opens with a comment that names the file, after any `#!` line."""
        opening = re.compile(rf"(#!.*\n)?(#|//) \S*{re.escape(name)}\b")
        return [b[2] for b in _BLOCK.finditer(self._text) if opening.match(b[2])][number]

    def run(self, beginning, perform):
        """Gives the next command's words to `perform`, which returns what they print."""
        return self.run_line(beginning, lambda line: perform(shlex.split(line, comments=True)))

    def run_line(self, beginning, perform):
        """As `run`, but `perform` gets the command as it is written."""
        step = self._steps.pop(0)
        assert step[1].startswith(beginning), f"the page's next command is {step[1]}"
        output = perform(step[1].replace("\\\n", " "))
        output = "".join(f"{line.rstrip()}\n" for line in output.strip("\n").splitlines())
        self._outputs.append((step.span(2), output))
        if _REWRITES:
            self._has_drifted |= _steady(output) != _steady(step[2])
        else:
            assert _steady(output) == _steady(step[2]), step[1]
        return output
