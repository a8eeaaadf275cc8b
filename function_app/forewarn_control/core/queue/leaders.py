"""The leader goes last, so that a wave of events moves leadership once."""

import math
from typing import Final

from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import cautious_turn_s, turn_s
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.stages import last_chance, standing_admission

# In units of `waiting_call_s`: how far apart the reports of one wave may come.
WAVE_UNITS: Final = 3


def leads(draft: Draft, tracked: TrackedEvent) -> bool:
    return any(each.member.picture.leader for each in draft.reporters_of(tracked).values())


def place_of(budget: Budget, tracked: TrackedEvent) -> tuple[bool, float]:
    """Whether the event goes last among its kind, and the last moment by which it is sorted."""
    draft = budget.draft
    last_moment = draft.last_moment(tracked)
    if not leads(draft, tracked):
        return False, last_moment
    rounds = math.ceil((len(draft.events) - 1) / max(budget.slots, 1)) + 1
    needed_s = rounds * max(cautious_turn_s(draft), turn_s(draft, tracked.event))
    # Events that are due at about the same time take as long in any order, so the leader's event
    # can go behind them even when time is short.
    together_s = draft.rules.timings.settling_s
    return last_chance(draft, tracked) - draft.now >= needed_s, last_moment + together_s


def awaits_wave_until(budget: Budget, tracked: TrackedEvent) -> float | None:
    """Until when a leader's event waits, in case the other VMs are about to report events too."""
    draft, timings = budget.draft, budget.draft.rules.timings
    until = tracked.first_seen + WAVE_UNITS * timings.waiting_call_s
    is_pressed = last_chance(draft, tracked) - until < timings.doubtful_warning_s
    is_asked_for = tracked.consent_by or tracked.event.is_ordered or tracked.event.ends_vm
    if until <= draft.now or is_pressed or is_asked_for or standing_admission(draft, tracked):
        return None
    is_well = all(each.member.is_well for each in draft.reporters_of(tracked).values())
    if not (is_well and leads(draft, tracked)):
        return None
    return None if all(each.picture.events for each in budget.members.values()) else until
