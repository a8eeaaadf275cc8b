"""The plan that enrols. It reads nothing from Azure."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Final

from forewarn_cli.estate.advice import notes_on
from forewarn_cli.estate.config import WEB, AgentConfig
from forewarn_cli.estate.edits import GROUP, OS_IMAGE, TERMINATE, Goal, added, notice_of
from forewarn_cli.estate.keeping import (
    Asked,
    changes_between,
    sets_web_key,
    takes_over_probe,
    with_probes,
)
from forewarn_cli.estate.package import Contents, File
from forewarn_cli.estate.plan import (
    AFTER_REBOOT,
    Estate,
    MakeIdentity,
    Plan,
    Publish,
    Undo,
    Work,
    digest_of,
    edits_for,
    scope_of,
)
from forewarn_cli.failures import UsageError
from forewarn_cli.subscription.balancers import Route
from forewarn_cli.subscription.marks import APPLICATIONS, last_part
from forewarn_cli.subscription.resources import (
    Compute,
    Profile,
    ScaleSet,
    Target,
    Vm,
    offers_os_image_notice,
    within,
)
from forewarn_contract.wording import listed
from forewarn_protocol.sync import GROUP_TAG

# Azure's limits.
TERMINATE_MINUTES: Final = (5, 15)
OS_IMAGE_MINUTES: Final = 15
MAX_APPLICATIONS: Final = 25


@dataclass(frozen=True, kw_only=True)
class Wish:
    asked: Asked
    # What each version that the targets name was published with, by its id in lower case.
    held: dict[str, AgentConfig]
    group: str = ""
    # Make the identity and the version, for another tool to put on the target.
    publish_only: bool = False
    _checked: set[tuple[object, ...]] = field(default_factory=set)
    _gathered: dict[tuple[str, frozenset[tuple[str, File]]], Contents] = field(default_factory=dict)

    def contents(self, os: str, config: AgentConfig) -> Contents:
        """Many resources share a config, and checking and gathering it are slow."""
        key = os, frozenset(config.files.items())
        if (whole := (*key, config.drop_in(""))) not in self._checked:
            config.check(os)
            self._checked.add(whole)
        if key not in self._gathered:
            self._gathered[key] = Contents.gather(os, config.files)
        return self._gathered[key]


def plan_joining(estate: Estate, wish: Wish) -> Plan:
    """Plan again once its identities have their client ids."""
    plan = Plan()
    for target in estate.targets:
        work = Work(target, scope_of(target, wish.group))
        plan.work.append(work)
        _choose_configs(estate, wish, work)
        if work.refusals:
            continue
        for resource in target.resources:
            goal = Goal()
            if profile := resource.profile:
                goal = _goal(estate, wish, work, resource, profile, plan)
            if resource is target.owner:
                goal = replace(goal, group=wish.group or None)
            work.goals[resource] = goal
            if undo := _undo(estate, work, resource):
                work.undo[resource] = undo
        if not wish.publish_only:
            work.is_half_way = bool(target.scale_set and target.scale_set.is_paused)
            work.edits = edits_for(estate, target, work.goals)
            _sort_vms(estate, work)
        work.refusals += _refusals(estate, wish, work)
    if not wish.publish_only:
        plan.unused_versions = _replaced_versions(estate, plan)
    plan.notes = notes_on(estate, plan, wish.group)
    return plan


def version_for(work: Work, vm: Compute) -> str:
    return work.goals[work.target.holder_of(vm)].version or ""


def _choose_configs(estate: Estate, wish: Wish, work: Work) -> None:
    target, asked = work.target, wish.asked
    of_target = _routes(estate, target, target.owner)
    for resource in target.resources:
        if not resource.profile:
            continue
        own = wish.held.get(resource.version.lower())
        held = own or _peers_config(wish, target, resource)
        if not (held or asked.says_how_to_drain or asked.observe):
            work.refusals.append(
                f"{target.name} has no config to keep. Say how to drain, with --driver or "
                "--config, or give --observe."
            )
            return
        # A scale set's VMs all get the set's config.
        routes = of_target if target.scale_set else _routes(estate, target, resource)
        config = with_probes(asked.over(held or AgentConfig()), routes).for_os(resource.profile.os)
        try:
            wish.contents(resource.profile.os, config)
        except UsageError as error:
            if asked.says_how_to_drain:
                raise
            work.refusals.append(
                f"{target.name} needs a new --config. In its present config, {error}"
            )
            return
        work.configs[resource] = config
        start = AgentConfig(control_url=config.control_url, audience=config.audience)
        work.config_changes[resource] = list(changes_between(own or start, config))
        work.refusals += filter(
            None, [config.why_not_publish(), _leniency(estate, work, config, routes)]
        )


def _routes(estate: Estate, target: Target, resource: Compute) -> list[Route]:
    vms = [resource] if isinstance(resource, Vm) else target.vms
    return list({each.key: each for vm in vms for each in estate.inventory.routes(vm)}.values())


def _peers_config(wish: Wish, target: Target, resource: Compute) -> AgentConfig | None:
    """A VM that is new to an enrolled set gets the set's config, or the one its peers agree on."""
    if of_set := wish.held.get(target.owner.version.lower()):
        return of_set
    os = resource.profile and resource.profile.os
    peers = (vm.version.lower() for vm in target.vms if vm.profile.os == os)
    configs = [wish.held[each] for each in peers if each in wish.held]
    return configs[0] if configs and all(each == configs[0] for each in configs) else None


