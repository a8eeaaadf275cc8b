"""`forewarn drain` and `undrain`: a turn whose work is whatever the operator does."""

from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.refusals import Clash
from forewarn_contract.rolls import (
    AT_WORK,
    UNDER_WAY,
    Drainer,
    DrainRequest,
    TurnState,
    UndrainRequest,
)
from forewarn_contract.wording import listed
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.rolls.calling import drain_of, why_unable
from forewarn_control.core.rolls.moves import (
    DESPITE_NO,
    fail,
    give_no_retry,
    move,
    record,
    with_new_event,
)
from forewarn_control.core.rolls.plans import refuse_if_no_room
from forewarn_control.core.rolls.steering import is_runner_lost
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.tickets import Ticket, ticket_key
from forewarn_protocol.events import EventSource
from forewarn_protocol.limits import MAX_TEXT_CHARS
from forewarn_protocol.steps import Step

MAX_DRAINERS: Final = 20
# Forewarn 0.2.0 did not keep who had asked for a drain.
_UNKNOWN: Final = "someone"
_CALLED_OFF: Final = Verdict(
    Reason.WORK_FAILED, "The VM was undrained before its turn had succeeded."
)


def drain(
    draft: Draft, vm_id: str, request: DrainRequest, actor: str, *, by_team: bool = False
) -> None:
    """A second request shares the first one's drain, which lasts until both are ended."""
    known = drain_of(draft, vm_id)
    if known and (known.owner == request.id or request.id in (d.id for d in known.drainers)):
        return
    ticket = known if known and known.is_active else _new_ticket(draft, vm_id, request)
    drainers = _drainers_of(ticket) if ticket is known else ()
    if len(drainers) >= MAX_DRAINERS:
        message = f"{ticket.vm_name} is drained for {MAX_DRAINERS} requests. End some of them."
        raise Clash("too_many_drains", message)
    drainer = Drainer(
        id=request.id,
        actor=actor,
        reason=request.reason,
        by_team=by_team,
        alone=request.alone,
        despite_no=request.despite_no,
    )
    # A script that is run again adds nothing.
    if not any(replace(each, id=request.id) == drainer for each in drainers):
        drainers = (*drainers, drainer)
    lapses_at = max(draft.now + request.wait_s, ticket.lapses_at or 0)
    ticket = replace(_with_drainers(ticket, drainers), lapses_at=lapses_at)
    message = f"{actor} asked to drain the VM{DESPITE_NO * request.despite_no}: {request.reason}"
    record(draft, draft.put_ticket(ticket), Step.OPERATOR_DRAIN, Reason.BY_OPERATOR, message, actor)


def undrain(
    draft: Draft, vm_id: str, request: UndrainRequest, actor: str, *, by_team: bool = False
) -> None:
    parked = drain_of(draft, vm_id)
    rolled = draft.tickets.get(ticket_key(vm_id, EventSource.ROLL))
    if parked and parked.is_active:
        _end_drains(draft, parked, request, actor, by_team=by_team)
    elif rolled and not request.id:
        _return_failed(draft, rolled, actor)


def _new_ticket(draft: Draft, vm_id: str, request: DrainRequest) -> Ticket:
    member = draft.members[vm_id]
    if problem := why_unable(member, ""):
        raise Clash("cannot_drain", f"{member.name} {problem}.")
    rolled = draft.tickets.get(ticket_key(vm_id, EventSource.ROLL))
    if rolled and (rolled.kept_out or rolled.state in UNDER_WAY):
        message = (
            f"{member.name} is taking its turn in a roll ({rolled.state}). See `forewarn roll "
            "status`."
        )
        raise Clash("roll_under_way", message)
    refuse_if_no_room(draft, Budget(draft), alone=request.alone)
    ticket = Ticket(
        vm_id=vm_id,
        vm_name=member.name,
        source=EventSource.DRAIN,
        owner=request.id,
        state=TurnState.CALLED,
        since=draft.now,
    )
    return with_new_event(ticket, request.reason)


def _drainers_of(ticket: Ticket) -> tuple[Drainer, ...]:
    reason = ticket.event.description if ticket.event else ""
    unknown = Drainer(id=ticket.owner, actor=_UNKNOWN, reason=reason, alone=ticket.alone)
    return ticket.drainers or (unknown,)


def _with_drainers(ticket: Ticket, drainers: tuple[Drainer, ...]) -> Ticket:
    """The event tells the VM itself who asked, and why."""
    description = " and ".join(map(str, drainers))[:MAX_TEXT_CHARS]
    return replace(
        ticket,
        drainers=drainers,
        by_team=all(each.by_team for each in drainers),
        alone=any(each.alone for each in drainers),
        despite_no=any(each.despite_no for each in drainers),
        event=ticket.event and replace(ticket.event, description=description),
    )


def _end_drains(
    draft: Draft, ticket: Ticket, request: UndrainRequest, actor: str, *, by_team: bool
) -> None:
    drainers, name = _drainers_of(ticket), ticket.vm_name
    allowed = [each for each in drainers if each.by_team or not by_team]
    own = [each for each in allowed if each.actor == actor]
    if request.id:
        ending = [each for each in own if each.id == request.id]
    else:
        ending = allowed if request.force else own or [d for d in allowed if d.actor == _UNKNOWN]
    if not (ending or request.id):
        others = " and ".join(map(str, drainers))
        remedy = "Ask them, or add --force." if allowed else "Only an Operator can end that."
        raise Clash("not_your_drain", f"{name} is drained for {others}. {remedy}")
    if not ending:
        return
    if staying := tuple(each for each in drainers if each not in ending):
        ticket = draft.put_ticket(_with_drainers(ticket, staying))
        message = f"{actor} is done with {name}, which stays drained for {staying[0]}."
    else:
        ticket = move(draft, ticket, TurnState.DONE)
        message = f"{actor} returned {name} to service."
    if forced := [str(each) for each in ending if each not in own]:
        message += f" That ends the drain requested by {listed(forced)}."
    record(draft, ticket, Step.OPERATOR_UNDRAIN, Reason.BY_OPERATOR, message, actor)


def _return_failed(draft: Draft, ticket: Ticket, actor: str) -> None:
    """Returning a VM to service does not make it patched, so it stays failed."""
    if ticket.state in AT_WORK:
        if not _has_stopped_work(draft, ticket):
            message = (
                f"A roll's work is running on {ticket.vm_name}. The VM returns to service when "
                "that work is done."
            )
            raise Clash("roll_under_way", message)
        ticket = fail(
            draft, replace(ticket, is_abandoned=not ticket.task), _CALLED_OFF, keep_out=False
        )
    elif ticket.is_given_up or not (ticket.kept_out or ticket.state is TurnState.FAILED):
        return
    returned = replace(give_no_retry(draft, ticket), kept_out=False, is_given_up=True)
    message = f"{actor} returned {ticket.vm_name} to service, though its turn had failed."
    record(
        draft, draft.put_ticket(returned), Step.OPERATOR_UNDRAIN, Reason.BY_OPERATOR, message, actor
    )


def _has_stopped_work(draft: Draft, ticket: Ticket) -> bool:
    """Its task has ended and cannot get its reboot, or its command line has gone."""
    if ticket.task:
        return ticket.awaits_reboot(draft.members[ticket.vm_id].picture)
    return draft.roll is None or is_runner_lost(draft, draft.roll)
