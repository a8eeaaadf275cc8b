"""The exceptions to the guard's rules.

A scale set's delete and a sick VM's restart may ignore the limits. A slow drain may get a head
start despite a strict hold, a strict blackout or the policy's `approval`.

Two more are elsewhere: an operator's `--force` in `guard.py`, and the count of VMs that drained at
their last moment in `budget.py`.
"""

import math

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
    draft, own = budget.draft, budget.draft.reporter_ids(tracked)

    def is_peer(vm_id: str) -> bool:
        return vm_id in budget.vms and vm_id not in own

    # A peer that drained at its last moment has no slot, and its boot clears its report of the
    # drain. Its turn still lasts until its event is over.
    if any(is_peer(vm) and budget.vms[vm].picture.phase == Phase.DRAINED for vm in budget.struck):
        return True
    return any(
        # After a power loss, no VM is ready until several are back. So a sick VM whose event is
        # over keeps its slot, but does not block the next restart.
        any(is_peer(vm) and (reporters or not budget.is_sick(vm)) for vm in other.holders)
        or any(
            each.report.drain != Drain.NONE and is_peer(each.member.vm_id)
            for each in reporters.values()
        )
        for other in map(draft.events.__getitem__, budget.under_way)
        if other.key != tracked.key
        for reporters in [draft.reporters_of(other)]
    )


def head_start_at(draft: Draft, tracked: TrackedEvent) -> float:
    """When the drain must start, if recent drains took longer than `drain_lead_s`. Else never."""
    event, drain_s = tracked.event, draft.recent_drain_s
    if drain_s > draft.lead_s(tracked) and draft.handling(event) is Handling.DRAIN:
        return event.last_moment(lead_needed_s(draft, drain_s))
    return math.inf


def needs_head_start(draft: Draft, tracked: TrackedEvent) -> bool:
    """Whether the drain must start now, ahead of the last moment that the agent would wait for."""
    return head_start_at(draft, tracked) <= draft.now < draft.last_moment(tracked)
