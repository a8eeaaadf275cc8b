"""A screen that is drawn again and again."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from rich.live import Live
from rich.text import Text

from forewarn_cli.client.control import Unreachable
from forewarn_cli.output import styled
from forewarn_cli.screens.screen import BAD, FAINT, Screen
from forewarn_protocol.clock import format_duration


def keep_showing(look: Callable[[], Screen], every_s: float) -> None:
    """Until Ctrl-C. Only a failure of the first look, or one that waiting cannot mend, ends it."""
    first = look()
    with suppress(KeyboardInterrupt):
        if not first.is_terminal or first.console.is_dumb_terminal:
            for screen in _screens(first, look, every_s):
                screen.gap()
                screen.show()
            return
        with Live(console=first.console, screen=True, auto_refresh=False) as live:
            for screen in _screens(first, look, every_s):
                live.update(_fitted(screen), refresh=True)


def _screens(screen: Screen, look: Callable[[], Screen], every_s: float) -> Iterator[Screen]:
    last_good, last_good_at = list(screen.lines), time.monotonic()
    while True:
        yield screen
        time.sleep(every_s)
        try:
            screen = look()
            last_good, last_good_at = list(screen.lines), time.monotonic()
        except Unreachable as failure:
            screen, age = Screen(), format_duration(time.monotonic() - last_good_at)
            screen.say(styled(f"Out of date by {age}, and still trying. {failure}", BAD))
            if screen.is_terminal:
                screen.gap()
                screen.lines += (Text(line.plain, FAINT) for line in last_good)


def _fitted(screen: Screen) -> Text:
    lines, height = screen.lines, screen.console.height
    if len(lines) > height:
        hidden = len(lines) - height + 1
        note = styled(f"{hidden} more lines do not fit. Narrow it with --group.", FAINT)
        lines = [*lines[: height - 1], note]
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
