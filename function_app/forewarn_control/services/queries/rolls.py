"""How rolls and drains stand. Whoever watches one asks often, so no member's row is read."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from forewarn_contract.policy.document import matches
from forewarn_contract.reasons import Reason
from forewarn_contract.refusals import NotFound
from forewarn_contract.rolls import (
    UNDER_WAY,
    DrainView,
    RollPlan,
    RollView,
    TurnState,
    TurnView,
)
from forewarn_control.core.rolls.commands import needs_command
from forewarn_control.core.rolls.plans import Plan
from forewarn_control.core.rolls.progress import is_serving
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.tickets import Roll, Ticket, outcome_of, ticket_key
from forewarn_control.services.plane import ControlPlane
from forewarn_control.storage.rows.groups import (
    EVENT,
    MEMBER,
    ROLL,
    TICKET,
    all_rolls,
    partition_of,
)
from forewarn_protocol.events import EventSource

Events = Mapping[str, TrackedEvent]


def roll_views(plane: ControlPlane, match: str, *, exact: bool = False) -> list[RollView]:
    """The latest roll of each group. A name reads no other group."""
    store, views = plane.store, []
    if exact or not any(character in match for character in "*?["):
        stored = ROLL.get(store, partition_of(match.lower()))
        rolls = [stored.value] if stored else []
    else:
        rolls = [each for each in all_rolls(store) if matches(match, each.group)]
    for roll in sorted(rolls, key=lambda each: each.group):
        partition = partition_of(roll.group)
        tickets = [each.value for each in TICKET.all(store, partition)]
        events = {each.value.key: each.value for each in EVENT.all(store, partition)}
        views.append(_roll_view(roll, tickets, events))
    return views


def open_roll_view(draft: Draft) -> RollView | None:
    """For `status`: while it lasts or keeps a VM out, and with only the turns that matter now."""
    state = draft.before
    roll, tickets = state.roll, state.tickets.values()
    if roll is None or (roll.outcome and not any(each.kept_out for each in tickets)):
        return None
    view = _roll_view(roll, tickets, state.events)
    shown = (TurnState.CALLED, *UNDER_WAY, TurnState.FAILED)
    return replace(
        view,
        turns=tuple(each for each in view.turns if each.state in shown),
        needs_command=needs_command(draft, roll),
    )


def _roll_view(roll: Roll, tickets: Iterable[Ticket], events: Events) -> RollView:
    own = [each for each in tickets if each.source == EventSource.ROLL and each.owner == roll.id]
    counts = roll.outcome or outcome_of(own, 0)
    return RollView(
        id=roll.id,
        group=roll.group,
        task=roll.task,
        reason=roll.reason,
        actor=roll.actor,
        state=roll.state,
        note=roll.note,
        started_at=roll.started_at,
        ended_at=roll.outcome.at if roll.outcome else None,
        soak_s=roll.soak_s,
        total=roll.total,
        done=counts.done,
        failed=counts.failed,
        skipped=counts.skipped,
        left=counts.left,
        joined_later=counts.joined_later,
        turns=tuple(
            _turn_view(each, events) for each in sorted(own, key=lambda t: (t.zone, t.position))
        ),
    )


def _turn_view(ticket: Ticket, events: Events) -> TurnView:
    tracked = events.get(ticket.event.key) if ticket.event else None
    is_called, note = ticket.state is TurnState.CALLED, ticket.note
    if is_called:
        note = tracked.message if tracked else "The VM learns of its turn at its next heartbeat."
    elif ticket.state is TurnState.WORKING and tracked and _is_blocked(tracked):
        note = f"The reboot is waiting. {tracked.message}"
    has_slot = bool(tracked and tracked.holders)
    return TurnView(
        vm=ticket.vm_name,
        vm_id=ticket.vm_id,
        zone=ticket.zone,
        state=ticket.state,
        since=ticket.since,
        note=note,
        event_id=ticket.event.key if ticket.event else "",
        attempt=ticket.attempt,
        outcome=ticket.outcome,
        is_returned=ticket.is_given_up,
        is_abandoned=ticket.is_abandoned,
        is_out=ticket.kept_out or (has_slot and ticket.state is not TurnState.FAILED),
        is_ready=is_called and tracked is not None and tracked.reason == Reason.ALL_DRAINED,
    )


def _is_blocked(tracked: TrackedEvent) -> bool:
    is_waiting = tracked.admission is not None and tracked.admission.blocked_since is not None
    return is_waiting and not tracked.is_approved and tracked.reason != Reason.ASKING


def plan_view(draft: Draft, plan: Plan) -> RollPlan:
    return RollPlan(
        group=draft.before.name,
        turns=tuple(_turn_view(each, {}) for each in plan.tickets),
        at_once=plan.at_once,
        turn_s=plan.turn_s,
        turn_is_known=plan.turn_is_known,
        expected_s=plan.expected_s,
        warnings=plan.warnings,
        by_fault_domain=plan.by_fault_domain,
    )


def drain_view(plane: ControlPlane, group: str, vm_id: str) -> DrainView:
    store, partition = plane.store, partition_of(group.lower())
    stored = MEMBER.get(store, partition, vm_id.lower())
    if stored is None:
        raise NotFound("no_such_vm", f"{group} has no VM with the vmId {vm_id}.")
    member = stored.value
    ticket = TICKET.get(store, partition, ticket_key(member.vm_id, EventSource.DRAIN))
    reported = (EVENT.get(store, partition, each.event.key) for each in member.picture.events)
    events = {each.value.key: each.value for each in reported if each}
    # The VM may still act on a withdrawn order, until it reports that it has dropped that order.
    is_clear = not any(each.event.is_ordered and each.holders for each in events.values())
    return DrainView(
        group=member.group,
        vm=member.name,
        vm_id=member.vm_id,
        turn=_turn_view(ticket.value, events) if ticket else None,
        phase=member.picture.phase,
        is_serving=is_serving(member) and is_clear,
        drainers=ticket.value.drainers if ticket and ticket.value.is_active else (),
    )
