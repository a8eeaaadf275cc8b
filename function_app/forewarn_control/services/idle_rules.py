"""The parts of a policy that would do nothing, and which of them are likely to be mistakes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final

from forewarn_contract.answers import IdleRule
from forewarn_contract.policy.document import Policy, matches
from forewarn_contract.policy.likeness import covers, is_misspelling, loosely, readings
from forewarn_contract.reasons import Standing
from forewarn_contract.wording import listed
from forewarn_control.core.state.rows import GroupState
from forewarn_protocol.sync import VmFacts

GROUPS: Final = "groups"
ALERTS: Final = "alerts"

# For each group, the names by which a person may know it.
Aliases = Mapping[str, frozenset[str]]


def idle_rules(policy: Policy, states: Iterable[GroupState]) -> Iterator[IdleRule]:
    """Each entry of a `match` is judged by itself, so that a list hides no mistake."""
    groups = {state.name: _aliases(state.name, vms) for state in states if (vms := _vms(state))}
    named = [pattern for rule in policy.groups for pattern in rule.match if pattern in groups]
    earlier: dict[str, int] = {}
    for number, rule in enumerate(policy.groups, 1):
        for pattern in rule.match:
            if idle := _hidden(number, pattern, earlier, groups) or _unmatched(
                GROUPS, number, pattern, groups, [*rule.match, *named]
            ):
                yield idle
        earlier |= {pattern: number for pattern in rule.match if pattern not in earlier}
    for number, route in enumerate(policy.alerts, 1):
        for pattern in route.match:
            if idle := _unmatched(ALERTS, number, pattern, groups, route.match):
                yield idle


def _hidden(
    number: int, pattern: str, earlier: Mapping[str, int], groups: Aliases
) -> IdleRule | None:
    if wider := next((each for each in earlier if covers(each, pattern)), None):
        takers = [wider]
    else:
        matched = (group for group in groups if matches(pattern, group))
        takers = [next((each for each in earlier if matches(each, g)), "") for g in matched]
    if not takers or not all(takers):
        return None
    # A wide rule after its exceptions is in the right place, and waits for other groups.
    culprit = wider or next((each for each in takers if not covers(pattern, each)), None)
    if culprit is None:
        message = "earlier rules take all the groups that it matches now."
    else:
        remedy = "Merge the two rules." if culprit == pattern else "Move it above that rule."
        message = (
            f'[[groups]] {earlier[culprit]}, match = "{culprit}", hides it, '
            f"since the first match wins. {remedy}"
        )
    return IdleRule(
        table=GROUPS,
        number=number,
        match=pattern,
        shadowed=True,
        refused=culprit is not None,
        message=message,
    )


def _unmatched(
    table: str, number: int, pattern: str, groups: Aliases, provided_for: Sequence[str]
) -> IdleRule | None:
    """A group that `provided_for` matches has what was meant for it, and so is not suggested."""
    if any(matches(pattern, group) for group in groups):
        return None
    globs = list(readings(pattern))
    meant = [
        f'"{group}"'
        for group, aliases in groups.items()
        if any(_may_mean(glob, group, aliases) for glob in globs)
        and not any(matches(each, group) for each in provided_for)
    ]
    hint = f" Did you mean {listed(meant)}?" if meant else ""
    return IdleRule(
        table=table,
        number=number,
        match=pattern,
        shadowed=False,
        refused=bool(meant),
        message=f"it matches no group.{hint}",
    )


def _may_mean(glob: str, group: str, aliases: frozenset[str]) -> bool:
    return (
        any(matches(glob, alias) for alias in aliases)
        or any(loosely(glob) == loosely(name) for name in (group, group.rpartition("/")[2]))
        or any(is_misspelling(glob, name) for name in (group, group.rpartition("/")[2]))
    )


def _vms(state: GroupState) -> list[VmFacts]:
    return [
        each.picture.vm for each in state.members.values() if each.standing is not Standing.LEFT
    ]


def _aliases(group: str, vms: Iterable[VmFacts]) -> frozenset[str]:
    names = {group}
    for vm in vms:
        own = (group.rpartition("/")[2], vm.scale_set_id.rpartition("/")[2] or vm.name, vm.name)
        names |= {*own, *(f"{vm.resource_group}/{name}" for name in own)}
        names |= {vm.resource_group, vm.scale_set_id or vm.resource_id}
    return frozenset(name.lower().strip("/") for name in names)
