"""How an event or a turn came out on a VM, where its bar alone would not say. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final

from forewarn_cli.screens.tones import Tone
from forewarn_contract.records import Record
from forewarn_protocol.steps import Step


@dataclass(frozen=True)
class Outcome:
    words: str
    tone: Tone


CANCELLED: Final = Outcome("cancelled", "plain")
# It was approved or due, so Azure may have started it between two readings of the feed.
ENDED_UNSEEN: Final = Outcome("not seen to start", "plain")
TURN_FAILED: Final = Outcome("turn failed", "bad")
_OF_A_STEP: Final[Mapping[str, Outcome]] = {
    Step.TURN_FAILED: TURN_FAILED,
    Step.TURN_DONE: Outcome("turn done", "good"),
    Step.TURN_SKIPPED: Outcome("turn skipped", "warn"),
    Step.BRACED: Outcome("braced", "good"),
    Step.BRACE_FAILED: Outcome("brace failed", "bad"),
}
# By the agent's reason for the step `gone`.
_OF_AN_END: Final[Mapping[str, Outcome]] = {
    "left_feed": CANCELLED,
    "no_longer_named": CANCELLED,
    "called_off": CANCELLED,
    "withdrawn": Outcome("withdrawn", "plain"),
}
# The steps that `outcomes_of` acts on.
STEPS: Final = (*_OF_A_STEP, Step.APPROVED, Step.SEEN, Step.GONE)


def outcomes_of(records: Iterable[Record]) -> dict[tuple[str, str], Outcome]:
    """By event id and `vm_id`. `records` are oldest first."""
    of_steps: dict[tuple[str, str], Outcome] = {}
    of_ends: dict[tuple[str, str], Outcome] = {}
    approved = set()
    for record in records:
        key = (record.event_id, record.vm_id)
        if record.step == Step.APPROVED:
            approved.add(key)
        elif record.step == Step.SEEN:
            of_ends.pop(key, None)
        elif record.step == Step.GONE and record.reason in _OF_AN_END:
            is_due = key in approved or record.time >= (record.not_before or float("inf"))
            is_unsure = is_due and record.reason == "left_feed"
            of_ends[key] = ENDED_UNSEEN if is_unsure else _OF_AN_END[record.reason]
        elif record.step in _OF_A_STEP:
            # Returning a failed VM to service does not undo its failure.
            is_returned = record.step == Step.TURN_SKIPPED and of_steps.get(key) == TURN_FAILED
            of_steps[key] = TURN_FAILED if is_returned else _OF_A_STEP[record.step]
    return of_ends | of_steps | {key: end for key, end in of_ends.items() if end == CANCELLED}
