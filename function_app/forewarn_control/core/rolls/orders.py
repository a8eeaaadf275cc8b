"""What a VM is told of its turn, and when its calls must look for one."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from forewarn_contract.rolls import COMING_BACK, RollState, TurnState
from forewarn_control.core.draft import Draft
from forewarn_control.core.forecast import Forecast
from forewarn_control.core.rolls.state import Turn
from forewarn_control.core.state import TrackedEvent
from forewarn_control.core.timings import Timings
from forewarn_protocol.events import EventSource
from forewarn_protocol.sync import PROTOCOL, EventReport, Picture
from forewarn_protocol.turns import TurnOrder


def order_for(turns: Iterable[Turn], picture: Picture) -> TurnOrder | None:
    for turn in sorted(turns, key=lambda each: each.source != EventSource.DRAIN):
        can_follow = picture.agent.protocol >= PROTOCOL and not turn.is_let_go_by(picture)
        if turn.holds and turn.event and can_follow:
            if turn.state is TurnState.WORKING and turn.task:
                return TurnOrder(
                    event=turn.event, task=turn.task, attempt=turn.attempt, run=turn.run
                )
            return TurnOrder(event=turn.event)
    return None


def with_order(picture: Picture, turns: Collection[Turn]) -> Picture:
    """The VM has its event whether or not it knows, which is how a hold outlives a reimage."""
    order = order_for(turns, picture)
    if order is None or any(each.event.key == order.event.key for each in picture.events):
        return picture
    return replace(picture, events=(*picture.events, EventReport(event=order.event)))


def turn_call_s(
    turns: Iterable[Turn], events: Mapping[str, TrackedEvent], timings: Timings
) -> float:
    """How soon it calls again, where its events alone would leave the roll waiting."""
    for turn in turns:
        tracked = events.get(turn.event.key) if turn.event else None
        if turn.state is TurnState.CALLED and (tracked is None or tracked.is_approved):
            return timings.awaiting_heartbeats_call_s
        if turn.state in COMING_BACK:
            return timings.waiting_call_s
    return math.inf


def shows_order(picture: Picture) -> bool:
    return any(each.event.is_ordered for each in picture.events)


def has_unseen_turns(draft: Draft) -> bool:
    """Whether some VM has a turn to attend to that its own row does not show."""
    return any(
        turn.state in COMING_BACK or _is_untold(draft, turn) for turn in draft.turns.values()
    )


def _is_untold(draft: Draft, turn: Turn) -> bool:
    member = draft.members.get(turn.vm_id)
    return bool(turn.holds and turn.event and member and not member.report_of(turn.event.key))


def needs_roll_call(draft: Draft, forecast: Forecast) -> bool:
    """All through a roll, so that only its first turn waits for a heartbeat."""
    called = [each for each in draft.turns.values() if each.state is TurnState.CALLED]
    claims = (forecast.claims.get(each.event.key) for each in called if each.event)
    # Shut out, or waiting for a window: the queue's own rule starts the roll call in time.
    if any(each and forecast.starts_at(each.key) > draft.now for each in claims):
        return False
    is_rolling = draft.roll is not None and draft.roll.state is RollState.RUNNING
    return bool(called) or (
        is_rolling and any(each.holds or each.state in COMING_BACK for each in draft.turns.values())
    )
