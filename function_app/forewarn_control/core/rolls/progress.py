"""Following each turn through its work and back into service, from what its VM reports."""

from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import Reason, Standing, Verdict
from forewarn_contract.rolls import AT_WORK, COMING_BACK, UNDER_WAY, TurnState
from forewarn_control.core.draft import Draft
from forewarn_control.core.membership import Silence
from forewarn_control.core.rolls.moves import (
    fail,
    move,
    record,
    skip,
    tracked_for,
    with_event_renewed,
)
from forewarn_control.core.rolls.state import Turn
from forewarn_control.core.state import Member
from forewarn_protocol.clock import format_duration
from forewarn_protocol.events import EventSource
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Phase
from forewarn_protocol.turns import Work

_SETTLED: Final = (TurnState.DONE, TurnState.SKIPPED)
_CUT_SHORT: Final = Verdict(
    Reason.WORK_FAILED,
    "The agent restarted or lost its state once the task was ordered, so it may have run in part.",
)
# Were it skipped, a patch that gets each VM replaced would go through them all.
_LOST_ON_TRIAL: Final = Verdict(
    Reason.NOT_RECOVERED, "It went first and left the group, which the work may have caused."
)
_STRANDED: Final = Verdict(
    Reason.NOT_RECOVERED, "It is stranded: no boot or hook has undone its `drain` hook."
)


def follow_turns(draft: Draft) -> None:
    silence = Silence(draft)
    for turn in list(draft.turns.values()):
        member = draft.members.get(turn.vm_id)
        if turn.state in _SETTLED:
            continue
        if member is None or member.standing is Standing.LEFT:
            _on_leaving(draft, turn)
        elif turn.state is TurnState.CALLED:
            _follow_call(draft, turn, member)
        elif turn.source == EventSource.DRAIN:
            continue
        elif turn.state in AT_WORK and turn.task:
            _follow_task(draft, turn, member, silence)
        elif turn.state in COMING_BACK:
            _follow_return(draft, turn, member, silence)
        elif turn.kept_out and turn.is_let_go_by(member.picture):
            # Its task ended after it had been given up on.
            draft.put_turn(with_event_renewed(turn))


def work_is_done(draft: Draft, turn: Turn) -> Turn:
    return move(draft, replace(turn, kept_out=False), TurnState.RECOVERING)


def is_serving(member: Member) -> bool:
    picture = member.picture
    is_up = not (picture.shutting_down or member.silent)
    return is_up and member.is_well and picture.phase == Phase.SERVING


def _on_leaving(draft: Draft, turn: Turn) -> None:
    if turn.is_trial and turn.source == EventSource.ROLL and turn.state in UNDER_WAY:
        fail(draft, replace(turn, kept_out=False), _LOST_ON_TRIAL, keep_out=False)
    elif turn.state is not TurnState.FAILED:
        skip(draft, turn, f"{turn.vm_name} has left the group.")
    elif turn.kept_out:
        draft.put_turn(replace(turn, kept_out=False))


def _follow_call(draft: Draft, turn: Turn, member: Member) -> None:
    tracked = tracked_for(draft, turn)
    if tracked and tracked.given_back_for == Reason.DRAINS_FAILED:
        verdict = Verdict(Reason.DRAINS_FAILED, "Its drain failed three times.")
        # A retry needs a new event, or it would sit out this one's back-off.
        failed = fail(draft, turn, verdict, keep_out=False)
        draft.put_turn(with_event_renewed(failed) if failed.kept_out else failed)
    elif (tracked and tracked.give_backs) or turn.is_let_go_by(member.picture):
        draft.put_turn(with_event_renewed(turn))
    elif turn.lapses_at and draft.now >= turn.lapses_at:
        skip(draft, turn, f"{turn.vm_name} had no go-ahead in time, so the drain is withdrawn.")


def _follow_task(draft: Draft, turn: Turn, member: Member, silence: Silence) -> None:
    work, limit_s = turn.work_in(member.picture), draft.rules.timings.stays_out_s
    run = member.picture.work.run if member.picture.work else ""
    is_running = work.state == Work.RUNNING
    if work.state == Work.DONE:
        _follow_return(draft, work_is_done(draft, turn), member, silence)
    elif work.state == Work.FAILED:
        fail(draft, turn, Verdict(Reason.WORK_FAILED, work.problem), keep_out=True)
    elif work.state == Work.NONE and run != turn.run:
        fail(draft, turn, _CUT_SHORT, keep_out=True)
    elif work.state == Work.REBOOTING and turn.state is TurnState.WORKING:
        move(draft, turn, TurnState.REBOOTING)
    # The agent keeps a running task's time itself.
    elif (silence.seconds(member) if is_running else _waited_s(draft, turn)) >= limit_s:
        _give_up(draft, turn)


def _follow_return(draft: Draft, turn: Turn, member: Member, silence: Silence) -> None:
    is_back = is_serving(member) and not silence.of(member) and not tracked_for(draft, turn)
    if _is_out_for_another_event(draft, turn, member):
        # Azure's doing says nothing about the work, so the clock starts over afterwards.
        move(draft, turn, TurnState.RECOVERING)
    elif turn.state is TurnState.SOAKING:
        _follow_soak(draft, turn, member, is_back=is_back)
    elif is_back and draft.roll and not draft.roll.proven and draft.roll.soak_s:
        move(draft, turn, TurnState.SOAKING)
    elif is_back:
        _finish(draft, turn)
    elif member.picture.phase == Phase.STRANDED:
        fail(draft, turn, _STRANDED, keep_out=True)
    elif _waited_s(draft, turn) >= draft.rules.timings.stays_out_s:
        _give_up(draft, turn)


def _follow_soak(draft: Draft, turn: Turn, member: Member, *, is_back: bool) -> None:
    # No pass need have seen a short relapse, but any change in its reports shows in its row.
    steady_s = member.known_alive_at - max(turn.since, member.changed_at)
    if not is_back:
        verdict = Verdict(Reason.SOAK_FAILED, "It did not stay healthy through its soak.")
        fail(draft, turn, verdict, keep_out=True)
    elif draft.roll is None or steady_s >= draft.roll.soak_s:
        _finish(draft, turn)


def _is_out_for_another_event(draft: Draft, turn: Turn, member: Member) -> bool:
    own = tracked_for(draft, turn)
    if is_serving(member) and not own:
        return False
    others = (draft.events.get(each.event.key) for each in member.picture.events)
    return any(
        each and not each.event.is_ordered and (member.vm_id in each.holders or each.started_at)
        for each in others
    ) or any(each.forced for each in member.picture.events)


def _waited_s(draft: Draft, turn: Turn) -> float:
    return draft.now - max(turn.since, draft.rules.up_since)


def _give_up(draft: Draft, turn: Turn) -> None:
    limit = format_duration(draft.rules.timings.stays_out_s)
    verdict = Verdict(Reason.NOT_RECOVERED, f"It has not come back in {limit}.")
    fail(draft, turn, verdict, keep_out=True)


def _finish(draft: Draft, turn: Turn) -> None:
    verdict = Verdict(Reason.SERVING, f"{turn.vm_name} has had its turn, and is serving.")
    record(draft, turn, Step.TURN_DONE, verdict)
    move(draft, turn, TurnState.DONE)
    if draft.roll and turn.is_trial:
        draft.roll = replace(draft.roll, proven=True)
