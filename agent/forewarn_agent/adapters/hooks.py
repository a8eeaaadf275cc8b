"""Running the user's hooks, each on a thread of its own."""

import os
import re
import shutil
import threading
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import IO, Final

from forewarn_agent.config.loading import Command
from forewarn_agent.config.workload import is_driver
from forewarn_agent.lifecycle import Hook, HookFinished, RunHook
from forewarn_agent.system import system

MAX_OUTPUT_BYTES: Final = 4096
READ_BYTES: Final = 64 * 1024
# A child that outlives the hook may hold its output open for ever.
OUTPUT_WAIT_S: Final = 0.5
# A hook gets a head start on whatever else the same step asked for.
LAUNCH_WAIT_S: Final = 0.05

_INTERPRETER: Final = re.compile(
    r"((ba|da|z|k)?sh|python[0-9.]*|perl|ruby|node|pwsh|powershell|cmd)(\.exe)?", re.IGNORECASE
)
_NOTE: Final = re.compile(rb"^(?:\xef\xbb\xbf)?forewarn:(.*)", re.MULTILINE | re.IGNORECASE)


def program_of(command: Command) -> Path | None:
    name = command if isinstance(command, str) else command[0]
    found = name if Path(name).is_absolute() else shutil.which(name)
    return Path(found).absolute() if found and Path(found).is_file() else None


def trust_problem(command: Command, program: Path) -> str:
    """Whether another user could choose what the hook does, through its program or its script."""
    if is_driver(command):
        # Whoever could change a driver could also change the agent.
        return ""
    files = [program]
    if isinstance(command, list) and _INTERPRETER.fullmatch(program.name):
        files += islice(filter(_is_file_named_in_full, map(Path, _up_to_code(command[1:]))), 1)
    return next(filter(None, map(system.who_else_can_write, files)), "")


def _up_to_code(words: list[str]) -> list[str]:
    """What follows `-c CODE` or `-m MODULE` is data, not the script."""
    ends = (index + 2 for index, word in enumerate(words) if re.fullmatch("-[elux]*[cm]", word))
    return words[: next(ends, None)]


def _is_file_named_in_full(path: Path) -> bool:
    # `Path.is_file` raises for a long line of code.
    return path.is_absolute() and os.path.isfile(path)  # noqa: PTH113


def hook_environment() -> dict[str, str]:
    """The agent's own environment, plus the variables that a login would set, such as HOME."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(system.PRIVATE_VARIABLES)}
    return {**system.login_variables(), **own}


class Hooks:
    def __init__(
        self, commands: Mapping[str, Command], *, waits_for_children: bool = False
    ) -> None:
        self._commands, self._waits_for_children = commands, waits_for_children
        self._environment = hook_environment()
        self._running: set[system.ProcessTree] = set()

    def start(self, order: RunHook, report: Callable[[HookFinished], None]) -> None:
        launched = threading.Event()
        threading.Thread(target=lambda: report(self.run(order, launched)), daemon=True).start()
        if order.hook == Hook.DRAIN:
            launched.wait(LAUNCH_WAIT_S)

    def run(self, order: RunHook, launched: threading.Event | None = None) -> HookFinished:
        try:
            tree = self._launch(order)
        except (OSError, ValueError) as error:
            problem = f"could not be started: {error}"
            return HookFinished(order.run_id, ok=False, problem=problem, never_ran=True)
        finally:
            if launched:
                launched.set()
        self._running.add(tree)
        try:
            return _await(order, tree, with_children=self._waits_for_children)
        finally:
            self._running.discard(tree)
            tree.release()

    def ask_to_stop(self) -> None:
        """Only the program itself is told, so that it can let a child finish."""
        for tree in self._running.copy():
            tree.process.terminate()

    def stop(self) -> None:
        killers = [threading.Thread(target=tree.stop) for tree in self._running.copy()]
        for killer in killers:
            killer.start()
        for killer in killers:
            killer.join()

    def _launch(self, order: RunHook) -> "system.ProcessTree":
        command = self._commands[order.hook]
        program = program_of(command)
        if program is None:
            name = command if isinstance(command, str) else command[0]
            raise FileNotFoundError(f"{name} does not exist")
        # Checked at each run, since a deployment may have replaced it after the agent started.
        if problem := trust_problem(command, program) or system.launch_problem(program):
            raise PermissionError(problem)
        if isinstance(command, str):
            arguments = [order.event_type] if order.event_type else []
        else:
            arguments = command[1:]
        return system.ProcessTree(
            [str(program), *arguments],
            {**self._environment, **order.environment},
            watched=order.hook not in Hook.CHECKS,
        )


def _await(order: RunHook, tree: "system.ProcessTree", *, with_children: bool) -> HookFinished:
    output, timed_out = _Output(), threading.Event()
    reader = threading.Thread(target=output.read, args=(tree.process.stdout,), daemon=True)
    reader.start()

    def time_out() -> None:
        timed_out.set()
        tree.kill()

    # Not `wait(timeout)`, which polls, and would notice the end up to 50 ms late.
    timer = threading.Timer(order.timeout_s, time_out)
    timer.daemon = True
    timer.start()
    code = tree.process.wait()
    if with_children:
        tree.wait_for_rest()
    timer.cancel()
    timer.join()
    reader.join(OUTPUT_WAIT_S)
    note = output.note.decode(errors="replace").strip()
    if code == 0 and not timed_out.is_set():
        return HookFinished(order.run_id, ok=True, note=note)
    if timed_out.is_set():
        problem = f"was killed after {order.timeout_s:g} s"
    else:
        problem = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
    tail = output.tail.decode(errors="replace")
    return HookFinished(order.run_id, False, timed_out.is_set(), problem, tail, note)


class _Output:
    """All that is kept of what a hook prints: the end, and its last line for history."""

    def __init__(self) -> None:
        self.tail = self.note = b""

    def read(self, stream: IO[bytes]) -> None:
        open_line = b""
        with stream:
            while chunk := stream.read(READ_BYTES):
                self.tail = (self.tail + chunk)[-MAX_OUTPUT_BYTES:]
                lines = open_line + chunk
                self.note = (_NOTE.findall(lines) or [self.note])[-1]
                open_line = lines.rpartition(b"\n")[2][:MAX_OUTPUT_BYTES]
