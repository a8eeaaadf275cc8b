"""What a plan is made from, and what it holds."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final

from forewarn_cli.estate.config import AgentConfig
from forewarn_cli.estate.edits import Goal, patch_for
from forewarn_cli.estate.package import Contents
from forewarn_cli.estate.reports import why_busy
from forewarn_cli.estate.safety import Rollout, up_to_date, why_left_alone, why_not_change
from forewarn_cli.failures import Failure
from forewarn_cli.subscription.inventory import Inventory
from forewarn_cli.subscription.marks import IDENTITY_PREFIX
from forewarn_cli.subscription.resources import Compute, Json, Target, Vm, within
from forewarn_contract.answers import GroupView, MemberView

SCOPE_TAG: Final = "forewarn-scope"
# Otherwise Azure never finishes an install that a reboot has cut short.
AFTER_REBOOT: Final = {"scriptBehaviorAfterReboot": "Rerun"}


def digest_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def scope_of(target: Target, group: str = "") -> str:
    """Names the VMs that share an identity and a package version: a scale set, or a group."""
    return target.owner.compute_id.key if target.scale_set else group or target.group


@dataclass(frozen=True, kw_only=True)
class Stock:
    """What earlier runs have left in the deployment's resource group."""

    gallery: str
    # An identity's id, less its name.
    identity_folder: str
    versions: Mapping[str, Json] = field(default_factory=dict)
    # By the identity's id in lower case.
    client_ids: Mapping[str, str] = field(default_factory=dict)
    # By the scale set's key.
    rollouts: Mapping[str, Rollout] = field(default_factory=dict)

    def identity_for(self, scope: str) -> str:
        name = "".join(c if c.isascii() and c.isalnum() else "-" for c in scope.split("/")[-1])
        return f"{self.identity_folder}/{IDENTITY_PREFIX}{name[:60]}-{digest_of(scope)[:8]}"

    def versions_for(self, scope: str) -> list[str]:
        wanted = digest_of(scope)
        return [
            id for id, each in self.versions.items() if within(each, "tags", SCOPE_TAG) == wanted
        ]


@dataclass(frozen=True, kw_only=True)
class Estate:
    targets: Sequence[Target]
    stock: Stock
    # By lower-case `vm_id`.
    members: Mapping[str, MemberView]
    groups: Sequence[GroupView]
    # What sends the targets traffic.
    inventory: Inventory
    # The subscription's other VMs and sets, which may share a version or an identity with these.
    others: Sequence[Compute] = ()

    def live_agent(self, vm: Vm) -> MemberView | None:
        member = self.members.get(vm.vm_id)
        return member if member and not member.silent else None

    def probed_agent_ports(self, target: Target, vms: Collection[Vm]) -> set[int]:
        """Where a load balancer, or the set's own health check, relies on these VMs' agents."""
        profile = target.owner.profile
        watched = {port for port, _ in self.inventory.health_endpoints(profile)} if profile else ()
        ports = set()
        for vm in vms:
            # An agent that is silent may only have lost its route out, and still answer the probe.
            member = self.members.get(vm.vm_id)
            if member and member.agent.traffic and (port := member.agent.traffic.probe_port):
                probed = (each.probe.port for each in self.inventory.routes(vm) if each.probe)
                if port in watched or port in probed or self.inventory.unread:
                    ports.add(port)
        return ports

    @cached_property
    def failed_versions(self) -> set[str]:
        """In lower case: those that failed on a VM, or that Azure failed to run there."""
        failed = set()
        for target in self.targets:
            left = self.left_alone(target)
            for vm in target.vms:
                version = target.holder_of(vm).version
                installed = vm.installed if vm.has_run(version) else None
                went_wrong = installed.failed if installed else vm.last_failure
                if went_wrong and vm not in left:
                    failed.add(version.lower())
        return failed

    def rollout(self, target: Target) -> Rollout:
        return up_to_date(target, self.stock.rollouts.get(target.owner.compute_id.key, Rollout()))

    def left_alone(self, target: Target) -> dict[Vm, str]:
        rollout = self.rollout(target)
        return {vm: why for vm in target.vms if (why := why_left_alone(target, vm, rollout))}

    def without(self, targets: Collection[Target]) -> "Estate":
        return replace(
            self,
            targets=[each for each in self.targets if each not in targets],
            others=[*self.others, *(each for target in targets for each in target.resources)],
        )


@dataclass(frozen=True)
class MakeIdentity:
    id: str
    scope: str
    location: str


@dataclass(frozen=True, kw_only=True)
class Publish:
    id: str
    scope: str
    config: AgentConfig
    contents: Contents
    drop_in: str
    regions: Collection[str]


@dataclass(frozen=True)
class Edit:
    resource: Compute
    goal: Goal
    changes: Collection[str]
    # The set's VMs that are then brought up to its model.
    instances: Collection[Vm] = ()


