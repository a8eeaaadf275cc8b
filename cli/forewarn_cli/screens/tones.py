"""What each step of history looks like, on a terminal and in the dashboard."""

from collections.abc import Mapping
from typing import Final, Literal

from forewarn_contract.reasons import Reason
from forewarn_protocol.steps import AgentReason, Step

Tone = Literal["bad", "warn", "busy", "impact", "good", "plain"]

_STEPS: Final[Mapping[Tone, tuple[str, ...]]] = {
    "bad": (
        *(Step.DRAIN_FAILED, Step.RECOVER_FAILED, Step.UNBRACE_FAILED, Step.MALFORMED),
        *(Step.ALERT_OPENED, Step.ALERT_GREW, Step.TASK_FAILED, Step.TURN_FAILED, Step.ROLL_HALTED),
    ),
    "warn": (
        *(Step.NOTIFY_FAILED, Step.BRACE_FAILED, Step.JOURNAL_GAP),
        *(Step.WAITING, Step.GIVEN_BACK, Step.HELD),
    ),
    "busy": (
        *(Step.ADMITTED, Step.DRAIN_STARTED, Step.DRAINED),
        *(Step.CONSENTED, Step.APPROVED, Step.APPROVAL_SENT),
    ),
    "impact": (Step.STARTED, Step.CLOSED),
    "good": (Step.RECOVERED, Step.ALERT_RESOLVED, Step.RELEASED),
}
_GRAVE_REASONS: Final = (AgentReason.FORCED, AgentReason.HIT_UNDRAINED, Reason.FORCED_BY_OPERATOR)


def tone_of(step: str, reason: str) -> Tone:
    if reason in _GRAVE_REASONS and step != Step.ALERT_RESOLVED:
        return "bad"
    return next((tone for tone, steps in _STEPS.items() if step in steps), "plain")
