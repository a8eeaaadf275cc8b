"""The kinds of alert."""

from enum import StrEnum


class AlertKind(StrEnum):
    DRAIN_FAILED = "drain_failed"
    DRAIN_FORCED = "drain_forced"
    HIT_UNDRAINED = "hit_undrained"
    NEVER_FITS = "never_fits"
    QUEUE_TOO_LONG = "queue_too_long"
    NEEDS_PERSON = "needs_person"
    APPROVED_NOT_STARTED = "approved_not_started"
    RECOVERY_STUCK = "recovery_stuck"
    MEMBER_SILENT = "member_silent"
    MEMBER_DROPPED = "member_dropped"
    FEED_FAILING = "feed_failing"
    UNKNOWN_EVENT = "unknown_event"
    MAINTENANCE_OVERDUE = "maintenance_overdue"
    # No pass opens these: the first is the leases' own, and the second shows only in `status`.
    PROTECTION_STUCK = "protection_stuck"
    DELIVERY_FAILING = "delivery_failing"
