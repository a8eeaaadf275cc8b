"""Planning and applying versions of the policy."""

import difflib

from forewarn_contract.answers import Applied, GroupPlan, Plan, PolicyValues
from forewarn_contract.policy.document import (
    PROBLEMS_SHOWN,
    Policy,
    PolicyError,
    parse_policy,
)
from forewarn_contract.quorum import unasked_drivers
from forewarn_contract.reasons import Reason, Standing
from forewarn_contract.records import Record
from forewarn_contract.refusals import BadInput, Clash
from forewarn_control.core.guard.limits import with_built_in_limit
from forewarn_control.core.state.rows import GroupState
from forewarn_control.services.idle_rules import idle_rules
from forewarn_control.services.plane import ControlPlane, retrying
from forewarn_control.storage.model import Expect, Put
from forewarn_control.storage.rows.fleet import (
    FLEET,
    POLICY,
    POLICY_KEY,
    PolicyVersion,
    current_policy,
    last_version,
    load_fleet,
    version_key,
)
from forewarn_control.storage.rows.groups import load_groups
from forewarn_protocol.steps import Step


def _checked(text: str) -> Policy:
    try:
        return parse_policy(text)
    except PolicyError as error:
        raise BadInput("bad_policy", str(error)) from None


def _refuse_likely_mistakes(plane: ControlPlane, policy: Policy) -> None:
    """Only here, and never on loading: groups come and go under a stored policy."""
    if refused := [rule for rule in idle_rules(policy, load_groups(plane.store)) if rule.refused]:
        advice = (
            "Nothing was applied. Mend the file, or add --allow-unmatched if the file is right."
        )
        raise BadInput("unmatched_rule", "\n".join([*map(str, refused[:PROBLEMS_SHOWN]), advice]))


def apply_policy(
    plane: ControlPlane,
    text: str,
    base_version: int | None,
    actor: str,
    *,
    allow_unmatched: bool = False,
) -> Applied:
    """Store a new version, provided that `base_version` is still the live one."""
    policy = _checked(text)
    if not allow_unmatched:
        _refuse_likely_mistakes(plane, policy)
    started_from = current_policy(plane.store).version
    base = started_from if base_version is None else base_version

    def attempt() -> Applied:
        fleet = load_fleet(plane.store)
        live = fleet.current
        if live.text == text and POLICY_KEY not in fleet.unreadable:
            return Applied(version=live.version, changed=live.version != started_from)
        if live.version != base:
            message = (
                f"The live policy is version {live.version}, not {base}: "
                f"{live.actor or 'nobody'} applied it. Plan again, then apply."
            )
            raise Clash("policy_changed", message)
        now = plane.clock()
        new = PolicyVersion(
            version=last_version(plane.store, fleet) + 1, text=text, actor=actor, at=now
        )
        record = Record(
            time=now,
            step=Step.POLICY_APPLIED,
            reason=Reason.BY_OPERATOR,
            message=f"{actor} applied version {new.version} of the policy.",
            actor=actor,
            policy_version=new.version,
        )
        data = POLICY.encode(new)
        writes = [
            Put(POLICY_KEY, data, fleet.etags.get(POLICY_KEY, Expect.ABSENT)),
            Put(version_key(new.version), data, Expect.ABSENT),
        ]
        plane.commit(FLEET, writes, [record])
        return Applied(version=new.version, changed=True)

    return retrying(attempt)


def plan_policy(plane: ControlPlane, text: str) -> Plan:
    policy, live = _checked(text), current_policy(plane.store)
    states = list(load_groups(plane.store))
    groups = [_plan_group(state, policy, live.policy) for state in states]
    groups = [group for group in groups if group.members]
    old_lines, new_lines = live.text.splitlines(), text.splitlines()
    diff = difflib.unified_diff(old_lines, new_lines, "live", "planned", lineterm="")
    return Plan(
        base_version=live.version,
        diff=tuple(diff),
        groups=tuple(groups),
        idle_rules=tuple(idle_rules(policy, states)),
    )


def _plan_group(state: GroupState, planned: Policy, live: Policy) -> GroupPlan:
    members = [each for each in state.members.values() if each.standing is Standing.MEMBER]
    rule = planned.rule_for(state.name)

    def values_in(policy: Policy) -> PolicyValues:
        return PolicyValues.of(
            with_built_in_limit(policy.for_group(state.name), members), len(members)
        )

    agents = [each.picture.agent for each in state.members.values()]
    drivers = {driver for agent in agents for driver in agent.all_drivers}
    return GroupPlan(
        name=state.name,
        members=tuple(sorted(each.name for each in members)),
        rule=rule.label if rule else None,
        live=values_in(live),
        planned=values_in(planned),
        drivers=tuple(sorted(drivers)),
        asked_drivers=tuple(sorted(drivers.difference(unasked_drivers(agents)))),
    )
