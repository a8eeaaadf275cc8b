"""The stable codes that come with every decision and alert."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from forewarn_protocol.sync import ONLY_MEMBER


class Reason(StrEnum):
    # The event needs no slot.
    PREEMPT = "preempt"
    RIDDEN_OUT = "ridden_out"
    ADVISORY = "advisory"
    UNKNOWN_EVENT = "unknown_event"
    STARTED = "started"
    RECOVERING = "recovering"

    # The event's VMs are not ready for slots.
    NOT_REPORTED = "not_reported"
    OBSERVING = "observing"
    NOTHING_TO_DRAIN = "nothing_to_drain"
    AGENT_TOO_OLD = "agent_too_old"
    MOVING = "moving"
    VM_BUSY = "vm_busy"
    BACKING_OFF = "backing_off"
    TOO_LATE = "too_late"
    WITHDRAWN = "withdrawn"

    # Policy or a person keeps it back.
    HELD = "held"
    BLACKOUT = "blackout"
    APPROVAL_NEVER = "approval_never"
    NEEDS_CONSENT = "needs_consent"
    OUTSIDE_WINDOW = "outside_window"

    # The service's own word, from `can_spare`.
    ASKING = "asking"
    CANNOT_SPARE = "cannot_spare"

    # The group has no room.
    NEVER_FITS = "never_fits"
    BUDGET_FULL = "budget_full"
    BELOW_MIN_AVAILABLE = "below_min_available"
    LAST_SERVING = "last_serving"
    ZONES_FULL = "zones_full"
    ONLY_MEMBER = ONLY_MEMBER
    QUEUED = "queued"
    # It fits, but there is time to go more gently.
    PACED = "paced"
    OTHER_ZONE = "other_zone"
    SLOT_KEPT_FREE = "slot_kept_free"
    LEADER_LAST = "leader_last"

    # Why the event got its slots.
    FITS = "fits"
    SICK = "sick"
    TERMINATE = "terminate"
    GAVE_WAY = "gave_way"
    SLOW_DRAINS = "slow_drains"

    # Once the event has its slots.
    DRAINING = "draining"
    AWAITING_HEARTBEATS = "awaiting_heartbeats"
    IN_MAINTENANCE = "in_maintenance"
    APPROVED = "approved"
    ALL_DRAINED = "all_drained"
    DRAINS_FAILED = "drains_failed"
    EVENT_CHANGED = "event_changed"

    # Why a VM left its group.
    ENDED = "ended"
    RETIRED = "retired"
    REPLACED = "replaced"
    MOVED = "moved"
    DELETED = "deleted"
    DEALLOCATED = "deallocated"
    SILENT = "silent"

    # What became of a roll, or of a turn in it.
    SERVING = "serving"
    SKIPPED = "skipped"
    WORK_FAILED = "work_failed"
    NOT_RECOVERED = "not_recovered"
    SOAK_FAILED = "soak_failed"
    UNATTENDED = "unattended"

    BY_OPERATOR = "by_operator"
    FORCED_BY_OPERATOR = "forced_by_operator"
    EXPIRED = "expired"
    ENTRY_REJECTED = "entry_rejected"


@dataclass(frozen=True)
class Verdict:
    reason: Reason
    message: str


class Cause(StrEnum):
    """Why a VM is out, where its phase does not say."""

    SILENT = "silent"
    SHUTTING_DOWN = "shutting_down"
    LATE = "late"  # for its call, though not yet silent
    UNHEALTHY = "unhealthy"
    NOT_READY = "not_ready"
    HIT = "hit"
    HOLDS_SLOT = "holds_slot"


class Standing(StrEnum):
    JOINING = "joining"  # reporting, but not yet healthy and ready
    MEMBER = "member"
    LEFT = "left"


IN_THE_QUEUE: Final = frozenset(
    {
        Reason.QUEUED,
        Reason.BUDGET_FULL,
        Reason.BELOW_MIN_AVAILABLE,
        Reason.LAST_SERVING,
        Reason.ZONES_FULL,
        Reason.PACED,
        Reason.OTHER_ZONE,
        Reason.SLOT_KEPT_FREE,
    }
)
