"""Names and numbers in a sentence."""

from collections.abc import Iterable
from typing import Final

NAMES_IN_A_SENTENCE: Final = 5


def listed(names: Iterable[str]) -> str:
    """Names for a sentence, which stays short however many there are."""
    ordered = sorted(set(names))
    shown = ordered[:NAMES_IN_A_SENTENCE]
    if len(ordered) > len(shown):
        shown.append(f"{len(ordered) - len(shown)} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def with_reason(deed: str, reason: str) -> str:
    """What a person did and, after a colon, why."""
    return f"{deed}: {reason}" if reason else f"{deed}."
