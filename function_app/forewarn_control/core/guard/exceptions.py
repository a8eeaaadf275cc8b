"""The exceptions to the guard's rules.

A scale set's delete and a sick VM's restart may ignore the limits. A slow drain may get a head
start despite a strict hold, a strict blackout or the policy's `approval`.

Two more are elsewhere: an operator's `--force` in `guard.py`, and the count of VMs that drained at
their last moment in `budget.py`.
"""

import math
from collections.abc import Iterator

from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import lead_needed_s
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.stages import standing_admission
from forewarn_protocol.events import EventSource, EventType, Handling
from forewarn_protocol.sync import Drain, Phase


def is_free_delete(draft: Draft, tracked: TrackedEvent) -> bool:
    """Whether the event is a delete that may ignore the limits.

    Azure carries out no approved delete until the set's other deletes are approved, so taking turns
    would only stall the scale-in. A group with `min_available` or `can_spare` takes turns anyway.
    """
    return tracked.event.type == EventType.TERMINATE and not draft.has_floor


def is_sick_restart(budget: Budget, tracked: TrackedEvent) -> bool:
    """Whether a person asked to restart VMs that were already sick, and no peer is in a turn."""
    admission = standing_admission(budget.draft, tracked)
    if admission and not admission.awaits_yes:
        is_sick = admission.as_sick
    else:
        # A VM that has since got better is serving, and must not be taken from a full budget.
        is_sick = tracked.event.source == EventSource.USER and all(
            each.report.sick and each.member.is_unfit
            for each in budget.draft.reporters_of(tracked).values()
        )
    return is_sick and not _is_a_peer_in_its_turn(budget, tracked)


def _is_a_peer_in_its_turn(budget: Budget, tracked: TrackedEvent) -> bool:
    own = budget.draft.reporter_ids(tracked)
    return any(vm not in own for vm in _in_other_turns(budget, tracked))


def _in_other_turns(budget: Budget, tracked: TrackedEvent) -> Iterator[str]:
    """The `vm_id`s of VMs that are in the middle of an event, perhaps with repeats."""
    draft, vms = budget.draft, budget.vms
    # A VM that drained at its last moment has no slot, and its boot clears its report of the
    # drain. Its turn still lasts until its event is over.
    yield from (vm for vm in budget.struck if vm in vms and vms[vm].picture.phase == Phase.DRAINED)
    for key in budget.under_way:
        if key == tracked.key:
            continue
        other = draft.events[key]
        reporters = draft.reporters_of(other).values()
        # After a power loss, no VM is ready until several are back. So a sick VM whose event is
        # over keeps its slot, but does not block the next restart.
        yield from (
            vm for vm in other.holders if vm in vms and (reporters or not budget.is_sick(vm))
        )
        draining = (each.member.vm_id for each in reporters if each.report.drain != Drain.NONE)
        yield from (vm for vm in draining if vm in vms)


def head_start_at(draft: Draft, tracked: TrackedEvent) -> float:
    """When the drain must start, if recent drains took longer than `drain_lead_s`. Else never."""
    event, drain_s = tracked.event, draft.recent_drain_s
    if drain_s > draft.lead_s(tracked) and draft.handling(event) is Handling.DRAIN:
        return event.last_moment(lead_needed_s(draft, drain_s))
    return math.inf


def needs_head_start(draft: Draft, tracked: TrackedEvent) -> bool:
    """Whether the drain must start now, ahead of the last moment that the agent would wait for."""
    return head_start_at(draft, tracked) <= draft.now < draft.last_moment(tracked)