@dataclass(frozen=True)
class Undo:
    """The way back for one resource. An agent needs its identity to retire, so that goes last."""

    first: Goal = field(default_factory=Goal)
    last: Goal = field(default_factory=Goal)


@dataclass
class Work:
    """For one target. Each list is done in turn."""

    target: Target
    # Targets with one scope are peers: they are changed together, or not at all.
    scope: str
    # Why it cannot be done.
    refusals: list[str] = field(default_factory=list)
    # What each resource should have, whether or not it needs an edit.
    goals: dict[Compute, Goal] = field(default_factory=dict)
    configs: dict[Compute, AgentConfig] = field(default_factory=dict)
    # How each resource's config changes, in words.
    config_changes: dict[Compute, list[str]] = field(default_factory=dict)
    # For when the first VM fails. A resource with nothing better to go back to has none.
    undo: dict[Compute, Undo] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    # The VMs whose agents must then report, or retire.
    awaited: list[Vm] = field(default_factory=list)
    # Those of them to which an earlier run gave all that they need.
    ahead: list[Vm] = field(default_factory=list)
    # Made only after the agents have retired, since an agent needs its identity to retire.
    detachments: list[Edit] = field(default_factory=list)
    # After the deletions, so that a second run still knows what belonged to this target.
    last_edits: list[Edit] = field(default_factory=list)
    # By the reason.
    left: dict[str, list[Vm]] = field(default_factory=lambda: defaultdict(list))
    # An earlier run left the set in Manual.
    is_half_way: bool = False

    @property
    def all_edits(self) -> list[Edit]:
        return [*self.edits, *self.detachments, *self.last_edits]

    @property
    def changes_set(self) -> bool:
        owner = self.target.scale_set
        return self.is_half_way or any(each.resource is owner for each in self.all_edits)

    @property
    def needs_manual(self) -> bool:
        return self.changes_set and (self.target.upgrades_itself or self.is_half_way)


@dataclass(frozen=True)
class Note:
    """What Forewarn cannot do, or the operator should know."""

    text: str
    commands: tuple[str, ...] = ()


@dataclass
class Plan:
    identities: list[MakeIdentity] = field(default_factory=list)
    versions: list[Publish] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    # Each with the scopes that have it now, whose work must succeed before it is deleted.
    unused_versions: dict[str, set[str]] = field(default_factory=dict)
    unused_identities: dict[str, set[str]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    refused: dict[Target, list[str]] = field(default_factory=dict)

    @property
    def changes_anything(self) -> bool:
        made = self.identities or self.versions
        unused = self.unused_versions or self.unused_identities
        return bool(made or unused or any(w.all_edits or w.is_half_way for w in self.work))

    @property
    def peers(self) -> list[list[Work]]:
        scopes = defaultdict(list)
        for work in self.work:
            scopes[work.scope].append(work)
        return list(scopes.values())


def edits_for(
    estate: Estate, target: Target, goals: Mapping[Compute, Goal], *, resumes: bool = True
) -> list[Edit]:
    """With `resumes`, instances that an earlier run left behind make an edit by themselves."""
    left, edits = estate.left_alone(target), []
    for resource, goal in goals.items():
        patch, instances = patch_for(resource, goal), []
        if target.takes_model and resource is target.owner and resumes:
            changing = "properties" in patch.body
            instances = [vm for vm in target.vms if vm not in left and (changing or vm.behind)]
        if resource not in left and (patch.changes or instances):
            edits.append(Edit(resource, goal, patch.changes, instances))
    return edits


def safe_plan(estate: Estate, make: Callable[[Estate], Plan]) -> Plan:
    """Without the targets that are refused, or their peers. Raises Failure if that leaves none."""
    plan, refused = make(estate), {}
    for peers in plan.peers:
        found = {w.target: list(dict.fromkeys([*w.refusals, *_unsafe(estate, w)])) for w in peers}
        if culprits := [target.name for target, reasons in found.items() if reasons]:
            for target, reasons in found.items():
                refused[target] = reasons or [
                    f"{target.name} must be changed together with {culprits[0]}, which was refused."
                ]
    if len(refused) == len(estate.targets):
        distinct = dict.fromkeys(why for each in refused.values() for why in each)
        raise Failure("\n".join([*distinct, "Nothing was changed."]))
    return replace(make(estate.without(refused)), refused=refused) if refused else plan


def _unsafe(estate: Estate, work: Work) -> Iterator[str]:
    target, gallery = work.target, f"{estate.stock.gallery}/".lower()
    for each in target.resources:
        if each.version and not each.version.lower().startswith(gallery):
            yield (
                f"{target.name} has an agent from another gallery, {each.version}. Unenroll it "
                "with that gallery's context, or remove that application yourself."
            )
    if work.changes_set:
        yield from why_not_change(target, estate.rollout(target))
    if work.edits and (reason := why_busy(target.vms, estate.members, estate.groups)):
        yield reason
