"""Judging a drill from what history and ARM have shown so far. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from forewarn_contract.records import Record
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import AgentReason, Step

STEPS: Final = ("notice", "slot", "drain", "approval", "boot", "recovery")
# For an agent to boot, and upload what it saw before.
LATE_NOTICE_S: Final = 120
_APPROVED: Final = "Forewarn approved the event before it was due."
_AWAITED: Final = {
    "notice": "The agent has seen no Reboot. Azure may take five minutes to start the feed.",
    "slot": "The event has not been given a slot.",
    "drain": "The drain has not finished.",
    "approval": "No approval has been sent.",
    "boot": "Azure has not finished the restart, or the agent has not reported its start.",
    "recovery": "The event is still in the feed, or `recover`, `health` or `ready` has not passed.",
}


@dataclass(frozen=True, kw_only=True)
class Seen:
    """Times are the control plane's."""

    now: float
    # The VM's, since the restart was asked for.
    records: Sequence[Record] = ()
    # When ARM was first seen to have finished the restart.
    restarted_at: float | None = None
    restart_failure: str = ""
    # The control plane counts the VM as available.
    available: bool = False
    # The control plane's word on what the event waits for.
    waiting_for: str = ""

    @property
    def event_id(self) -> str:
        reboots = (each for each in self.records if each.event_type == EventType.REBOOT)
        return next((each.event_id for each in reboots), "")

    def first(self, *steps: str) -> Record | None:
        ours = (each for each in self.records if each.event_id and each.event_id == self.event_id)
        return next((each for each in ours if each.step in steps), None)

    @property
    def struck(self) -> Record | None:
        """A VM can go down before its agent has seen the event start."""
        gone = self.first(Step.GONE)
        hit = gone and gone.reason in (AgentReason.HIT_DRAINED, AgentReason.HIT_UNDRAINED)
        return self.first(Step.STARTED) or (gone if hit else None)


@dataclass(frozen=True)
class Outcome:
    step: str
    # When it passed. None: it failed.
    at: float | None
    message: str


def outcomes(seen: Seen, *, out_of_time: bool = False) -> list[Outcome]:
    """The steps that have passed, in order, and then the one that has failed, if any."""
    found = []
    judges = (_notice, _slot, _drain, _approval, _boot, _recovery)
    for step, judge in zip(STEPS, judges, strict=True):
        at, message = next(judge(seen), (None, ""))
        if at is None and not message:
            message = _cut_short(seen, step)
        if at is None and not message and out_of_time:
            message = f"Time ran out. {_AWAITED[step]} {seen.waiting_for}".strip()
        if message:
            found.append(Outcome(step, at, message))
        if at is None:
            break
    return found


# Only a judge's first verdict counts: a time and a message, or None and a message for a failure.
Verdicts = Iterator[tuple[float | None, str]]


def _notice(seen: Seen) -> Verdicts:
    if record := seen.first(Step.SEEN):
        if record.reason == Step.STARTED:
            yield None, "The agent first saw the event when it had already started."
        yield record.time, record.message
    if seen.restarted_at is not None and seen.now - seen.restarted_at > LATE_NOTICE_S:
        yield None, "Azure restarted the VM, and its agent saw no event."


def _slot(seen: Seen) -> Verdicts:
    admitted, began = seen.first(Step.ADMITTED), seen.first(Step.DRAIN_STARTED)
    if began and began.reason == AgentReason.FORCED:
        yield None, f"The last moment came with no slot. {_last_wait(seen)}".strip()
    if admitted:
        yield admitted.time, admitted.message


def _drain(seen: Seen) -> Verdicts:
    if record := seen.first(Step.DRAINED, Step.DRAIN_FAILED):
        yield record.time if record.step == Step.DRAINED else None, record.message


def _approval(seen: Seen) -> Verdicts:
    if sent := seen.first(Step.APPROVAL_SENT):
        yield sent.time, _APPROVED
    approved, struck = seen.first(Step.APPROVED), seen.struck
    # Azure may take the VM down before its agent hears the reply.
    if approved and struck and approved.not_before and struck.time < approved.not_before:
        yield approved.time, _APPROVED


def _boot(seen: Seen) -> Verdicts:
    struck = seen.struck
    if struck and struck.reason == AgentReason.HIT_UNDRAINED:
        yield None, struck.message
    if struck and seen.restarted_at is not None:
        recovered = seen.first(Step.RECOVERED)
        at = min(seen.restarted_at, recovered.time) if recovered else seen.restarted_at
        yield at, "Azure has restarted the VM."


def _recovery(seen: Seen) -> Verdicts:
    record = seen.first(Step.RECOVERED, Step.RECOVER_FAILED)
    if record and record.step == Step.RECOVER_FAILED:
        yield None, record.message
    if record and seen.available:
        yield record.time, record.message


def _cut_short(seen: Seen, step: str) -> str:
    """Why a step that has not passed never will."""
    if seen.restart_failure and step != "recovery":
        return f"The restart failed. Azure says: {seen.restart_failure}"
    if step in ("slot", "drain", "approval"):
        if seen.struck:
            return (
                f"Azure started the restart before this step had passed. {_last_wait(seen)}".strip()
            )
        if seen.first(Step.GONE):
            return "Azure cancelled the event."
    return ""


def _last_wait(seen: Seen) -> str:
    waits = (each for each in reversed(seen.records) if each.step == Step.WAITING)
    return next((each.message for each in waits), "")
