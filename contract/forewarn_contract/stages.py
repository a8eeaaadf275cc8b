"""An event's life in the control plane."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Final


class Stage(StrEnum):
    WAITING = "waiting"
    ADMITTED = "admitted"
    APPROVED = "approved"
    # Draining with no slot: at the last moment, or for a Preempt.
    UNSLOTTED = "unslotted"
    STARTED = "started"
    RECOVERING = "recovering"
    RIDDEN_OUT = "ridden_out"
    UNKNOWN = "unknown"


# An operator can force an approval, and Azure can start or cancel an event, at any time.
_OUT_OF_OUR_HANDS: Final = {Stage.APPROVED, Stage.STARTED, Stage.RECOVERING}

# An event whose type, VMs, deadline or handling change is decided afresh, and begins again.
MOVES: Final[Mapping[Stage, set[Stage]]] = {
    Stage.WAITING: {Stage.ADMITTED, Stage.UNSLOTTED, Stage.RIDDEN_OUT, *_OUT_OF_OUR_HANDS},
    Stage.UNSLOTTED: {Stage.WAITING, Stage.ADMITTED, *_OUT_OF_OUR_HANDS},
    Stage.ADMITTED: {Stage.WAITING, Stage.UNSLOTTED, *_OUT_OF_OUR_HANDS},
    Stage.RIDDEN_OUT: _OUT_OF_OUR_HANDS,
    # Own work needs a new go-ahead for a retry, and for its task's reboot.
    Stage.APPROVED: {Stage.ADMITTED, Stage.STARTED, Stage.RECOVERING},
    Stage.STARTED: {Stage.RECOVERING},
    Stage.UNKNOWN: {Stage.RECOVERING},
    # A VM that was down may report the event after the set's other VMs have seen it end.
    Stage.RECOVERING: {Stage.STARTED},
}
