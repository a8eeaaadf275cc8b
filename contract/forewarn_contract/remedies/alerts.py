"""For each alert: what happens if nobody acts, and what a person can do now."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from forewarn_contract.alerts import AlertKind, Facts, Remedy, Situation
from forewarn_contract.remedies.steps import (
    CHECK_AGENT,
    CONSENT,
    FOR_SITUATION,
    FORCE,
    MEND_DRAIN,
    MEND_SERVICE,
    SEE_GROUP,
    UNDRAIN,
    Template,
    filled,
)
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import EventType


class _Entry(NamedTuple):
    if_nobody_acts: str
    steps: tuple[Template, ...]


def _entry(if_nobody_acts: str, *steps: Template) -> _Entry:
    return _Entry(if_nobody_acts, steps)


_STRIKES_UNDRAINED: Final = "Azure starts the event when it is due, even if {vm} has not drained."
_USES_BUDGET: Final = (
    "{vm} keeps using the budget, so other VMs' events may get no turn before they are due."
)
_HALTED: Final = "The roll starts no more turns, and no other roll can start in the group."
_EXPLAIN: Final = Template("See what keeps the event back.", "forewarn explain {event}")
_READ_HISTORY: Final = Template(
    "To see what happened, read the history of {vm}.",
    "forewarn history --group {group} --vm {vm} --limit 20",
)
_CANCEL_ROLL: Final = Template(
    "End the roll. The VMs that it has not reached are left as they are.",
    "forewarn roll cancel {group}",
)
_CANCEL_OR_RESUME: Final = _CANCEL_ROLL._replace(
    advice=f"{_CANCEL_ROLL.advice} To go on instead, `forewarn roll resume` tries the roll again."
)

_FOR_KIND: Final[Mapping[str, _Entry]] = {
    AlertKind.CANNOT_SPARE: _entry(
        "Azure takes {vm} down when the event is due, whatever the service says."
    ),
    AlertKind.DRAIN_FAILED: _entry(_STRIKES_UNDRAINED, MEND_DRAIN, FORCE),
    AlertKind.DRAIN_SLOW: _entry(
        _STRIKES_UNDRAINED,
        Template(
            "See when the drain began. Then find what the hook is waiting for on {vm}, and fix it.",
            "forewarn explain {event}",
        ),
        FORCE,
    ),
    AlertKind.QUEUE_TOO_LONG: _entry(
        "Each VM still drains just before its event is due, so too many will be out together.",
        SEE_GROUP,
        _EXPLAIN,
    ),
    AlertKind.NEVER_FITS: _entry(
        "Azure interrupts all of the event's VMs together when it is due.",
        Template(
            "See which VMs will go and when, and move their work elsewhere before then.",
            "forewarn explain {event}",
        ),
        Template(
            "To choose the moment yourself, approve the event. It starts at once, with no drain.",
            "forewarn approve {event} --force",
        ),
    ),
    AlertKind.SHUTDOWNS_PAST_LIMIT: _entry(
        "The group stays past its limit until enough of these VMs have booted and serve again.",
        Template(
            "See which VMs are still out, and start any that is not booting.",
            "forewarn status --group {group}",
        ),
    ),
    AlertKind.DRAIN_FORCED: _entry(
        "The VMs stay drained until their events are over, and then return by themselves.",
        SEE_GROUP,
    ),
    AlertKind.ROLL_HALTED: _entry(_HALTED, _CANCEL_OR_RESUME),
    AlertKind.ROLL_UNATTENDED: _entry(
        "The roll stays paused, and a VM that it was working on stays drained.",
        _CANCEL_ROLL._replace(
            advice=f"{_CANCEL_ROLL.advice} To go on instead, give `forewarn roll resume` the "
            "roll's command again."
        ),
    ),
    AlertKind.EVENT_IN_MID_WORK: _entry(
        "Azure's event cuts the work on {vm} short when it is due.", _EXPLAIN
    ),
    AlertKind.NEEDS_PERSON: _entry(
        "The event waits until it is due. Its VMs drain at their last moment, with no slot.",
        CONSENT,
    ),
    AlertKind.LEAD_TOO_SHORT: _entry(
        "The drain on {vm} may start too late to finish before Azure starts the event.", SEE_GROUP
    ),
    AlertKind.HOLD_GAVE_WAY: _entry(
        "The event goes ahead within the limits, and this alert clears when it is over.",
        Template(
            "Nothing needs doing. Tell whoever asked for the hold or blackout.",
            "forewarn explain {event}",
        ),
    ),
    AlertKind.RECOVERY_STUCK: _Entry(_USES_BUDGET, FOR_SITUATION[Situation.UNWELL]),
    AlertKind.STAYS_OUT: _entry(_USES_BUDGET, SEE_GROUP),
    AlertKind.MEMBER_SILENT: _Entry(
        f"{_USES_BUDGET} If its agent has stopped, it will not drain for its own events.",
        FOR_SITUATION[Situation.SILENT],
    ),
    AlertKind.FEED_FAILING: _entry(
        "{vm} sees no events, so Azure may interrupt it with no drain.",
        Template(
            "Find what keeps {vm} from Azure's metadata service, such as a firewall rule.",
            "forewarn-agent check",
        ),
    ),
    AlertKind.APPROVED_NOT_STARTED: _entry(
        "Azure starts the event when it is due at the latest. Until then {vm} stays drained.",
        Template(
            "Look for approval_sent in the event's history. If it is there, only Azure can act.",
            "forewarn explain {event}",
        ),
        CHECK_AGENT._replace(advice="If no approval was sent, check the agent on {vm}."),
    ),
    AlertKind.CLOCK_WRONG: _entry(
        "Drains still start on time, but the logs on {vm} show the wrong time.",
        Template("Mend the time service on {vm}, and check the agent.", "forewarn-agent check"),
    ),
    AlertKind.UNKNOWN_EVENT: _entry(
        "Nothing drains for the event, and Azure may start it when it is due.",
        Template("Read what Azure says of the event.", "forewarn explain {event}"),
        Template(
            "If it will interrupt {vm}, drain the VM by hand. Undrain it afterwards.",
            "forewarn drain {vm} --group {group} --reason unknown_event",
        ),
    ),
    AlertKind.MAINTENANCE_OVERDUE: _entry(_USES_BUDGET, SEE_GROUP),
    AlertKind.UNREADABLE_ROW: _entry(
        "An earlier policy stays in force.",
        Template(
            "See the policy that is in force. Then run `forewarn policy apply` on your own file.",
            "forewarn policy show",
        ),
    ),
    AlertKind.PROTECTION_STUCK: _entry(
        "The scale set cannot remove {vm} when it scales in.",
        Template("Lift the protection with your own rights in Azure.", "forewarn unprotect {vm}"),
    ),
    AlertKind.DELIVERY_FAILING: _entry(
        "Nobody is told of alerts through this route. Each page is retried for about a day.",
        Template("Mend the route's app setting, and then test the routes.", "forewarn alerts test"),
    ),
    AlertKind.STORAGE_FAILING: _entry(
        "VMs drain only at their last moments, with no slots, so a limit can break.",
        Template(
            "Check the storage account's metrics in Azure, and stop whatever else is loading it. "
            "Then look again.",
            "forewarn status",
        ),
    ),
}

_FOR_KIND_IN_SITUATION: Final[Mapping[tuple[str, str], _Entry]] = {
    (AlertKind.ROLL_HALTED, Situation.KEPT_OUT): _entry(
        f"{_HALTED} {_USES_BUDGET}", UNDRAIN, _CANCEL_OR_RESUME
    ),
    (AlertKind.UNREADABLE_ROW, Situation.HELD): _Entry(
        "Every group stays held.", FOR_SITUATION[Situation.HELD]
    ),
}

# Own work has no deadline, and cannot be forced.
_FOR_OWN_WORK: Final[Mapping[str, _Entry]] = {
    AlertKind.CANNOT_SPARE: _entry("The work on {vm} goes on waiting.", MEND_SERVICE),
    AlertKind.DRAIN_FAILED: _entry("The work on {vm} does not begin.", MEND_DRAIN),
    AlertKind.NEVER_FITS: _entry("The work on {vm} does not begin.", _EXPLAIN),
}

# All that is left of an alert about the past is to see what it did.
_AFTERWARDS: Final[Mapping[str, Template]] = {
    AlertKind.HIT_UNDRAINED: _READ_HISTORY._replace(
        advice="The service on {vm} may have lost work. Its history shows how far the drain got."
    ),
    AlertKind.MEMBER_DROPPED: _READ_HISTORY._replace(
        advice="{vm} rejoins if its agent starts again. Its history shows when it last called."
    ),
    AlertKind.UNREADABLE_ROW: Template(
        "The agents report their state again by themselves. Check that each group looks right.",
        "forewarn status",
    ),
}


def remedy_for_alert(group: str, kind: str, facts: Facts) -> Remedy | None:
    """None for a kind that a newer version stored, or an alert that has no facts yet."""
    entry = _entry_for(kind, facts) if facts.cause else None
    if entry is None:
        return None
    names = {"group": group, "vm": facts.vm, "event": facts.event_id, "hold": facts.hold}
    return Remedy(
        if_nobody_acts=entry.if_nobody_acts.format_map(names), steps=filled(entry.steps, **names)
    )


def _entry_for(kind: str, facts: Facts) -> _Entry | None:
    if facts.clears_at is not None:
        over = f"Nothing is left to do. This alert clears at {iso_time(round(facts.clears_at))}."
        return _entry(over, _AFTERWARDS.get(kind, _READ_HISTORY))
    if facts.event_type == EventType.MAINTENANCE and kind in _FOR_OWN_WORK:
        return _FOR_OWN_WORK[kind]
    if special := _FOR_KIND_IN_SITUATION.get((kind, facts.situation)):
        return special
    entry = _FOR_KIND.get(kind)
    return entry and entry._replace(steps=FOR_SITUATION.get(facts.situation, entry.steps))
