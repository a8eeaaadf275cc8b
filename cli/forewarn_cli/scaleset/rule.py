"""A scale set's scale-in rule. Kept apart, so that `--help` imports nothing heavy."""

from enum import StrEnum


class Rule(StrEnum):
    DEFAULT = "Default"
    OLDEST = "OldestVM"
    NEWEST = "NewestVM"
