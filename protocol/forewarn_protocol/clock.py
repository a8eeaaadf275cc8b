"""Times and durations as people read and type them."""

import re
from datetime import datetime, timezone
from typing import Final

_UNIT_SECONDS: Final = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TYPED_UNIT_SECONDS: Final = {"w": 7 * 86400, **_UNIT_SECONDS}
_DURATION_PART: Final = r"([0-9]{1,6}(?:\.[0-9]+)?)\s*([wdhms])\s*"


def iso_time(time: float, timespec: str = "seconds") -> str:
    moment = datetime.fromtimestamp(time, timezone.utc)
    return moment.isoformat(timespec=timespec).replace("+00:00", "Z")


def parse_duration(text: str) -> float:
    """Seconds in a text such as `90s`, `2h` or `1h30m`."""
    lowered = text.strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART})+", lowered):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 30m, 2h or 7d")
    parts = re.findall(_DURATION_PART, lowered)
    return sum(float(amount) * _TYPED_UNIT_SECONDS[unit] for amount, unit in parts)


def format_duration(seconds: float) -> str:
    """The largest unit and the one below it, such as `2h 5m`."""
    rest = round(abs(seconds))
    amounts: list[tuple[int, str]] = []
    for unit, size in _UNIT_SECONDS.items():
        amount, rest = divmod(rest, size)
        if amount or amounts:
            amounts.append((amount, unit))
    return " ".join(f"{amount}{unit}" for amount, unit in amounts[:2] if amount) or "0s"
