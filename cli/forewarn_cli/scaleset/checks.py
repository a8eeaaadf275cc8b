"""The doctor's examination, and the checks that span sets. Pure."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from typing import Final

from forewarn_cli.scaleset.agent_checks import check_agents
from forewarn_cli.scaleset.findings import Finding, Severity
from forewarn_cli.scaleset.health_checks import check_repairs, check_upgrades
from forewarn_cli.scaleset.patch_checks import check_patching
from forewarn_cli.scaleset.probe_checks import check_probes
from forewarn_cli.scaleset.setting_checks import check_settings
from forewarn_cli.scaleset.subject import Subject
from forewarn_cli.subscription.inventory import Agent, Fleet, Inventory
from forewarn_cli.subscription.resources import ScaleSet, Vm
from forewarn_contract.quorum import QUORUM_DRIVERS, quorum_problem, quorum_remedy, unasked_drivers
from forewarn_contract.wording import listed
from forewarn_protocol.sync import GROUP_TAG

_ZONES: Final = ("1", "2", "3")
_SPREAD_SET: Final = (
    "Give the scale set three zones, then replace its instances one at a time.",
    "zones: ['1', '2', '3']",
)


def examine(inventory: Inventory, fleet: Fleet | None, now: float) -> list[Finding]:
    """Every finding, the most serious first. `fleet` is None if no control plane was asked."""
    findings = [*_gaps(inventory, fleet), *_shared_identities(inventory)]
    findings += _quorums_in_one_zone(inventory, fleet or Fleet())
    for group, agents in _agents_by_group(inventory, fleet or Fleet()).items():
        findings += _unprotected_quorum(group, agents, fleet or Fleet())
        findings += _outsiders(group, agents)
    for unit in inventory.units:
        subject = Subject(unit, inventory, fleet or Fleet())
        findings += check_settings(subject)
        findings += check_probes(subject)
        findings += (*check_repairs(subject), *check_upgrades(subject), *check_patching(subject))
        findings += check_agents(subject, now) if fleet else []
    return sorted(findings, key=lambda f: (list(Severity).index(f.severity), f.group, f.check))


def _gaps(inventory: Inventory, fleet: Fleet | None) -> Iterator[Finding]:
    if fleet is None:
        yield Finding(
            check="agents_not_checked",
            severity=Severity.WARNING,
            message="No control plane was named, so agents and policy were not checked.",
            consequence="A VM with no agent, or too little notice for its drain, goes unreported.",
            fix="Give --context or --url.",
        )
    if inventory.unread:
        yield Finding(
            check="probes_not_checked",
            severity=Severity.WARNING,
            message=f"You may not read this subscription's {listed(inventory.unread)}.",
            consequence="A probe that misses a drain, or that repairs also watch, goes unreported.",
            fix="Ask for the Reader role on the subscription.",
        )


def _quorums_in_one_zone(inventory: Inventory, fleet: Fleet) -> Iterator[Finding]:
    units_by_group = defaultdict(list)
    for unit in inventory.units:
        units_by_group[unit.owner.group].append(unit)
    for group, units in units_by_group.items():
        vms = [vm for unit in units for vm in unit.vms if vm.running]
        agents = filter(None, (fleet.agents.get(vm.vm_id) for vm in vms))
        drivers = {driver for agent in agents for driver in agent.facts.all_drivers}
        has_quorum = group in fleet.min_available or drivers & QUORUM_DRIVERS
        if has_quorum and len(vms) > 1 and len({vm.zone for vm in vms}) == 1:
            where = (
                f"in zone {vms[0].zone}"
                if vms[0].zone
                else "without a zone, so they may all be in the same zone"
            )
            in_sets = all(isinstance(unit.owner, ScaleSet) for unit in units)
            fix, bicep = _SPREAD_SET if in_sets else _spread(vms)
            yield Finding(
                check="quorum_in_one_zone",
                severity=Severity.WARNING,
                group=group,
                vms=[vm.name for vm in vms],
                message=f"The group needs a quorum, and all its running VMs are {where}.",
                consequence="One zone's failure takes the whole quorum, with no notice.",
                fix=fix,
                bicep=bicep,
            )


def _agents_by_group(inventory: Inventory, fleet: Fleet) -> dict[str, list[Agent]]:
    found = defaultdict[str, list[Agent]](list)
    for unit in inventory.units:
        found[unit.group] += filter(None, (fleet.agents.get(vm.vm_id) for vm in unit.vms))
    return found


def _unprotected_quorum(group: str, agents: list[Agent], fleet: Fleet) -> Iterator[Finding]:
    drivers = unasked_drivers(agent.facts for agent in agents)
    if problem := quorum_problem(drivers, len(agents), fleet.min_available.get(group)):
        yield Finding(
            check="quorum_unprotected",
            severity=Severity.WARNING,
            group=group,
            message=problem,
            consequence="Events or a scale-in can be approved that leave no quorum.",
            fix=quorum_remedy(len(agents)),
        )


def _outsiders(group: str, agents: list[Agent]) -> Iterator[Finding]:
    if names := sorted({name for agent in agents if agent.live for name in agent.outsiders}):
        yield Finding(
            check="cluster_outside_group",
            severity=Severity.WARNING,
            group=group,
            message=f"The group's cluster has members outside the group: {listed(names)}.",
            consequence="Forewarn cannot know when those members are about to go down, so one "
            "of them may go at the same time as a VM of the group.",
            fix=f"Give each of their VMs an agent, and the tag {GROUP_TAG}={group}.",
        )


def _spread(vms: list[Vm]) -> tuple[str, str]:
    """The fix, and the Bicep for its first step. A VM takes exactly one zone."""
    zones = cycle(sorted(_ZONES, key=lambda zone: zone != vms[0].zone))
    places = zip(sorted(vms, key=lambda vm: vm.name), zones, strict=False)
    moves = [(vm.name, zone) for vm, zone in places if vm.zone != zone]
    steps = listed(f"{name} in zone {zone}" for name, zone in moves)
    name, zone = moves[0]
    return (
        f"Recreate, one at a time and outside any availability set, {steps}.",
        f"zones: ['{zone}'] // {name}",
    )


def _shared_identities(inventory: Inventory) -> Iterator[Finding]:
    groups_by_identity = defaultdict(set)
    for unit in (*inventory.units, *inventory.other_units):
        for holder in (unit.owner, *unit.vms):
            for identity in holder.identities or ():
                groups_by_identity[identity.lower()].add(unit.owner.group)
    asked = {unit.owner.group for unit in inventory.units}
    for identity, groups in groups_by_identity.items():
        if len(groups) > 1 and groups & asked:
            yield Finding(
                check="shared_identity",
                severity=Severity.WARNING,
                resource=identity,
                message=f"The identity {identity.rpartition('/')[2]} is attached in "
                f"{len(groups)} groups: {listed(groups)}.",
                consequence="Any of their VMs can report in another VM's name, and get that VM's "
                "event approved.",
                fix="Give each group an identity of its own, and set identity_client_id to match.",
                bicep="identity: { type: 'UserAssigned', "
                "userAssignedIdentities: { '${groupIdentity.id}': {} } }",
            )
