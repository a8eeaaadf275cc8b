"""Opening and resolving alerts. A new alert is an AlertKind, a sentence and a check here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from forewarn_contract.alerts import AlertKind
from forewarn_contract.attention import has_drain_failed
from forewarn_contract.reasons import Reason, Standing
from forewarn_contract.stages import Stage
from forewarn_contract.wording import listed
from forewarn_control.core.alert_life import news_of, revised
from forewarn_control.core.blockers import never_fits
from forewarn_control.core.budget import Budget
from forewarn_control.core.draft import Draft
from forewarn_control.core.forecast import too_late
from forewarn_control.core.stages import stage_of
from forewarn_control.core.state import Alert, Member, TrackedEvent
from forewarn_protocol.sync import Phase

SENTENCES: Final[dict[str, str]] = {
    AlertKind.DRAIN_FAILED: "A drain failed on {vms}. The hook's output is in history.",
    AlertKind.DRAIN_FORCED: "The last moment came with no slot, so a drain was forced on {vms}.",
    AlertKind.HIT_UNDRAINED: "An event struck {vms} before a drain had finished.",
    AlertKind.NEVER_FITS: "{event} for {vms} can never fit the budget. Move a VM, or widen it.",
    AlertKind.QUEUE_TOO_LONG: "At this pace no slot will come in time for {vms}.",
    AlertKind.NEEDS_PERSON: "{event} for {vms} waits for `forewarn approve`.",
    AlertKind.APPROVED_NOT_STARTED: "Azure has not started the approved event for {vms}.",
    AlertKind.RECOVERY_STUCK: "Recovery is stuck on {vms}. Check `recover`, `health` and `ready`.",
    AlertKind.MEMBER_SILENT: "No heartbeat from {vms}.",
    AlertKind.MEMBER_DROPPED: "Long silence ended the membership of {vms}.",
    AlertKind.FEED_FAILING: "Scheduled Events cannot be read on {vms}.",
    AlertKind.UNKNOWN_EVENT: "An unknown or unreadable event was seen by {vms}.",
    AlertKind.MAINTENANCE_OVERDUE: "Own maintenance has been open for hours on {vms}.",
}

_ALERT_BY_REASON: Final[dict[str, AlertKind]] = {
    Reason.NEVER_FITS: AlertKind.NEVER_FITS,
    Reason.NEEDS_CONSENT: AlertKind.NEEDS_PERSON,
    Reason.UNKNOWN_EVENT: AlertKind.UNKNOWN_EVENT,
}
_OF_WAITING: Final = (AlertKind.NEVER_FITS, AlertKind.NEEDS_PERSON, AlertKind.QUEUE_TOO_LONG)
# These can hide for days that an event will never fit, until it is too late to move a VM.
_KEPT_BACK_FOR_NOW: Final = frozenset(
    {Reason.HELD, Reason.BLACKOUT, Reason.OUTSIDE_WINDOW, Reason.NEEDS_CONSENT}
)


class Trouble(NamedTuple):
    kind: AlertKind
    vms: Iterable[str]
    event_id: str = ""


def update_alerts(draft: Draft, budget: Budget) -> None:
    vms: defaultdict[str, set[str]] = defaultdict(set)
    events: defaultdict[str, set[str]] = defaultdict(set)
    for trouble in _troubles(draft, budget):
        vms[trouble.kind].update(trouble.vms)
        events[trouble.kind].update(filter(None, [trouble.event_id]))
    for kind in (*vms, *sorted(draft.alerts.keys() - vms.keys())):
        known = draft.alerts.pop(kind, None)
        if names := vms.get(kind):
            event = "Each event" if len(events[kind]) > 1 else "An event"
            message = SENTENCES[kind].format(event=event, vms=listed(names))
            draft.alerts[kind] = revised(known, kind, message, draft.now, names, events[kind])
        for step, message in news_of(known, draft.alerts.get(kind)):
            draft.record((Alert, kind), step, kind, message)


def _troubles(draft: Draft, budget: Budget) -> Iterator[Trouble]:
    for member in draft.members.values():
        yield from _of_member(draft, member)
    for tracked in draft.events.values():
        for kind in _of_event(draft, budget, tracked):
            yield Trouble(kind, tracked.event.resources, tracked.key)
    for tracked in too_late(draft, budget):
        yield Trouble(AlertKind.QUEUE_TOO_LONG, tracked.event.resources, tracked.key)


def _of_member(draft: Draft, member: Member) -> Iterator[Trouble]:
    timings, picture, names = draft.rules.timings, member.picture, (member.name,)
    for kind, at in member.incidents.items():
        if draft.now - at < timings.incident_s:
            yield Trouble(AlertKind(kind), names)
    if member.standing is Standing.LEFT:
        return
    if member.silent:
        if member.standing is Standing.MEMBER:
            yield Trouble(AlertKind.MEMBER_SILENT, names)
        return
    recovering = picture.phase in (Phase.RECOVERING, Phase.REJOINING)
    if recovering and draft.now - member.phase_since >= timings.recovery_stuck_s:
        yield Trouble(AlertKind.RECOVERY_STUCK, names)
    if draft.now - (member.feed_failing_since or draft.now) >= timings.feed_failing_s:
        yield Trouble(AlertKind.FEED_FAILING, names)
    for report in picture.events:
        if has_drain_failed(report.drain, report.failures):
            yield Trouble(AlertKind.DRAIN_FAILED, names, report.event.key)
        if report.forced:
            yield Trouble(AlertKind.DRAIN_FORCED, names, report.event.key)


def _of_event(draft: Draft, budget: Budget, tracked: TrackedEvent) -> Iterator[AlertKind]:
    timings, stage = draft.rules.timings, stage_of(draft, tracked)
    if kind := _ALERT_BY_REASON.get(tracked.reason):
        yield kind
    if tracked.reason == Reason.NOT_REPORTED:
        # An agent's restart hides for a moment why its event waits, and must not page again.
        known = (kind for kind in _OF_WAITING if kind in draft.alerts)
        yield from (kind for kind in known if tracked.key in draft.alerts[kind].events)
    misfit = never_fits(draft, budget, tracked) if tracked.reason in _KEPT_BACK_FOR_NOW else None
    if misfit and misfit.reason is Reason.NEVER_FITS:
        yield AlertKind.NEVER_FITS
    if tracked.reason == Reason.BACKING_OFF and tracked.given_back_for == Reason.DRAINS_FAILED:
        yield AlertKind.DRAIN_FAILED
    approved_s = draft.now - tracked.approval.at if tracked.approval else 0
    if stage is Stage.APPROVED and approved_s >= timings.approved_unstarted_s:
        yield AlertKind.APPROVED_NOT_STARTED
    admitted_s = draft.now - tracked.admission.at if tracked.admission else 0
    if tracked.reason == Reason.IN_MAINTENANCE and admitted_s >= timings.maintenance_overdue_s:
        yield AlertKind.MAINTENANCE_OVERDUE
