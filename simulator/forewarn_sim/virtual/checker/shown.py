"""The checker's own reading of the feed."""

from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

# An event's type, and its VMs in lower case and in order.
Terms = tuple[str, tuple[str, ...]]


class Shown(NamedTuple):
    """An event as a poll showed it."""

    id: str
    type: str
    vms: tuple[str, ...]
    # None: it has started.
    not_before: float | None
    duration_s: int
    source: str

    @property
    def terms(self) -> Terms:
        return self.type, self.vms

    @property
    def is_maintenance(self) -> bool:
        return self.type == "Maintenance"

    @property
    def is_platform(self) -> bool:
        return self.source == "Platform" and self.type != "Terminate"


def shown_in(entry: dict[str, Any]) -> Shown:
    started = entry["EventStatus"] == "Started"
    return Shown(
        id=entry["EventId"],
        type=entry["EventType"],
        vms=tuple(sorted(name.lower() for name in entry["Resources"])),
        not_before=None if started else parsedate_to_datetime(entry["NotBefore"]).timestamp(),
        duration_s=entry["DurationInSeconds"],
        source=entry["EventSource"],
    )
