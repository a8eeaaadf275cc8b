"""How strongly, and for how long at most, a scale-set instance is protected."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Final

MAX_LEASE_S: Final = 30 * 86400


class Level(StrEnum):
    """Each includes the one before. Compare with `covers`, since strings sort otherwise."""

    NONE = "none"
    SCALE_IN = "scale-in"
    SCALE_SET_ACTIONS = "scale-set-actions"

    @classmethod
    def of(cls, protection_policy: Mapping[str, Any] | None) -> "Level":
        flags = protection_policy or {}
        if flags.get("protectFromScaleSetActions"):
            return cls.SCALE_SET_ACTIONS
        return cls.SCALE_IN if flags.get("protectFromScaleIn") else cls.NONE

    @property
    def protection_policy(self) -> dict[str, bool]:
        # Both flags, always: Azure does not say whether it keeps or clears one that is left out.
        return {
            "protectFromScaleIn": self is not Level.NONE,
            "protectFromScaleSetActions": self is Level.SCALE_SET_ACTIONS,
        }

    def covers(self, other: "Level") -> bool:
        return self is strongest(self, other)


def strongest(*levels: Level) -> Level:
    return max(levels, key=list(Level).index)


class Progress(StrEnum):
    """Of a write to ARM."""

    SENT = "sent"  # its caller is waiting for the answer, or has crashed
    RUNNING = "running"
    DONE = "done"
    UNKNOWN = "unknown"
