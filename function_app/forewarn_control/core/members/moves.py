"""When a retagged set, or lone VM, may leave its group for the one that its tag names.

Until then its old group decides for all of it, so that it never has two budgets.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from forewarn_contract.rolls import UNDER_WAY, RollState, TurnState
from forewarn_contract.wording import listed
from forewarn_control.core.members.membership import Silence
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Member, Move


class WantedMove(NamedTuple):
    scope: str
    to: str
    # Empty if the change of group may begin.
    waits_for: str


def wanted_moves(draft: Draft, out: Collection[str]) -> Iterator[WantedMove]:
    """`out` holds the names of the group's VMs that are out."""
    by_scope = defaultdict(list)
    for member in draft.present_members():
        by_scope[member.scope].append(member)
    for scope, vms in by_scope.items():
        if bound := [each for each in vms if each.bound_for]:
            to = max(bound, key=lambda each: each.last_heard).bound_for
            yield WantedMove(scope, to, _what_keeps(draft, vms, to, out))


def _what_keeps(draft: Draft, vms: Collection[Member], to: str, out: Collection[str]) -> str:
    silence, vm_ids = Silence(draft), {each.vm_id for each in vms}
    is_rolling = draft.roll is not None and draft.roll.state is RollState.RUNNING
    for ticket in draft.tickets.values():
        is_due = is_rolling and ticket.state is TurnState.PENDING
        if ticket.vm_id in vm_ids and (ticket.is_active or ticket.state in UNDER_WAY or is_due):
            return f"your own work on {ticket.vm_name} to end"
    events = [e for e in draft.events.values() if not vm_ids.isdisjoint({*e.parties, *e.holders})]
    if all(each.is_lone for each in vms):
        # A sick VM with no peers leaves nobody behind, and its new group must count it.
        has_nothing_at_stake = len(draft.present_members()) == 1 and not any(
            each.holders for each in events
        )
        return f"{listed(out)} to serve again" if out and not has_nothing_at_stake else ""
    # An event with a no does not block the change: `can_spare` may say no until the VMs have
    # changed group.
    if any(each.holders or not each.no for each in events):
        return "its open events to end"
    # A VM that is down cannot show its new tag, and goes with the rest.
    heard = [each for each in vms if not (each.silent or silence.is_late(each))]
    behind = [each.name for each in heard or vms if each.bound_for != to]
    return f"{listed(behind)} to show the new tag" if behind else ""


def note_move(draft: Draft, scope: str, to: str) -> None:
    """Neither group decides anything while the rows are carried, since each has only some."""
    end_move(draft, scope)
    move = Move(scope=scope, to=to, at=draft.now)
    draft.group_row = replace(draft.group_row, moves=(*draft.group_row.moves, move))


def end_move(draft: Draft, scope: str) -> None:
    moves = tuple(each for each in draft.group_row.moves if each.scope != scope)
    draft.group_row = replace(draft.group_row, moves=moves)


def forget_old_arrivals(draft: Draft) -> None:
    """Drop a note of arriving VMs that a crash left behind. The old group renews a live one."""
    for move in draft.group_row.moves:
        if move.to == draft.before.name and draft.now - move.at > draft.rules.timings.stays_out_s:
            end_move(draft, move.scope)
