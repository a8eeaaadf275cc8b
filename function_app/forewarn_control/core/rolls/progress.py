"""Following each turn through its work and back into service, from what its VM reports."""

from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import Reason, Standing, Verdict
from forewarn_contract.rolls import AT_WORK, COMING_BACK, UNDER_WAY, TurnState, VmOutcome
from forewarn_control.core.members.membership import Silence
from forewarn_control.core.rolls.calling import cannot_show_readiness
from forewarn_control.core.rolls.moves import (
    fail,
    move,
    record,
    skip,
    tracked_for,
    with_event_renewed,
)
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Member
from forewarn_control.core.state.tickets import Ticket, boot_in
from forewarn_protocol.clock import format_duration
from forewarn_protocol.events import EventSource
from forewarn_protocol.peers import MAX_YES_AGE_S
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Phase
from forewarn_protocol.work import Work

_SETTLED: Final = (TurnState.DONE, TurnState.SKIPPED)
_CUT_SHORT: Final = Verdict(
    Reason.WORK_FAILED,
    "The agent restarted or lost its state after the task was ordered, so the task may be "
    "half done.",
)
# This is a failure and not a skip. Otherwise a patch that gets each VM replaced would go through
# the whole group.
_LOST_ON_TRIAL: Final = Verdict(
    Reason.NOT_RECOVERED, "The VM went first and then left the group, perhaps because of the work."
)
_STRANDED: Final = Verdict(
    Reason.NOT_RECOVERED,
    "The VM is stranded: it did not reboot, and has no `recover` hook to undo its drain.",
)


def follow_tickets(draft: Draft) -> None:
    silence = Silence(draft)
    for ticket in list(draft.tickets.values()):
        member = draft.members.get(ticket.vm_id)
        if ticket.state in _SETTLED:
            continue
        if member and ticket.state in UNDER_WAY:
            ticket = _note_boot(draft, ticket, boot_in(member.picture))
        if member is None or member.standing is Standing.LEFT:
            _on_leaving(draft, ticket)
        elif ticket.state is TurnState.CALLED:
            _follow_call(draft, ticket, member)
        elif ticket.source == EventSource.DRAIN:
            continue
        elif ticket.state in AT_WORK and ticket.task:
            _follow_task(draft, ticket, member, silence)
        elif ticket.state in COMING_BACK:
            _follow_return(draft, ticket, member, silence)
        elif ticket.kept_out and ticket.is_let_go_by(member.picture):
            # Its task ended after it had been given up on.
            draft.put_ticket(with_event_renewed(ticket))


def work_is_done(draft: Draft, ticket: Ticket) -> Ticket:
    return move(draft, replace(ticket, kept_out=False), TurnState.RECOVERING)


def is_serving(member: Member) -> bool:
    picture = member.picture
    is_up = not (picture.shutting_down or member.silent)
    return is_up and member.is_well and picture.phase == Phase.SERVING


def _note_boot(draft: Draft, ticket: Ticket, boot: str) -> Ticket:
    if not (boot and ticket.boot) or boot == ticket.boot:
        return ticket
    record(draft, ticket, Step.REBOOTED, "new_boot", f"{ticket.vm_name} has rebooted in its turn.")
    return draft.put_ticket(replace(ticket, boot=boot))


def _on_leaving(draft: Draft, ticket: Ticket) -> None:
    if ticket.is_trial and ticket.source == EventSource.ROLL and ticket.state in UNDER_WAY:
        fail(draft, replace(ticket, kept_out=False), _LOST_ON_TRIAL, keep_out=False)
    elif ticket.state is not TurnState.FAILED:
        message = f"{ticket.vm_name} has left the group."
        skip(draft, replace(ticket, kept_out=False), message, VmOutcome.LEFT)
    elif ticket.kept_out:
        draft.put_ticket(replace(ticket, kept_out=False))


def _follow_call(draft: Draft, ticket: Ticket, member: Member) -> None:
    tracked = tracked_for(draft, ticket)
    if tracked and tracked.given_back_for == Reason.DRAINS_FAILED:
        verdict = Verdict(Reason.DRAINS_FAILED, "The drain failed three times.")
        # A retry needs a new event, or it would sit out this one's back-off.
        failed = fail(draft, ticket, verdict, keep_out=False)
        draft.put_ticket(with_event_renewed(failed) if failed.kept_out else failed)
    # A new event has no back-off. So an event that `can_spare` refused is not renewed, or its VM
    # would drain over and over.
    elif (
        tracked and tracked.given_back_for not in ("", Reason.CANNOT_SPARE)
    ) or ticket.is_let_go_by(member.picture):
        draft.put_ticket(with_event_renewed(ticket))
    elif ticket.lapses_at and draft.now >= ticket.lapses_at:
        skip(draft, ticket, f"{ticket.vm_name} had no go-ahead in time, so the drain is withdrawn.")


