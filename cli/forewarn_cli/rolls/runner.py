"""Running the operator's command, once for each VM that the control plane hands over."""

import re
import shutil
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Final

from forewarn_cli.client.control import ControlClient, Refused, parsed
from forewarn_cli.failures import Failure, UsageError, cause_of
from forewarn_cli.output import inert, stderr, styled
from forewarn_cli.rolls.sessions import Session
from forewarn_cli.screens.screen import FAINT
from forewarn_contract.rolls import (
    ENDED_BY_SIGNAL,
    MAX_NOTE_CHARS,
    MAX_OUTPUT_CHARS,
    MAX_RESULTS,
    CommandResult,
    Job,
    RollView,
)

HEARTBEAT_S: Final = 15
MAX_LINE_BYTES: Final = 64 * 1024
# A daemon that the command started may hold its output open for ever.
OUTPUT_WAIT_S: Final = 1
_PLACEHOLDER: Final = re.compile(r"\{(vm|id|resource_group|instance_id)\}")
_NOTE: Final = re.compile(r"\ufeff?forewarn:(.*)", re.IGNORECASE)
# What Azure allows in these names. A VM must not be able to pass for an option.
_PLAIN: Final = re.compile(r"(?!-)[-\w./()]+")


class Runner:
    def __init__(self, client: ControlClient, command: Sequence[str]) -> None:
        program = shutil.which(command[0])
        if program is None:
            raise UsageError(f"There is no program called {command[0]} on this machine.")
        if not any(map(_PLACEHOLDER.search, command[1:])):
            raise UsageError(
                "The command would be the same for every VM. "
                "Put {vm}, {id}, {resource_group} or {instance_id} in an argument."
            )
        self.id = str(uuid.uuid4())
        self._client, self._program, self._arguments = client, program, command[1:]
        # By event and attempt. No job is ever begun twice, however often it is handed over.
        self._begun: dict[tuple[str, int], threading.Thread] = {}
        self._results: list[CommandResult] = []
        self._sessions: list[Session] = []
        self._called_at = -float("inf")
        self._may_have_missed_jobs = False

    @property
    def is_busy(self) -> bool:
        is_running = any(each.is_alive() for each in self._begun.values())
        return is_running or bool(self._results) or self._may_have_missed_jobs

    def tend(self, roll: RollView) -> None:
        is_due = time.monotonic() - self._called_at >= HEARTBEAT_S or self._may_have_missed_jobs
        if is_due or self._results or any(each.is_ready for each in roll.turns):
            for job in self._call(roll.group):
                if (key := (job.event_id, job.attempt)) not in self._begun:
                    self._begun[key] = threading.Thread(target=self._run, args=(job,), daemon=True)
                    self._begun[key].start()

    def end_commands(self) -> None:
        for session in self._sessions:
            session.end()

    def leave(self, group: str) -> None:
        """Waits for the commands, then signs off.

        If that call is lost, missed heartbeats show it.
        """
        for thread in self._begun.values():
            thread.join()
        with suppress(Failure):
            self._call(group, leaving=True)

    def _call(self, group: str, *, leaving: bool = False) -> list[Job]:
        results = self._results[:MAX_RESULTS]
        request = {"group": group, "runner": self.id, "leaving": leaving}
        self._may_have_missed_jobs = True
        body = {**request, "results": [each.model_dump() for each in results]}
        try:
            jobs = parsed(list[Job], self._client.post("rolls/work", body))
        except Refused as refusal:
            if refusal.reason == "not_the_runner":
                # Another command line has taken the roll over, and will run these again.
                self.end_commands()
            raise
        del self._results[: len(results)]
        self._called_at, self._may_have_missed_jobs = time.monotonic(), False
        return jobs

    def _run(self, job: Job) -> None:
        output = _Output(job.vm)
        try:
            code = self._exit_code(job, output)
            how = f"exited with status {code}" if code > 0 else f"{ENDED_BY_SIGNAL} {-code}"
            problem = how if code else ""
        except OSError as error:
            problem = f"could not be started: {cause_of(error)}"[:100]
        self._results.append(
            CommandResult(
                event_id=job.event_id,
                attempt=job.attempt,
                problem=problem,
                output=output.tail if problem else "",
                note=output.note,
            )
        )

    def _exit_code(self, job: Job, output: "_Output") -> int:
        values = {
            "vm": job.vm,
            "id": job.resource_id,
            "resource_group": job.resource_group,
            "instance_id": job.resource_id.rpartition("/")[2],
        }
        if not all(map(_PLAIN.fullmatch, values.values())):
            raise OSError("the VM's name or id is not one that Azure would give")
        arguments = [_PLACEHOLDER.sub(lambda found: values[found[1]], a) for a in self._arguments]
        session = Session([self._program, *arguments])
        self._sessions.append(session)
        reader = threading.Thread(target=output.relay, args=(session.process.stdout,), daemon=True)
        reader.start()
        code = session.wait(
            lambda: output.show("Waiting for processes that the command left running.")
        )
        reader.join(OUTPUT_WAIT_S)
        return code


class _Output:
    """Shows what a command prints, and keeps the end of it and its last line for history."""

    def __init__(self, vm: str) -> None:
        self._vm, self._console = vm, stderr()
        self.tail = self.note = ""

    def relay(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(MAX_LINE_BYTES).decode(errors="replace"):
                self.tail = (self.tail + line)[-MAX_OUTPUT_CHARS:]
                if found := _NOTE.match(line):
                    self.note = found[1].strip()[:MAX_NOTE_CHARS]
                self.show(line.rstrip())

    def show(self, line: str) -> None:
        self._console.print(styled(f"{self._vm} |", FAINT), inert(line), soft_wrap=True)
