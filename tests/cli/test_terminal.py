"""The command as a process, on real terminals and pipes."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import contextmanager, suppress

import pytest

from forewarn_contract.refusals import Unavailable
from forewarn_control.http import operators
from tests.rigs.http.cli import FOREWARN
from tests.rigs.plane.stories import busy_fleet
from tests.rigs.processes.waiting import eventually

COLOUR = re.compile(r"\x1b\[(?:\d+;)*3[1-7]m")


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self.descriptor, self.shown = process, descriptor, b""

    def read(self):
        # Linux answers EIO once the other end has closed.
        with suppress(OSError):
            while select.select([self.descriptor], [], [], 0)[0]:
                self.shown += os.read(self.descriptor, 65536)
        return self.shown.decode(errors="replace")

    def shows(self, text):
        eventually(lambda: text in self.read(), f"the terminal shows {text!r}")
        shown, self.shown = self.read(), b""
        return shown

    def exit_code(self):
        eventually(lambda: self.read() is None or self.process.poll() is not None, "it exits")
        return self.process.returncode


@contextmanager
def on_terminal(cli, *words, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    env = {**os.environ, "FOREWARN_URL": cli.url, "TERM": "xterm", **env}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([*FOREWARN, *words], env=env, **streams) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)


def test_watch_follows_the_fleet_and_outlasts_an_outage(cli, world, monkeypatch):
    def down(*_):
        raise Unavailable("storage_failed", "Storage failed.")

    busy_fleet(world)
    with on_terminal(cli, "status", "--watch", "--every", "0.1s") as terminal:
        assert "Needs a person" in terminal.shows("more lines do not fit")
        with monkeypatch.context() as outage:
            outage.setattr(operators, "fleet_status", down)
            terminal.shows("and still trying. Storage failed.")
            world.apply("[defaults]")
        terminal.shows("policy version 2")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.exit_code() == 0
        assert "\x1b[?1049l" in terminal.read(), "it leaves the alternate screen"


def test_history_goes_through_the_pager_on_a_terminal(cli, world):
    world.vm("db").note(None, "drain_failed")
    with on_terminal(cli, "history", PAGER="sed s/^/paged:/") as terminal:
        assert terminal.exit_code() == 0
        assert re.search(r"^paged:.*drain_failed", terminal.read(), re.MULTILINE)
        assert COLOUR.search(terminal.read())


@pytest.mark.parametrize("pager", ["true", "no-such-pager"])
def test_a_pager_that_leaves_early_or_is_missing_is_no_failure(cli, world, pager):
    vm = world.vm("db")
    for _ in range(60):
        vm.note(None, "seen", message="word " * 400)
    with on_terminal(cli, "history", PAGER=pager) as terminal:
        assert terminal.exit_code() == 0
        assert ("word" in terminal.read()) == (pager != "true")
        assert "Error" not in terminal.read()


def test_no_color_is_respected(cli, world):
    busy_fleet(world)
    assert COLOUR.search(cli.out("status", columns=80, TERM="xterm", NO_COLOR=None))
    assert not COLOUR.search(cli.out("status", columns=80, TERM="xterm", NO_COLOR="1"))
    assert "\x1b" not in cli.out("status", TERM="xterm", NO_COLOR=None)


@pytest.mark.parametrize("words", ["status", "history --json", "hold * --for 1h --reason x --json"])
def test_a_closed_pipe_ends_it_quietly(cli, world, words):
    world.scale_set(2)
    reader, writer = os.pipe()
    os.close(reader)
    command = [*FOREWARN, *words.split(), "--url", cli.url]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_status_loads_no_server_or_azure_library_and_survives_an_ascii_pipe(cli, world):
    world.vm("db", group_tag="zürich").sync()
    output, loaded = run_and_list_imports("status", "--url", cli.url, PYTHONIOENCODING="ascii")
    assert "z\\xfcrich" in output
    assert "pydantic" in loaded
    assert not loaded & {"fastapi", "uvicorn", "azure", "jwt", "forewarn_sim"}


def test_help_loads_nothing_slow():
    output, loaded = run_and_list_imports("--help")
    assert "Step in" in output
    assert "typer" in loaded
    assert not loaded & {"fastapi", "uvicorn", "azure", "pydantic", "requests", "forewarn_sim"}


def run_and_list_imports(*words, **env):
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1", **env}
    result = subprocess.run(
        [*FOREWARN, *words], env=env, capture_output=True, text=True, check=True
    )
    modules = (line.rpartition("|")[2].strip() for line in result.stderr.splitlines())
    return result.stdout, {module.partition(".")[0] for module in modules}
