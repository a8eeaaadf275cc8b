"""The limits on how many VMs may be out, and the counts that are checked against them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Final, NamedTuple

from forewarn_contract.policy.document import BUILT_IN_BUDGET, GroupPolicy
from forewarn_contract.reasons import Reason
from forewarn_contract.wording import counted
from forewarn_control.core.state.rows import Member


class Count(NamedTuple):
    out: int
    # The members that are not out.
    left: int
    # How many zones have a VM out, and how many of the VMs that are out have no known zone.
    zones: int
    unplaced: int


class Tally:
    """A set of VMs that are out. A VM that was added twice is back once it is removed twice."""

    def __init__(
        self, members: Collection[str], zone_of: Mapping[str, str], out: Iterable[str] = ()
    ) -> None:
        self._members, self._zone_of = members, zone_of
        self._causes: Counter[str] = Counter()
        self._zones: Counter[str | None] = Counter()
        self._left = len(members)
        self.add(out)

    def __contains__(self, vm_id: str) -> bool:
        return vm_id in self._causes

    def __iter__(self) -> Iterator[str]:
        return iter(self._causes)

    def add(self, vm_ids: Iterable[str]) -> None:
        for vm_id in vm_ids:
            if vm_id not in self._causes:
                self._zones[self._zone_of.get(vm_id)] += 1
                self._left -= vm_id in self._members
            self._causes[vm_id] += 1

    def remove(self, vm_ids: Iterable[str]) -> None:
        for vm_id in vm_ids:
            self._causes[vm_id] -= 1
            if not self._causes[vm_id]:
                del self._causes[vm_id]
                self._zones[self._zone_of.get(vm_id)] -= 1
                self._left += vm_id in self._members

    def count(self, and_also: Iterable[str] = ()) -> Count:
        more = {vm_id for vm_id in and_also if vm_id not in self._causes}
        zones = [self._zone_of.get(vm_id) for vm_id in more]
        return Count(
            out=len(self._causes) + len(more),
            left=self._left - sum(vm_id in self._members for vm_id in more),
            zones=len({*zones, *(zone for zone, vms in self._zones.items() if vms)} - {None}),
            unplaced=self._zones[None] + zones.count(None),
        )


class Limit(NamedTuple):
    reason: Reason
    # How far a count is over the limit. Zero or less is within the limit.
    excess: Callable[[Count], int]
    # The messages for an event that must wait, and for an event that can never fit. Neither ends in
    # a full stop.
    full: str
    never: str = ""


LEAVE_ONE: Final = Limit(
    Reason.LAST_SERVING, lambda count: 1 - count.left, "At least one VM must keep serving"
)


def any_has_zone(members: Iterable[Member]) -> bool:
    return any(each.picture.vm.zone for each in members)


def zones_of(vms: Iterable[Member], members: Iterable[Member]) -> dict[str, str]:
    """Each VM's zone by `vm_id`, or its fault domain if no member has a zone."""
    has_zones = any_has_zone(members)
    facts = {each.vm_id: each.picture.vm for each in vms}
    zones = {vm_id: vm.zone if has_zones else vm.fault_domain for vm_id, vm in facts.items()}
    return {vm_id: zone for vm_id, zone in zones.items() if zone}


def with_built_in_limit(policy: GroupPolicy, members: Collection[Member]) -> GroupPolicy:
    """Add the default limit if the policy has none, or only a zone limit that lets every VM go."""
    if policy.max_unavailable or policy.min_available:
        return policy
    if policy.max_unavailable_zones is not None:
        zone_of = zones_of(members, members)
        if len(set(zone_of.values())) + len(members) - len(zone_of) > policy.max_unavailable_zones:
            return policy
    # The user's own `can_spare` hook may not allow for other VMs that are about to go down, so only
    # one VM may be out at a time.
    is_blind = any(each.picture.agent.has_own_can_spare for each in members)
    return replace(policy, max_unavailable=1 if is_blind else BUILT_IN_BUDGET)


def limits_of(policy: GroupPolicy, size: int, zone_noun: str = "zone") -> Iterator[Limit]:
    """Every limit that the policy sets. Add a new kind of limit here."""
    if (most := policy.most_unavailable(size)) is not None:
        yield Limit(
            Reason.BUDGET_FULL,
            lambda count: count.out - most,
            f"The budget allows {counted(most, 'VM')} out at a time",
            f"The event names {{out}} VMs, and max_unavailable allows {most} of {size}",
        )
    if (floor := policy.min_available) is not None:
        yield Limit(
            Reason.BELOW_MIN_AVAILABLE,
            lambda count: floor - count.left,
            f"At least {counted(floor, 'VM')} must stay available",
            f"The event would leave {{left}} of {size} VMs serving, and min_available is {floor}",
        )
    if (zones := policy.max_unavailable_zones) is not None:
        yield Limit(
            Reason.ZONES_FULL,
            # A VM whose zone is unknown may be in any.
            lambda count: count.zones + count.unplaced - zones,
            f"Only {counted(zones, zone_noun)} may have VMs out at a time",
            f"The event's VMs are in too many {zone_noun}s: max_unavailable_zones is {zones}",
        )


def broken(limits: Iterable[Limit], count: Count) -> Limit | None:
    return next((limit for limit in limits if limit.excess(count) > 0), None)
