"""An event's life in the control plane."""

from enum import StrEnum


class Stage(StrEnum):
    WAITING = "waiting"
    ADMITTED = "admitted"
    APPROVED = "approved"
    # Draining with no slot: forced at its last moment, or a Preempt.
    UNSLOTTED = "unslotted"
    STARTED = "started"
    RECOVERING = "recovering"
    RIDDEN_OUT = "ridden_out"
    UNKNOWN = "unknown"
