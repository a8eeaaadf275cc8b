"""A hold that was placed, with what it cannot stop, or lifted."""

from collections.abc import Iterable, Iterator
from typing import Final

from forewarn_cli.output import styled
from forewarn_cli.screens.events import HEADINGS, event_row, more_row
from forewarn_cli.screens.screen import INDENT, STRONG, WARN, Screen
from forewarn_cli.screens.words import relative, short_ids, utc
from forewarn_contract.answers import HoldPlaced, HoldView
from forewarn_contract.wording import counted, listed
from forewarn_protocol.clock import iso_time

EVENTS_SHOWN: Final = 15
LIMITS: Final = (
    "An event that becomes due. Azure starts it, and its VMs drain just before.",
    "An event that is already approved.",
    "A Preempt, a Terminate, or a restart or redeploy that a user asked for.",
)
GIVES_WAY: Final = (
    "If waiting would break a limit, the hold gives way: VMs take their turns, and an alert "
    "opens. A hold with --strict never gives way."
)
STRICT: Final = (
    "The hold is strict, so it never gives way. If waiting will break a limit, an alert opens."
)


def described(hold: HoldView) -> str:
    kind = "strict hold" if hold.strict else "hold"
    return (
        f"the {kind} on {hold.match}, placed by {hold.actor} "
        f"until {iso_time(hold.until)}: {hold.reason}"
    )


def after_release(lifted: Iterable[HoldView], remaining: Iterable[HoldView]) -> Iterator[str]:
    yield from (f"Lifted {described(each)}" for each in lifted)
    yield from (f"Still on: {described(each)}" for each in remaining)


def write_hold(screen: Screen, placed: HoldPlaced) -> None:
    hold, events = placed.hold, placed.unstoppable
    until = f"{utc(hold.until)} ({relative(hold.until, hold.at)})"
    screen.say(styled(f"Held {hold.match} until {until}.", STRONG))
    screen.say(f"It covers {counted(len(placed.groups), 'group')}: {listed(placed.groups)}.")
    screen.say(STRICT if hold.strict else GIVES_WAY)
    screen.heading("A hold does not stop these events")
    for limit in LIMITS:
        screen.say(limit, indent=INDENT)
    if not events:
        screen.heading("No open event is expected to go ahead during the hold.")
        return
    screen.heading(f"{counted(len(events), 'open event')} will go ahead despite the hold", WARN)
    ids = short_ids(screen, (event.id for event in events))
    soonest_first = sorted(events, key=lambda event: event.not_before or 0)
    shown, rest = screen.first(soonest_first, EVENTS_SHOWN)
    rows = [event_row(screen, event, ids, hold.at) for event in shown]
    screen.table(HEADINGS, [*rows, more_row(rest)] if rest else rows)
