"""Whose turn joins the queue, and whose work begins."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import takewhile
from typing import Final, NamedTuple

from forewarn_contract.reasons import Reason, Standing
from forewarn_contract.rolls import UNDER_WAY, RollState, TurnState
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.guard.limits import broken
from forewarn_control.core.queue.absences import lasting
from forewarn_control.core.queue.preferences import SLOTS_TO_KEEP_ONE_FREE, leaving_a_slot
from forewarn_control.core.rolls.moves import (
    has_slot,
    move,
    record,
    skip,
    tickets_of,
    with_new_event,
)
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Member
from forewarn_control.core.state.tickets import Roll, Ticket, boot_in, ticket_key
from forewarn_protocol.events import EventSource
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Phase

# These drivers need no `ready` hook: a web server has nothing to catch up on.
_NEEDS_NO_READY: Final = ("web",)


class Place(NamedTuple):
    """In the order of a roll, lowest first."""

    # A VM that is already drained goes first, which frees a slot.
    is_serving: bool
    # The VM would not fit beside the VMs that are stuck out of service.
    is_shut_out: bool
    # A sick VM cannot show whether the work is good, so it goes late unless it blocks the others.
    is_sick: bool
    is_leader: bool
    zone: str
    position: int


def why_unable(member: Member, task: str) -> str:
    agent = member.picture.agent
    if member.is_outdated:
        return f"has an agent too old to take part ({agent.version})"
    if agent.observe:
        return "has an agent that only observes"
    return f"does not declare the task {task}" if task and task not in agent.tasks else ""


def cannot_show_readiness(member: Member) -> bool:
    """With no `ready` hook, only a soak gives the service time to catch up before the next VM."""
    agent = member.picture.agent
    return "ready" not in agent.hooks and agent.all_drivers != _NEEDS_NO_READY


def at_once(budget: Budget) -> int:
    return max(1, budget.slots - (budget.slots >= SLOTS_TO_KEEP_ONE_FREE))


def places_in(budget: Budget) -> Callable[[Ticket], Place]:
    gone = budget.tally(lasting(budget))
    keeps_one_free = budget.slots >= SLOTS_TO_KEEP_ONE_FREE
    reserve = tuple(map(leaving_a_slot, budget.limits)) if keeps_one_free else budget.limits

    def place_of(ticket: Ticket) -> Place:
        member = budget.vms[ticket.vm_id]
        is_sick = ticket.vm_id in budget.unavailable and budget.is_sick(ticket.vm_id)
        limit = broken(budget.limits if is_sick else reserve, gone.count([ticket.vm_id]))
        is_leader = member.picture.leader
        return Place(
            not ticket.kept_out, bool(limit), is_sick, is_leader, ticket.zone, ticket.position
        )

    return place_of


def call_tickets(draft: Draft) -> None:
    """Queue as many turns as the budget allows, and withdraw any that are no longer wanted."""
    roll = draft.roll
    wanted = _wanted(draft, roll) if roll and roll.state is RollState.RUNNING else set()
    for ticket in list(draft.tickets.values()):
        if ticket.source != EventSource.ROLL:
            continue
        if ticket.state is TurnState.CALLED and ticket.key not in wanted:
            move(draft, ticket, TurnState.PENDING)
        elif roll and ticket.state is TurnState.PENDING and ticket.key in wanted:
            called = ticket if ticket.kept_out else with_new_event(ticket, roll.reason)
            move(draft, called, TurnState.CALLED)


def _wanted(draft: Draft, roll: Roll) -> set[str]:
    budget = Budget(draft)
    able = list(_able(draft, budget, roll))
    going = [each for each in able if each.state is TurnState.CALLED and has_slot(draft, each)]
    keys = {each.key for each in going}
    if not roll.proven and any(each.state in UNDER_WAY for each in tickets_of(draft, roll)):
        return set()
    if not roll.proven and going:
        return {going[0].key}
    place_of = places_in(budget)
    waiting = (each for each in able if each.key not in keys and not _is_busy(budget, each))
    ranked = sorted((place_of(each), each.key) for each in waiting)
    # Queue only VMs of the same rank and zone, or a VM that calls sooner would overtake another
    # zone's VMs.
    alike = takewhile(lambda each: each[0][:-1] == ranked[0][0][:-1], ranked)
    room = at_once(budget) if roll.proven else 1
    # A VM that soaks has given its slot back, so the roll itself must keep its place.
    under_way = (each for each in tickets_of(draft, roll) if each.state in UNDER_WAY)
    to_soak = [
        each
        for each in (*going, *under_way)
        if roll.soak_s and cannot_show_readiness(budget.vms[each.vm_id])
    ]
    if ranked and any(each.zone != ranked[0][0].zone for each in to_soak):
        return keys
    return keys.union(key for _, key in list(alike)[: max(0, room - len(to_soak))])


def _able(draft: Draft, budget: Budget, roll: Roll) -> Iterable[Ticket]:
    for ticket in tickets_of(draft, roll):
        if ticket.state not in (TurnState.PENDING, TurnState.CALLED):
            continue
        member, drain = budget.vms[ticket.vm_id], drain_of(draft, ticket.vm_id)
        if problem := why_unable(member, roll.task):
            skip(draft, ticket, f"{ticket.vm_name} {problem}.")
        elif not (budget.silence.of(member) or (drain and drain.is_active)):
            yield ticket


def drain_of(draft: Draft, vm_id: str) -> Ticket | None:
    return draft.tickets.get(ticket_key(vm_id, EventSource.DRAIN))


def _is_busy(budget: Budget, ticket: Ticket) -> bool:
    """Whether the VM is out for another event, or is still recovering from a withdrawn turn."""
    member = budget.vms[ticket.vm_id]
    if ticket.kept_out or (ticket.vm_id in budget.unavailable and budget.is_sick(ticket.vm_id)):
        return False
    is_out = ticket.vm_id in budget.out_for or member.picture.phase != Phase.SERVING
    return is_out or member.standing is not Standing.MEMBER


def order_work(draft: Draft, released: Collection[str]) -> None:
    """Work begins only on a go-ahead that the guard has given in this same pass."""
    for key in sorted(released):
        ticket = draft.ticket_of(draft.events[key])
        if ticket is None or (run := draft.worker_for(ticket)) is None:
            continue
        if ticket.state is TurnState.CALLED:
            _begin_work(draft, ticket, run)
        else:
            move(draft, ticket, TurnState.REBOOTING)


def _begin_work(draft: Draft, ticket: Ticket, run: str) -> None:
    task = draft.roll.task if draft.roll and ticket.source == EventSource.ROLL else ""
    what = f"The task {task}" if task else "The work"
    message = f"{what} may begin on {ticket.vm_name}, which has drained."
    record(draft, ticket, Step.WORK_ORDERED, Reason.ALL_DRAINED, message)
    is_trial = draft.roll is not None and not draft.roll.proven
    begun = replace(ticket, attempt=ticket.attempt + 1, task=task, run=run, is_trial=is_trial)
    boot = boot_in(draft.members[ticket.vm_id].picture)
    move(draft, replace(begun, boot=boot, is_abandoned=False), TurnState.WORKING)
