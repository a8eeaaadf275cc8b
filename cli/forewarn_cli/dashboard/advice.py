"""What to do about each trouble that the page shows. The manual's on-call page has the rest."""

from collections.abc import Mapping
from typing import Final

from forewarn_contract.alerts import AlertKind
from forewarn_contract.reasons import Cause
from forewarn_protocol.sync import Phase

FAILED_DRAIN: Final = (
    "Mend the hook, which is retried. If it will fail on other VMs too, hold the group."
)
_SILENT: Final = (
    "If it is up, run `forewarn-agent check` there. If it is gone, `forewarn forget` it."
)
_UNWELL: Final = "Mend its service. `forewarn-agent status` there shows the failing check."

# The other kinds' own messages say what to do.
FOR_ALERT: Final[Mapping[str, str]] = {
    AlertKind.DRAIN_FAILED: FAILED_DRAIN,
    AlertKind.HIT_UNDRAINED: "Check the data. If the drain was slow, raise `drain_lead_s`.",
    AlertKind.DRAIN_FORCED: "The group may be over budget. Check the service.",
    AlertKind.QUEUE_TOO_LONG: "Mend what is out, lift the gate, add VMs, or widen the budget.",
    AlertKind.HOLD_GAVE_WAY: "Check what the hold was for. A strict one never gives way.",
    AlertKind.EVENT_IN_MID_WORK: "Check that VM's work afterwards.",
    AlertKind.MEMBER_SILENT: _SILENT,
    AlertKind.MEMBER_DROPPED: "Start its agent, and it rejoins.",
    AlertKind.FEED_FAILING: "Run `forewarn-agent check` there, and look for what blocks IMDS.",
    AlertKind.APPROVED_NOT_STARTED: "If its story shows no approval sent, check the agent.",
    AlertKind.CLOCK_WRONG: "Mend its time service. Deadlines still follow the true time.",
    AlertKind.UNKNOWN_EVENT: "Nothing drains for it. Read it in history, and drain by hand.",
    AlertKind.MAINTENANCE_OVERDUE: (
        "If it is over, run `forewarn undrain`, or `forewarn-agent maintenance end` there."
    ),
}
FOR_CAUSE: Final[Mapping[str, str]] = {
    Cause.SILENT: _SILENT,
    Cause.LATE: "It has missed a call. If that lasts, run `forewarn-agent check` there.",
    Cause.UNHEALTHY: _UNWELL,
    Cause.NOT_READY: _UNWELL,
    Cause.SHUTTING_DOWN: "It counts until it has booted, or Azure shows it deallocated.",
    Phase.STRANDED: "Start its service, then run `forewarn-agent maintenance end` there.",
}
