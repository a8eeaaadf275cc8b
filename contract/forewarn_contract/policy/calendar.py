"""Maintenance windows and blackouts."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from functools import cache
from typing import Annotated, Final, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from forewarn_contract.policy.fields import Section

DAYS: Final = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
SHORT_DAYS: Final = tuple(day[:3] for day in DAYS)


def _read_day(value: object) -> str:
    for day in DAYS:
        if str(value).strip().lower() in (day.lower(), day[:3].lower()):
            return day[:3]
    raise ValueError(f"{value!r} is not a day; use one of: {', '.join(SHORT_DAYS)}")


Day = Annotated[str, BeforeValidator(_read_day)]


def _not_empty(days: tuple[str, ...]) -> tuple[str, ...]:
    # pydantic's `min_length` would also call a list of misspelt days empty.
    if not days:
        raise ValueError("must not be empty")
    return days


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


def _read_instant(value: object) -> datetime:
    try:
        instant = datetime.fromisoformat(str(value))
    except ValueError:
        instant = None
    if instant is None or instant.tzinfo is None:
        raise ValueError(f"{value} needs a date, a time and a zone, such as 2027-11-25T00:00:00Z")
    return instant


class Window(Section):
    """Opens on each of `days`. One that does not close later that day closes on the next."""

    days: Annotated[tuple[Day, ...], AfterValidator(_not_empty)] = SHORT_DAYS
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
    begins: Annotated[datetime, BeforeValidator(_read_instant)] = Field(alias="from")
    ends: Annotated[datetime, BeforeValidator(_read_instant)] = Field(alias="to")
    reason: str = Field("", max_length=200)
    # It never gives way, though a limit will break.
    strict: StrictBool = False

    @model_validator(mode="after")
    def _ends_after_it_begins(self) -> Self:
        if self.ends <= self.begins:
            raise ValueError("`to` must be later than `from`")
        return self

    def __str__(self) -> str:
        return f"{self.begins.isoformat()} to {self.ends.isoformat()} {self.reason}".strip()

    def covers(self, now: float) -> bool:
        return self.begins.timestamp() <= now < self.ends.timestamp()
