"""Durations and times as they are typed in options."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Final

from forewarn_cli.failures import UsageError
from forewarn_protocol.clock import parse_duration
from forewarn_protocol.limits import MAX_TIME

_MONTH: Final = re.compile(r"\d{4}-\d\d")
_DAY: Final = re.compile(r"\d{4}-?\d\d-?\d\d")


def read_duration(text: str, option: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{option}: {error}.") from None
    if seconds <= 0:
        raise UsageError(f"{option} must be more than zero, such as 30m.")
    return seconds


def read_time(text: str, option: str, now: float, *, end: bool = False) -> float:
    """A duration counts back from now. A day or a month gives its start, or else its `end`."""
    try:
        time = now - parse_duration(text)
    except ValueError:
        try:
            time = _calendar_time(text, end).timestamp()
        except (ValueError, OverflowError):
            raise UsageError(
                f"{option}: {text!r} is not a time; "
                "write it like 7d, 2027-03, 2027-03-10 or 2027-03-10T14:30."
            ) from None
    return min(max(time, 0), MAX_TIME)


def read_end(text: str, option: str) -> float:
    """A time to the second. A day or a month gives the moment that it is over."""
    try:
        return min(max(round(_calendar_time(text, end=True).timestamp()), 0), MAX_TIME)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{option}: {text!r} is not a time; write it like 2027-03-10 or 2027-03-10T14:30."
        ) from None


def read_month(text: str, option: str) -> tuple[float, float]:
    """Its start, and the start of the next."""
    with suppress(ValueError, OverflowError):
        if _MONTH.fullmatch(text.strip()):
            start, end = (_calendar_time(text, end).timestamp() for end in (False, True))
            return start, round(end)
    raise UsageError(f"{option}: {text!r} is not a month; write it like 2027-03.")


def _calendar_time(text: str, end: bool) -> datetime:
    text = text.strip().upper().removesuffix("UTC").strip()
    is_month = _MONTH.fullmatch(text)
    start = datetime.fromisoformat(f"{text}-01" if is_month else text)
    start = start if start.tzinfo else start.replace(tzinfo=UTC)
    if end and is_month:
        return (start + timedelta(days=31)).replace(day=1) - timedelta.resolution
    if end and _DAY.fullmatch(text):
        return start + timedelta(days=1) - timedelta.resolution
    return start
