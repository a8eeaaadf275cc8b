"""Telling stored history as it grows, a line for each step."""

import textwrap
import time
from collections.abc import Callable, Iterable
from typing import Final

from rich.console import Console
from rich.text import Text

from forewarn_cli.local.demo.trails import Trail, notice, span
from forewarn_cli.output import one_line, styled
from forewarn_contract.alerts import AlertKind
from forewarn_contract.reasons import Reason
from forewarn_contract.records import Record
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import AgentReason, Step
from forewarn_sim.fleet import ControlProcess

# A step is told this late, so that steps which reach the store out of order are told in order.
HOLD_BACK_S: Final = 0.3
# A VM that was paused or cut off uploads steps that are some minutes old.
LOOK_BACK_S: Final = 900
VM_COLUMNS: Final = 11
LABEL_COLUMNS: Final = 10

# The steps that are told, each with its label and style.
_TOLD: Final = {
    Step.SEEN: ("seen", "bold"),
    Step.WAITING: ("waiting", "magenta"),
    Step.ADMITTED: ("has a slot", "cyan"),
    Step.RIDDEN_OUT: ("ridden out", "green"),
    Step.BRACED: ("braced", "bold green"),
    Step.BRACE_FAILED: ("failed", "bold red"),
    Step.UNBRACE_FAILED: ("failed", "bold red"),
    Step.NOTED: ("hook", "cyan"),
    Step.DRAIN_STARTED: ("draining", "yellow"),
    Step.DRAINED: ("drained", "yellow"),
    Step.DRAIN_FAILED: ("failed", "bold red"),
    Step.APPROVED: ("approved", "bold cyan"),
    Step.GIVEN_BACK: ("given back", "magenta"),
    Step.STARTED: ("started", "blue"),
    Step.RECOVER_FAILED: ("failed", "bold red"),
    Step.NOTIFY_FAILED: ("failed", "bold red"),
    Step.RECOVERED: ("recovered", "bold green"),
    Step.CLOSED: ("closed", "green"),
    Step.ALERT_OPENED: ("alert", "bold red"),
    Step.ALERT_RESOLVED: ("alert", "green"),
    Step.CONSENTED: ("consented", "cyan"),
    Step.HELD: ("held", "magenta"),
    Step.ROLL_STARTED: ("roll", "bold"),
    Step.TASK_STARTED: ("patching", "blue"),
    Step.TASK_FAILED: ("failed", "bold red"),
    Step.RELEASED: ("lifted", "cyan"),
}
_RETRIED: Final = (
    Step.DRAIN_STARTED,
    Step.DRAIN_FAILED,
    Step.RECOVER_FAILED,
    Step.NOTIFY_FAILED,
    Step.UNBRACE_FAILED,
)
# Short forms of the usual steps, by step and reason. Any other is told in its stored words.
_SHORT_FORMS: Final = {
    (Step.ADMITTED, Reason.FITS): "the budget has room",
    (Step.ADMITTED, Reason.TERMINATE): "a deletion needs no room in the budget",
    (Step.WAITING, Reason.BUDGET_FULL): "the budget is full",
    (Step.WAITING, Reason.QUEUED): "behind more urgent events",
    (Step.RIDDEN_OUT, "by_policy"): "no drain, no slot, no approval",
    (Step.BRACED, "hook_succeeded"): "ready for the pause, and still in service",
    (Step.DRAIN_STARTED, "admitted"): "taken out of service",
    (Step.DRAIN_STARTED, "preempt"): "at once, without asking",
    (Step.DRAIN_STARTED, AgentReason.FORCED): "anyway: its last moment came with no slot",
    (Step.APPROVED, Reason.ALL_DRAINED): "every VM named has drained",
    (Step.STARTED, AgentReason.HIT_DRAINED): "the {type} starts on a drained VM",
    (Step.STARTED, AgentReason.HIT_UNDRAINED): "the {type} starts on a VM that has NOT drained",
    (Step.STARTED, "ridden_out"): "the VM pauses, still in service",
    (Step.ROLL_STARTED, Reason.BY_OPERATOR): "each VM is to run its own task `patch`",
    (Step.TASK_STARTED, "ordered"): "the first VM goes alone",
    (Step.ALERT_OPENED, AlertKind.ROLL_HALTED): "the roll has halted",
    (Step.CLOSED, Reason.ENDED): "the VM has gone, and left its group",
}


