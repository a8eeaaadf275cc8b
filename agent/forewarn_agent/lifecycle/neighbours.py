"""What the feed says of other VMs: Azure shows each event to the whole set."""

from typing import Final

from forewarn_agent.lifecycle.codec import clean_text
from forewarn_agent.lifecycle.context import Context
from forewarn_protocol.events import Event, EventType, Handling
from forewarn_protocol.limits import MAX_EVENTS_PER_PICTURE, MAX_VMS_PER_EVENT

# A peer this close to its last moment would hardly have taken a role before it had to drain.
NEAR_LAST_MOMENT_S: Final = 60.0


def note_roll_calls(context: Context) -> None:
    """A neighbour's event gets no slot until its peers have shown that they are alive."""
    live = context.live
    wanted = dict.fromkeys(each.key for each in _feed(context) if _calls_the_roll(context, each))
    known = [key for key in live.roll_calls if key in wanted]
    live.roll_calls = tuple(dict.fromkeys([*known, *wanted]))
    if len(live.roll_calls) > len(known):
        live.link.owes_roll_call = True
        context.spread_next_call()


def roll_calls_to_answer(context: Context) -> tuple[str, ...]:
    return context.live.roll_calls[-MAX_EVENTS_PER_PICTURE:]


def unavailable(context: Context, own: Event) -> list[str]:
    """Peers that are out or about to be. The feed is fresher than the control plane's list."""
    names = {name.lower(): name for name in map(clean_text, context.saved.unavailable)}
    for event in _feed(context):
        if _takes_out_soon(context, event, own):
            for name in event.resources:
                names.setdefault(name.lower(), name)
    names.pop(context.saved.vm.name.lower(), None)
    return list(names.values())[:MAX_VMS_PER_EVENT]


def _feed(context: Context) -> tuple[Event, ...]:
    return context.live.feed.events if context.live.feed else ()


def _calls_the_roll(context: Context, event: Event) -> bool:
    is_exempt = event.type == EventType.TERMINATE and context.policy.min_available is None
    return (
        not event.started
        and not is_exempt
        and context.handling(event) in (Handling.DRAIN, Handling.DRAIN_IF_ROOM)
        and not event.names(context.saved.vm.name)
    )


def _takes_out_soon(context: Context, event: Event, own: Event) -> bool:
    if context.handling(event) in (Handling.RIDE_OUT, Handling.UNKNOWN):
        return False
    left_s = event.last_moment(context.settings.facts.drain_lead_s) - context.deadline_time
    return event.started or event.ends_vm or event.key == own.key or left_s <= NEAR_LAST_MOMENT_S