def _leniency(estate: Estate, work: Work, config: AgentConfig, routes: list[Route]) -> str:
    """Why the agent's probe would pass a broken application that the present probe fails."""
    name = work.target.name
    if config.theirs("hooks.health") or not takes_over_probe(config, routes):
        return ""
    if not config.all_drivers and any(each.probe for each in routes):
        return (
            f"This config has no `health` hook, so the agents of {name} would tell the load "
            "balancer that a broken application is healthy. Add the hook, or give --driver web."
        )
    is_known = config.probes or sets_web_key(config, "probes")
    if WEB in config.all_drivers and estate.inventory.unread and not is_known:
        return (
            f"You may not read this subscription's {listed(estate.inventory.unread)}, so the "
            f"health check of {name} cannot be copied. Ask for the Reader role on the "
            "subscription, or set the web driver's `probes` in --config."
        )
    return ""


def _goal(
    estate: Estate, wish: Wish, work: Work, resource: Compute, profile: Profile, plan: Plan
) -> Goal:
    scope, config = work.scope, work.configs[resource]
    identity = resource.our_identity or resource.sole_identity or estate.stock.identity_for(scope)
    client_id = within(resource.identities, identity, "clientId")
    client_id = client_id or estate.stock.client_ids.get(identity.lower(), "")
    if not client_id and identity not in (each.id for each in plan.identities):
        plan.identities.append(MakeIdentity(identity, scope, resource.location))
    contents, drop_in = wish.contents(profile.os, config), config.drop_in(client_id)
    # A version's settings can never be changed, so they are part of its name.
    digest = digest_of(contents.digest, drop_in, scope, resource.location, *AFTER_REBOOT.values())
    version = _version(estate, profile.os, digest)
    state = within(estate.stock.versions.get(version), "properties", "provisioningState")
    if state != "Succeeded" and version not in (each.id for each in plan.versions):
        plan.versions.append(
            Publish(
                id=version,
                scope=scope,
                config=config,
                contents=contents,
                drop_in=drop_in,
                regions=[resource.location],
            )
        )
    return Goal(version=version, identity=identity, notices=_notices(config, work.target, profile))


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


