"""What a VM is told of its turn, and when its calls must look for one."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from forewarn_contract.rolls import AT_WORK, COMING_BACK, RollState, TurnState
from forewarn_control.core.queue.estimates import Estimates
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.tickets import Ticket
from forewarn_control.core.state.timings import Timings
from forewarn_protocol.events import EventSource
from forewarn_protocol.sync import EventReport, Picture
from forewarn_protocol.work import WorkOrder


def order_for(tickets: Iterable[Ticket], picture: Picture) -> WorkOrder | None:
    for ticket in sorted(tickets, key=lambda each: each.source != EventSource.DRAIN):
        if ticket.is_active and ticket.event and not ticket.is_let_go_by(picture):
            order = WorkOrder(event=ticket.event, may_reboot=ticket.state is TurnState.REBOOTING)
            if ticket.state in AT_WORK and ticket.task:
                return replace(order, task=ticket.task, attempt=ticket.attempt, run=ticket.run)
            return order
    return None


def with_order(picture: Picture, tickets: Collection[Ticket]) -> Picture:
    """Add the ordered event even if the agent does not report it, so a drain outlives a reimage."""
    order = order_for(tickets, picture)
    if order is None or any(each.event.key == order.event.key for each in picture.events):
        return picture
    return replace(picture, events=(*picture.events, EventReport(event=order.event)))


def ticket_call_s(
    tickets: Iterable[Ticket], events: Mapping[str, TrackedEvent], timings: Timings
) -> float:
    """How soon the VM calls again, where its events alone would leave the roll waiting."""
    for ticket in tickets:
        tracked = events.get(ticket.event.key) if ticket.event else None
        if ticket.state is TurnState.CALLED and tracked is None:
            return timings.awaiting_heartbeats_call_s
        if ticket.state in COMING_BACK:
            return timings.waiting_call_s
    return math.inf


def shows_order(picture: Picture) -> bool:
    return any(each.event.is_ordered for each in picture.events)


def has_unseen_tickets(draft: Draft) -> bool:
    """Whether some VM has a turn to attend to that its own row does not show."""
    return any(
        ticket.state in COMING_BACK or _is_untold(draft, ticket)
        for ticket in draft.tickets.values()
    )


def _is_untold(draft: Draft, ticket: Ticket) -> bool:
    member = draft.members.get(ticket.vm_id)
    return bool(
        ticket.is_active and ticket.event and member and not member.report_of(ticket.event.key)
    )


def is_rolling(draft: Draft, estimates: Estimates) -> bool:
    """The roll call is on all through a roll, so that only its first turn waits for a heartbeat."""
    called = [each for each in draft.tickets.values() if each.state is TurnState.CALLED]
    events = (draft.events.get(each.event.key) for each in called if each.event)
    # If a turn cannot start yet, as before a window, the queue starts the roll call when it is
    # needed.
    if any(each and estimates.starts_at(each.key) > draft.now for each in events):
        return False
    is_running = draft.roll is not None and draft.roll.state is RollState.RUNNING
    return bool(called) or (
        is_running
        and any(each.is_active or each.state in COMING_BACK for each in draft.tickets.values())
    )
