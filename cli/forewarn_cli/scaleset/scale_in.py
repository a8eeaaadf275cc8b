"""Which instances a scale-in would remove, by the rules that Microsoft documents. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from forewarn_cli.failures import UsageError
from forewarn_cli.scaleset.rule import Rule
from forewarn_cli.scaleset.saved import SAVE_FLEXIBLE, SAVE_UNIFORM
from forewarn_cli.subscription.resources import Vm
from forewarn_contract.protection import Level
from forewarn_contract.wording import counted, listed
from forewarn_protocol.clock import iso_time


@dataclass(frozen=True)
class Removal:
    vm: Vm
    why: str


@dataclass(frozen=True)
class Prediction:
    removals: list[Removal]
    spared: list[Vm]
    # The instances that are left afterwards.
    left: list[Vm]
    caveats: list[str]


def predict(instances: Sequence[Vm], rule: Rule, count: int) -> Prediction:
    vms = [vm for vm in instances if not vm.deleting]
    spared = [vm for vm in vms if vm.protection is not Level.NONE]
    free = [vm for vm in vms if vm.protection is Level.NONE]
    most = min(count, len(free))
    removals = list(islice(_removals(free, rule, counted_in=vms), most))
    going = {removal.vm.name for removal in removals}
    caveats = []
    if deleting := [vm.name for vm in instances if vm.deleting]:
        caveats.append(f"Already being deleted, and so left out: {listed(deleting)}.")
    if len(removals) < count:
        caveats.append(
            f"Only {len(removals)} of the {count} asked for can go: "
            f"the set has {counted(len(vms), 'instance')}, {len(spared)} of them protected."
        )
    otherwise = {each.vm.name for each in islice(_removals(free, rule, counted_in=free), most)}
    if otherwise != going:
        caveats.append(
            "Azure does not say whether protected VMs count towards a zone's size. If they do not, "
            f"{listed(otherwise - going)} would go in place of {listed(going - otherwise)}."
        )
    uniform = all(vm.instance_id.isdecimal() for vm in vms)
    if rule is Rule.DEFAULT and any(vm.fault_domain is None for vm in free):
        how = (
            f"`{SAVE_UNIFORM}` includes them."
            if uniform
            else "Give SCALE_SET in place of --from, to read them from Azure."
        )
        caveats.append(f"Default also balances fault domains, which are not known here. {how}")
    return Prediction(removals, spared, [vm for vm in vms if vm.name not in going], caveats)


def _removals(free: Sequence[Vm], rule: Rule, counted_in: Sequence[Vm]) -> Iterator[Removal]:
    def place(vm: Vm) -> tuple[str, int | None]:
        return vm.zone, vm.fault_domain if rule is Rule.DEFAULT else None

    by_number = rule is Rule.DEFAULT and all(vm.instance_id.isdecimal() for vm in free)
    rank = {vm.name: _rank(vm, rule, by_number) for vm in free}
    zones = Counter(vm.zone for vm in counted_in)
    places = Counter(map(place, counted_in))
    # The last of each queue goes first.
    queues = defaultdict(list)
    for vm in sorted(free, key=lambda vm: rank[vm.name]):
        queues[place(vm)].append(vm)
    while heads := [queue[-1] for queue in queues.values() if queue]:
        vm = max(heads, key=lambda vm: (zones[vm.zone], places[place(vm)], rank[vm.name]))
        reasons = [_zone_reason(vm.zone, zones)] if len(zones) > 1 else []
        if sum(zone == vm.zone for zone, _ in places) > 1:
            reasons.append(f"fault domain {vm.fault_domain} has {places[place(vm)]}")
        yield Removal(vm, "; ".join([*reasons, _own_reason(vm, rule, by_number)]))
        queues[place(vm)].pop()
        zones[vm.zone] -= 1
        places[place(vm)] -= 1


def _rank(vm: Vm, rule: Rule, by_number: bool) -> tuple[float, int, str]:
    """The highest goes first. VMs made in one batch are as old as each other: ids break the tie."""
    number = int(vm.instance_id) if vm.instance_id.isdecimal() else 0
    if by_number:
        return 0, number, vm.name
    sign = -1 if rule is Rule.OLDEST else 1
    return sign * _created(vm, rule), sign * number, vm.name


def _created(vm: Vm, rule: Rule) -> float:
    if vm.time_created is None:
        how = (
            "Old versions of `az` leave it out: upgrade it"
            if vm.instance_id.isdecimal()
            else f"For a Flexible set, save the output of `{SAVE_FLEXIBLE}`"
        )
        raise UsageError(
            f"{vm.name} has no timeCreated, which the rule {rule} goes by. {how}, "
            "or name the scale set instead."
        )
    return vm.time_created.timestamp()


def _zone_reason(zone: str, sizes: Counter[str]) -> str:
    name, size = f"zone {zone}" if zone else "outside any zone", sizes[zone]
    if size < max(sizes.values()):
        return f"{name} has {size}, and larger zones are all protected"
    tied = sum(each == size for each in sizes.values()) > 1
    return f"{name} {'ties for' if tied else 'is the'} largest, with {size}"


def _own_reason(vm: Vm, rule: Rule, by_number: bool) -> str:
    if by_number:
        return "highest instance id"
    age = "oldest" if rule is Rule.OLDEST else "newest"
    return f"{age}, created {iso_time(_created(vm, rule))}"
