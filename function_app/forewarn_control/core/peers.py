"""What VMs are told of each other, so that a hook can choose a successor."""

import math
from dataclasses import replace
from typing import Final

from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import GroupRow, Member
from forewarn_protocol.events import Handling
from forewarn_protocol.peers import CAN_SPARE, Peer

# They are in the group row, which every call reads.
MAX_PEERS: Final = 32
MAX_PEERS_CHARS: Final = 16_000


def peers_of(draft: Draft, budget: Budget) -> tuple[Peer, ...]:
    """Every VM of a small group. In a large group, only VMs that a hook should avoid choosing."""
    members = draft.present_members()
    if len(members) < 2 or not any(_hands_over(each) for each in members):
        return ()
    if len(members) > MAX_PEERS:
        out = budget.unavailable if draft.events else {}
        members = [each for each in members if each.picture.events or each.vm_id in out]
    times = {each.vm_id: _next_event_at(draft, each) for each in members}
    members.sort(key=lambda each: (times[each.vm_id] or 0, each.name))
    peers, room = list[Peer](), MAX_PEERS_CHARS
    for member in members[:MAX_PEERS]:
        peer, time = member.as_peer(), times[member.vm_id]
        if (
            room := room - len(ascii((peer.name, peer.host_name, peer.addresses, peer.drivers)))
        ) >= 0:
            next_event_at = None if time == math.inf else time
            peers.append(replace(peer, has_event=time is not None, next_event_at=next_event_at))
    return tuple(peers)


def peers_for(member: Member, group_row: GroupRow) -> tuple[Peer, ...]:
    """An idle VM of a large group gets no peers, or it would save its state at each call."""
    # Each member, its event and its turn have a row.
    is_small = group_row.rows <= 3 * MAX_PEERS
    if not _hands_over(member) or not (is_small or member.picture.events):
        return ()
    return tuple(each for each in group_row.peers if each.name != member.name)


def _hands_over(member: Member) -> bool:
    return not {"drain", "brace", CAN_SPARE}.isdisjoint(member.picture.agent.hooks)


def _next_event_at(draft: Draft, member: Member) -> float | None:
    """When the VM's next event is due: infinity for own work, and a past time if it has started."""
    events = (each.event for each in member.picture.events)
    return min(
        (
            math.inf if event.is_maintenance else event.not_before or member.changed_at
            for event in events
            if draft.handling(event) is not Handling.UNKNOWN
        ),
        default=None,
    )
