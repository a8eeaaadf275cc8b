"""Changing a roll or a turn, with the history that says why."""

import uuid
from dataclasses import replace

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.records import CONTROL_PLANE
from forewarn_contract.rolls import RollState, TurnState, VmOutcome
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.tickets import Roll, Ticket
from forewarn_protocol.events import Event, EventSource, EventStatus, EventType
from forewarn_protocol.steps import Step

DESPITE_NO = ", whatever `can_spare` says"
_STEP_INTO = {
    RollState.RUNNING: Step.ROLL_RESUMED,
    RollState.PAUSED: Step.ROLL_PAUSED,
    RollState.HALTED: Step.ROLL_HALTED,
    RollState.CANCELLED: Step.ROLL_CANCELLED,
    RollState.DONE: Step.ROLL_DONE,
}


def move_roll(
    draft: Draft, roll: Roll, state: RollState, verdict: Verdict, actor: str = CONTROL_PLANE
) -> Roll:
    draft.record((Roll, ""), _STEP_INTO[state], verdict.reason, verdict.message, actor=actor)
    note = "" if state is RollState.RUNNING else verdict.message
    draft.roll = replace(roll, state=state, note=note, unattended=False)
    return draft.roll


def move(draft: Draft, ticket: Ticket, state: TurnState, note: str = "") -> Ticket:
    return draft.put_ticket(replace(ticket, state=state, since=draft.now, note=note))


def record(
    draft: Draft, ticket: Ticket, step: str, reason: str, message: str, actor: str = CONTROL_PLANE
) -> None:
    draft.record(
        (Ticket, ticket.key),
        step,
        reason,
        message,
        vm=ticket.vm_name,
        vm_id=ticket.vm_id,
        event=ticket.event,
        actor=actor,
    )


def plan_turn(draft: Draft, ticket: Ticket) -> None:
    """History must know of every VM, so that a report can name those that were not reached."""
    planned = move(draft, ticket, TurnState.PENDING)
    record(draft, planned, Step.TURN_PLANNED, Reason.QUEUED, f"{ticket.vm_name} is to have a turn.")


def with_new_event(ticket: Ticket, description: str) -> Ticket:
    # Tables show the start of an id, so it must differ there.
    name = f"{ticket.owner}/{ticket.vm_id}/{ticket.calls}"
    event = Event(
        id=str(uuid.uuid5(uuid.NAMESPACE_OID, name)).upper(),
        type=EventType.MAINTENANCE,
        status=EventStatus.SCHEDULED,
        resources=(ticket.vm_name,),
        source=ticket.source,
        description=description,
    )
    return replace(ticket, calls=ticket.calls + 1, event=event)


def with_event_renewed(ticket: Ticket) -> Ticket:
    return with_new_event(ticket, ticket.event.description if ticket.event else "")


def fail(draft: Draft, ticket: Ticket, verdict: Verdict, *, keep_out: bool) -> Ticket:
    """`verdict` may end in lines of output, which only history keeps."""
    record(draft, ticket, _step_for(ticket, Step.TURN_FAILED), verdict.reason, verdict.message)
    note = verdict.message.partition("\n")[0]
    if ticket.event:
        note += f" See `forewarn explain {ticket.event.key[:8]}`."
    if keep_out and not ticket.is_active:
        ticket = with_event_renewed(ticket)
    failed = replace(ticket, kept_out=keep_out or ticket.kept_out, has_failed=True)
    return move(draft, failed, TurnState.FAILED, note)


def give_no_retry(draft: Draft, ticket: Ticket) -> Ticket:
    """For a VM that failed and awaits a retry, in this roll or as an earlier roll left it."""
    if ticket.state is TurnState.FAILED:
        return ticket
    if ticket.has_failed:
        return move(draft, ticket, TurnState.FAILED, "The VM failed, and was not tried again.")
    verdict = Verdict(
        Reason.WORK_FAILED, "The VM failed in an earlier roll, and was not tried again."
    )
    return fail(draft, ticket, verdict, keep_out=False)


def skip(
    draft: Draft, ticket: Ticket, message: str, outcome: VmOutcome = VmOutcome.SKIPPED
) -> Ticket:
    """A VM that has failed stays failed, and is not put back into service on this account."""
    draft.put_ticket(ticket)
    record(draft, ticket, _step_for(ticket, Step.TURN_SKIPPED), outcome, message)
    if ticket.has_failed or ticket.kept_out:
        return give_no_retry(draft, replace(ticket, is_given_up=not ticket.kept_out))
    return move(draft, replace(ticket, skipped_as=outcome), TurnState.SKIPPED, message)


def _step_for(ticket: Ticket, in_a_roll: str) -> str:
    return in_a_roll if ticket.source == EventSource.ROLL else Step.GIVEN_BACK


def tracked_for(draft: Draft, ticket: Ticket) -> TrackedEvent | None:
    return draft.events.get(ticket.event.key) if ticket.event else None


def has_slot(draft: Draft, ticket: Ticket) -> bool:
    tracked = tracked_for(draft, ticket)
    return tracked is not None and tracked.admission is not None


def tickets_of(draft: Draft, roll: Roll) -> list[Ticket]:
    tickets = draft.tickets.values()
    return [each for each in tickets if (each.source, each.owner) == (EventSource.ROLL, roll.id)]
