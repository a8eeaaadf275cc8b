"""`forewarn policy plan` and `apply` with `--all-contexts`: one file for every control plane."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.contexts.across import Planes, Replies
from forewarn_cli.failures import UsageError
from forewarn_cli.policy_file import refuse_if_empty
from forewarn_cli.screens.plan import write_applied, write_plan
from forewarn_cli.screens.screen import Screen
from forewarn_contract.answers import Applied, IdleRule, Plan
from forewarn_contract.wording import listed


def plan_everywhere(file: Path, text: str, *, everything: bool, as_json: bool) -> None:
    replies = _plans(Planes.saved(), text)
    if as_json:
        replies.print_json(lambda plan: TypeAdapter(Plan).dump_python(plan, mode="json"))
    else:
        screen, plans = Screen(), replies.answers.values()
        replies.write(screen, write_plan, everything=everything)
        if any(each.diff for each in plans) and not (replies.failures or any(map(_refused, plans))):
            screen.heading("To apply it:", "")
            screen.command("policy", "apply", str(file), "--all-contexts")
        screen.show()
    replies.check()


def apply_everywhere(file: Path, text: str, *, allow_unmatched: bool, as_json: bool) -> None:
    """Plans everywhere first, so that nothing changes if any context is down or would refuse."""
    planes = Planes.saved()
    planned = _plans(planes, text)
    plans, failures = planned.answers, dict(planned.failures)
    for name, plan in plans.items():
        refuse_if_empty(file, text, plan)
        if not allow_unmatched and (rules := _refused(plan)):
            advice = "Correct the file, or add --allow-unmatched if the rule is what you meant."
            failures[name] = UsageError(" ".join([*map(str, rules), advice]))
    if failures:
        kept = {name: plan.base_version for name, plan in plans.items() if name not in failures}
        stopped = Replies(
            {name: ({"version": at, "changed": False}, at) for name, at in kept.items()}, failures
        )
        stopped.show(lambda screen, at: screen.say(f"Left at version {at}."), as_json=as_json)
        stopped.check("Nothing was applied anywhere. To apply it to one context, use --context.")

    def apply(name: str, client: ControlClient) -> tuple[Any, tuple[Applied, Plan]]:
        # Rules were judged above, with more to go on than any one control plane has.
        request = {"text": text, "base_version": plans[name].base_version, "allow_unmatched": True}
        document = client.post("policy/apply", request)
        return document, (parsed(Applied, document), plans[name])

    replies = planes.ask_each(apply)
    replies.show(lambda screen, each: write_applied(screen, file, *each), as_json=as_json)
    replies.check(
        "The other contexts have the policy. It is safe to run this again." * bool(replies.answers)
    )


def _plans(planes: Planes, text: str) -> Replies[Plan]:
    replies = planes.ask(lambda client: parsed(Plan, client.post("policy/plan", {"text": text})))
    plans = replies.answers
    judged = {
        name: replace(plan, idle_rules=tuple(_judged(rule, plans) for rule in plan.idle_rules))
        for name, plan in plans.items()
    }
    return Replies(judged, replies.failures)


def _judged(rule: IdleRule, plans: Mapping[str, Plan]) -> IdleRule:
    """`eu/web` is no misspelling of `us/web` if another context has such a group."""

    def is_unmatched(other: IdleRule) -> bool:
        same = (other.table, other.number, other.match) == (rule.table, rule.number, rule.match)
        return same and not other.shadowed

    homes = [name for name, plan in plans.items() if not any(map(is_unmatched, plan.idle_rules))]
    if rule.shadowed or not homes:
        return rule
    message = f"it matches no group here, but does in {listed(homes)}."
    return replace(rule, refused=False, message=message)


def _refused(plan: Plan) -> list[IdleRule]:
    return [rule for rule in plan.idle_rules if rule.refused]
