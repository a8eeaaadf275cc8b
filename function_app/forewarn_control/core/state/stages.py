"""Where an event stands, from what is stored. `forewarn_contract.stages` has the legal moves."""

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.stages import Stage
from forewarn_control.core.state.draft import Draft, remembered
from forewarn_control.core.state.rows import Admission, TrackedEvent
from forewarn_protocol.events import Handling


@remembered
def stage_of(draft: Draft, tracked: TrackedEvent) -> Stage:
    if settled := _needing_no_slot(draft, tracked):
        return settled[0]
    if standing_admission(draft, tracked):
        return Stage.APPROVED if tracked.is_approved else Stage.ADMITTED
    if is_too_late(draft, tracked):
        return Stage.RIDDEN_OUT
    forced = any(each.report.forced for each in draft.reporters_of(tracked).values())
    return Stage.UNSLOTTED if forced else Stage.WAITING


def needs_no_slot(draft: Draft, tracked: TrackedEvent) -> Verdict | None:
    settled = _needing_no_slot(draft, tracked)
    return settled and settled[1]


@remembered
def _needing_no_slot(draft: Draft, tracked: TrackedEvent) -> tuple[Stage, Verdict] | None:
    event, handling = tracked.event, draft.handling(tracked.event)
    if not draft.reporters_of(tracked):
        message = "The event is over, and its VMs are recovering."
        return Stage.RECOVERING, Verdict(Reason.RECOVERING, message)
    if event.is_advisory:
        message = "Azure may soon evict the Spot VM. This is only a hint, so nothing drains."
        return Stage.RIDDEN_OUT, Verdict(Reason.ADVISORY, message)
    if handling is Handling.UNKNOWN:
        message = (
            f"Forewarn does not know the event {event.type} ({event.status}), so it does not drain "
            "or approve."
        )
        return Stage.UNKNOWN, Verdict(Reason.UNKNOWN_EVENT, message)
    if handling is Handling.RIDE_OUT:
        message = "The Freeze is ridden out, with no drain."
        return Stage.RIDDEN_OUT, Verdict(Reason.RIDDEN_OUT, message)
    if event.started:
        return Stage.STARTED, Verdict(Reason.STARTED, f"Azure has started the {event.type}.")
    if handling is Handling.DRAIN_NOW:
        message = "A Preempt drains at once, and is never approved."
        return Stage.UNSLOTTED, Verdict(Reason.PREEMPT, message)
    return None


def standing_admission(draft: Draft, tracked: TrackedEvent) -> Admission | None:
    """Its admission, unless the event has changed since."""
    admission = tracked.admission
    if admission is None or admission.terms != tracked.event.terms:
        return None
    return admission if draft.reporter_ids(tracked).issubset(tracked.holders) else None


@remembered
def last_chance(draft: Draft, tracked: TrackedEvent) -> float:
    """When waiting ends: the event's VMs then drain anyway, or the Freeze is ridden out."""
    last_moment = draft.last_moment(tracked)
    return last_moment - draft.lead_s(tracked) if draft.is_optional(tracked) else last_moment


def is_too_late(draft: Draft, tracked: TrackedEvent) -> bool:
    return draft.is_optional(tracked) and draft.now >= last_chance(draft, tracked)
