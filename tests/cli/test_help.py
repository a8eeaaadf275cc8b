"""Help, completion, misuse, and the manual's account of them."""

import re
import shlex
from pathlib import Path

import pytest
from rich.text import Text
from typer.main import get_command

from forewarn_agent.commands import cli as agent_cli
from forewarn_cli.app import app
from forewarn_cli.client.control import ControlClient
from forewarn_cli.output import stdout
from forewarn_contract.reasons import Reason
from forewarn_protocol import __version__
from tests.rigs.http.cli import HOSTILE, flat

DOCS = Path(__file__).parents[2] / "docs"


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from leaves(each, (*path, name))


COMMANDS = dict(leaves(get_command(app)))


def parses(example):
    """Raises unless the command exists, and takes these arguments and options."""
    words = shlex.split(re.split(r" [|>#] ", example)[0])[1:]
    path = next(path for path in COMMANDS if tuple(words[: len(path)]) == path)
    command = COMMANDS[path]
    context = command.context_class(command)
    _, extra, _ = command.make_parser(context).parse_args(words[len(path) :])
    return extra == []


def examples_in(text):
    return re.findall(r"^ *(forewarn [a-z].*?) *$", text.replace("\\\n", ""), re.MULTILINE)


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_each_commands_help_has_examples_that_parse(offline, path):
    help_text = offline.out(*path, "--help")
    assert "<bool>" not in help_text
    examples = examples_in(COMMANDS[path].help)
    assert examples
    assert all(map(parses, examples))
    assert flat(examples[0].replace("\\", "")) in flat(
        help_text.partition("Examples:")[2].replace("\\", "")
    )


def agent_options(parser, path=()):
    yield path, set(parser._option_string_actions)
    for action in parser._subparsers._group_actions if parser._subparsers else ():
        for name, each in action.choices.items():
            yield from agent_options(each, (*path, name))


def options_of(command):
    return {name for each in command.params for name in (*each.opts, *each.secondary_opts)}


OPTIONS = {
    **{("forewarn", *path[:1]): set() for path in COMMANDS},
    **{("forewarn", *path): options_of(command) for path, command in COMMANDS.items()},
    **dict(agent_options(agent_cli._parser(), ("forewarn-agent",))),
}


def is_real(command):
    """Whether it starts with a command that exists, and has only that command's options."""
    words = re.split(r" (?:[|>#]|&&|--) ", command)[0].split()
    path = next((tuple(words[:n]) for n in (3, 2) if tuple(words[:n]) in OPTIONS), None)
    if path is None or any(len(each) > len(path) and each[:-1] == path for each in OPTIONS):
        return path is not None and len(words) == len(path)
    return {word for word in words if word.startswith("--")} <= OPTIONS[path]


def test_every_command_that_the_manual_names_exists_with_its_options():
    pages = [DOCS.parent / "README.md", *DOCS.rglob("*.md")]
    text = "".join(page.read_text() for page in pages).replace("\\\n", "")
    named = re.findall(r"(?:`|^ *|^\$ |bin/)(forewarn(?:-agent)? [a-z][^`\n]*)", text, re.MULTILINE)
    assert len(named) > 200
    assert not any(map(is_real, ["forewarn roll stop", "forewarn-agent check --online"]))
    assert [each for each in named if not is_real(each)] == []


def test_the_reference_has_every_command_and_each_option_of_those_it_details():
    text = (DOCS / "reference/commands.md").read_text()
    assert [path for path in COMMANDS if " ".join(path) not in text] == []
    detailed = [command for path, command in COMMANDS.items() if f"\n## {path[0]}" in text]
    options = {p.opts[0] for command in detailed for p in command.params if not p.hidden}
    assert [option for option in options if option.startswith("--") and option not in text] == []


def test_the_reference_has_every_reason():
    text = (DOCS / "reference/reasons.md").read_text()
    assert [name for name in Reason if f"`{name}`" not in text] == []


def test_it_prints_its_version(offline):
    assert offline.out("--version") == f"forewarn {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("forewarn ex", ["explain"]),
        ("forewarn policy p", ["plan"]),
        ("forewarn history --si", ["--since"]),
        ("forewarn history --step drain_", ["drain_started", "drain_failed"]),
    ],
)
def test_the_shell_completes_commands_options_and_steps(offline, typed, offered):
    shell = {"COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert offline.out(_FOREWARN_COMPLETE="complete_bash", **shell).split() == offered


def test_misuse_is_one_line_that_points_to_the_help(offline):
    assert "Did you mean 'status'?" in offline.error("statsu", code=2)
    assert "See `forewarn --help`." in offline.error("--nope", code=2)
    assert "See `forewarn policy check --help`." in offline.error("policy", "check", code=2)
    assert "Usage: forewarn policy" in offline.out("policy", code=2)


def test_a_fault_of_ours_is_a_sentence_unless_debugging(cli, monkeypatch):
    monkeypatch.setattr(ControlClient, "get", lambda *_, **__: 1 / 0)
    result = cli("status", code=1)
    assert re.fullmatch(r"Error: .*ZeroDivisionError.*FOREWARN_DEBUG=1.*\n", result.stderr)
    assert isinstance(cli("status", code=1, FOREWARN_DEBUG="1").exception, ZeroDivisionError)


@pytest.mark.parametrize("text", [HOSTILE, Text(HOSTILE, "bold")], ids=["str", "Text"])
def test_a_console_passes_on_no_escape_and_reads_no_markup(capsys, text):
    stdout().print(text)
    printed = capsys.readouterr().out
    assert not set(printed) & set("\x1b\x07\x9b\u202e")
    assert "[bold red]x[/]" in printed
    assert ":smile:" in printed
