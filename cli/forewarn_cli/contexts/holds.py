"""`forewarn hold` and `release` with `--all-contexts`. A group need be in only one of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from forewarn_cli.client.control import ControlClient, Refused, parsed
from forewarn_cli.client.holds import say_first, touched_by
from forewarn_cli.contexts.across import Planes, Replies
from forewarn_cli.failures import Failure
from forewarn_cli.output import one_line
from forewarn_cli.screens.holds import after_release, write_hold
from forewarn_cli.screens.screen import Screen
from forewarn_cli.screens.status import NAMING_HINT
from forewarn_contract.answers import HoldPlaced, HoldView
from forewarn_contract.holds import HoldsTouched


def hold_everywhere(group: str, request: Mapping[str, object], *, yes: bool, as_json: bool) -> None:
    """Holds in each context that answers. In an incident, a partial hold is better than none."""
    planes = Planes.saved()
    touched = _look_first(planes, group, "replaces", lambda each: each.replaced, yes=yes)

    def hold(name: str, client: ControlClient) -> tuple[Any, HoldPlaced | None]:
        touched.require(name)
        try:
            document = client.post("hold", request)
        except Refused as refusal:
            # A team's hold is stored only for groups that exist.
            if refusal.reason != "no_such_group":
                raise
            return {}, None
        return document, parsed(HoldPlaced, document)

    def write(screen: Screen, placed: HoldPlaced | None) -> None:
        if placed is None:
            screen.say("No group matches here.")
        elif placed.groups:
            write_hold(screen, placed)
        else:
            screen.say("No group matches here. The hold will cover any group that matches later.")

    replies = planes.ask_each(hold)
    replies.show(write, as_json=as_json)
    replies.check("Groups in those contexts may not be held. It is safe to run this again.")
    if not any(placed and placed.groups for _, placed in replies.answers.values()):
        raise Failure(
            f"No group matches {one_line(group)} in any context, so nothing is held. {NAMING_HINT} "
            "`forewarn release` with --all-contexts lifts the stored holds."
        )


def release_everywhere(group: str, reason: str, *, yes: bool, as_json: bool) -> None:
    planes = Planes.saved()
    touched = _look_first(
        planes, group, "lifts", lambda each: each.lifted, yes=yes, only_to_ask=True
    )

    def release(name: str, client: ControlClient) -> tuple[Any, list[str]]:
        remaining = touched.require(name).remaining
        try:
            document = client.post("release", {"group": group, "reason": reason})
        except Refused as refusal:
            if refusal.reason not in ("no_such_hold", "no_such_group"):
                raise
            return [], [f"There is no hold on {group} here.", *after_release([], remaining)]
        return document, list(after_release(parsed(list[HoldView], document), remaining))

    def write(screen: Screen, sentences: list[str]) -> None:
        for each in sentences:
            screen.say(each)

    replies = planes.ask_each(release)
    replies.show(write, as_json=as_json)
    replies.check("Holds in those contexts may still be on.")
    if not any(lifted for lifted, _ in replies.answers.values()):
        raise Failure(f"There is no hold on {one_line(group)} in any context.")


def _look_first(
    planes: Planes,
    group: str,
    verb: str,
    lost: Callable[[HoldsTouched], Sequence[HoldView]],
    *,
    yes: bool,
    only_to_ask: bool = False,
) -> Replies[HoldsTouched]:
    touched = planes.ask(lambda client: touched_by(client, group))
    found = ((name, planes.clients[name], lost(each)) for name, each in touched.answers.items())
    say_first(verb, found, yes=yes, only_to_ask=only_to_ask)
    return touched
