"""A plan, as the operator sees it before saying yes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Final

from rich.text import Text

from forewarn_cli.estate.plan import Edit, Plan
from forewarn_cli.output import styled
from forewarn_cli.scaleset.findings import az
from forewarn_cli.screens.screen import BAD, INDENT, WARN, Screen
from forewarn_cli.screens.words import in_natural_order, some_names
from forewarn_cli.subscription.marks import POLICY_TAG, last_part
from forewarn_cli.subscription.resources import MANUAL, Compute

NAMES_SHOWN: Final = 10


def show_plan(plan: Plan, *, everything: bool) -> None:
    screen = Screen(everything=everything)
    screen.heading("Changes" if plan.changes_anything else "Nothing needs changing.")
    for line in _changes(plan, screen):
        screen.say(line, indent=INDENT)
    config = [(c, r) for work in plan.work for r, each in work.config_changes.items() for c in each]
    refusals = dict.fromkeys(why for reasons in plan.refused.values() for why in reasons)
    for heading, lines in (
        (("The agent's config",), list(_grouped(config))),
        (("Refused", BAD), list(refusals)),
        (("VMs that are skipped", WARN), list(_left(plan, screen))),
    ):
        if lines:
            screen.heading(*heading)
        for line in lines:
            screen.say(line, indent=INDENT)
    if plan.notes:
        screen.heading("Notes, and steps for you")
    for note in plan.notes:
        screen.say(note.text, indent=INDENT)
        # Never wrapped, so that each can be pasted.
        screen.lines += (Text(" " * 2 * INDENT) + styled(each, "cyan") for each in note.commands)
    screen.gap()
    screen.show()


def _changes(plan: Plan, screen: Screen) -> Iterator[str]:
    for identity in plan.identities:
        yield f"create the identity {last_part(identity.id)}"
    for version in plan.versions:
        yield f"publish a {version.contents.os} package for {last_part(version.scope)}"
    sets = [s for work in plan.work if work.needs_manual and (s := work.target.scale_set)]
    pause = f"save the upgrade policy in the tag {POLICY_TAG}, and switch to {MANUAL}"
    yield from _grouped([(pause, s) for s in sets if s.upgrade_policy.mode != MANUAL])
    yield from _edits([edit for work in plan.work for edit in work.edits], screen)
    yield from _edits([edit for work in plan.work for edit in work.detachments], screen)
    for each in plan.unused_versions:
        yield f"delete the old package {last_part(each)} from the gallery"
    for each in plan.unused_identities:
        yield f"delete the identity {last_part(each)}"
    yield from _edits([edit for work in plan.work for edit in work.last_edits], screen)
    back = [(f"put the upgrade policy back to {s.usual_policy.mode}", s) for s in sets]
    yield from _grouped(back)


def _edits(edits: Sequence[Edit], screen: Screen) -> Iterator[str]:
    yield from _grouped([(c, edit.resource) for edit in edits for c in edit.changes])
    for edit in edits:
        if edit.instances:
            yield f"update VMs to the scale set's latest model: {_names(edit.instances, screen)}"


def _grouped(changes: Iterable[tuple[str, Compute]]) -> Iterator[str]:
    alike = defaultdict(list)
    for change, resource in changes:
        alike[change].append(resource)
    for change, resources in alike.items():
        # In full, since a glob's plan is where the operator learns what it matched.
        yield f"{change}: {', '.join(in_natural_order(each.name for each in resources))}"


def _left(plan: Plan, screen: Screen) -> Iterator[str]:
    for work in plan.work:
        for reason, vms in work.left.items():
            yield f"{_names(vms, screen)}: {reason}."
        if work.left and work.target.uniform:
            command = az("update-instances", work.target.owner, "--instance-ids", "ID")
            yield f"When such a VM can be restarted, run `{command}`."


def _names(resources: Collection[Compute], screen: Screen) -> str:
    return some_names(screen, in_natural_order(each.name for each in resources), NAMES_SHOWN)
