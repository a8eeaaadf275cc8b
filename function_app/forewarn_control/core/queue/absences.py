"""When the VMs that are out should be back."""

import math
from typing import Final

from forewarn_contract.reasons import Cause
from forewarn_contract.rolls import TurnState
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import turn_ends_at
from forewarn_control.core.state.rows import RECOVERING, TrackedEvent
from forewarn_protocol.sync import Phase

_AILMENTS: Final = (Cause.SILENT, Cause.LATE, Cause.UNHEALTHY, Cause.NOT_READY)


def stays_out(budget: Budget, vm_id: str) -> bool:
    """Whether the VM is stuck out of service, so that the queue should not expect it back."""
    draft, member = budget.draft, budget.vms[vm_id]
    limit_s, ticket = draft.rules.timings.stays_out_s, draft.active_ticket_of(vm_id)
    if member.picture.phase == Phase.STRANDED or (ticket and ticket.is_parked):
        return True
    # A failed VM's retry may wait a day for a window, and the VM is drained all that time.
    if ticket and ticket.kept_out and ticket.state is TurnState.CALLED:
        return draft.now - ticket.since >= limit_s
    if member.picture.phase in RECOVERING:
        return draft.now - member.phase_since >= limit_s
    ends = (_end_in_sight(draft, each) for each in budget.out_for.get(vm_id, ()))
    return draft.now - max(ends, default=_out_since(budget, vm_id)) >= limit_s


def back_at(budget: Budget, vm_id: str) -> float:
    """When a VM that is out should serve again. The time may be in the past, or infinity."""
    draft, timings = budget.draft, budget.draft.rules.timings
    if stays_out(budget, vm_id):
        return math.inf
    # An event that has given its slots back has no turn under way, so it gives no estimate.
    events = (e for e in budget.out_for.get(vm_id, ()) if e.admission or not e.withdrawn_version)
    if ends := [turn_ends_at(draft, each) for each in events if not draft.is_forced(each)]:
        return max(ends)
    since = _out_since(budget, vm_id)
    if budget.unavailable[vm_id] in _AILMENTS:
        return math.inf if draft.now - since >= timings.settling_s else draft.now
    return since + timings.first_turn_s


def lasting(budget: Budget) -> list[str]:
    """The VMs that will still be out when every turn under way is over."""
    return [vm_id for vm_id in budget.unavailable if back_at(budget, vm_id) == math.inf]


def in_their_turns(budget: Budget) -> list[str]:
    """The VMs that count against the pace. A sick or stuck VM must not stall the others."""
    return [
        vm_id
        for vm_id, events in budget.out_for.items()
        if any(not each.event.ends_vm for each in events) and not stays_out(budget, vm_id)
    ]


def _out_since(budget: Budget, vm_id: str) -> float:
    member = budget.vms[vm_id]
    return min(member.out_since or math.inf, member.call_due_at, budget.draft.now)


def _end_in_sight(draft: Draft, tracked: TrackedEvent) -> float:
    timings = draft.rules.timings
    if tracked.event.is_maintenance and tracked.admission:
        if tracked.admission.blocked_since and not tracked.approval:
            return tracked.admission.blocked_since
        began_at = max(tracked.admission.at, tracked.admission.drained_at or 0)
        return began_at + timings.maintenance_overdue_s - timings.stays_out_s
    # An event that is still to come is never stuck: its drain has a time limit, and Azure starts
    # the event when it is due.
    is_coming = draft.reporters_of(tracked) and not (tracked.approval or tracked.started_at)
    return draft.now if is_coming else turn_ends_at(draft, tracked)
