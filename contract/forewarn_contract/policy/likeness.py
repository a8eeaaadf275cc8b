"""Comparing one `match` with another, and with the names that it may have been meant for."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Final

_WILDCARD: Final = re.compile(r"\?|\[!?.[^]]*]")
# No name holds it, so only a wildcard matches it.
_ANYTHING: Final = "\0"
_SEPARATORS: Final = re.compile(r"[-_./\\: ]+")
SHORTEST_MISSPELT_WORD: Final = 4


def covers(wide: str, narrow: str) -> bool:
    """Whether `wide` is sure to match every name that `narrow` could."""
    if wide == narrow or not is_glob(wide):
        return wide == narrow
    if "[!" in wide and is_glob(narrow):
        return False
    sample = _WILDCARD.sub(_ANYTHING, narrow)
    stars = ("", _ANYTHING * (len(wide) + 1))
    return all(fnmatchcase(sample.replace("*", each), wide) for each in stars)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def readings(pattern: str) -> Iterator[str]:
    """The globs that it would be, had it been written as a list, or as a regular expression."""
    text = re.sub(r"\.[*+]", "*", pattern.strip("^$"))
    choice = re.fullmatch(r"(.*?)[({](.*)[)}](.*)", text)
    before, choices, after = choice.groups() if choice else ("", text, "")
    for each in re.split(r"[,;|]", choices):
        if glob := f"{before}{each.strip()}{after}".strip("/"):
            yield glob


def loosely(name: str) -> str:
    """With every separator alike."""
    return _SEPARATORS.sub("/", name)


def is_misspelling(written: str, name: str) -> bool:
    """Two letters are swapped, or one inside a word is missing or extra.

    A changed letter, digit or ending is how a sibling is named: `etcd-b`, `web2`, `mssql`.
    """
    if abs(len(written) - len(name)) > 1:
        return False
    words, others = (re.split(r"([^a-z]+)", each) for each in (written, name))
    differing = [pair for pair in zip(words, others, strict=False) if pair[0] != pair[1]]
    if len(words) != len(others) or len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    if len(long) < SHORTEST_MISSPELT_WORD or not (short + long).isalpha():
        return False
    swapped = (long[:n] + long[n + 1] + long[n] + long[n + 2 :] for n in range(len(long) - 1))
    thinned = (long[:n] + long[n + 1 :] for n in range(1, len(long) - 1))
    return short in (*swapped, *thinned)