def _follow_task(draft: Draft, ticket: Ticket, member: Member, silence: Silence) -> None:
    work, limit_s = ticket.work_in(member.picture), draft.rules.timings.stays_out_s
    run = member.picture.work.run if member.picture.work else ""
    is_running = work.state in (Work.RUNNING, Work.AWAITS_REBOOT)
    if work.state == Work.DONE:
        _follow_return(draft, work_is_done(draft, ticket), member, silence)
    elif work.state == Work.FAILED:
        fail(draft, ticket, Verdict(Reason.WORK_FAILED, work.problem), keep_out=True)
    elif work.state == Work.NONE and run != ticket.run:
        fail(draft, ticket, _CUT_SHORT, keep_out=True)
    elif work.state == Work.REBOOTING and ticket.state is TurnState.WORKING:
        move(draft, ticket, TurnState.REBOOTING)
    elif ticket.state is TurnState.REBOOTING and _has_put_off_reboot(ticket, member):
        move(draft, ticket, TurnState.WORKING)
    # The agent keeps a running task's time itself.
    elif (silence.seconds(member) if is_running else _waited_s(draft, ticket)) >= limit_s:
        _give_up(draft, ticket)
    elif work.problem != ticket.note:
        # What blocks its reboot.
        draft.put_ticket(replace(ticket, note=work.problem))


def _has_put_off_reboot(ticket: Ticket, member: Member) -> bool:
    """A go-ahead to reboot expires. A VM that has not used it in time needs another."""
    state, lapses_at = ticket.work_in(member.picture).state, ticket.since + MAX_YES_AGE_S
    return state == Work.RUNNING or (
        state == Work.AWAITS_REBOOT and member.known_alive_at > lapses_at
    )


def _follow_return(draft: Draft, ticket: Ticket, member: Member, silence: Silence) -> None:
    is_back = is_serving(member) and not silence.of(member) and not tracked_for(draft, ticket)
    if _is_out_for_another_event(draft, ticket, member):
        # An outage that Azure caused says nothing about the work, so the clock starts again
        # afterwards.
        move(draft, ticket, TurnState.RECOVERING)
    elif ticket.state is TurnState.SOAKING:
        _follow_soak(draft, ticket, member, is_back=is_back)
    elif is_back and _must_soak(draft, member):
        move(draft, ticket, TurnState.SOAKING)
    elif is_back:
        _finish(draft, ticket)
    elif member.picture.phase == Phase.STRANDED:
        fail(draft, ticket, _STRANDED, keep_out=True)
    elif _waited_s(draft, ticket) >= draft.rules.timings.stays_out_s:
        _give_up(draft, ticket)


def _must_soak(draft: Draft, member: Member) -> bool:
    roll = draft.roll
    return bool(roll and roll.soak_s and (not roll.proven or cannot_show_readiness(member)))


def _follow_soak(draft: Draft, ticket: Ticket, member: Member, *, is_back: bool) -> None:
    # A short relapse may fall between passes, but it still moves the VM's `changed_at`.
    steady_s = member.known_alive_at - max(ticket.since, member.changed_at)
    if not is_back:
        verdict = Verdict(Reason.SOAK_FAILED, "The VM did not stay healthy through its soak.")
        fail(draft, ticket, verdict, keep_out=True)
    elif draft.roll is None or steady_s >= draft.roll.soak_s:
        _finish(draft, ticket)


def _is_out_for_another_event(draft: Draft, ticket: Ticket, member: Member) -> bool:
    own = tracked_for(draft, ticket)
    if is_serving(member) and not own:
        return False
    others = (draft.events.get(each.event.key) for each in member.picture.events)
    return any(
        each and not each.event.is_ordered and (member.vm_id in each.holders or each.started_at)
        for each in others
    ) or any(each.forced for each in member.picture.events)


def _waited_s(draft: Draft, ticket: Ticket) -> float:
    return draft.now - max(ticket.since, draft.rules.up_since)


def _give_up(draft: Draft, ticket: Ticket) -> None:
    limit = format_duration(draft.rules.timings.stays_out_s)
    verdict = Verdict(Reason.NOT_RECOVERED, f"The VM has not returned to service after {limit}.")
    fail(draft, ticket, verdict, keep_out=True)


def _finish(draft: Draft, ticket: Ticket) -> None:
    message = f"{ticket.vm_name} has had its turn, and is serving."
    record(draft, ticket, Step.TURN_DONE, Reason.SERVING, message)
    move(draft, ticket, TurnState.DONE)
    if draft.roll and ticket.is_trial:
        draft.roll = replace(draft.roll, proven=True)
