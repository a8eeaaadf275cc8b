"""Opening and resolving a group's alerts, from the troubles that a pass finds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from forewarn_contract.alerts import AlertKind, Facts
from forewarn_contract.wording import listed
from forewarn_control.core.alerts.drains import drain_troubles
from forewarn_control.core.alerts.events import event_troubles
from forewarn_control.core.alerts.life import news_of, revised
from forewarn_control.core.alerts.members import member_troubles
from forewarn_control.core.alerts.rolls import roll_troubles
from forewarn_control.core.alerts.shutdowns import shutdown_troubles
from forewarn_control.core.alerts.trouble import Trouble
from forewarn_control.core.queue.estimates import Estimates
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Alert

_SENTENCES: Final = {
    AlertKind.CANNOT_SPARE: "{event} for {vms} is blocked.",
    AlertKind.DRAIN_FAILED: "A drain failed on {vms}.",
    AlertKind.DRAIN_SLOW: "A drain is taking too long on {vms}.",
    AlertKind.ROLL_HALTED: "A roll has halted.",
    AlertKind.ROLL_UNATTENDED: "A roll has paused, with {vms} still to do.",
    AlertKind.EVENT_IN_MID_WORK: (
        "{event} of Azure's is due within the hour on {vms}, where your own work is running."
    ),
    AlertKind.NEEDS_PERSON: "{event} for {vms} waits for a person's consent.",
    AlertKind.NEVER_FITS: "{event} for {vms} can never fit the group's limits.",
    AlertKind.QUEUE_TOO_LONG: "A limit will break, because {vms} will not get a slot in time.",
    AlertKind.LEAD_TOO_SHORT: "{vms} should start to drain early, but will not get a slot in time.",
    AlertKind.HOLD_GAVE_WAY: "A hold or blackout gave way for {vms}.",
    AlertKind.RECOVERY_STUCK: "Recovery is stuck on {vms}.",
    AlertKind.STAYS_OUT: (
        "Forewarn does not expect {vms} back in service soon, so other VMs have less of the budget."
    ),
    AlertKind.DRAIN_FORCED: "{vms} had no slot at the last moment, and began to drain anyway.",
    AlertKind.SHUTDOWNS_PAST_LIMIT: "A shutdown did not wait for a slot, which left {vms} out.",
    AlertKind.HIT_UNDRAINED: "Azure started an event before {vms} had drained.",
    AlertKind.MEMBER_SILENT: "No heartbeat from {vms}.",
    AlertKind.FEED_FAILING: "Scheduled Events cannot be read on {vms}.",
    AlertKind.APPROVED_NOT_STARTED: "Azure has not started the approved event for {vms}.",
    AlertKind.CLOCK_WRONG: "The clock is wrong on {vms}.",
    AlertKind.MEMBER_DROPPED: "Forewarn dropped {vms} from the group after a long silence.",
    AlertKind.UNKNOWN_EVENT: "An unknown or unreadable event was seen by {vms}.",
    AlertKind.MAINTENANCE_OVERDUE: "Your own work has kept {vms} out of service for hours.",
}


def update_alerts(outlook: Outlook, estimates: Estimates) -> None:
    draft = outlook.draft
    found: defaultdict[str, list[Trouble]] = defaultdict(list)
    for trouble in _troubles(outlook, estimates):
        found[trouble.kind].append(trouble)
    for kind in (*found, *sorted(draft.alerts.keys() - found.keys())):
        known = draft.alerts.pop(kind, None)
        alert = _alert(draft, known, found[kind]) if kind in found else None
        if alert:
            draft.alerts[kind] = alert
        cause, severity = (f" {alert.facts.cause}", alert.severity) if alert else ("", "")
        for step, message in news_of(known, alert):
            draft.record((Alert, kind), step, kind, message + cause, severity=severity)


def _troubles(outlook: Outlook, estimates: Estimates) -> Iterator[Trouble]:
    draft, budget = outlook.draft, outlook.budget
    yield from drain_troubles(draft, budget)
    yield from event_troubles(outlook, estimates)
    yield from roll_troubles(draft)
    yield from shutdown_troubles(draft, budget)
    # Of two equally urgent troubles, the alert shows the first. These come last because a VM's
    # journal gives the least detail.
    yield from member_troubles(draft, budget)


def _alert(draft: Draft, known: Alert | None, troubles: Sequence[Trouble]) -> Alert:
    first = min(troubles, key=_urgency)
    vms = {name for each in troubles for name in each.vms}
    events = {each.event.key for each in troubles if each.event}
    event = "Each event" if len(events) > 1 else "An event"
    message = _SENTENCES[first.kind].format(event=event, vms=listed(vms))
    facts = Facts(
        subscription=_subscription(draft),
        **first.why._replace(vm=first.why.vm or min(first.vms, default=""))._asdict(),
        event_id=first.event.key if first.event else "",
        event_type=first.event.type if first.event else "",
        due_at=first.event.not_before if first.event and first.clears_at is None else None,
        clears_at=first.clears_at,
    )
    is_error = any(each.is_error for each in troubles)
    return revised(
        known, first.kind, message, draft.now, vms, events, facts=facts, is_error=is_error
    )


def _urgency(trouble: Trouble) -> tuple[float, bool, float, str]:
    """Trouble that is still going on sorts first. Of past troubles, the last to clear is first."""
    over = -math.inf if trouble.clears_at is None else -trouble.clears_at
    due_at = (trouble.event and trouble.event.not_before) or math.inf
    return over, not trouble.is_error, due_at, min(trouble.vms, default="")


def _subscription(draft: Draft) -> str:
    return max((each.picture.vm.subscription_id for each in draft.members.values()), default="")
