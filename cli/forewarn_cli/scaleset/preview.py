"""`forewarn scale-in preview`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.table import Table

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.failures import UsageError
from forewarn_cli.output import print_json, stderr, stdout, styled
from forewarn_cli.policy_file import read_policy
from forewarn_cli.scaleset.rule import Rule
from forewarn_cli.scaleset.saved import read_instances
from forewarn_cli.scaleset.scale_in import Prediction, Removal, predict
from forewarn_cli.subscription.account import Account
from forewarn_cli.subscription.resources import Vm
from forewarn_contract.answers import MemberView, Status
from forewarn_contract.arm.ids import ComputeId, Kind
from forewarn_contract.policy.document import parse_policy
from forewarn_contract.reasons import Standing
from forewarn_contract.wording import counted, listed
from forewarn_protocol.clock import iso_time


@dataclass(frozen=True)
class Source:
    instances: Sequence[Vm]
    # A saved list may not tell the group, or may have tags that disagree on it.
    groups: Sequence[str]
    # None: not known.
    rule: str | None = None
    caveats: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Limits:
    # How many VMs of the group the scale-in would leave available.
    left: int
    min_available: int | None
    max_unavailable: int | None
    zones: int | None


def from_file(path: Path) -> Source:
    vms = read_instances(path)
    unsure = any(not vm.instance_id.isdecimal() for vm in vms)
    caveat = (
        "A Flexible set's list may leave out protection. Give SCALE_SET in place of --from, to "
        "read protection from Azure."
    )
    return Source(vms, _groups_of(vms), caveats=[caveat] if unsure else [])


def _groups_of(vms: Sequence[Vm]) -> list[str]:
    """A set's tags reach its instances, but not those that lack its latest model."""
    tagged, named = set(), set()
    for vm in vms:
        flexible = vm.virtual_machine_scale_set
        with suppress(ValueError):
            owner = ComputeId.parse(flexible.id if flexible else vm.id)
            if owner.kind is Kind.SCALE_SET:
                named.add(owner.group)
                tagged.add(owner.group_given(vm.tags))
    return sorted(tagged - named or named)


def from_azure(account: Account, text: str) -> Source:
    scale_set = account.scale_set(text)
    with account.surveying() as survey:
        vms = survey.instances(scale_set)
    caveat = "The set has prioritizeUnhealthyVMs on, so unhealthy VMs go before these."
    return Source(
        vms, [scale_set.group], scale_set.rule, [caveat] if scale_set.unhealthy_first else []
    )


def preview(
    source: Source,
    rule: Rule | None,
    count: int,
    policy: Path | ControlClient | None,
    *,
    as_json: bool,
) -> None:
    if rule is None and source.rule not in (None, *Rule):
        raise UsageError(f"The set's rule, {source.rule}, is not known here. Give --rule.")
    chosen = rule or Rule(source.rule or Rule.DEFAULT)
    prediction = predict(source.instances, chosen, count)
    warnings = list(_limit_remarks(source, prediction, policy))
    if as_json:
        print_json([_as_json(*each) for each in enumerate(prediction.removals, 1)])
    else:
        _print_table(prediction, chosen, len(source.instances))
    remarks = [*source.caveats, *prediction.caveats, *warnings]
    if rule is None and source.rule is None:
        remarks.insert(
            0, "A saved list does not show the set's rule. If it is not Default, give --rule."
        )
    console = stderr() if as_json else stdout()
    for remark in [*remarks, "This is an estimate: Azure chooses when the scale-in happens."]:
        style = "bold yellow" if remark.startswith("Warning") else ""
        console.print(styled(remark, style), soft_wrap=True)


def _as_json(order: int, removal: Removal) -> dict[str, object]:
    vm = removal.vm
    return {
        "order": order,
        "name": vm.name,
        "instance_id": vm.instance_id,
        "zone": vm.zone or None,
        "time_created": vm.time_created and iso_time(vm.time_created.timestamp()),
        "why": removal.why,
    }


def _print_table(prediction: Prediction, rule: Rule, size: int) -> None:
    console, going = stdout(), len(prediction.removals)
    console.print(f"By the rule {rule}, {going} of {counted(size, 'VM')} would go.")
    table = Table("#", box=None, pad_edge=False)
    table.add_column("VM", overflow="fold")
    table.add_column("Why")
    for order, removal in enumerate(prediction.removals, 1):
        table.add_row(str(order), styled(removal.vm.name), styled(removal.why))
    if going:
        console.print(table)
    console.print()
    if prediction.spared:
        names = listed(vm.name for vm in prediction.spared)
        console.print(styled(f"Protected, and so skipped: {names}."), soft_wrap=True)


def _limit_remarks(
    source: Source, prediction: Prediction, policy: Path | ControlClient | None
) -> Iterator[str]:
    if policy is None:
        how = "--policy FILE" if source.rule is None else "--url or --policy FILE"
        yield f"min_available was not checked. Give {how} for that."
        return
    if not source.groups:
        raise UsageError(
            "The file does not name the scale set, so its group in --policy is unknown."
        )
    for group in source.groups:
        if isinstance(policy, ControlClient):
            limits = _live_limits(policy, group, source, prediction)
        else:
            limits = _limits_in(read_policy(policy), group, source, prediction)
        yield from _breaches(group, limits, prediction)


def _breaches(group: str, limits: Limits, prediction: Prediction) -> Iterator[str]:
    # Only in a group with min_available does a delete wait for any limit.
    if limits.min_available is None:
        return
    if limits.left < limits.min_available:
        yield (
            f"Warning: this would leave {counted(limits.left, 'VM')} available, "
            f"and min_available for {group} is {limits.min_available}."
        )
    going = [removal.vm for removal in prediction.removals]
    for key, most, taken, noun in (
        ("max_unavailable", limits.max_unavailable, len(going), "VM"),
        ("max_unavailable_zones", limits.zones, len({vm.zone for vm in going}), "zone"),
    ):
        if most is not None and taken > most:
            yield (
                f"Warning: this would touch {counted(taken, noun)} at once, "
                f"and {key} for {group} is {most}. Scale in by smaller steps."
            )


def _running(vms: Sequence[Vm]) -> int:
    # With no instance view, nothing says that a VM is down.
    return sum(vm.running or not vm.statuses for vm in vms)


def _limits_in(text: str, group: str, source: Source, prediction: Prediction) -> Limits:
    policy = parse_policy(text).for_group(group)
    return Limits(
        left=_running(prediction.left),
        min_available=policy.min_available,
        max_unavailable=policy.most_unavailable(_running(source.instances)),
        zones=policy.max_unavailable_zones,
    )


def _live_limits(
    control: ControlClient, group: str, source: Source, prediction: Prediction
) -> Limits:
    """By the control plane's count, which takes in any other set that shares the group."""
    views = parsed(Status, control.get("status", group=group)).groups
    if not (view := next((each for each in views if each.name == group), None)):
        # No agent of the group has reported, but a rule may already name it.
        return _limits_in(control.get("policy")["text"], group, source, prediction)
    members = parsed(list[MemberView], control.get("members", group=group))
    available = {each.vm.vm_id.lower() for each in members if each.standing is Standing.MEMBER}
    available -= {each.vm_id for each in view.unavailable}
    going = {removal.vm.vm_id.lower() for removal in prediction.removals}
    return Limits(
        left=len(available - going),
        min_available=view.min_available,
        max_unavailable=view.max_unavailable,
        zones=view.max_unavailable_zones,
    )
