"""How often a group's VMs call: their heartbeat, and whether a roll call is on."""

from forewarn_contract.policy.document import QUICK_HEARTBEAT_S
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.queue.estimates import Estimates
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.rows import present
from forewarn_protocol.events import AgentPolicy
from forewarn_protocol.sync import VmFacts


def heartbeat_s(budget: Budget) -> float:
    """The group's heartbeat, which is quick if a roll call may have to wait for it.

    VMs that share a feed see each other's events, and call at once. Other VMs learn of a roll call
    only at their next heartbeat.
    """
    draft, vms = budget.draft, present(budget.vms.values())
    if len(vms) > 1:
        is_quick = not budget.is_large or len({each.scope for each in vms}) > 1
    else:
        is_quick = all(
            _may_have_peers(each.picture.vm, each.scope)
            and draft.now - each.heard_since < AgentPolicy.heartbeat_s
            for each in vms
        )
    usual_s = QUICK_HEARTBEAT_S if is_quick else AgentPolicy.heartbeat_s
    return draft.rules.policy.heartbeat_s or usual_s


def first_heartbeat_s(vm: VmFacts, scope: str) -> float:
    """A group's first VM calls often, so that it can answer a roll call once the others join."""
    return QUICK_HEARTBEAT_S if _may_have_peers(vm, scope) else AgentPolicy.heartbeat_s


def _may_have_peers(vm: VmFacts, scope: str) -> bool:
    return bool(vm.group_tag) or scope != vm.resource_id.lower()


def has_long_queue(outlook: Outlook) -> bool:
    """Whether VMs should skip the call that they make for each new event in their set's feed.

    In a wave, every VM of a large set would otherwise call once for each of the set's events.
    """
    waiting = (outlook.entries[key] for key in outlook.queue if key not in outlook.hopeless)
    return outlook.budget.is_large and sum(not e.optional for e in waiting) > outlook.budget.slots


def needs_roll_call(outlook: Outlook, estimates: Estimates) -> bool:
    """Whether an event needs the roll call now, or may need it before the next heartbeats."""
    draft, timings, queue = outlook.draft, outlook.draft.rules.timings, set(outlook.queue)
    soon = draft.now + heartbeat_s(outlook.budget) + timings.sweep_s
    for key, entry in outlook.entries.items():
        tracked = draft.events[key]
        if not entry.limits or tracked.is_approved or not draft.has_use_for_release(tracked):
            continue
        is_near = entry.last_chance - draft.now <= timings.distant_event_s
        is_queued = key in queue and (is_near or key not in outlook.hopeless)
        # A person may lift a hold or give consent at any moment. Near the last moment, there would
        # then be no time to wait for a heartbeat.
        may_be_let_go = is_near and not entry.facts and draft.now < entry.last_chance
        is_due = tracked.admission or tracked.no or estimates.starts_at(key) <= soon
        if is_due or is_queued or may_be_let_go:
            return True
    return False
