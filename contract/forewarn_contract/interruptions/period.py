"""A stretch of time."""

from typing import NamedTuple


class Period(NamedTuple):
    """From `start`, up to but not including `end`."""

    start: float
    end: float

    def holds(self, time: float | None) -> bool:
        return time is not None and self.start <= time < self.end

    def overlap_s(self, other: "Period") -> float:
        return max(0.0, min(self.end, other.end) - max(self.start, other.start))
