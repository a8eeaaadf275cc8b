"""Where an event stands on this VM, and where it may go next. A stage is never stored."""

from collections.abc import Mapping
from enum import Enum
from typing import Final, NamedTuple

from forewarn_agent.lifecycle.state import Saved, Tracked
from forewarn_protocol.sync import Drain


class Stage(Enum):
    # Every event begins here.
    WAITING = "waiting"
    RIDING_OUT = "riding_out"
    # Failed tries included.
    DRAINING = "draining"
    DRAINED = "drained"
    # Its drain was given up, or undone by a boot or a change. The VM drains again or recovers.
    INTERRUPTED = "interrupted"
    # No later answer from the control plane undoes this. Own work gets here by a go-ahead after its
    # drain.
    APPROVED = "approved"
    STARTED = "started"
    # It has gone, and was to delete or evict the VM, which stays drained for a grace period.
    AWAITING_REMOVAL = "awaiting_removal"
    # It has gone, and the VM has not been serving since its drain.
    RECOVERING = "recovering"
    FINISHED = "finished"


# An operator can force an approval, and Azure can start an event, however far the VM has got.
_GOES_AHEAD: Final = {Stage.APPROVED, Stage.STARTED}
_UNDRAINED: Final = {Stage.WAITING, Stage.RIDING_OUT}
DRAIN_BEGUN: Final = {Stage.DRAINING, Stage.DRAINED, Stage.INTERRUPTED}

MOVES: Final[Mapping[Stage, set[Stage]]] = {
    Stage.WAITING: {Stage.RIDING_OUT, Stage.DRAINING, *_GOES_AHEAD, Stage.FINISHED},
    Stage.RIDING_OUT: {Stage.WAITING, Stage.DRAINING, *_GOES_AHEAD, Stage.FINISHED},
    Stage.DRAINING: {Stage.DRAINED, Stage.INTERRUPTED, *_GOES_AHEAD, Stage.RECOVERING},
    Stage.DRAINED: {Stage.INTERRUPTED, *_GOES_AHEAD, Stage.RECOVERING},
    Stage.INTERRUPTED: {*_UNDRAINED, Stage.DRAINING, *_GOES_AHEAD, Stage.RECOVERING},
    Stage.APPROVED: {Stage.STARTED, Stage.AWAITING_REMOVAL, Stage.RECOVERING, Stage.FINISHED},
    Stage.STARTED: {Stage.AWAITING_REMOVAL, Stage.RECOVERING, Stage.FINISHED},
    # Each move back from these three is an event that the feed lists again.
    Stage.AWAITING_REMOVAL: {Stage.RECOVERING, Stage.FINISHED, *_GOES_AHEAD},
    Stage.RECOVERING: {Stage.FINISHED, *DRAIN_BEGUN, *_GOES_AHEAD},
    Stage.FINISHED: {*_UNDRAINED, *_GOES_AHEAD},
}


class Move(NamedTuple):
    event_id: str
    before: Stage
    after: Stage


def stage_of(tracked: Tracked) -> Stage:
    event = tracked.event
    if not tracked.listed:
        if not tracked.owes_recovery:
            return Stage.FINISHED
        ends_vm = event.ends_vm and (tracked.committed or event.started)
        return Stage.AWAITING_REMOVAL if ends_vm and not tracked.spans_boot else Stage.RECOVERING
    if event.started:
        return Stage.STARTED
    if tracked.committed:
        return Stage.APPROVED
    if not tracked.owes_recovery:
        return Stage.RIDING_OUT if tracked.ridden_out else Stage.WAITING
    if tracked.drain == Drain.NONE:
        return Stage.INTERRUPTED
    return Stage.DRAINED if tracked.drain == Drain.DONE else Stage.DRAINING


def stages_in(saved: Saved) -> dict[str, Stage]:
    return {key: stage_of(each) for key, each in saved.events.items()}
