"""The fixed numbers that stand for times and counters, so that equivalent states are equal."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, Final, TypeVar

from forewarn_sim.virtual.clock import DAY, START

T = TypeVar("T")

NOW: Final = START
# A little over the minute within which the Budget promises to notice a death.
MINUTE_S: Final = 61
RECENTLY: Final = NOW - 1
A_MINUTE_AGO: Final = NOW - MINUTE_S
# The `NotBefore` of an event whose last moment has come.
DUE: Final = NOW + 100
AZURES_EVENTS: Final = ("E0", "E1")
VERSION: Final = 3001

# Numbers to replace, each with its replacement.
Renaming = frozenset[tuple[float, float]]


def _place_of(key: str) -> int:
    """Any other event is the roll's."""
    return AZURES_EVENTS.index(key) if key in AZURES_EVENTS else len(AZURES_EVENTS)


def admission_of(key: str) -> int:
    return 1001 + 10 * _place_of(key)


def question_of(key: str) -> int:
    return 2001 + 10 * _place_of(key)


def far_off(key: str) -> float:
    return NOW + 5 * DAY + _place_of(key)


def stale(token: int) -> int:
    return token - 1


def mapped(value: T, change: Callable[[Any], Any]) -> T:
    """A copy of nested dataclasses, tuples and dicts, with each number in it changed."""
    kind: Any = type(value)
    copy: Any = value
    if kind in (int, float):
        copy = change(value)
    elif isinstance(value, dict):
        copy = {key: mapped(each, change) for key, each in value.items()}
    elif isinstance(value, tuple | list):
        copy = getattr(kind, "_make", kind)(mapped(each, change) for each in value)
    elif is_dataclass(value) and not isinstance(value, type):
        copy = replace(
            value, **{f.name: mapped(getattr(value, f.name), change) for f in fields(value)}
        )
    result: T = copy
    return result


def renamed(value: T, renaming: Renaming) -> T:
    numbers = dict(renaming)
    return mapped(value, lambda number: numbers.get(number, number))
