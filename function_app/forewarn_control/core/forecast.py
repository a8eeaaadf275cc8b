"""Which of the waiting events will not get a slot in time."""

import heapq
from collections.abc import Iterator

from forewarn_contract.reasons import IN_THE_QUEUE
from forewarn_control.core.admission import in_queue_order
from forewarn_control.core.budget import Budget
from forewarn_control.core.draft import Draft
from forewarn_control.core.state import TrackedEvent
from forewarn_protocol.events import Handling


def queue_of(draft: Draft) -> list[TrackedEvent]:
    waiting = (tracked for tracked in draft.events.values() if tracked.reason in IN_THE_QUEUE)
    return in_queue_order(draft, (tracked for tracked in waiting if tracked.admission is None))


def too_late(draft: Draft, budget: Budget) -> Iterator[TrackedEvent]:
    """Play the queue forward, with each event keeping its slots as long as is usual here."""
    turn_s = draft.turn_s
    busy_until = {
        vm_id: max(draft.now, (tracked.admission.at if tracked.admission else draft.now) + turn_s)
        for tracked in draft.events.values()
        for vm_id in tracked.holders or tracked.parties
        if vm_id in budget.unavailable and tracked.reason not in IN_THE_QUEUE
    }
    # A VM that is out for any other cause is not expected back.
    out_for_good = len(budget.unavailable) - len(busy_until)
    slots = max(0, draft.rules.policy.slots(len(budget.members)) - out_for_good)
    free_at = sorted([*[draft.now] * slots, *busy_until.values()])[len(busy_until) :]
    for tracked in queue_of(draft):
        needed = len(tracked.event.terms.vms)
        start = max(heapq.nsmallest(needed, free_at)) if needed <= slots else float("inf")
        if start > draft.last_moment(tracked):
            if draft.handling(tracked.event) is Handling.DRAIN:
                yield tracked
        elif needed <= slots:
            for _ in range(needed):
                heapq.heapreplace(free_at, start + turn_s)
