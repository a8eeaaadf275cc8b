"""The kinds of alert, how grave each is, and what an alert says."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from forewarn_contract.moment import Moment

# The group of an alert that concerns them all.
EVERY_GROUP: Final = "*"


class AlertKind(StrEnum):
    """Within a severity, alerts are shown in this order: those that a person can change first."""

    CANNOT_SPARE = "cannot_spare"
    DRAIN_FAILED = "drain_failed"
    DRAIN_SLOW = "drain_slow"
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
    SHUTDOWNS_PAST_LIMIT = "shutdowns_past_limit"
    HIT_UNDRAINED = "hit_undrained"
    MEMBER_SILENT = "member_silent"
    FEED_FAILING = "feed_failing"
    APPROVED_NOT_STARTED = "approved_not_started"
    CLOCK_WRONG = "clock_wrong"
    MEMBER_DROPPED = "member_dropped"
    UNKNOWN_EVENT = "unknown_event"
    MAINTENANCE_OVERDUE = "maintenance_overdue"
    # No pass opens these: two are the sweep's own, and the last two show only in `status`.
    UNREADABLE_ROW = "unreadable_row"
    PROTECTION_STUCK = "protection_stuck"
    DELIVERY_FAILING = "delivery_failing"
    STORAGE_FAILING = "storage_failing"


class AlertSeverity(StrEnum):
    """In PagerDuty's words."""

    ERROR = "error"  # the service is or was at risk, or a limit will break or has
    WARNING = "warning"  # it can wait for the morning


ALWAYS_ERRORS: Final = (
    AlertKind.DRAIN_FAILED,
    AlertKind.ROLL_HALTED,
    AlertKind.QUEUE_TOO_LONG,
    AlertKind.RECOVERY_STUCK,
    AlertKind.STAYS_OUT,
    AlertKind.SHUTDOWNS_PAST_LIMIT,
    AlertKind.HIT_UNDRAINED,
    AlertKind.MEMBER_SILENT,
    AlertKind.MEMBER_DROPPED,
    AlertKind.UNREADABLE_ROW,
    AlertKind.STORAGE_FAILING,
)
# Each is a warning unless its deadline is near, or a limit is at stake.
SOMETIMES_ERRORS: Final = (
    AlertKind.CANNOT_SPARE,
    AlertKind.DRAIN_SLOW,
    AlertKind.NEVER_FITS,
    AlertKind.DRAIN_FORCED,
)
_KINDS: Final[list[str]] = list(AlertKind)


def severity_of(kind: str, stated: str = "") -> AlertSeverity:
    """`stated` is the alert's own severity. Alerts from version 0.2.0 have none."""
    is_error = stated == AlertSeverity.ERROR or kind in ALWAYS_ERRORS
    return AlertSeverity.ERROR if is_error else AlertSeverity.WARNING


def gravest(kind: str) -> AlertSeverity:
    return AlertSeverity.ERROR if kind in SOMETIMES_ERRORS else severity_of(kind)


def rank_of(kind: str, stated: str = "") -> tuple[bool, int]:
    """Sorts the gravest first, and a newer control plane's kinds last of their severity."""
    is_warning = severity_of(kind, stated) is AlertSeverity.WARNING
    return is_warning, _KINDS.index(kind) if kind in _KINDS else len(_KINDS)


class Situation(StrEnum):
    """What keeps a VM out or an event back. It chooses the remedy."""

    KEPT_OUT = "kept_out"  # by a roll in which it failed
    DRAINED = "drained"  # by `forewarn drain`
    IN_MAINTENANCE = "in_maintenance"  # by `forewarn-agent maintenance begin`
    IN_ROLL = "in_roll"
    STRANDED = "stranded"
    UNWELL = "unwell"
    SILENT = "silent"
    REFUSED = "refused"  # by `can_spare`
    HELD = "held"
    NEEDS_CONSENT = "needs_consent"
    BACKING_OFF = "backing_off"


@dataclass(frozen=True, kw_only=True)
class Facts:
    """An alert may cover many VMs and events. These are the facts of the most urgent."""

    subscription: str = ""
    # In Forewarn's own words, and never a hook's.
    cause: str = ""
    # What a hook or task printed. It may hold a secret, so a route gets it only by opting in.
    output: str = ""
    # A `Situation`, where one applies.
    situation: str = ""
    # The VM to act on, and the name or glob of the hold to lift.
    vm: str = ""
    hold: str = ""
    event_id: str = ""
    event_type: str = ""
    due_at: Moment | None = None
    # Set once the alert is only about the past.
    clears_at: Moment | None = None


@dataclass(frozen=True, kw_only=True)
class NextStep:
    advice: str
    # Quoted for a shell. A step may have none.
    command: str = ""
    # Where to run the command. Empty: wherever `forewarn` is connected.
    on_vm: str = ""


@dataclass(frozen=True, kw_only=True)
class Remedy:
    if_nobody_acts: str
    # In order. The first always has a command.
    steps: tuple[NextStep, ...]
