"""Changing a roll or a turn, with the history that says why."""

import uuid
from dataclasses import replace

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.records import CONTROL_PLANE
from forewarn_contract.rolls import RollState, TurnState
from forewarn_control.core.draft import Draft
from forewarn_control.core.rolls.state import Roll, Turn
from forewarn_control.core.state import TrackedEvent
from forewarn_protocol.events import Event, EventSource, EventStatus, EventType
from forewarn_protocol.steps import Step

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


def move(draft: Draft, turn: Turn, state: TurnState, note: str = "") -> Turn:
    return draft.put_turn(replace(turn, state=state, since=draft.now, note=note))


def record(
    draft: Draft, turn: Turn, step: str, verdict: Verdict, actor: str = CONTROL_PLANE
) -> None:
    draft.record(
        (Turn, turn.key),
        step,
        verdict.reason,
        verdict.message,
        vm=turn.vm_name,
        vm_id=turn.vm_id,
        event=turn.event,
        actor=actor,
    )


def with_new_event(turn: Turn, description: str) -> Turn:
    # Tables show the start of an id, so it must differ there.
    name = f"{turn.owner}/{turn.vm_id}/{turn.calls}"
    event = Event(
        id=str(uuid.uuid5(uuid.NAMESPACE_OID, name)).upper(),
        type=EventType.MAINTENANCE,
        status=EventStatus.SCHEDULED,
        resources=(turn.vm_name,),
        source=turn.source,
        description=description,
    )
    return replace(turn, calls=turn.calls + 1, event=event)


def with_event_renewed(turn: Turn) -> Turn:
    return with_new_event(turn, turn.event.description if turn.event else "")


def fail(draft: Draft, turn: Turn, verdict: Verdict, *, keep_out: bool) -> Turn:
    """`verdict` may end in lines of output, which only history keeps."""
    record(draft, turn, _step_for(turn, Step.TURN_FAILED), verdict)
    note = verdict.message.partition("\n")[0]
    if turn.event:
        note += f" See `forewarn explain {turn.event.key[:8]}`."
    if keep_out and not turn.holds:
        turn = with_event_renewed(turn)
    return move(draft, replace(turn, kept_out=keep_out or turn.kept_out), TurnState.FAILED, note)


def skip(draft: Draft, turn: Turn, message: str, actor: str = CONTROL_PLANE) -> Turn:
    record(draft, turn, _step_for(turn, Step.TURN_SKIPPED), Verdict(Reason.SKIPPED, message), actor)
    return move(draft, replace(turn, kept_out=False), TurnState.SKIPPED, message)


def _step_for(turn: Turn, in_a_roll: str) -> str:
    return in_a_roll if turn.source == EventSource.ROLL else Step.GIVEN_BACK


def tracked_for(draft: Draft, turn: Turn) -> TrackedEvent | None:
    return draft.events.get(turn.event.key) if turn.event else None


def has_slot(draft: Draft, turn: Turn) -> bool:
    tracked = tracked_for(draft, turn)
    return tracked is not None and tracked.admission is not None


def turns_of(draft: Draft, roll: Roll) -> list[Turn]:
    turns = draft.turns.values()
    return [each for each in turns if (each.source, each.owner) == (EventSource.ROLL, roll.id)]
