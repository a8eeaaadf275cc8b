"""`forewarn policy plan`: what a file would change, and what it would mean for each group."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from rich.text import Text

from forewarn_cli.output import inert, styled
from forewarn_cli.screens.screen import BAD, FAINT, GOOD, INDENT, STRONG, WARN, Cell, Screen
from forewarn_cli.screens.words import in_natural_order, some_names
from forewarn_contract.answers import Applied, GroupPlan, Plan, PolicyValues
from forewarn_contract.policy.document import BUILT_IN_BUDGET
from forewarn_contract.quorum import quorum_problem, quorum_remedy
from forewarn_contract.wording import counted, listed

GROUPS_SHOWN: Final = 10
MEMBERS_SHOWN: Final = 10
_DIFF_STYLES: Final = {"+": GOOD, "-": "red", "@": FAINT}
_DIFF_HEADER_LINES: Final = 2


def write_plan(screen: Screen, plan: Plan) -> None:
    live = f"version {plan.base_version}" if plan.base_version else "an empty policy"
    screen.heading(f"Changes from {live}" if plan.diff else f"No change from {live}.")
    for line in plan.diff[_DIFF_HEADER_LINES:]:
        screen.lines.append(Text(inert(" " * INDENT + line), _DIFF_STYLES.get(line[:1], "")))
    for groups in _alike(plan.groups):
        _write_groups(screen, groups)
    write_warnings(screen, plan)
    screen.gap()
    screen.say(styled(effect_of(plan), STRONG))
    if screen.has_left_out:
        screen.say(styled("To see every name, add --all.", FAINT))


def write_applied(screen: Screen, file: Path, applied: Applied, plan: Plan) -> None:
    if applied.changed:
        screen.say(f"Applied {file} as version {applied.version}.", effect_of(plan))
    else:
        screen.say(f"{file} is live already, as version {applied.version}.")
    write_warnings(screen, plan, applied=True)


def effect_of(plan: Plan) -> str:
    changed = [group.name for group in plan.groups if group.live != group.planned]
    if not changed:
        return "No group's settings change."
    of_all = counted(len(plan.groups), "group")
    return f"Settings change for {len(changed)} of {of_all}: {listed(changed)}."


def write_warnings(screen: Screen, plan: Plan, *, applied: bool = False) -> None:
    refused = [] if applied else [rule for rule in plan.idle_rules if rule.refused]
    others = (str(rule) for rule in plan.idle_rules if rule not in refused)
    for heading, style, lines in (
        ("Warnings", WARN, [*others, *_groups_with_no_room(plan), *_quorums(plan)]),
        (
            "`apply` refuses these rules unless you give --allow-unmatched",
            BAD,
            list(map(str, refused)),
        ),
    ):
        if lines:
            screen.heading(heading, style)
        for line in lines:
            screen.say(line, indent=INDENT)


def _groups_with_no_room(plan: Plan) -> Iterator[str]:
    if full := [group.name for group in plan.groups if group.planned.slots == 0]:
        yield f"{listed(full)}: min_available leaves no room, so no event can get a slot."


def _quorums(plan: Plan) -> Iterator[str]:
    for group in plan.groups:
        size = len(group.members)
        unasked = set(group.drivers) - set(group.asked_drivers)
        if problem := quorum_problem(unasked, size, group.planned.min_available):
            yield f"{group.name}: {problem} {quorum_remedy(size)}"


def _alike(groups: Sequence[GroupPlan]) -> list[list[GroupPlan]]:
    """Groups that share a rule and its values, so that these are written once. Changes go last."""
    sets: dict[object, list[GroupPlan]] = {}
    for group in sorted(groups, key=lambda group: group.live != group.planned):
        sets.setdefault((group.rule, *_values(group.live).values()), []).append(group)
    return list(sets.values())


def _write_groups(screen: Screen, groups: Sequence[GroupPlan]) -> None:
    rule = groups[0].rule
    source = "[defaults]" if rule is None else f"the rule for {rule}"
    screen.heading(f"{counted(len(groups), 'group')} under {source}")
    live, planned = _values(groups[0].live), _values(groups[0].planned)
    screen.table(
        (),
        ([key, _change(live[key], value)] for key, value in planned.items() if value or live[key]),
    )
    shown, rest = screen.first(groups, GROUPS_SHOWN)
    rows: list[list[Cell]] = [
        [
            group.name,
            str(len(group.members)),
            _change(str(group.live.slots), str(group.planned.slots)),
            some_names(screen, in_natural_order(group.members), MEMBERS_SHOWN),
        ]
        for group in shown
    ]
    if rest:
        rows.append([styled(f"and {len(rest)} more", FAINT)])
    screen.gap()
    screen.table(("GROUP", "VMS", "BUDGET", "VM NAMES"), rows)


def _change(live: str, planned: str) -> Cell:
    if live == planned:
        return planned
    return styled(f"{planned or 'none'} (was {live or 'none'})", WARN)


def _values(values: PolicyValues) -> dict[str, str]:
    """By policy key. A key with no value is empty."""
    modes = set(values.approval.values())
    by_type = ", ".join(f"{kind} {mode}" for kind, mode in values.approval.items())
    return {
        "max_unavailable": str(values.max_unavailable or f"none, with a pace of {BUILT_IN_BUDGET}"),
        "min_available": str(values.min_available or ""),
        "max_unavailable_zones": str(values.max_unavailable_zones or ""),
        "ride_out_freeze_s": f"{values.ride_out_freeze_s:g}",
        "long_freeze": values.long_freeze,
        "approval": modes.pop() if len(modes) == 1 else by_type,
        "heartbeat_s": f"{values.heartbeat_s:g}" if values.heartbeat_s else "automatic",
        "rejoin": values.rejoin,
        "windows": "; ".join(values.windows),
        "blackouts": "; ".join(values.blackouts),
        "operators": ", ".join(values.operators),
    }
