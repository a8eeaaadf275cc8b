"""What each event asks of the VM now. It is decided afresh at every step."""

from typing import Final, NamedTuple

from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Hook
from forewarn_agent.lifecycle.stages import DRAIN_BEGUN, Stage, stage_of
from forewarn_agent.lifecycle.state import Tracked
from forewarn_protocol.events import Event, EventType, Handling, Rejoin
from forewarn_protocol.steps import AgentReason
from forewarn_protocol.sync import Drain
from forewarn_protocol.work import VM_BUSY


class Cause(NamedTuple):
    reason: str
    message: str


PREEMPT: Final = Cause("preempt", "Azure is evicting the VM, so it drains at once.")
SHUTDOWN: Final = Cause("shutdown", "The OS is shutting down, so the VM drains at once.")
STARTED: Final = Cause("already_started", "The event has started, so the VM drains at once.")
ADMITTED: Final = Cause("admitted", "The VM has a slot, so it drains.")
COMMITTED: Final = Cause("committed", "The event is going ahead, so the VM drains.")
FORCED: Final = Cause(
    AgentReason.FORCED, "The VM had no slot by its last moment, so it drains anyway."
)
OFFLINE: Final = Cause(
    "offline", "The control plane is out of reach, so the VM drains for its own Terminate."
)

# Long enough for a roll call and a question to the service.
AWAIT_NEXT_EVENT_S: Final = 60.0

_DRAINING_HANDLINGS: Final = (Handling.DRAIN, Handling.DRAIN_IF_ROOM)


def is_admitted(context: Context, tracked: Tracked) -> bool:
    return (
        tracked.admission is not None
        and tracked.terms == tracked.event.terms
        and context.handling(tracked.event) in _DRAINING_HANDLINGS
    )


def cause_to_drain(context: Context, tracked: Tracked) -> Cause | None:
    """Why the event needs its drain done, if it does."""
    event, stage = tracked.event, stage_of(tracked)
    handling = context.handling(event)
    if context.settings.facts.observe or not tracked.listed or handling is Handling.UNKNOWN:
        return None
    if stage is Stage.STARTED and (tracked.spans_boot or event.type == EventType.FREEZE):
        return None
    if event.is_shutdown:
        return None if event.started else SHUTDOWN
    if handling is Handling.DRAIN_NOW:
        return PREEMPT
    if is_admitted(context, tracked):
        return ADMITTED
    if tracked.committed and (tracked.owes_recovery or handling is Handling.DRAIN):
        return COMMITTED
    if stage is Stage.STARTED:
        return STARTED
    if tracked.drains_offline:
        return OFFLINE
    return FORCED if handling is Handling.DRAIN and tracked.due else None


def keeps_drained(context: Context, tracked: Tracked) -> bool:
    """Whether the event stops a drained VM from recovering."""
    stage = stage_of(tracked)
    if tracked.gone_at is not None:
        grace_ends_at = tracked.gone_at + context.settings.timings.ending_grace_s
        return stage is Stage.AWAITING_REMOVAL and not context.reached_or_wake(grace_ends_at)
    if tracked.booted and context.policy.rejoin == Rejoin.AFTER_BOOT:
        return False
    if stage is Stage.STARTED or (stage is Stage.APPROVED and tracked.owes_recovery):
        return True
    if cause_to_drain(context, tracked):
        return True
    awaited_until = context.live.awaited_until.get(tracked.event.key)
    if awaited_until and not context.reached_or_wake(awaited_until):
        return not context.offline_or_wake()
    # The event has changed since it got its slot. The next answer is likely to give it a new slot,
    # and recovering in the meantime would only flap the traffic.
    return stage in DRAIN_BEGUN and tracked.admission is not None and not context.offline_or_wake()


def await_next_event(context: Context) -> None:
    """After own work, keep the VM drained briefly for any event that was waiting.

    Otherwise the VM would recover, only to drain again at once.
    """
    context.live.awaited_until = {
        each.event.key: context.now.mono + AWAIT_NEXT_EVENT_S
        for each in context.listed
        if context.handling(each.event) is Handling.DRAIN and each.reason in ("", VM_BUSY)
    }


def takes_memory(context: Context, event: Event) -> bool:
    return event.type != EventType.FREEZE and context.handling(event) is not Handling.UNKNOWN


def drain_of(context: Context, tracked: Tracked) -> str:
    """A drain is not done while traffic still comes, or a `recover` that could undo it runs."""
    if tracked.drain != Drain.DONE:
        return tracked.drain
    if context.live.flag_problem:
        return Drain.FAILED
    is_noticed = context.reached_or_wake(context.live.flag_noticed_at)
    is_settled = is_noticed and not context.running(Hook.RECOVER)
    return Drain.DONE if is_settled else Drain.RUNNING


def may_approve_offline(context: Context, tracked: Tracked) -> bool:
    """The one decision that an agent takes for itself: a Terminate that concerns nobody else."""
    event, policy = tracked.event, context.saved.policy
    return (
        event.type == EventType.TERMINATE
        and context.handling(event) is Handling.DRAIN
        and not event.started
        and len(event.terms.vms) == 1
        and policy is not None
        and not context.has_floor
        and not context.settings.facts.observe
        and context.offline_or_wake()
    )
