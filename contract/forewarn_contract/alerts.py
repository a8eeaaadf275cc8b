"""The kinds of alert, and how grave each is."""

from enum import StrEnum
from typing import Final

# The group of an alert that concerns them all.
EVERY_GROUP: Final = "*"


class AlertKind(StrEnum):
    """Within a severity they are shown in this order: what a person can still change first."""

    DRAIN_FAILED = "drain_failed"
    ROLL_HALTED = "roll_halted"
    EVENT_IN_MID_WORK = "event_in_mid_work"
    ROLL_UNATTENDED = "roll_unattended"
    NEEDS_PERSON = "needs_person"
    NEVER_FITS = "never_fits"
    QUEUE_TOO_LONG = "queue_too_long"
    LEAD_TOO_SHORT = "lead_too_short"
    HOLD_GAVE_WAY = "hold_gave_way"
    RECOVERY_STUCK = "recovery_stuck"
    STAYS_OUT = "stays_out"
    DRAIN_FORCED = "drain_forced"
    HIT_UNDRAINED = "hit_undrained"
    MEMBER_SILENT = "member_silent"
    FEED_FAILING = "feed_failing"
    APPROVED_NOT_STARTED = "approved_not_started"
    CLOCK_WRONG = "clock_wrong"
    MEMBER_DROPPED = "member_dropped"
    UNKNOWN_EVENT = "unknown_event"
    MAINTENANCE_OVERDUE = "maintenance_overdue"
    # No pass opens these: two are the sweep's own, and the last shows only in `status`.
    UNREADABLE_ROW = "unreadable_row"
    PROTECTION_STUCK = "protection_stuck"
    DELIVERY_FAILING = "delivery_failing"


class AlertSeverity(StrEnum):
    """In PagerDuty's words."""

    ERROR = "error"  # service is, or was, at risk
    WARNING = "warning"  # a person has time to act


_ERRORS: Final = (
    AlertKind.DRAIN_FAILED,
    AlertKind.ROLL_HALTED,
    AlertKind.RECOVERY_STUCK,
    AlertKind.STAYS_OUT,
    AlertKind.HIT_UNDRAINED,
    AlertKind.MEMBER_SILENT,
    AlertKind.MEMBER_DROPPED,
    AlertKind.UNREADABLE_ROW,
)
_RANKED: Final[list[str]] = sorted(AlertKind, key=lambda kind: kind not in _ERRORS)


def severity_of(kind: str) -> AlertSeverity:
    return AlertSeverity.ERROR if kind in _ERRORS else AlertSeverity.WARNING


def rank_of(kind: str) -> int:
    """Sorts the gravest first, and a newer control plane's kinds last."""
    return _RANKED.index(kind) if kind in _RANKED else len(_RANKED)
