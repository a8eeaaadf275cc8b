"""Times, names and ids, as every screen writes them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Final

from forewarn_cli.screens.screen import Screen
from forewarn_protocol.clock import format_duration

SHORT_ID_CHARS: Final = 8
NAMES_SHARE_OF_WIDTH: Final = 1 / 6
EXACT_BELOW_S: Final = 300
_GUID: Final = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}", re.IGNORECASE)


def utc(time: float, layout: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(time, UTC).strftime(layout)


def roughly(seconds: float) -> str:
    """Seconds are dropped once they stop mattering, and time left is never overstated."""
    whole = round(abs(seconds))
    return format_duration(whole if whole < EXACT_BELOW_S else whole - whole % 60)


def relative(time: float, now: float) -> str:
    return f"in {roughly(time - now)}" if time > now else f"{roughly(time - now)} ago"


def more(kinds: Sequence[str]) -> str:
    """Sums up the rows that are left out, given the kind of each."""
    counts = Counter(kinds).most_common()
    if len(counts) == 1:
        return f"and {len(kinds)} more, all {kinds[0]}"
    return f"and {len(kinds)} more: {', '.join(f'{count} {kind}' for kind, count in counts)}"


def natural_key(name: str) -> str:
    """Sorts `web_2` before `web_10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.lower())


def in_natural_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural_key)


def names_cell(screen: Screen, names: Sequence[str]) -> str:
    """As many whole names as fit, and a count of the rest."""
    if not screen.is_terminal:
        # With no spaces, so that the cell stays one field for `awk`.
        return ",".join(names)
    shown, room = 1, screen.console.width * NAMES_SHARE_OF_WIDTH
    while shown < len(names) and len(", ".join(names[: shown + 1])) <= room:
        shown += 1
    return min(", ".join(names), _and_more(names[:shown], names[shown:]), key=len)


def some_names(screen: Screen, names: Sequence[str], count: int) -> str:
    """For the end of a line, which can wrap. A terminal gets about `count` names."""
    return _and_more(*screen.first(names, count))


def _and_more(shown: Sequence[str], rest: Sequence[str]) -> str:
    return ", ".join(shown) + (f" and {len(rest)} more" if rest else "")


def short_ids(screen: Screen, ids: Iterable[str]) -> dict[str, str]:
    """Each event's id as it is shown. Every command takes the start of an id."""
    whole = set(ids)
    starts = Counter(each[:SHORT_ID_CHARS] for each in whole)
    return {
        each: each[:SHORT_ID_CHARS]
        if screen.is_terminal and _GUID.fullmatch(each) and starts[each[:SHORT_ID_CHARS]] == 1
        else each
        for each in whole
    }
