"""What a plan is made from, and what it holds."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

from forewarn_cli.estate.edits import Goal, patch_for
from forewarn_cli.estate.package import Contents
from forewarn_cli.estate.resources import IDENTITY_PREFIX, Document, Resource, Target, at
from forewarn_cli.estate.safety import Rollout, up_to_date, why_left_alone, why_not_write
from forewarn_cli.failures import Failure
from forewarn_contract.answers import MemberView

SCOPE_TAG: Final = "forewarn-scope"


def digest_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def scope_of(target: Target, group: str = "") -> str:
    """Those who share an identity and a version: a scale set, or else a group."""
    return target.owner.id.key if target.owner.is_scale_set else group or target.group


@dataclass(frozen=True, kw_only=True)
class Stock:
    """What earlier runs have left in the deployment's resource group."""

    gallery: str
    # An identity's id, less its name.
    identity_folder: str
    versions: Mapping[str, Document] = field(default_factory=dict)
    # By the identity's id in lower case.
    client_ids: Mapping[str, str] = field(default_factory=dict)
    # By the key of a Uniform set.
    rollouts: Mapping[str, Rollout] = field(default_factory=dict)

    def identity_for(self, scope: str) -> str:
        name = "".join(c if c.isascii() and c.isalnum() else "-" for c in scope.split("/")[-1])
        return f"{self.identity_folder}/{IDENTITY_PREFIX}{name[:60]}-{digest_of(scope)[:8]}"

    def versions_for(self, scope: str) -> list[str]:
        wanted = digest_of(scope)
        return [id for id, each in self.versions.items() if at(each, "tags", SCOPE_TAG) == wanted]


@dataclass(frozen=True, kw_only=True)
class Estate:
    targets: Collection[Target]
    stock: Stock
    # By lower-case `vm_id`.
    members: Mapping[str, MemberView]
    # The ports on which something that sends it traffic probes a VM, by lower-case `vm_id`.
    probed: Mapping[str, Collection[int]]
    # The subscription's other VMs and sets, which may share a version or an identity with these.
    others: Collection[Resource] = ()

    def live_agent(self, vm: Resource) -> MemberView | None:
        member = self.members.get(vm.vm_id)
        return member if member and not member.silent else None

    def probed_agent_port(self, vm: Resource) -> int | None:
        # One that is silent may only have lost its route out, and still answer the probe.
        member = self.members.get(vm.vm_id)
        port = member.agent.traffic.probe_port if member and member.agent.traffic else None
        return port if port in self.probed.get(vm.vm_id, ()) else None

    @cached_property
    def failed_versions(self) -> set[str]:
        """In lower case: those that failed on a VM, or that Azure failed to run there."""
        failed = set()
        for target in self.targets:
            left = self.left_alone(target)
            for vm in target.vms:
                version = target.holder_of(vm).version
                never_ran = vm.last_failure and not vm.has_run(version)
                if (never_ran or (vm.installed and vm.installed.failure)) and vm not in left:
                    failed.add(version.lower())
        return failed

    def left_alone(self, target: Target) -> dict[Resource, str]:
        rollout = up_to_date(target, self.stock.rollouts.get(target.owner.id.key, Rollout()))
        return {vm: why for vm in target.vms if (why := why_left_alone(target, vm, rollout))}


@dataclass(frozen=True)
class MakeIdentity:
    id: str
    location: str


@dataclass(frozen=True)
class Publish:
    id: str
    scope: str
    contents: Contents
    drop_in: str
    regions: Collection[str]


@dataclass(frozen=True)
class Edit:
    resource: Resource
    goal: Goal
    changes: Collection[str]
    # A Uniform set's instances that are then brought up to its model.
    instances: Collection[Resource] = ()


@dataclass
class Work:
    """For one target. Each list is done in turn."""

    target: Target
    # What each resource should have, whether or not it needs an edit.
    goals: dict[Resource, Goal] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    # Those whose agents must then report, or retire.
    awaited: list[Resource] = field(default_factory=list)
    # Those of them to which an earlier run gave all that they need.
    ahead: list[Resource] = field(default_factory=list)
    # When the agents have retired, which takes the identity.
    detachments: list[Edit] = field(default_factory=list)
    # After the deletions, so that a second run still knows whose they were.
    last_edits: list[Edit] = field(default_factory=list)
    # By the reason.
    left: dict[str, list[Resource]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class Plan:
    identities: list[MakeIdentity] = field(default_factory=list)
    versions: list[Publish] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    unused_versions: list[str] = field(default_factory=list)
    unused_identities: list[str] = field(default_factory=list)
    # What Forewarn cannot do, or the operator should know.
    notes: list[str] = field(default_factory=list)

    @property
    def edits(self) -> list[Edit]:
        return [e for w in self.work for e in (*w.edits, *w.detachments, *w.last_edits)]

    @property
    def changes_anything(self) -> bool:
        unused = self.unused_versions or self.unused_identities
        return bool(self.identities or self.versions or self.edits or unused)


def edits_for(
    estate: Estate, target: Target, goals: Mapping[Resource, Goal], *, resumes: bool = True
) -> list[Edit]:
    """With `resumes`, instances that an earlier run left behind make an edit by themselves."""
    left, edits = estate.left_alone(target), []
    for resource, goal in goals.items():
        patch, instances = patch_for(resource, goal), []
        if target.uniform and resumes:
            changing = "properties" in patch.body
            instances = [vm for vm in target.vms if vm not in left and (changing or vm.behind)]
        if resource not in left and (patch.changes or instances):
            edits.append(Edit(resource, goal, patch.changes, instances))
    return edits


def refuse_unless_safe(estate: Estate, plan: Plan, reasons: Iterable[str]) -> None:
    unsafe = (why_not_write(each.resource) for each in plan.edits)
    foreign = (
        f"{target.name} has an agent from another gallery, {each.version}. Unenroll it with that "
        "gallery's context, or remove that application yourself."
        for target in estate.targets
        for each in target.resources
        if each.version and not each.version.lower().startswith(f"{estate.stock.gallery}/".lower())
    )
    if found := list(dict.fromkeys(filter(None, [*reasons, *foreign, *unsafe]))):
        raise Failure("\n".join([*found, "Nothing was changed."]))