def _notices(config: AgentConfig, target: Target, profile: Profile) -> dict[str, int]:
    scale_set = target.scale_set
    if not (scale_set and (model := scale_set.profile)):
        return {}
    notices = {}
    if not profile.spot:
        lead_s = config.keys.get("drain_lead_s")
        needed = math.ceil(lead_s / 60) if isinstance(lead_s, int | float) else 0
        notices[TERMINATE] = min(max(needed, TERMINATE_MINUTES[0]), TERMINATE_MINUTES[1])
    if offers_os_image_notice([*scale_set.sizes, *(vm.size or "" for vm in target.vms)]):
        notices[OS_IMAGE] = OS_IMAGE_MINUTES
    # A Flexible set's VM may not show a notice that it has from its set, so the set decides.
    ours = added(scale_set)
    return {n: m for n, m in notices.items() if n in ours or not notice_of(model, n).enable}


def _undo(estate: Estate, work: Work, resource: Compute) -> Undo | None:
    goal = work.goals[resource]
    group = resource.tag(GROUP_TAG).strip().lower() if goal.group else None
    if not goal.version:
        return Undo(Goal(group=group)) if resource.is_enrolled else Undo(last=Goal(enrolled=False))
    version = _last_good(estate, work, resource, goal.version)
    if not version:
        return Undo(Goal(version="", notices={}), Goal(identity="", enrolled=False))
    is_same = version.lower() == goal.version.lower()
    return None if is_same else Undo(Goal(version=version, group=group))


def _last_good(estate: Estate, work: Work, resource: Compute, new: str) -> str:
    """The version to go back to. A run that crashed may have left its own in the set's model."""
    held, vms = resource.version, work.target.vms
    if not held or held.lower() not in (new.lower(), *estate.failed_versions):
        return held
    if isinstance(resource, ScaleSet):
        running = {vm.installed.version for vm in vms if vm.installed and vm.installed.succeeded}
        for each in estate.stock.versions_for(work.scope):
            if last_part(each) in running and each.lower() != new.lower():
                return each
    # An agent that reports may answer a probe, so it is never taken away as a way back.
    return held if any(vm.vm_id in estate.members for vm in vms) else ""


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


def _replaced_versions(estate: Estate, plan: Plan) -> dict[str, set[str]]:
    """Azure cannot reimage a VM whose version is gone, so a version that any may name is kept."""
    used = {each.version.lower() for each in estate.others}
    holders = defaultdict(set)
    for work in plan.work:
        scopes = {scope_of(work.target), work.scope}
        held = {each for scope in scopes for each in estate.stock.versions_for(scope)}
        used |= {(goal.version or "").lower() for goal in work.goals.values()}
        if work.left:
            used |= {each.lower() for each in held}
        for each in held:
            holders[each].add(work.scope)
    return {each: holders[each] for each in sorted(holders) if each.lower() not in used}


def _refusals(estate: Estate, wish: Wish, work: Work) -> Iterator[str]:
    target = work.target
    tagged = target.owner.tag(GROUP_TAG)
    if wish.group and tagged and target.group != wish.group and GROUP not in added(target.owner):
        yield f"{target.name} is tagged {GROUP_TAG}={tagged}. Change the tag, or leave out --group."
    for resource in target.resources:
        if resource.profile and len(resource.profile.their_applications) >= MAX_APPLICATIONS:
            yield f"{resource.name} has {MAX_APPLICATIONS} applications, and Azure allows no more."
    enrolled = any(each.is_enrolled for each in target.resources)
    if not enrolled and (baked := [vm.name for vm in target.vms if estate.live_agent(vm)]):
        yield (
            f"An agent that enroll did not install already runs on {listed(baked)}. "
            "Upgrade it as you installed it, or uninstall it first."
        )
    for vm in target.vms:
        config = work.configs[target.holder_of(vm)]
        for port in estate.probed_agent_ports(target, [vm]) - {config.probe_port}:
            yield (
                f"The agents of {target.name} answer a traffic probe on port {port}, and this "
                "config would not, so all traffic would stop. Keep that probe_port, or point the "
                "probe elsewhere first."
            )
