"""The plan that unenrols. Pure."""

from collections import defaultdict
from collections.abc import Iterator

from forewarn_cli.estate.edits import Goal
from forewarn_cli.estate.plan import Estate, Note, Plan, Work, edits_for, scope_of
from forewarn_cli.subscription.resources import Compute, Target
from forewarn_contract.wording import listed
from forewarn_protocol.sync import Phase


def plan_leaving(estate: Estate) -> Plan:
    plan = Plan(work=[_work(estate, target) for target in estate.targets])
    staying = [*estate.others, *(r for w in plan.work if w.left for r in w.target.resources)]
    used = {i.lower() for each in staying for i in (each.version, *each.identities)}
    versions, identities = defaultdict(set), defaultdict(set)
    for work in plan.work:
        work.refusals += _refusals(estate, work)
        if not work.left:
            for version in estate.stock.versions_for(work.scope):
                versions[version].add(work.scope)
            held = (each.our_identity for each in work.target.resources)
            for identity in (*held, estate.stock.identity_for(work.scope)):
                identities[identity.lower()].add(work.scope)
    plan.unused_versions = {v: versions[v] for v in sorted(versions) if v.lower() not in used}
    ours = (identities.keys() & estate.stock.client_ids.keys()) - used
    plan.unused_identities = {each: identities[each] for each in sorted(ours)}
    if any(work.edits for work in plan.work):
        plan.notes = [
            Note(
                "Azure keeps sending events for up to 24 hours, and no agent will approve them, "
                "so each restart waits until it is due."
            )
        ]
    return plan


def _work(estate: Estate, target: Target) -> Work:
    is_half_way = bool(target.scale_set and target.scale_set.is_paused)
    work = Work(target, scope_of(target), is_half_way=is_half_way)
    ours = [each for each in target.resources if each.is_enrolled]
    if not ours:
        return work

    def goals(goal: Goal) -> dict[Compute, Goal]:
        return dict.fromkeys(ours, goal)

    work.edits = edits_for(estate, target, goals(Goal(version="", notices={})))
    left = estate.left_alone(target)
    for vm in target.vms:
        if target.uniform:
            # A stopped VM does not report what is installed on it.
            may_have = vm.installed or estate.live_agent(vm) or not vm.running
            has_agent = bool(may_have and (target.owner.version or vm.behind))
        else:
            has_agent = vm in ours
        if vm in left and has_agent:
            work.left[left[vm]].append(vm)
        elif vm.vm_id in estate.members and (target.uniform or vm in ours):
            work.awaited.append(vm)
    if not work.left:
        work.detachments = edits_for(estate, target, goals(Goal(identity="")), resumes=False)
        work.last_edits = edits_for(estate, target, goals(Goal(enrolled=False)), resumes=False)
    return work


def _refusals(estate: Estate, work: Work) -> Iterator[str]:
    agents = {vm.name: agent for vm in work.awaited if (agent := estate.live_agent(vm))}
    if busy := [name for name, agent in agents.items() if agent.phase != Phase.SERVING]:
        yield (
            f"Without its agent, nothing would bring {listed(busy)} back into service. "
            "Wait until `forewarn status` shows that every VM is serving."
        )
    for port in estate.probed_agent_ports(work.target, work.awaited):
        yield (
            f"The agents of {work.target.name} answer a traffic probe on port {port}, so all "
            "traffic would stop without them. Point the probe elsewhere first."
        )
