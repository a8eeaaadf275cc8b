"""`--stay`: the user plays Azure."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from rich.console import Console
from rich.text import Text

from forewarn_cli.local.demo.board import board
from forewarn_cli.local.demo.narrator import Narrator
from forewarn_cli.local.demo.trails import notice, span
from forewarn_cli.local.demo.world import SET_SIZES, World
from forewarn_cli.output import styled
from forewarn_cli.screens.words import SHORT_ID_CHARS
from forewarn_protocol.clock import parse_duration
from forewarn_protocol.events import EventSource, EventType
from forewarn_sim.azure.feed import DOCUMENTED_NOTICE_S, FeedEvent
from forewarn_sim.fleet import Power

PROMPT: Final = "azure> "
FOLLOW_S: Final = 0.3
MAX_DURATION_S: Final = 30 * 86400
HELP: Final = """\
    reboot web_0 web_1   or redeploy, freeze, preempt, terminate
      ... in 3m          with this much notice; 0s is a host failure
      ... for 30s        a Freeze of this length
      ... by user        asked for by a person, and not by Azure
    cancel web_0         cancel a VM's events, or one by its id
    skip web_0           skip to the last moment of a VM's events; again, to their deadline
    add web              add a VM to web or batch
    status, help, quit"""
_TYPES: Final = {name.lower(): name for name in DOCUMENTED_NOTICE_S}


class Prompt:
    def __init__(self, world: World, narrator: Narrator, console: Console) -> None:
        self._world = world
        self._narrator = narrator
        self._console = console
        self._is_typed = sys.stdin.isatty() and console.is_terminal
        self._typed_so_far: Callable[[], str] = str
        # Held while a command runs, so that narration never cuts into its answer.
        self._screen = threading.Lock()
        self._stopping = threading.Event()

    def run(self) -> None:
        """Until `quit`, Ctrl-D on a terminal, or an interrupt."""
        self._console.print(styled("Your turn. You are Azure:", "bold"))
        self._console.print(HELP, soft_wrap=True)
        if self._is_typed:
            self._edit_lines()
        follower = threading.Thread(target=self._follow)
        follower.start()
        try:
            self._read_commands()
        finally:
            self._stopping.set()
            follower.join()

    def _edit_lines(self) -> None:
        # Importing it gives `input` history and editing, where the platform has it.
        with suppress(ImportError):
            import readline

            self._typed_so_far = readline.get_line_buffer
        self._narrator.show = self._show_above_prompt

    def _show_above_prompt(self, line: Text) -> None:
        self._console.file.write("\r\x1b[K")
        self._console.print(line, soft_wrap=True)
        # Between commands the buffer may still hold the last one, with its line end.
        typed = self._typed_so_far()
        self._console.file.write(PROMPT + ("" if typed.endswith("\n") else typed))
        self._console.file.flush()

    def _follow(self) -> None:
        while not self._stopping.wait(FOLLOW_S):
            # The main thread reports a control plane that has died.
            with self._screen, suppress(OSError):
                self._narrator.follow()

    def _read_commands(self) -> None:
        while (words := self._next_command()) not in (["quit"], ["exit"]):
            self._world.check_alive()
            with self._screen:
                try:
                    answer = self._obey(*words) if words else ""
                except ValueError as error:
                    answer = styled(f"Not done: {error}.", "red")
                if answer:
                    self._console.print(answer, soft_wrap=True)

    def _next_command(self) -> list[str]:
        try:
            line = input(PROMPT if self._is_typed else "")
        except EOFError:
            if sys.stdin.isatty():
                self._console.print()
                return ["quit"]
            self._console.print("No more input. Running until interrupted.")
            while True:
                self._world.check_alive()
                time.sleep(FOLLOW_S)
        return line.removeprefix("\ufeff").lower().replace(",", " ").split()

    def _obey(self, verb: str, *words: str) -> str | Text:
        if verb in _TYPES:
            return self._raise(_TYPES[verb], list(words))
        match verb, words:
            case "cancel", [name]:
                return "\n".join(map(self._cancel, self._scheduled(name)))
            case "skip", [name]:
                return "\n".join(map(self._skip, self._scheduled(name)))
            case "add", [scale_set] if scale_set in SET_SIZES:
                return f"Added {self._world.add_vm(scale_set).name}."
            case "status", []:
                events = (f"    {_describe(each)}" for each in self._world.fleet.events.values())
                return Text("\n").join([board(self._world.control), *map(Text, events)])
            case "help" | "?", _:
                return HELP
        raise ValueError(f"{' '.join((verb, *words))!r} is not a command; `help` lists them")

    def _raise(self, type: str, words: list[str]) -> str:
        details: dict[str, Any] = {}
        while len(words) > 1 and words[-2] in ("in", "for", "by"):
            details |= _detail(type, *words[-2:])
            del words[-2:]
        machines = self._world.machines
        running = [name for name, each in machines.items() if each.power is not Power.ENDED]
        if not words or not set(words) <= set(running):
            raise ValueError(f"name one or more of these VMs: {', '.join(running)}")
        return f"Raised {_describe(self._world.announce(type, *dict.fromkeys(words), **details))}."

    def _scheduled(self, name: str) -> list[FeedEvent]:
        events = [
            event
            for event in self._world.fleet.events.values()
            if event.started_at is None and (event.names(name) or event.id.lower().startswith(name))
        ]
        if not events:
            raise ValueError(f"no event that has yet to start has the VM or id {name!r}")
        return events

    def _cancel(self, event: FeedEvent) -> str:
        self._world.fleet.cancel(event)
        return f"Cancelled {_describe(event)}."

    def _skip(self, event: FeedEvent) -> str:
        if event.type != EventType.TERMINATE and self._world.is_before_last_moment(event):
            self._world.skip_to_last_moment(event)
            return f"Skipped to the last moment of the {event.type}."
        self._world.skip_to_deadline(event)
        return f"Skipped to the deadline of the {event.type}."


def _detail(type: str, word: str, value: str) -> dict[str, Any]:
    if word == "by":
        if value != "user":
            raise ValueError("write `by user`, or leave it out")
        return {"source": EventSource.USER}
    if (seconds := parse_duration(value)) > MAX_DURATION_S:
        raise ValueError(f"{value} is longer than {span(MAX_DURATION_S)}")
    if word == "in":
        return {"notice_s": seconds}
    if type != EventType.FREEZE:
        raise ValueError("only a Freeze has a length")
    return {"duration_s": round(seconds)}


def _describe(event: FeedEvent) -> str:
    when = "started" if event.started_at else f"due in {notice(event.not_before - time.time())}"
    return f"{event.id[:SHORT_ID_CHARS]}: {event.type} of {' '.join(event.resources)}, {when}"
