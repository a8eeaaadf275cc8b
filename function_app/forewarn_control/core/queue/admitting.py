"""Rule 6: asking the guard for slots for each waiting event, the most urgent first."""

from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import IN_THE_QUEUE, Reason, Verdict
from forewarn_control.core.guard.exceptions import needs_head_start
from forewarn_control.core.guard.guard import FITS
from forewarn_control.core.queue.entries import Entry
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.stages import needs_no_slot, standing_admission
from forewarn_protocol.clock import format_duration
from forewarn_protocol.steps import Step

# The message names no other event, or every waiting event's row would change with each turn.
QUEUED: Final = Verdict(Reason.QUEUED, "Waiting its turn behind more urgent events.")
# These waits stay out of history. They usually last a second or two, or else the agent's journal
# records them.
_UNRECORDED_WAITS: Final = frozenset(
    {Reason.NOT_REPORTED, Reason.AWAITING_HEARTBEATS, Reason.ASKING, Reason.DRAINING}
)
# The VMs at the head of the queue call every two seconds, so their number is capped. More slots
# than this seldom come back at once.
MAX_VMS_NEXT_UP: Final = 10
# The first events in the queue never have their calls slowed, since so few calls cost little.
EVENTS_NEVER_FAR_BACK: Final = 100


def wait(draft: Draft, tracked: TrackedEvent, verdict: Verdict) -> TrackedEvent:
    if verdict.reason not in _UNRECORDED_WAITS and verdict.reason not in tracked.recorded_waits:
        draft.record_for_each_vm(tracked, Step.WAITING, verdict)
        tracked = replace(tracked, recorded_waits=(*tracked.recorded_waits, verdict.reason))
    return draft.explain(tracked, verdict)


def admit_in_order(outlook: Outlook) -> None:
    draft, queue = outlook.draft, set(outlook.queue)
    for tracked in list(draft.events.values()):
        if verdict := needs_no_slot(draft, tracked):
            draft.explain(tracked, verdict)
    is_blocked = has_told = azure_waits = False
    for key, entry in outlook.entries.items():
        tracked = draft.events[key]
        if standing_admission(draft, tracked):
            continue
        # A VM that is already down needs no more of the budget, so its event does not queue.
        needs_room = entry.limits and not all(vm in outlook.budget.down for vm in entry.vm_ids)
        # Own work waits behind Azure's events. A roll always has another turn ready, and would
        # otherwise keep those events waiting for ever.
        is_behind = is_blocked or (azure_waits and tracked.event.is_maintenance)
        # Only the first event that lacks room names the VMs in its way. Otherwise every waiting
        # event's row would change with each turn.
        is_behind |= has_told and key in outlook.hopeless and not draft.is_forced(tracked)
        if key in queue and needs_room and is_behind:
            wait(draft, tracked, QUEUED)
        elif verdict := next(outlook.blockers(entry), None) or _admit(outlook, entry):
            lacks_room = verdict.reason in IN_THE_QUEUE and key in queue and bool(needs_room)
            wait(draft, tracked, QUEUED if lacks_room and has_told else verdict)
            has_told |= lacks_room
            can_fit = key not in outlook.hopeless and not tracked.event.is_maintenance
            azure_waits |= lacks_room and can_fit
            is_blocked |= key in queue and _blocks_others(outlook, entry, verdict)
    _mark_places(outlook)


def _blocks_others(outlook: Outlook, entry: Entry, verdict: Verdict) -> bool:
    if entry.key in outlook.hopeless or verdict.reason in (
        Reason.OTHER_ZONE,
        Reason.SLOT_KEPT_FREE,
    ):
        return False
    return verdict.reason in IN_THE_QUEUE or verdict.reason is Reason.AWAITING_HEARTBEATS


def _admit(outlook: Outlook, entry: Entry) -> Verdict | None:
    draft, tracked = outlook.draft, outlook.draft.events[entry.key]
    preferred = [*(each.verdict for each in entry.preferences), *outlook.paces_passed(entry)]
    given_up = preferred[0] if preferred and outlook.gives_way(entry) else None
    if given_up:
        why = giving_way(given_up)
    elif needs_head_start(draft, tracked):
        took = format_duration(draft.recent_drain_s)
        message = f"Recent drains took {took}, longer than drain_lead_s, so the drain starts now."
        why = Verdict(Reason.SLOW_DRAINS, message)
    else:
        why = FITS
    if objection := outlook.guard.admit(tracked, why):
        return objection
    if given_up:
        note_giving_way(draft, entry.key, given_up)
    if not tracked.event.ends_vm:
        outlook.turns.add(entry.vm_ids)
    return None


def giving_way(preference: Verdict) -> Verdict:
    message = (
        "A limit would break if the event waited any longer, so it goes ahead despite this: "
        f"{preference.message}"
    )
    return Verdict(Reason.GAVE_WAY, message)


def note_giving_way(draft: Draft, key: str, preference: Verdict) -> None:
    tracked = draft.events[key]
    if admission := tracked.admission:
        draft.update(replace(tracked, admission=replace(admission, gave_way=preference.reason)))


def _mark_places(outlook: Outlook) -> None:
    """An event's place in the queue sets how often its VMs call."""
    draft, slots = outlook.draft, outlook.budget.slots
    waiting = [
        key
        for key in outlook.queue
        if key not in outlook.hopeless and not standing_admission(draft, draft.events[key])
    ]
    far_back = set(waiting[max(slots, EVENTS_NEVER_FAR_BACK) :])
    next_up, room = set[str](), MAX_VMS_NEXT_UP
    for key in waiting[: max(slots, 1)]:
        if room > 0:
            next_up.add(key)
            room -= len(outlook.entries[key].vm_ids)
    for tracked in list(draft.events.values()):
        is_next, is_far = tracked.key in next_up, tracked.key in far_back
        if (tracked.next_up, tracked.is_far_back) != (is_next, is_far):
            draft.update(replace(tracked, next_up=is_next, is_far_back=is_far))
