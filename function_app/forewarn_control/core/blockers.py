"""Everything that keeps an event from its next stage. Admission, approval and `explain` ask."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.wording import listed
from forewarn_control.core.budget import Budget
from forewarn_control.core.conditions import is_beyond_budget, unmet_conditions
from forewarn_control.core.draft import Draft
from forewarn_control.core.limits import Tally, limits_on
from forewarn_control.core.stages import admission_stands, is_too_late, last_chance
from forewarn_control.core.state import TrackedEvent
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import Handling
from forewarn_protocol.sync import Drain

# It names no other event, so that one admission does not rewrite every row in the queue.
QUEUED: Final = Verdict(Reason.QUEUED, "Waiting its turn behind more urgent events.")


@dataclass
class Ahead:
    """The more urgent events that still wait."""

    events: list[TrackedEvent] = field(default_factory=list)
    # One of them lacks only room, so nothing may pass it.
    stops_queue: bool = False


def blockers(
    draft: Draft, budget: Budget, tracked: TrackedEvent, ahead: Ahead | None = None
) -> Iterator[Verdict]:
    """Of an event that needs slots: why it is not admitted or, once it is, not approved."""
    admission = tracked.admission if admission_stands(draft, tracked) else None
    if not admission and is_too_late(draft, tracked):
        yield Verdict(Reason.TOO_LATE, "No slot came in time, so the Freeze is ridden out.")
    yield from unmet_conditions(draft, budget, tracked)
    if not admission:
        yield from _backing_off(draft, tracked)
    still_sick = admission and admission.as_sick and not others_are_busy(draft, tracked)
    if is_beyond_budget(draft, tracked) or still_sick:
        return
    if not admission and (verdict := never_fits(draft, budget, tracked)):
        yield verdict
        return
    yield from _lack_of_room(draft, budget, tracked)
    if admission and admission.drained_at is not None:
        yield from budget.unconfirmed(admission.drained_at)
    if ahead:
        looming = (each for each in ahead.events if _is_better_waited_out(draft, each, tracked))
        if ahead.stops_queue or any(_lack_of_room(draft, budget, tracked, looming)):
            yield QUEUED


def never_fits(draft: Draft, budget: Budget, tracked: TrackedEvent) -> Verdict | None:
    """Why the event would not fit even if every other member were well."""
    vm_ids, size = draft.reporter_ids(tracked), len(budget.members)
    alone = Tally(len(vm_ids), size - len(vm_ids & budget.members.keys()))
    broken = (limit for limit in limits_on(draft, tracked, size) if not limit.allows(alone))
    return next((limit.never(alone) for limit in broken), None)


def others_are_busy(draft: Draft, tracked: TrackedEvent) -> bool:
    """Whether another event holds a slot or a drain, on some other VM."""
    own = draft.reporter_ids(tracked)
    return any(
        not own.issuperset(other.holders)
        or any(
            each.report.drain != Drain.NONE and each.member.vm_id not in own
            for each in draft.reporters_of(other).values()
        )
        for other in draft.events.values()
        if other.key != tracked.key
    )


def _lack_of_room(
    draft: Draft, budget: Budget, tracked: TrackedEvent, beside: Iterable[TrackedEvent] = ()
) -> Iterator[Verdict]:
    """The limits that it breaks now, or would if those others went ahead too."""
    vm_ids = draft.reporter_ids(tracked).union(*map(draft.reporter_ids, beside))
    out = budget.unavailable.keys() | vm_ids
    tally = Tally(len(out), len(budget.members) - len(out & budget.members.keys()))
    for limit in limits_on(draft, tracked, len(budget.members)):
        if not limit.allows(tally):
            others = listed(draft.members[each].name for each in out - vm_ids) or "its own VMs"
            yield Verdict(limit.full.reason, f"{limit.full.message}; unavailable: {others}.")


def _backing_off(draft: Draft, tracked: TrackedEvent) -> Iterator[Verdict]:
    if tracked.retry_at is not None:
        # A Freeze that would be ridden out needs its last try while it can still be admitted.
        lead_s = draft.lead_s(tracked) if draft.is_optional(tracked) else 0
        if draft.now < (retry_at := min(tracked.retry_at, last_chance(draft, tracked) - lead_s)):
            message = f"It gave its slots back, and tries again at {iso_time(retry_at)}."
            yield Verdict(Reason.BACKING_OFF, message)


def _is_better_waited_out(draft: Draft, other: TrackedEvent, tracked: TrackedEvent) -> bool:
    """The other would be forced during this event's turn, and be over before its last chance."""
    over_at = max(draft.now, other.event.not_before or 0) + draft.turn_s
    return (
        draft.handling(other.event) is Handling.DRAIN
        and draft.last_moment(other) < draft.now + draft.turn_s
        and over_at < last_chance(draft, tracked)
    )
