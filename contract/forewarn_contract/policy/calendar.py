"""Maintenance windows and blackouts."""

import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Annotated, Final, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator, Field, StrictBool, ValidationInfo, model_validator

from forewarn_contract.policy.fields import Section

DAYS: Final = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SHORT_DAYS: Final = tuple(day[:3] for day in DAYS)


def _day_number(word: str) -> int:
    word = word.strip()
    for number, day in enumerate(DAYS):
        if word.lower().startswith(day[:3].lower()) and day.lower().startswith(word.lower()):
            return number
    raise ValueError(f'{word!r} is not a day; use {", ".join(SHORT_DAYS)}, or such as "Mon-Fri"')


def _days_in(span: str) -> list[str]:
    """One day, or a range, which may run over the end of the week."""
    first, *last = map(_day_number, re.split(r"[-\N{EN DASH}]", span, maxsplit=1))
    if last == [first]:
        raise ValueError(
            f"{span.strip()!r} could be one day or all seven; name one day, or leave out `days`"
        )
    length = (last[0] - first) % len(DAYS) + 1 if last else 1
    return list((SHORT_DAYS * 2)[first : first + length])


def _read_days(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError("must not be empty")
    spans = (span for item in items for span in str(item).split(","))
    return tuple(dict.fromkeys(day for span in spans for day in _days_in(span)))


def _read_time(value: object) -> time:
    if isinstance(value, time):
        return value
    if match := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])|24:00", str(value).strip()):
        return time(int(match[1] or 0), int(match[2] or 0))
    raise ValueError(f'{value!r} is not a time of day; use the 24-hour clock, such as "22:00"')


@cache
def _zone_spellings() -> dict[str, str]:
    # `localtime` would mean one thing to `policy check` and another in Azure.
    return {zone.lower(): zone for zone in available_timezones() - {"localtime"}}


def _read_zone(value: object) -> str:
    if zone := _zone_spellings().get(str(value).strip().lower()):
        return zone
    raise ValueError(f'{value!r} is not a time zone; use an IANA name, such as "Europe/Berlin"')


def _read_edge(value: object, info: ValidationInfo) -> datetime:
    """A blackout's `from` or `to`. A whole date is inside the blackout, at either end."""
    text = str(value).strip()
    try:
        instant = datetime.fromisoformat(text)
        if info.field_name == "ends" and _is_whole_date(text):
            instant += timedelta(days=1)
    except (ValueError, OverflowError):
        examples = "2027-11-25 or 2027-11-25T06:00:00Z"
        raise ValueError(f"{text} is not allowed; use a date or time, such as {examples}") from None
    if instant.tzinfo:
        return instant
    # A misspelt zone is missing here, and has its own complaint.
    if zone := info.data.get("zone", "UTC"):
        return instant.replace(tzinfo=ZoneInfo(zone))
    raise ValueError(f'{text} needs a zone; give the blackout one, such as zone = "Europe/Berlin"')


def _is_whole_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True


class Window(Section):
    """Opens on each of `days`. One that does not close later that day closes on the next."""

    days: Annotated[tuple[str, ...], BeforeValidator(_read_days)] = SHORT_DAYS
    opens: Annotated[time, BeforeValidator(_read_time)] = Field(alias="from")
    closes: Annotated[time, BeforeValidator(_read_time)] = Field(alias="to")
    zone: Annotated[str, BeforeValidator(_read_zone)]

    def __str__(self) -> str:
        return f"{','.join(self.days)} {self.opens:%H:%M}-{self.closes:%H:%M} {self.zone}"

    def spans_around(self, now: float) -> Iterator[tuple[float, float]]:
        """Its openings and closings from yesterday for a fortnight, by the zone's own clock."""
        zone = ZoneInfo(self.zone)
        today = datetime.fromtimestamp(now, zone).date()
        for day in (today + timedelta(days=offset) for offset in range(-1, 15)):
            if SHORT_DAYS[day.weekday()] in self.days:
                last_day = day if self.closes > self.opens else day + timedelta(days=1)
                yield (
                    datetime.combine(day, self.opens, zone).timestamp(),
                    datetime.combine(last_day, self.closes, zone).timestamp(),
                )


def next_opening(windows: Iterable[Window], now: float) -> float | None:
    """When a window is next open, which is `now` if one is open. None with no windows."""
    return min(
        (
            max(opens, now)
            for window in windows
            for opens, closes in window.spans_around(now)
            # A change to summer time can swallow a short window whole.
            if closes > max(opens, now)
        ),
        default=None,
    )


class Blackout(Section):
    # First, since `from` and `to` are read in it unless they carry an offset.
    zone: Annotated[str | None, BeforeValidator(_read_zone)] = None
    begins: Annotated[datetime, BeforeValidator(_read_edge)] = Field(alias="from")
    ends: Annotated[datetime, BeforeValidator(_read_edge)] = Field(alias="to")
    reason: str = Field("", max_length=200)
    # It never gives way, though a limit will break.
    strict: StrictBool = False

    @model_validator(mode="after")
    def _ends_after_it_begins(self) -> Self:
        if self.ends.timestamp() <= self.begins.timestamp():
            raise ValueError("`to` must be later than `from`")
        return self

    def __str__(self) -> str:
        span = f"{self.begins.isoformat()} to {self.ends.isoformat()}"
        return f"{span}{' (strict)' if self.strict else ''} {self.reason}".strip()

    def covers(self, now: float) -> bool:
        return self.begins.timestamp() <= now < self.ends.timestamp()
