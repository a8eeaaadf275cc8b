"""Asking the guard for the go-ahead for each event that has slots. Rule 8: giving slots back."""

from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.rolls import AT_WORK, TurnState
from forewarn_contract.stages import Stage
from forewarn_contract.wording import listed
from forewarn_control.core.guard.exceptions import needs_head_start
from forewarn_control.core.guard.guard import ALL_DRAINED
from forewarn_control.core.guard.slots import undrained, withdraw
from forewarn_control.core.guard.sparing import asking
from forewarn_control.core.queue.admitting import giving_way, note_giving_way, wait
from forewarn_control.core.queue.entries import Entry
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Admission, TrackedEvent
from forewarn_control.core.state.stages import stage_of
from forewarn_protocol.events import EventSource
from forewarn_protocol.sync import Drain

FAILURES_BEFORE_GIVING_BACK: Final = 3
_APPROVED: Final = Verdict(Reason.APPROVED, "Approved; waiting for Azure to start the event.")
_AWAITS_WORKER: Final = Verdict(Reason.ALL_DRAINED, "Drained, and waiting for the work to begin.")
_IN_MAINTENANCE: Final = {
    source: Verdict(Reason.IN_MAINTENANCE, f"Drained, and keeps its slot until {end}.")
    for source, end in [
        (EventSource.LOCAL, "`forewarn-agent maintenance end`"),
        (EventSource.DRAIN, "`forewarn undrain`"),
        (EventSource.ROLL, "the roll's work has succeeded"),
    ]
}


def release_in_order(outlook: Outlook) -> None:
    """Go in the order in which events got their slots, so that last-moment drains take turns."""
    draft = outlook.draft
    admitted = [(each.admission, each.key) for each in draft.events.values() if each.admission]
    for admission, key in sorted(admitted, key=lambda pair: pair[0].number):
        if stage_of(draft, draft.events[key]) is Stage.ADMITTED:
            _review(outlook, outlook.entries[key], admission)
        if stage_of(draft, tracked := draft.events[key]) is Stage.APPROVED:
            is_own = tracked.event.is_maintenance
            released = _IN_MAINTENANCE[tracked.event.source] if is_own else _APPROVED
            draft.explain(tracked, tracked.no.verdict if tracked.no else released)


def _review(outlook: Outlook, entry: Entry, admission: Admission) -> None:
    draft, tracked = outlook.draft, outlook.draft.events[entry.key]
    pending, ticket = undrained(draft, tracked), draft.ticket_of(tracked)
    blocker = None
    if admission.awaits_yes:
        verdict = asking(tracked.event.resources)
    elif len(pending) == len(tracked.event.resources):
        # No VM has finished draining, so the event is not blocked. A running drain is left to end.
        verdict = Verdict(Reason.DRAINING, f"Waiting for {listed(pending)} to drain.")
    elif ticket and ticket.is_active and not draft.has_use_for_release(tracked):
        verdict = _IN_MAINTENANCE[tracked.event.source]
    elif found := next(outlook.blockers(entry), None) or _release(outlook, entry, admission):
        verdict = found
        is_passing = found is _AWAITS_WORKER or found.reason is Reason.DRAINING
        blocker = None if is_passing else found
    else:
        return
    blocked_since = (admission.blocked_since or draft.now) if blocker else None
    admission = replace(admission, blocked_since=blocked_since)
    tracked = replace(tracked, admission=admission)
    if cause := _cause_to_give_back(draft, tracked, admission, blocker):
        _give_back(draft, tracked, cause)
    elif blocker:
        wait(draft, tracked, blocker)
    else:
        draft.explain(tracked, verdict)


def _release(outlook: Outlook, entry: Entry, admission: Admission) -> Verdict | None:
    draft, tracked = outlook.draft, outlook.draft.events[entry.key]
    ticket = draft.ticket_of(tracked)
    # Give a go-ahead only when the work can begin at once, or the guard's checks would go stale.
    if ticket and draft.worker_for(ticket) is None:
        return _AWAITS_WORKER
    given_up = next((each.verdict for each in entry.preferences), None)
    is_news = given_up is not None and given_up.reason != admission.gave_way
    objection = outlook.guard.release(
        tracked, giving_way(given_up) if given_up and is_news else ALL_DRAINED
    )
    if given_up and not objection:
        note_giving_way(draft, entry.key, given_up)
    return objection


def _cause_to_give_back(
    draft: Draft, tracked: TrackedEvent, admission: Admission, blocker: Verdict | None
) -> Verdict | None:
    timings, ticket = draft.rules.timings, draft.ticket_of(tracked)
    is_near = tracked.event.last_moment(timings.give_back_margin_s) <= draft.now
    state, is_kept_out = (ticket.state, ticket.kept_out) if ticket else (None, False)
    if tracked.approval or is_near or state in AT_WORK or needs_head_start(draft, tracked):
        return None
    # Giving the slot back would return the VM to service, which is wrong if its work failed. Only
    # a retry whose drain keeps failing gives it back, since that is what ends the retry.
    if is_kept_out and state is TurnState.FAILED:
        return None
    if failing := [
        each.member.name
        for each in draft.reporters_of(tracked).values()
        if each.report.admission == admission.number
        and each.report.failures >= FAILURES_BEFORE_GIVING_BACK
        and each.report.drain != Drain.DONE
    ]:
        message = f"The drain failed {FAILURES_BEFORE_GIVING_BACK} times on {listed(failing)}."
        return Verdict(Reason.DRAINS_FAILED, message)
    blocked_s = draft.now - (admission.blocked_since or draft.now)
    return blocker if blocked_s >= timings.blocked_drain_s and not is_kept_out else None


def _give_back(draft: Draft, tracked: TrackedEvent, cause: Verdict) -> None:
    verdict = Verdict(cause.reason, f"The event gives its slots back. {cause.message}")
    tracked = replace(
        withdraw(draft, tracked, verdict),
        given_back_for=cause.reason,
        retry_at=draft.now + draft.rules.timings.retry_s,
    )
    draft.explain(tracked, Verdict(Reason.BACKING_OFF, verdict.message))
