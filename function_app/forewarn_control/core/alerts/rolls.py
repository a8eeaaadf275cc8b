"""The trouble that rolls can be in."""

from collections.abc import Iterator

from forewarn_contract.alerts import AlertKind, Situation
from forewarn_contract.rolls import AT_WORK, RollState, TurnState
from forewarn_contract.wording import listed
from forewarn_control.core.alerts.drains import is_due_soon
from forewarn_control.core.alerts.members import why_out
from forewarn_control.core.alerts.trouble import Trouble, Why
from forewarn_control.core.rolls.moves import tickets_of
from forewarn_control.core.rolls.steering import is_runner_lost
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.tickets import Roll, Ticket
from forewarn_protocol.events import Event, EventSource, EventType


def roll_troubles(draft: Draft) -> Iterator[Trouble]:
    roll = draft.roll
    if roll and roll.state is RollState.HALTED:
        yield _halted(draft, roll)
    for ticket in draft.tickets.values():
        if (member := draft.members.get(ticket.vm_id)) is None:
            continue
        names, own = [ticket.vm_name], roll if roll and ticket.owner == roll.id else None
        if own and _is_unattended(draft, own, ticket):
            why = Why(
                "The `forewarn roll` process that ran the roll's command has stopped calling."
            )
            yield Trouble(AlertKind.ROLL_UNATTENDED, names, why)
        if _stays_out(ticket, roll):
            yield Trouble(AlertKind.STAYS_OUT, names, why_out(draft, member), ticket.event)
        for event in _threats(draft, ticket) if ticket.state in AT_WORK else ():
            yield Trouble(AlertKind.EVENT_IN_MID_WORK, names, why_out(draft, member), event)


def _halted(draft: Draft, roll: Roll) -> Trouble:
    """A halted roll needs a person to resume or cancel it, even once its failed VMs serve again."""
    failed = [each for each in tickets_of(draft, roll) if each.state is TurnState.FAILED]
    names = [each.vm_name for each in failed]
    cause = f"The turn of {listed(names)} failed." if failed else "A VM's turn failed."
    if not (first := max(failed, key=lambda each: each.kept_out, default=None)):
        return Trouble(AlertKind.ROLL_HALTED, names, Why(cause))
    situation = Situation.KEPT_OUT if first.kept_out else ""
    why = Why(cause, situation, first.note, first.vm_name)
    return Trouble(AlertKind.ROLL_HALTED, names, why, first.event)


def _stays_out(ticket: Ticket, roll: Roll | None) -> bool:
    """Whether the VM's work failed, no retry is coming, and no `roll_halted` alert covers it."""
    if ticket.state is TurnState.FAILED:
        is_told = roll and ticket.owner == roll.id and roll.state is RollState.HALTED
        return ticket.kept_out and not is_told
    return ticket.kept_out and not (roll and roll.state is RollState.RUNNING)


def _is_unattended(draft: Draft, roll: Roll, ticket: Ticket) -> bool:
    # Though a person has paused the roll, nobody will now say that this work is over.
    if ticket.state is TurnState.WORKING and is_runner_lost(draft, roll):
        return True
    return roll.unattended and (ticket.is_active or ticket.state is TurnState.PENDING)


def _threats(draft: Draft, ticket: Ticket) -> Iterator[Event]:
    """Azure's events that may cut the work short. The work itself may have caused a User event."""
    for report in draft.members[ticket.vm_id].picture.events:
        event = report.event
        is_harmless = event.is_maintenance or event.type == EventType.FREEZE
        is_asked_for = event.source == EventSource.USER and not event.ends_vm
        if not (is_harmless or is_asked_for) and is_due_soon(draft, event):
            yield event
