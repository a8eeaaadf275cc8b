"""What the feed says of other VMs: Azure shows each event to the whole set."""

import math
from dataclasses import replace
from typing import Any, Final

from forewarn_agent.lifecycle.codec import clean_text
from forewarn_agent.lifecycle.context import Context
from forewarn_protocol.events import Event, EventType, Handling
from forewarn_protocol.limits import MAX_EVENTS_PER_PICTURE, MAX_VMS_PER_EVENT
from forewarn_protocol.peers import Peer

# A peer this close to its last moment would hardly have taken a role before it had to drain.
NEAR_LAST_MOMENT_S: Final = 60.0
# After an outage this long, the control plane's last list of VMs that are out is ignored.
STALE_S: Final = 900.0
# Linux allows one variable 128 KiB, and Windows 32.
MAX_PEERS_TOLD: Final = 100


def note_roll_calls(context: Context) -> None:
    """Another VM's event gets no slot until this VM has called, to show that it is alive."""
    live = context.live
    wanted = dict.fromkeys(each.key for each in _feed(context) if _calls_the_roll(context, each))
    known = [key for key in live.roll_calls if key in wanted]
    live.roll_calls = tuple(dict.fromkeys([*known, *wanted]))
    if len(live.roll_calls) > len(known) and not live.link.has_long_queue:
        live.link.owes_roll_call = True
        context.spread_next_call()


def roll_calls_to_answer(context: Context) -> tuple[str, ...]:
    return context.live.roll_calls[-MAX_EVENTS_PER_PICTURE:]


def unavailable(context: Context, own: Event) -> list[str]:
    """Peers that are out or about to be. The feed is fresher than the control plane's list."""
    told = () if _is_stale(context) else context.saved.unavailable
    names = {name.lower(): name for name in map(clean_text, told)}
    for event in _feed(context):
        if _takes_out_soon(context, event, own):
            for name in event.resources:
                names.setdefault(name.lower(), name)
    names.pop(context.saved.vm.name.lower(), None)
    return list(names.values())[:MAX_VMS_PER_EVENT]


def trust_the_feed(context: Context) -> None:
    """Drop the control plane's news of a peer that the feed names.

    The feed will show the end of that peer's event sooner.
    """
    if context.saved.peers:
        named = {name.lower() for event in _feed(context) for name in event.resources}
        context.saved.peers = tuple(
            replace(peer, has_event=False, next_event_at=None)
            if peer.name.lower() in named
            else peer
            for peer in context.saved.peers
        )


def to_avoid(context: Context, own: Event) -> list[dict[str, Any]]:
    """Peers that are out, about to be, or have any event coming. The worst come first."""
    known = {peer.name.lower(): peer for peer in context.saved.peers}
    out = {name.lower(): name for name in unavailable(context, own)}
    next_events = _next_events(context)
    named = {name.lower(): name for name in (*next_events, *out.values())}
    named.pop(context.saved.vm.name.lower(), None)
    times = {name.lower(): time for name, time in next_events.items()}
    # A hook compares these with the VM's own clock.
    skew_s = context.now.wall - context.deadline_time
    worst_first = sorted(named, key=lambda key: (key not in out, times.get(key, 0), key))
    return [
        {
            "name": peer.name,
            "host_name": peer.host_name,
            "addresses": peer.addresses,
            "drivers": peer.drivers,
            "unavailable": key in out,
            "next_event_at": round(times[key] + skew_s)
            if times.get(key, math.inf) < math.inf
            else None,
        }
        for key in worst_first[:MAX_PEERS_TOLD]
        for peer in [known.get(key) or Peer(name=named[key])]
    ]


def _next_events(context: Context) -> dict[str, float]:
    """When each peer's next event is due, or infinity for one with no deadline."""
    now, next_events, spellings = context.deadline_time, dict[str, float](), dict[str, str]()
    told = [] if _is_stale(context) else [each for each in context.saved.peers if each.has_event]
    dated = [(each.name, each.next_event_at or math.inf) for each in told]
    for event in _feed(context):
        if context.handling(event) is not Handling.UNKNOWN:
            dated += ((name, event.not_before or now) for name in event.resources)
    for name, time in dated:
        spelt = spellings.setdefault(name.lower(), name)
        next_events[spelt] = min(next_events.get(spelt, math.inf), max(time, now))
    return next_events


def _is_stale(context: Context) -> bool:
    outage = context.live.link.outage
    return outage is not None and context.now.mono - outage.since > STALE_S


def _feed(context: Context) -> tuple[Event, ...]:
    return context.live.feed.events if context.live.feed else ()


def _calls_the_roll(context: Context, event: Event) -> bool:
    is_exempt = event.type == EventType.TERMINATE and not context.has_floor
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
