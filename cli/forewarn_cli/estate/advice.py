"""What an enrolment's plan tells the operator to know, or to see to. Pure."""

from collections import Counter
from collections.abc import Iterator

from forewarn_cli.estate.config import WEB, AgentConfig
from forewarn_cli.estate.keeping import replaced_routes, sets_web_key
from forewarn_cli.estate.plan import Estate, Note, Plan, Work
from forewarn_cli.scaleset.repointing import AGENT_PATH, judges_the_set, repointing
from forewarn_cli.subscription.marks import last_part
from forewarn_cli.subscription.resources import Vm
from forewarn_contract.quorum import QUORUM_DRIVERS
from forewarn_contract.wording import counted, listed
from forewarn_protocol.sync import GROUP_TAG


def notes_on(estate: Estate, plan: Plan, group: str) -> list[Note]:
    ready = [work for work in plan.work if not work.refusals]
    notes = [Note(text) for work in ready for text in _on_target(work, group)]
    notes += map(Note, _on_lone_vms(estate, ready, group))
    answering = {
        vm.vm_id
        for work in ready
        for vm in work.awaited
        if work.configs[work.target.holder_of(vm)].probe_port
    }
    notes += (note for work in ready for note in _on_probes(estate, work, answering))
    return list(dict.fromkeys(notes))


def _on_target(work: Work, group: str) -> Iterator[str]:
    owner = work.target.owner
    for resource, config in work.configs.items():
        if not resource.version:
            yield (
                f"Each VM needs a route out to {config.control_url}. By default a VM has none if "
                "it is in a private subnet, is in a Flexible scale set, or is behind a Standard "
                "load balancer."
            )
        if config.keys.get("observe"):
            yield "An observing agent approves nothing, so each restart will wait until it is due."
        elif not resource.version:
            yield "From now on, a restart that you ask Azure for waits until Forewarn approves it."
        if resource.sole_identity and not resource.our_identity:
            yield (
                f"The agent will use the identity {last_part(resource.sole_identity)}. Attaching "
                "a second identity would break each token request on the VM that names no identity."
            )
    if owner.approves_reboots:
        yield (
            f"{owner.name} is set to have Azure approve your restarts at once, so no VM drains "
            "before a restart."
        )
    if not owner.profile:
        yield f"Azure has no model for the VMs of {owner.name}. Enroll again when you add a VM."
    if group not in ("", work.target.group) and any(each.version for each in work.goals):
        yield "An agent that already reports takes up to 15 minutes to change group."
    if work.left and work.target.upgrades_itself:
        yield f"Azure gives the agent to a stopped VM of {work.target.name} by itself."


def _on_lone_vms(estate: Estate, ready: list[Work], group: str) -> Iterator[str]:
    # By `vm_id`, the group that each VM will be in.
    groups = {vm_id: member.group for vm_id, member in estate.members.items()}
    groups |= {vm.vm_id: group or work.target.group for work in ready for vm in work.target.vms}
    sizes = Counter(groups.values())
    clustered, others = [], []
    for work in ready:
        vm = work.target.owner
        if isinstance(vm, Vm) and sizes[groups[vm.vm_id]] == 1:
            if QUORUM_DRIVERS.intersection(work.configs[vm].all_drivers):
                clustered.append(vm.name)
            elif not (group or vm.tag(GROUP_TAG)):
                others.append(vm.name)
    if clustered:
        yield (
            f"{listed(clustered)} would be alone in its group. If its cluster has other members, "
            "Forewarn cannot know which of them are going down, so it will approve no restart. "
            f"Give all the cluster's VMs the same {GROUP_TAG} tag: enroll them together, with "
            "--group NAME."
        )
    if others:
        yield (
            "A lone VM is a group of one, and waits for no other VM. To make VMs share a budget, "
            "give --group."
        )


def _on_probes(estate: Estate, work: Work, answering: set[str]) -> Iterator[Note]:
    target, inventory = work.target, estate.inventory
    configs = [each for each in work.configs.values() if each.probe_port or each.theirs("traffic")]
    if not configs or configs[0].keys.get("observe"):
        return
    config = configs[0]
    routes = list({r.key: r for vm in target.vms for r in inventory.routes(vm)}.values())
    if not (replaced := replaced_routes(config, routes)):
        yield from map(Note, _on_unknown_probes(work, config, is_routed=bool(routes)))
        return
    if WEB not in config.all_drivers or config.theirs("hooks.health"):
        yield Note(
            f"The agents of {target.name} will judge health by your `health` hook or driver. "
            "Make sure that it fails whenever the load balancer's present probe would."
        )
    text = (
        f"A load balancer learns of a drain only from its probe. Once {target.name} is enrolled, "
        f"and no firewall on its VMs blocks port {config.probe_port}, point the load balancer's "
        f"rules at {AGENT_PATH} on port {config.probe_port}."
    )
    if any(judges_the_set(each, target) for each in replaced):
        text += (
            " Do not edit the present probe: the set's automatic repairs and upgrades go by it, "
            "and would take a drained VM for a broken one. These commands add a separate probe, "
            "and an idle rule that keeps the present probe running."
        )
    if others := max(inventory.others_behind(each, answering) for each in replaced):
        text += (
            f" First enroll the {counted(others, 'other VM')} behind those rules, which would "
            "fail the new probe."
        )
    yield Note(text, tuple(repointing(replaced, config.probe_port, target)))


def _on_unknown_probes(work: Work, config: AgentConfig, *, is_routed: bool) -> Iterator[str]:
    if config.theirs("traffic.flag_file") or not is_routed:
        page = f"{AGENT_PATH} on port {config.probe_port}"
        yield (
            "A load balancer learns of a drain only from its probe. Once the agents report, "
            f"point the probe at {page if config.probe_port else 'a page that reads flag_file'}. "
            "`forewarn doctor` checks it."
        )
    is_chosen = config.probes or config.theirs("hooks.health") or sets_web_key(config, "probes")
    if WEB in config.all_drivers and not (is_chosen or config.theirs("traffic.flag_file")):
        yield (
            f"Azure shows no probe of {work.target.name} to copy, so its agents count any HTTP "
            "status below 500 as healthy. For a stricter check, set the web driver's `probes`."
        )
