"""History, sorted into the steps that each VM took for each event."""

from collections.abc import Iterable
from dataclasses import dataclass

from forewarn_contract.records import Record
from forewarn_protocol.clock import format_duration
from forewarn_protocol.events import EventType
from forewarn_sim.azure.feed import FeedEvent


@dataclass(frozen=True)
class Trail:
    event_id: str
    vm: str
    records: tuple[Record, ...]

    @classmethod
    def of(cls, event_id: str, vm: str, records: Iterable[Record]) -> "Trail":
        own = (each for each in records if (each.event_id, each.vm) == (event_id, vm))
        return cls(event_id, vm, tuple(sorted(own, key=lambda each: each.time)))

    def has(self, *steps: str) -> bool:
        return all(any(each.step == step for each in self.records) for step in steps)

    def last(self, *steps: str) -> Record | None:
        return next((each for each in reversed(self.records) if each.step in steps), None)

    def time(self, step: str) -> float:
        return next(each.time for each in self.records if each.step == step)

    def between(self, earlier: str, later: str) -> float:
        return self.time(later) - self.time(earlier)


def trails_of(events: Iterable[FeedEvent], records: list[Record]) -> list[Trail]:
    return [Trail.of(event.id, vm, records) for event in events for vm in event.resources]


def turns_in(records: list[Record]) -> list[Trail]:
    turns = {(r.event_id, r.vm) for r in records if r.event_type == EventType.MAINTENANCE}
    return [Trail.of(event_id, vm, records) for event_id, vm in sorted(turns)]


def span(seconds: float) -> str:
    """Tenths of a second matter in a story that takes half a minute."""
    return f"{max(seconds, 0):.1f}s" if seconds < 20 else format_duration(seconds)


def notice(seconds: float) -> str:
    """Notice is given in round minutes, and seen a moment later."""
    return span(round(seconds / 60) * 60 if seconds > 240 else seconds)
