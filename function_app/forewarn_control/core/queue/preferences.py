"""Rule 7: what keeps an event back only while there is time to spare."""

from collections.abc import Iterator
from typing import Final

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.rolls import AT_WORK, TurnState
from forewarn_contract.wording import counted
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.guard.conditions import Obstacle, holds_and_blackouts, is_governed
from forewarn_control.core.guard.limits import Count, Limit, broken
from forewarn_control.core.queue.leaders import awaits_wave_until
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.stages import last_chance
from forewarn_control.core.state.tickets import Ticket
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import EventSource

# With fewer slots than this, keeping one free would halve the pace or stop every turn.
SLOTS_TO_KEEP_ONE_FREE: Final = 3
ONE_ZONE: Final = Limit(Reason.OTHER_ZONE, lambda count: count.zones - 1, "One {} goes at a time")


def preferences(budget: Budget, tracked: TrackedEvent) -> Iterator[Obstacle]:
    draft, rules = budget.draft, budget.draft.rules
    if _is_drained_for_work(draft, tracked):
        return
    ticket = draft.ticket_of(tracked)
    if is_governed(tracked.event) and not (ticket and _is_excused(draft, ticket)):
        yield from holds_and_blackouts(draft, strict=False)
        opens, margin_s = rules.next_window, rules.timings.window_margin_s
        if opens and draft.now < opens <= draft.last_moment(tracked) - margin_s:
            message = f"The next window opens at {iso_time(opens)}."
            yield Obstacle(Verdict(Reason.OUTSIDE_WINDOW, message), opens)
    if until := awaits_wave_until(budget, tracked):
        message = (
            "This VM is the leader, so it waits briefly in case other VMs get events, which would "
            "go first."
        )
        yield Obstacle(Verdict(Reason.LEADER_LAST, message), until)


def _is_excused(draft: Draft, ticket: Ticket) -> bool:
    """A team's `--despite-hold` counts for nothing while an Operator's hold is on."""
    is_outranked = ticket.by_team and not all(hold.by_team for hold in draft.rules.holds)
    return (ticket.despite_hold and not is_outranked) or ticket.state in (
        TurnState.FAILED,
        *AT_WORK,
    )


def _is_drained_for_work(draft: Draft, tracked: TrackedEvent) -> bool:
    """Whether every VM of Azure's event is already drained for a roll or `forewarn drain`.

    Making such an event wait would protect nothing.
    """
    if tracked.event.is_maintenance or not draft.tickets:
        return False
    tickets = (vm and draft.active_ticket_of(vm.vm_id) for vm in draft.named_by(tracked).values())
    events = (each and each.event and draft.events.get(each.event.key) for each in tickets)
    return all(each and each.admission and each.admission.drained_at for each in events)


def backing_off(draft: Draft, tracked: TrackedEvent) -> Iterator[Obstacle]:
    """Rule 8: the wait after an event has given its slots back."""
    if tracked.retry_at is None:
        return
    # A Freeze is ridden out if it gets no slot by `last_chance`, so its last try comes earlier.
    lead_s = draft.lead_s(tracked) if draft.is_optional(tracked) else 0
    if draft.now < (retry_at := min(tracked.retry_at, last_chance(draft, tracked) - lead_s)):
        message = f"The event gave its slots back, and tries again at {iso_time(retry_at)}."
        yield Obstacle(Verdict(Reason.BACKING_OFF, message), retry_at)


def paces(budget: Budget, tracked: TrackedEvent, alone: Count) -> tuple[Limit, ...]:
    """The pace: how many VMs take their turns at once while there is time to spare."""
    event, found = tracked.event, list[Limit]()
    if (most := budget.policy.preferred_unavailable(len(budget.members))) is not None:
        most = 1 if budget.draft.has_own_can_spare else most
        message = f"The pace is {counted(most, 'VM')} at a time while there is time to spare"
        found.append(Limit(Reason.PACED, lambda count: count.out - most, message))
    if event.source != EventSource.USER:
        found.append(ONE_ZONE._replace(full=ONE_ZONE.full.format(budget.zone_noun)))
    # Azure carries out no delete until the set's other deletes are approved, so a pace would only
    # stall them. Nor does the pace apply to an event that exceeds it all by itself.
    return () if event.ends_vm or broken(found, alone) else tuple(found)


def leaving_a_slot(limit: Limit) -> Limit:
    return Limit(
        Reason.SLOT_KEPT_FREE,
        lambda count: limit.excess(count._replace(out=count.out + 1, left=count.left - 1)),
        "One slot is kept free for more urgent events",
    )
