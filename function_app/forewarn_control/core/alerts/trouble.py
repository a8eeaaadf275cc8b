"""One finding of a pass. All the findings of one kind make up the group's alert of that kind."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from forewarn_contract.alerts import AlertKind
from forewarn_protocol.events import Event


class Why(NamedTuple):
    """Each part becomes the field of that name in `Facts`."""

    # It holds no running time, which would change the stored alert at every pass.
    cause: str
    situation: str = ""
    output: str = ""
    # By default, the first of the trouble's own VMs.
    vm: str = ""
    hold: str = ""


@dataclass(frozen=True)
class Trouble:
    kind: AlertKind
    vms: Collection[str]
    why: Why
    event: Event | None = None
    # For a kind that is only sometimes an error.
    is_error: bool = False
    # Set if the trouble is over, and the alert stays open only so that people see it.
    clears_at: float | None = None
