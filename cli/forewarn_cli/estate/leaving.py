"""The plan that unenrols. Pure."""

from collections.abc import Iterator

from forewarn_cli.estate.edits import Goal
from forewarn_cli.estate.plan import Estate, Plan, Work, edits_for, refuse_unless_safe, scope_of
from forewarn_cli.estate.resources import RECORD_TAG, Resource, Target
from forewarn_contract.wording import listed
from forewarn_protocol.sync import Phase


def plan_leaving(estate: Estate) -> Plan:
    """Raises Failure if it is not safe."""
    plan = Plan(work=[_work(estate, target) for target in estate.targets])
    staying = [*estate.others, *(r for w in plan.work if w.left for r in w.target.resources)]
    used = {i.lower() for each in staying for i in (each.version, *each.identities)}
    versions, identities = set(), set()
    for work in plan.work:
        if not work.left:
            scope = scope_of(work.target)
            versions |= set(estate.stock.versions_for(scope))
            identities |= {each.our_identity.lower() for each in work.target.resources}
            identities.add(estate.stock.identity_for(scope).lower())
    plan.unused_versions = sorted(each for each in versions if each.lower() not in used)
    plan.unused_identities = sorted((identities & set(estate.stock.client_ids)) - used)
    refuse_unless_safe(estate, plan, (why for w in plan.work for why in _refusals(estate, w)))
    if plan.edits:
        plan.notes = [
            "Azure keeps sending events for up to 24 hours, so each restart waits its full notice."
        ]
    return plan


def _work(estate: Estate, target: Target) -> Work:
    work = Work(target)
    ours = [each for each in target.resources if _is_enrolled(each)]
    if not ours:
        return work

    def goals(goal: Goal) -> dict[Resource, Goal]:
        return dict.fromkeys(ours, goal)

    work.edits = edits_for(estate, target, goals(Goal(version="", notices={})))
    left = estate.left_alone(target)
    for vm in target.vms:
        if target.uniform:
            # One that is stopped does not say what it has.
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


def _is_enrolled(resource: Resource) -> bool:
    return bool(resource.version or resource.our_identity or resource.tag(RECORD_TAG))


def _refusals(estate: Estate, work: Work) -> Iterator[str]:
    agents = {vm.name: agent for vm in work.awaited if (agent := estate.live_agent(vm))}
    if busy := [name for name, agent in agents.items() if agent.phase != Phase.SERVING]:
        yield (
            f"Without its agent, nothing would bring {listed(busy)} back into service. "
            "Wait until `forewarn status` shows that it serves."
        )
    for port in {estate.probed_agent_port(vm) for vm in work.awaited} - {None}:
        yield (
            f"The agents of {work.target.name} answer a traffic probe on port {port}, so all "
            "traffic would stop without them. Point the probe elsewhere first."
        )
