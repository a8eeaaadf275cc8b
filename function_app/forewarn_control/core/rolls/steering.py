"""A roll as a whole: when it begins, halts and ends, and what is tidied away."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from forewarn_contract.reasons import Reason, Standing, Verdict
from forewarn_contract.rolls import OVER, UNDER_WAY, RollState, TurnState, VmOutcome
from forewarn_contract.wording import listed
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.queue.absences import lasting
from forewarn_control.core.rolls.calling import call_tickets, places_in
from forewarn_control.core.rolls.moves import (
    fail,
    has_slot,
    move,
    move_roll,
    plan_turn,
    skip,
    tickets_of,
    tracked_for,
)
from forewarn_control.core.rolls.progress import follow_tickets
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.tickets import Roll, Ticket, outcome_of
from forewarn_protocol.events import EventSource

RUNNER_LOST = Verdict(
    Reason.UNATTENDED,
    "The `forewarn roll` process has stopped calling. To go on, run `forewarn roll resume` "
    "with the roll's command.",
)


def steer_roll(draft: Draft) -> None:
    if not (draft.roll or draft.tickets):
        return
    follow_tickets(draft)
    if roll := draft.roll:
        if roll.state not in OVER:
            _follow_membership(draft, roll)
        _conclude(draft, _watch_runner(draft, roll))
    call_tickets(draft)
    _tidy(draft)


def is_runner_lost(draft: Draft, roll: Roll) -> bool:
    silent_s = draft.now - max(roll.runner_heard_at, draft.rules.up_since)
    return not roll.task and (not roll.runner or silent_s > draft.rules.timings.runner_lost_s)


def fail_unreported(draft: Draft, roll: Roll) -> None:
    """Fail the turns whose command was begun by a process that will never report the result."""
    verdict = Verdict(
        Reason.WORK_FAILED, "The `forewarn roll` process went away while the command was running."
    )
    for ticket in tickets_of(draft, roll):
        if ticket.state is TurnState.WORKING and not ticket.task:
            fail(draft, replace(ticket, is_abandoned=True), verdict, keep_out=True)


def summary_of(tickets: Collection[Ticket], total: int) -> str:
    counts = Counter(each.outcome for each in tickets)
    named = (VmOutcome.FAILED, VmOutcome.SKIPPED, VmOutcome.LEFT, VmOutcome.JOINED_LATER)
    others = (f"{counts[each]} {each.in_words}" for each in named if counts[each])
    return ", ".join([f"{counts[VmOutcome.DONE]} of {total} done", *others])


def _follow_membership(draft: Draft, roll: Roll) -> None:
    """Every VM that is in the group while the roll lasts gets a ticket, and so an outcome."""
    tickets = {each.vm_id: each for each in tickets_of(draft, roll)}
    for member in draft.present_members():
        ticket = tickets.get(member.vm_id)
        if ticket is None:
            ticket = Ticket(
                vm_id=member.vm_id,
                vm_name=member.name,
                owner=roll.id,
                position=roll.total,
                by_team=roll.by_team,
                since=draft.now,
            )
            message = f"{member.name} joined the group after the roll began."
            skip(draft, ticket, message, VmOutcome.JOINED_LATER)
        elif ticket.outcome is VmOutcome.LEFT:
            plan_turn(draft, ticket)
    open_states = (TurnState.PENDING, TurnState.CALLED, *UNDER_WAY)
    remaining = [each for each in tickets_of(draft, roll) if each.state in open_states]
    if roll.state is RollState.RUNNING and all(_is_joining(draft, each) for each in remaining):
        for ticket in remaining:
            skip(draft, ticket, f"{ticket.vm_name} did not become healthy in time for a turn.")


def _is_joining(draft: Draft, ticket: Ticket) -> bool:
    is_member = draft.members[ticket.vm_id].standing is Standing.MEMBER
    return ticket.state is TurnState.PENDING and not (is_member or ticket.kept_out)


def _watch_runner(draft: Draft, roll: Roll) -> Roll:
    if roll.state is RollState.RUNNING and is_runner_lost(draft, roll):
        draft.roll = replace(move_roll(draft, roll, RollState.PAUSED, RUNNER_LOST), unattended=True)
        return draft.roll
    if roll.state is RollState.CANCELLED and is_runner_lost(draft, roll):
        fail_unreported(draft, roll)
    return roll


def _conclude(draft: Draft, roll: Roll) -> None:
    if roll.outcome:
        return
    tickets = tickets_of(draft, roll)
    is_busy = any(each.state in UNDER_WAY for each in tickets)
    waiting = [each for each in tickets if each.state in (TurnState.PENDING, TurnState.CALLED)]
    failed = [each for each in tickets if each.can_be_retried]
    is_open = roll.state in (RollState.RUNNING, RollState.PAUSED)
    is_too_many = len(failed) > roll.max_failures
    if is_open and (is_too_many or (not is_busy and _fill_the_budget(draft, failed, waiting))):
        cause = f"{listed(each.vm_name for each in failed)} failed"
        cause += "" if is_too_many else ", and the limits allow no more VMs out"
        message = f"The roll halted because {cause}: {summary_of(tickets, roll.total)}."
        move_roll(draft, roll, RollState.HALTED, Verdict(Reason.WORK_FAILED, message))
        return
    if is_open and not (is_busy or waiting):
        verdict = Verdict(Reason.ENDED, f"The roll is over: {summary_of(tickets, roll.total)}.")
        roll = move_roll(draft, roll, RollState.DONE, verdict)
    if roll.state in OVER and not is_busy:
        draft.roll = replace(roll, outcome=outcome_of(tickets, draft.now))


def _fill_the_budget(draft: Draft, failed: Collection[Ticket], waiting: Collection[Ticket]) -> bool:
    """Whether the failed VMs that stay drained leave no room for any waiting VM."""
    waiting = [each for each in waiting if not _is_joining(draft, each)]
    if not (waiting and any(each.kept_out for each in failed)):
        return False
    budget = Budget(draft)
    place_of, left = places_in(budget), budget.tally(lasting(budget)).count().left
    is_last_one = left <= 1 and not draft.rules.policy.windows
    return all(
        not (each.kept_out or has_slot(draft, each))
        and (place_of(each).is_shut_out or (is_last_one and not each.alone))
        for each in waiting
    )


def _tidy(draft: Draft) -> None:
    """Delete a finished roll's rows once watchers have seen its end, as every sweep reads them."""
    roll, timings = draft.roll, draft.rules.timings
    ended_at = roll.outcome.at if roll and roll.outcome else draft.now
    is_old = draft.now - ended_at > timings.roll_kept_s
    # `resume` can still retry the failed VMs of a roll that ran to its end.
    is_resumable = roll and roll.state is RollState.DONE and roll.outcome and roll.outcome.failed
    is_wanted = not is_old and (is_resumable or draft.now - ended_at <= timings.incident_s)
    for ticket in list(draft.tickets.values()):
        if ticket.source == EventSource.DRAIN:
            is_spent = not ticket.is_active and draft.now - ticket.since > timings.incident_s
        else:
            is_spent = not (roll and is_wanted and ticket.owner == roll.id)
        if not is_spent or (
            ticket.state in UNDER_WAY and (ticket.is_active or tracked_for(draft, ticket))
        ):
            continue
        if not ticket.kept_out:
            del draft.tickets[ticket.key]
        elif ticket.state is not TurnState.FAILED:
            move(draft, ticket, TurnState.FAILED, ticket.note)
    if is_old:
        draft.roll = None
