"""How long this group's turns and drains really take."""

from dataclasses import replace
from statistics import median_low
from typing import Final

from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_protocol.events import Event, EventSource

TURNS_KEPT: Final = 5
TURN_MARGIN: Final = 1.5
DRAIN_MARGIN: Final = 1.2
# One VM that was stuck for days must not make every hold give way days early.
MAX_TURN_GROWTH: Final = 6


def _kind(event: Event) -> str:
    by_the_team = event.source == EventSource.USER or event.is_maintenance
    return event.source if by_the_team else EventSource.PLATFORM


def learn_turn(draft: Draft, tracked: TrackedEvent) -> None:
    """Record how long the event's turn took. Its last slot has just come back."""
    ticket = draft.ticket_of(tracked)
    if tracked.event.source == EventSource.ROLL and not (ticket and ticket.went_smoothly):
        return
    if tracked.admission and tracked.approval and not tracked.event.ends_vm:
        kind, known = _kind(tracked.event), draft.group_row.turns_s
        earlier = known.get(kind, ())
        most_s = MAX_TURN_GROWTH * max([draft.rules.timings.first_turn_s, *earlier])
        recent = (*earlier, min(draft.now - tracked.admission.at, most_s))[-TURNS_KEPT:]
        draft.group_row = replace(draft.group_row, turns_s={**known, kind: recent})


def turn_s(draft: Draft, event: Event) -> float:
    """How long such an event usually keeps its slots. A median forgets one outlier at once."""
    recent = draft.group_row.turns_s.get(_kind(event))
    assumed_s = draft.group_row.turn_s or draft.rules.timings.first_turn_s
    return median_low(recent) if recent else assumed_s


def is_turn_known(draft: Draft, event: Event) -> bool:
    return len(draft.group_row.turns_s.get(_kind(event), ())) > 1


def cautious_turn_s(draft: Draft) -> float:
    """A generous length for a turn, for use where being late would break a limit."""
    longest_s = max(draft.group_row.turns_s.get(EventSource.PLATFORM, ()), default=0)
    return max(TURN_MARGIN * longest_s, draft.rules.timings.least_cautious_turn_s)


def turn_ends_at(draft: Draft, tracked: TrackedEvent) -> float:
    """When the event's VMs should serve again. The time may be in the past."""
    if tracked.event.ends_vm:
        return tracked.started_at or draft.now
    began_at = tracked.admission.at if tracked.admission else tracked.started_at
    return (began_at or tracked.first_seen) + turn_s(draft, tracked.event)


def lead_needed_s(draft: Draft, drain_s: float) -> float:
    """The `drain_lead_s` that such a drain needs, with time for the VM to hear of its slot."""
    return round(DRAIN_MARGIN * drain_s + draft.rules.timings.waiting_call_s)
