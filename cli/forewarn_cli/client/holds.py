"""The holds that a change would touch, and the question before touching someone else's."""

import sys
from collections.abc import Iterable, Sequence

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.estate.asking import ask
from forewarn_cli.output import one_line, stderr
from forewarn_cli.screens.holds import described
from forewarn_contract.answers import HoldView, Identity, Status
from forewarn_contract.holds import HoldsTouched, holds_touched

# The context, or "" if only one is asked.
Touching = tuple[str, ControlClient, Sequence[HoldView]]


def touched_by(client: ControlClient, group: str) -> HoldsTouched:
    holds = parsed(Status, client.get("status", group=group.strip())).holds
    return holds_touched(group, holds, parsed(Identity, client.get("me")))


def say_first(
    verb: str, touching: Iterable[Touching], *, yes: bool, only_to_ask: bool = False
) -> None:
    """Names the holds, and asks a person at a terminal if any is someone else's.

    `only_to_ask` is for a command whose result names the same holds.
    """
    must_ask = False
    lines: list[str] = []
    for context, client, holds in touching:
        lead = f"In {context}, this" if context else "This"
        lines += (f"{lead} {verb} {described(each)}" for each in holds)
        if holds and not yes and _can_ask():
            me = parsed(Identity, client.get("me")).name
            must_ask |= any(each.actor != me for each in holds)
    if must_ask or not only_to_ask:
        for line in lines:
            stderr().print(one_line(line), soft_wrap=True)
    if must_ask:
        ask("That affects someone else's hold. Go on?")


def _can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty()) and stderr().is_terminal
