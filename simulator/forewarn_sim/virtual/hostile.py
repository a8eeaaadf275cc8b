"""A queue that acts at random. Only the guard keeps it from doing harm."""

from collections.abc import Callable
from random import Random
from typing import Final

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.rolls import AT_WORK
from forewarn_control.core.guard.guard import Guard
from forewarn_control.core.guard.slots import withdraw
from forewarn_control.core.queue.outlook import Outlook

# For each event, in each pass.
PUSH_CHANCE: Final = 0.5
GIVE_BACK_CHANCE: Final = 0.02
_ON_A_WHIM: Final = Verdict(Reason.BACKING_OFF, "The queue has changed its mind.")

# Acts on the event that has this key, and returns whether anything changed.
Act = Callable[[Guard, str], bool]


def push(guard: Guard, key: str) -> bool:
    """Ask for the go-ahead and then for slots, so that the guard is also asked out of order."""
    before = guard.draft.events[key]
    guard.release(before)
    guard.admit(before)
    after = guard.draft.events[key]
    return (after.admission, after.approval) != (before.admission, before.approval)


def give_back(guard: Guard, key: str) -> bool:
    """Take an event's slots back, unless it has its go-ahead, is due, or has begun its work."""
    tracked = guard.draft.events[key]
    ticket = guard.draft.ticket_of(tracked)
    is_in_hand = ticket is not None and (ticket.kept_out or ticket.state in AT_WORK)
    is_due = tracked.event.started or guard.draft.last_moment(tracked) <= guard.draft.now
    if not tracked.admission or tracked.approval or is_due or is_in_hand:
        return False
    withdraw(guard.draft, tracked, _ON_A_WHIM)
    return True


def random_queue(rng: Random, outlook: Outlook) -> None:
    keys = sorted(outlook.draft.events)
    for key in rng.sample(keys, len(keys)):
        luck = rng.random()
        if luck < GIVE_BACK_CHANCE:
            give_back(outlook.guard, key)
        elif luck < PUSH_CHANCE:
            push(outlook.guard, key)
