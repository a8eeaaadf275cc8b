"""The Budget promise, judged when a VM really drains early, Azure gets an approval, or a patch
begins, on what the group's other VMs are really doing."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from forewarn_sim.virtual.checker.condition import DEAD, GONE, Leave
from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.policy_file import Limits
from forewarn_sim.virtual.checker.shown import Shown

# The promise allows this long to notice a VM that fails after the event has appeared.
NOTICED_WITHIN_S: Final = 60
# A VM that has been out for longer is stuck, and does not stop the other zones.
LONGEST_TURN_S: Final = 25 * 60


@dataclass(frozen=True, kw_only=True)
class Act:
    event: Shown
    named: Sequence[Conduct]
    # Every VM that the group has had.
    group: Sequence[Conduct]
    leave: Leave
    now: float
    approving: bool

    @property
    def is_exempt(self) -> bool:
        deletion = self.event.type == "Terminate" and self.leave.limits.floor is None
        return self.leave.forced or self.leave.costs_nothing or deletion

    @property
    def restarts_the_sick(self) -> bool:
        event = self.event
        return not event.is_platform and all(event.id in vm.sick_for for vm in self.named)

    @property
    def is_our_choice(self) -> bool:
        return self.event.is_platform or self.event.is_maintenance


def past_limits(
    limits: Limits, group: Sequence[Conduct], out: Collection[Conduct]
) -> Iterator[str]:
    """A VM that has gone, or has yet to join, uses none of the budget, and serves nobody."""
    spent = [vm for vm in out if vm.is_member and vm.condition.trouble != GONE]
    names = ", ".join(sorted(f"{vm.name} {vm.condition.trouble}".strip() for vm in out))
    ceiling = limits.ceiling(*_size_of(group))
    if ceiling is not None and len(spent) > ceiling:
        yield f"{len(spent)} are out ({names}), and the budget is {ceiling}"
    if limits.floor is not None and len(group) - len(out) < limits.floor:
        yield f"{len(group) - len(out)} serve (not {names}), and the floor is {limits.floor}"
    zones = {vm.zone for vm in spent}
    if limits.zones is not None and len(zones) > limits.zones:
        yield f"{len(zones)} zones have VMs out ({names}), and {limits.zones} may"


def _size_of(group: Sequence[Conduct]) -> tuple[int, int]:
    """In VMs, and in zones."""
    vms = [vm for vm in group if vm.is_member or vm.condition.trouble != GONE]
    return len(vms), len({vm.zone for vm in vms})


def broken_limits(act: Act) -> Iterator[str]:
    if act.is_exempt:
        return
    peers = [vm for vm in act.group if vm not in act.named and _counts(act, vm)]
    if act.restarts_the_sick and not any(map(_is_taking_a_turn, peers)):
        return
    out = [*act.named, *peers]
    yield from past_limits(act.leave.limits, act.group, out)
    if act.is_our_choice and len(out) == len(act.group) and not _may_leave_none(act, peers):
        yield "no member serves, with no window open and no consent"


def _is_taking_a_turn(vm: Conduct) -> bool:
    """One whose event is over, and whose checks do not pass, is only another sick VM."""
    is_unfit = vm.failing or {"health", "ready"}.intersection(vm.hooks) - vm.passed
    is_over = vm.condition.left_for not in (*vm.own, *vm.own_work)
    return vm.is_member and vm.condition.leave is not None and not (is_over and is_unfit)


def _may_leave_none(act: Act, peers: Sequence[Conduct]) -> bool:
    """The VM that was let go last answers for that, even if it was the quicker to leave."""
    leaves = [(act.leave, act.event.id, act.named[0])]
    leaves += (
        (leave, vm.condition.left_for, vm)
        for vm in peers
        if (leave := vm.condition.leave) and leave.read_at >= act.leave.read_at
    )
    return any(
        leave.may_leave_none or leave.alone or (event_id == vm.maintenance and vm.alone)
        for leave, event_id, vm in leaves
    )


def broken_preferences(act: Act) -> Iterator[str]:
    """One zone at a time, and the built-in 20% beside another limit."""
    leave = act.leave
    is_repair = not act.event.is_platform and all(vm.failing for vm in act.named)
    if act.is_exempt or act.restarts_the_sick or is_repair or leave.under_pressure:
        return
    preferred = leave.limits.preferred(*_size_of(act.group))

    def going_for(event: Shown) -> list[Conduct]:
        return [vm for vm in act.group if vm.name.lower() in event.vms and vm.is_member]

    def is_bound(event: Shown) -> bool:
        """An event too large ever to fit them is judged on the limits alone."""
        going = going_for(event)
        fits = len({vm.zone for vm in going}) == 1 and len(going) <= (preferred or len(going))
        return fits and event.type != "Terminate"

    turns = [
        vm
        for vm in act.group
        if vm not in act.named
        and vm.condition.turn_of in vm.own.keys() - {act.event.id}
        and not vm.failing
        if vm.condition.leave and not vm.condition.leave.under_pressure
        if vm.condition.leave.limits == leave.limits and not vm.drain_failed_at
        if vm.is_member and vm.condition.trouble != GONE
        # One that was let go second may be the quicker to leave.
        if vm.condition.leave.read_at < leave.read_at or is_bound(vm.own[vm.condition.turn_of])
        if leave.read_at - vm.condition.out_since < LONGEST_TURN_S
    ]
    if not turns or not is_bound(act.event):
        return
    names, going = ", ".join(vm.name for vm in turns), going_for(act.event)
    zones = {vm.zone for vm in going}
    if act.is_our_choice and zones.isdisjoint(vm.zone for vm in turns):
        yield f"another zone is taking its turn ({names})"
    if preferred is not None and preferred < len({*going, *turns}):
        yield f"that is over 20% of the group (with {names}), and no limit was at risk"


def is_under_pressure(limits: Limits, group: Sequence[Conduct], read_at: float) -> bool:
    """Whether a limit would break if all that is, or seems, at risk were out at once."""
    # One VM's report of a shared event speaks for those that have yet to poll.
    named = {name for vm in group for event in vm.own.values() for name in event.vms}
    at_risk = [
        vm
        for vm in group
        if vm.name.lower() in named
        or vm.own_work
        or vm.condition.trouble
        or vm.seems_unwell(read_at)
    ]
    return any(past_limits(limits, group, at_risk))


def _counts(act: Act, peer: Conduct) -> bool:
    condition, read_at = peer.condition, act.leave.read_at
    if not condition.trouble or _waits_its_forced_turn(act, peer):
        return False
    if condition.leave and (
        condition.leave.read_at <= read_at or condition.leave.limits == act.leave.limits
    ):
        return True
    # A leave is never taken back, so what befalls a peer after the reading is nobody's fault.
    appeared_at = min(vm.appeared_at.get(act.event.id, read_at) for vm in act.named)
    return (
        condition.dead_since <= min(appeared_at, read_at)
        or condition.out_since <= read_at - NOTICED_WITHIN_S
        or condition.drain_told_at <= read_at
    )


def _waits_its_forced_turn(act: Act, peer: Conduct) -> bool:
    """VMs that their deadline has drained are out anyway. They must still reboot in turns."""
    event = act.event
    if not (act.approving and any(vm.is_due(event, act.now) for vm in act.named)):
        return False
    if peer.condition.trouble in (DEAD, GONE) and peer.condition.dead_since <= act.leave.read_at:
        return False

    def was_waiting(each: Shown) -> bool:
        began_since = each.not_before is None and peer.shown_at[each.id] > act.leave.read_at
        return (began_since or peer.is_due(each, act.now)) and each.id not in peer.released

    return any(each.id in peer.booted_by or was_waiting(each) for each in peer.own.values())