class Narrator:
    def __init__(self, control: ControlProcess, console: Console) -> None:
        self.began_at = time.time()
        self.show: Callable[[Text], None] = lambda line: console.print(line, soft_wrap=True)
        self._control = control
        self._console = console
        self._known: dict[str, Record] = {}
        self._untold: list[Record] = []

    @property
    def records(self) -> list[Record]:
        return list(self._known.values())

    def follow(self, hold_back_s: float = HOLD_BACK_S) -> None:
        """Read what history has gained, and tell it."""
        for record in self._control.history(since=iso_time(time.time() - LOOK_BACK_S)):
            if record.id not in self._known:
                if record.step in _TOLD and not self._is_a_retry(record):
                    self._untold.append(record)
                self._known[record.id] = record
        self._untold.sort(key=lambda each: each.time)
        while self._untold and self._untold[0].time <= time.time() - hold_back_s:
            first = self._untold[0]
            alike = [each for each in self._untold if self._gist(each) == self._gist(first)]
            self._untold = [each for each in self._untold if each not in alike]
            label, style = _TOLD[first.step]
            vms = (each.vm or each.group for each in alike)
            self._line(first.time, vms, styled(label, style), Text(self._sentence(first)))

    def aside(self, vms: Iterable[str], sentence: str) -> None:
        """Tells of something that the demo itself does, which is not in history."""
        self.follow(hold_back_s=0)
        self._line(time.time(), vms, styled("(demo)", "dim"), styled(sentence, "dim"))

    def _is_a_retry(self, record: Record) -> bool:
        """A hook that keeps failing in the same way is told of once."""
        trail = Trail.of(record.event_id, record.vm, self._known.values())
        before = trail.last(record.step, Step.RECOVERED)
        if record.step not in _RETRIED or before is None or before.step != record.step:
            return False
        return record.step == Step.DRAIN_STARTED or before.message == record.message

    def _gist(self, record: Record) -> tuple[str, str, str]:
        return record.event_id, record.step, self._sentence(record)

    def _sentence(self, record: Record) -> str:
        trail = Trail.of(record.event_id, record.vm, self._known.values())
        if record.step == Step.SEEN and record.not_before:
            return f"a {record.event_type}, due in {notice(record.not_before - record.time)}"
        if record.step in (Step.DRAINED, Step.RECOVERED) and trail.has(Step.DRAIN_STARTED):
            took = span(record.time - trail.time(Step.DRAIN_STARTED))
            return f"in {took}" if record.step == Step.DRAINED else f"back in service after {took}"
        if record.step == Step.SEEN and record.event_type == EventType.MAINTENANCE:
            return "its turn in the roll"
        if record.step == Step.TASK_FAILED:
            return one_line(record.message.splitlines()[-1])
        if short := _SHORT_FORMS.get((record.step, record.reason)):
            return short.format(type=record.event_type)
        return one_line(record.message)

    def _line(self, moment: float, vms: Iterable[str], label: Text, sentence: Text) -> None:
        label.pad_right(LABEL_COLUMNS - len(label))
        clock = Text(f"{max(moment - self.began_at, 0):7.1f}s", "dim")
        all_names = one_line(" ".join(sorted(set(vms))))
        for names in textwrap.wrap(all_names, VM_COLUMNS, break_long_words=False):
            head = Text.assemble(clock, f"  {names:<{VM_COLUMNS}}  ", label, "  ")
            self.show(hanging(self._console, head, sentence))


def hanging(console: Console, head: Text, sentence: Text) -> Text:
    """On a terminal a long sentence wraps in its own column. In a pipe it stays on one line."""
    room = console.width - len(head)
    if console.is_terminal and room > len(head) / 2:
        sentence = Text("\n" + " " * len(head)).join(sentence.wrap(console, room))
    return Text.assemble(head, sentence)
