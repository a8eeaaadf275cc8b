"""`forewarn status --all-contexts`: a line for each context, and then each one's own screen."""

from typing import Final, NamedTuple

from forewarn_cli.client.control import parsed
from forewarn_cli.contexts.across import Planes, Replies
from forewarn_cli.output import styled
from forewarn_cli.screens.screen import BAD, GOOD, WARN, Cell, Screen
from forewarn_cli.screens.status import write_status
from forewarn_cli.screens.watch import keep_showing
from forewarn_contract.answers import Status
from forewarn_contract.attention import doubts

HEADINGS: Final = ("CONTEXT", "AVAILABLE", "GROUPS", "EVENTS", "HOLDS", "STATE")


class Verdict(NamedTuple):
    words: str
    style: str


def show_status(
    group: str | None, *, everything: bool, as_json: bool, every_s: float | None
) -> None:
    planes = Planes.saved()
    if as_json:
        documents = planes.ask(lambda client: client.get("status", group=group))
        documents.print_json()
        documents.check()
        return
    latest: Replies[Status]

    def look() -> Screen:
        nonlocal latest
        latest = planes.ask(lambda client: parsed(Status, client.get("status", group=group)))
        screen = Screen()
        screen.table(HEADINGS, (_row(latest, name, group) for name in latest.names), indent=0)
        latest.write(
            screen, lambda part, one: write_status(part, one, group), everything=everything
        )
        return screen

    if every_s:
        keep_showing(look, every_s)
    else:
        look().show()
    latest.check()


def _row(replies: Replies[Status], name: str, match: str | None) -> list[Cell]:
    if (status := replies.answers.get(name)) is None:
        return [name, *"????", styled(replies.state(name), BAD)]
    groups = status.groups
    return [
        name,
        f"{sum(each.available for each in groups)} of {sum(each.members for each in groups)}",
        str(len(groups)),
        str(sum(len(each.events) for each in groups)),
        str(len(status.holds)),
        styled(*_verdict(status, match)),
    ]


def _verdict(status: Status, match: str | None) -> Verdict:
    if count := len(status.alerts) + status.sweep_is_late:
        return Verdict(f"needs a person ({count})", BAD)
    if found := doubts(status):
        return Verdict(", ".join(doubt.headline for doubt in found), WARN)
    if not status.groups:
        return Verdict("no group matches" if match else "no VM has reported", "")
    return Verdict("nothing needs a person", GOOD)
