"""The plan that enrols. Pure."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Final

from forewarn_cli.estate.config import AgentConfig
from forewarn_cli.estate.edits import GROUP, OS_IMAGE, TERMINATE, Goal, added, has_notice
from forewarn_cli.estate.package import Contents
from forewarn_cli.estate.plan import (
    Estate,
    MakeIdentity,
    Plan,
    Publish,
    Work,
    digest_of,
    edits_for,
    refuse_unless_safe,
    scope_of,
)
from forewarn_cli.estate.resources import APPLICATIONS, RECORD_TAG, Resource, Target, at, last_part
from forewarn_contract.wording import listed
from forewarn_protocol.sync import GROUP_TAG

# Azure's limits.
TERMINATE_MINUTES: Final = (5, 15)
OS_IMAGE_MINUTES: Final = 15
MAX_APPLICATIONS: Final = 25
_NO_OS_IMAGE_NOTICE: Final = re.compile(r"standard_[ghmn]", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Wish:
    config: AgentConfig
    # By OS.
    contents: Mapping[str, Contents]
    group: str = ""
    # Make the identity and the version, for another tool to put on the target.
    publish_only: bool = False


def plan_joining(estate: Estate, wish: Wish) -> Plan:
    """Raises Failure if it is not safe. Plan again once its identities have their client ids."""
    plan = Plan()
    for target in estate.targets:
        work = Work(target)
        for resource in target.resources:
            goal = _goal(estate, wish, target, resource, plan) if resource.profile else Goal()
            is_owner = resource is target.owner
            work.goals[resource] = replace(goal, group=wish.group) if is_owner else goal
        if not wish.publish_only:
            work.edits = edits_for(estate, target, work.goals)
            _sort_vms(estate, work)
        plan.work.append(work)
    if not wish.publish_only:
        plan.unused_versions = _replaced_versions(estate, wish, plan)
    refusals = (why for target in estate.targets for why in _refusals(estate, wish, target))
    refuse_unless_safe(estate, plan, refusals)
    plan.notes = list(dict.fromkeys(_notes(wish, plan)))
    return plan


def version_for(work: Work, vm: Resource) -> str:
    return work.goals[work.target.holder_of(vm)].version or ""


def _goal(estate: Estate, wish: Wish, target: Target, resource: Resource, plan: Plan) -> Goal:
    scope = scope_of(target, wish.group)
    identity = resource.our_identity or _sole_identity(resource) or estate.stock.identity_for(scope)
    client_id = at(resource.identities, identity, "clientId")
    client_id = client_id or estate.stock.client_ids.get(identity.lower(), "")
    if not client_id and identity not in (each.id for each in plan.identities):
        plan.identities.append(MakeIdentity(identity, resource.location))
    contents, drop_in = wish.contents[resource.os], wish.config.drop_in(client_id)
    digest = digest_of(contents.digest, drop_in, scope, resource.location)
    version = _version(estate, resource.os, digest)
    state = at(estate.stock.versions.get(version), "properties", "provisioningState")
    if state != "Succeeded" and version not in (each.id for each in plan.versions):
        plan.versions.append(Publish(version, scope, contents, drop_in, [resource.location]))
    return Goal(version=version, identity=identity, notices=_notices(wish, target, resource))


def _sole_identity(resource: Resource) -> str:
    """With a second one attached, IMDS would refuse each token request that names neither."""
    is_sole = len(resource.identities) == 1 and not resource.has_system_identity
    return next(iter(resource.identities)) if is_sole else ""


def _version(estate: Estate, os: str, digest: str) -> str:
    """Named for its contents. The last number counts tries: Azure runs a version only once."""
    stem = f"{int(digest[:7], 16)}.{int(digest[7:14], 16)}."
    made = {
        int(last_part(each).removeprefix(stem)): each
        for each in estate.stock.versions
        if last_part(each).startswith(stem)
    }
    number = max(made, default=0)
    if made and made[number].lower() not in estate.failed_versions:
        return made[number]
    return f"{estate.stock.gallery}/applications/{APPLICATIONS[os]}/versions/{stem}{number + 1}"


def _notices(wish: Wish, target: Target, resource: Resource) -> dict[str, int]:
    model = target.owner
    if not (model.is_scale_set and model.profile):
        return {}
    notices = {}
    if resource.profile.get("priority") not in ("Spot", "Low"):
        lead_s = wish.config.value("drain_lead_s")
        needed = math.ceil(lead_s / 60) if isinstance(lead_s, int | float) else 0
        notices[TERMINATE] = min(max(needed, TERMINATE_MINUTES[0]), TERMINATE_MINUTES[1])
    mixed = (each["name"] for each in resource.setting("skuProfile", "vmSizes") or ())
    if not any(map(_NO_OS_IMAGE_NOTICE.match, (resource.size, *mixed))):
        notices[OS_IMAGE] = OS_IMAGE_MINUTES
    # A Flexible set's VM may not show a notice that it has from its set, so the set decides.
    return {n: m for n, m in notices.items() if n in added(model) or not has_notice(model, n)}


def _sort_vms(estate: Estate, work: Work) -> None:
    left = estate.left_alone(work.target)
    changing = {edit.resource for edit in work.edits if edit.changes}
    for vm in work.target.vms:
        wanted = version_for(work, vm)
        holder = work.target.holder_of(vm)
        has_it = holder.version.lower() == wanted.lower() and not (vm.behind or vm.last_failure)
        if vm in left and not (has_it or vm.has_run(wanted)):
            work.left[left[vm]].append(vm)
        elif vm.running:
            work.awaited.append(vm)
            if has_it and holder not in changing:
                work.ahead.append(vm)


def _replaced_versions(estate: Estate, wish: Wish, plan: Plan) -> list[str]:
    """Azure cannot reimage a VM whose version is gone, so one that any VM may name is kept."""
    used = {each.version.lower() for each in estate.others}
    candidates = set()
    for work in plan.work:
        scopes = {scope_of(work.target), scope_of(work.target, wish.group)}
        held = {each for scope in scopes for each in estate.stock.versions_for(scope)}
        used |= {(goal.version or "").lower() for goal in work.goals.values()}
        if work.left:
            used |= {each.lower() for each in held}
        candidates |= held
    return sorted(each for each in candidates if each.lower() not in used)


def _refusals(estate: Estate, wish: Wish, target: Target) -> Iterator[str]:
    tagged = target.owner.tag(GROUP_TAG)
    if wish.group and tagged and target.group != wish.group and GROUP not in added(target.owner):
        yield f"{target.name} is tagged {GROUP_TAG}={tagged}. Change the tag, or leave out --group."
    for resource in target.resources:
        if not resource.version and len(resource.applications) >= MAX_APPLICATIONS:
            yield f"{resource.name} has {MAX_APPLICATIONS} applications, and Azure allows no more."
    enrolled = any(each.version or each.tag(RECORD_TAG) for each in target.resources)
    if not enrolled and (baked := [vm.name for vm in target.vms if estate.live_agent(vm)]):
        yield (
            f"An agent that enroll did not install already runs on {listed(baked)}. "
            "Upgrade it as you installed it, or uninstall it first."
        )
    for port in {estate.probed_agent_port(vm) for vm in target.vms} - {None}:
        if port != wish.config.probe_port:
            yield (
                f"The agents of {target.name} answer a traffic probe on port {port}, and this "
                "config would not, so all traffic would stop. Give the --driver or --config that "
                "they have, or point the probe elsewhere first."
            )


def _notes(wish: Wish, plan: Plan) -> Iterator[str]:
    config = wish.config
    yield (
        f"Each VM needs Python 3.10 or later, and a route out to {config.control_url}. A Flexible "
        "set, a private subnet and a Standard load balancer give no route by default."
    )
    if config.observe or config.value("observe"):
        yield "An observing agent approves nothing, so each restart will wait its full notice."
    else:
        if config.probe_port or config.value("traffic"):
            page = f"/healthz on port {config.probe_port}"
            yield (
                "A load balancer learns of a drain only from its probe. Once the agents report, "
                f"point that at {page if config.probe_port else 'a page that reads flag_file'}. "
                "`forewarn doctor` checks it."
            )
        yield "From now on, a restart that you ask Azure for waits until Forewarn approves it."
    for work in plan.work:
        owner = work.target.owner
        if owner.approves_own_restarts:
            yield f"{owner.name} has Azure approve your restarts at once, so none is drained for."
        if not owner.profile:
            yield f"Azure has no model for the VMs of {owner.name}. Enroll again when you add one."
        if wish.group not in ("", work.target.group) and any(r.version for r in work.goals):
            yield "An agent that already reports takes up to 15 minutes to move to its new group."
        if owner.id.is_vm and not (wish.group or owner.tag(GROUP_TAG)):
            yield "A lone VM is a group of one, and waits for no other. --group makes peers."
        for resource in work.goals:
            if (sole := _sole_identity(resource)) and not resource.our_identity:
                yield (
                    f"The agent will use the identity {last_part(sole)}. Attaching a second "
                    "would break each token request on the VM that names no identity."
                )
