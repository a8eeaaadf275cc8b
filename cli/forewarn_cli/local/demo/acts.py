"""The story: what Azure announces in each act, and what history must then show."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from forewarn_cli.local.demo.setup import LEADER, SLOW_VM
from forewarn_cli.local.demo.trails import Trail, span
from forewarn_contract.wording import counted
from forewarn_protocol.events import EventSource, EventType
from forewarn_protocol.steps import Step


@dataclass(frozen=True)
class Cue:
    type: str
    vms: tuple[str, ...]
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Act:
    name: str
    point: str
    cues: tuple[Cue, ...]
    # A sentence on what happened, or None if the act did not make its point.
    finding: Callable[[list[Trail]], str | None]
    # It is left out unless its VMs have a `brace` hook.
    needs_brace: bool = False
    # A roll takes the place of cues. It is left out on a user's own policy or hooks.
    is_roll: bool = False


def _barrier(trails: list[Trail]) -> str | None:
    if not all(each.has(Step.DRAINED, Step.APPROVED) for each in trails):
        return None
    fastest, slowest = sorted(trails, key=lambda each: each.time(Step.DRAINED))
    if slowest.between(Step.DRAINED, Step.APPROVED) < 0:
        return None
    waited_s = slowest.time(Step.DRAINED) - fastest.time(Step.DRAINED)
    return f"approval waited {span(waited_s)} for {slowest.vm}, the slower VM"


def _queue(trails: list[Trail]) -> str | None:
    if not all(each.has(Step.ADMITTED, Step.APPROVED, Step.RECOVERED) for each in trails):
        return None
    last = max(trails, key=lambda each: each.time(Step.ADMITTED))
    turns = [(each.time(Step.DRAIN_STARTED), each.time(Step.RECOVERED)) for each in trails]
    peak = max(sum(start <= moment < end for start, end in turns) for moment, _ in turns)
    if not last.has(Step.WAITING) or peak == len(trails):
        return None
    waited = span(last.between(Step.WAITING, Step.ADMITTED))
    return f"{last.vm} queued for {waited}; at most {counted(peak, 'VM')} out at once"


def _ride_out(trails: list[Trail]) -> str | None:
    [trail] = trails
    if trail.has(Step.DRAIN_STARTED) or not trail.has(Step.RIDDEN_OUT, Step.GONE):
        return None
    return f"{trail.vm} rode it out and never left the load balancer"


def _brace(trails: list[Trail]) -> str | None:
    [trail] = trails
    if trail.has(Step.DRAIN_STARTED) or not trail.has(Step.BRACED, Step.STARTED):
        return None
    ahead_s = trail.between(Step.BRACED, Step.STARTED)
    return f"{trail.vm} braced {span(ahead_s)} ahead, and kept its traffic" if ahead_s > 0 else None


def _eviction(trails: list[Trail]) -> str | None:
    [trail] = trails
    if trail.has(Step.APPROVED) or not trail.has(Step.SEEN, Step.DRAINED):
        return None
    return f"{trail.vm} had drained {span(trail.between(Step.SEEN, Step.DRAINED))} after seeing it"


def _scale_in(trails: list[Trail]) -> str | None:
    [trail] = trails
    approval = trail.last(Step.APPROVED)
    if not (approval and approval.not_before and trail.has(Step.DRAINED)):
        return None
    return f"{trail.vm} drained, and was approved {span(approval.not_before - approval.time)} early"


def _bad_patch(trails: list[Trail]) -> str | None:
    drained = [each for each in trails if each.has(Step.DRAIN_STARTED)]
    if len(drained) != 1 or not drained[0].has(Step.TASK_FAILED, Step.TURN_FAILED):
        return None
    return f"it reached only {drained[0].vm}, which stays out of service"


ACTS: Final = (
    Act(
        "Shared Reboot",
        "One approval reboots every VM named, so it must wait for the slowest drain.",
        (Cue(EventType.REBOOT, ("web_0", SLOW_VM)),),
        _barrier,
    ),
    Act(
        "Budget",
        "Three events come at once. Those that do not fit the budget wait their turn.",
        (
            Cue(EventType.REDEPLOY, ("web_2",), {"notice_s": 900}),
            Cue(EventType.REBOOT, ("web_3",)),
            Cue(EventType.REBOOT, ("web_4",)),
        ),
        _queue,
    ),
    Act(
        "Short Freeze",
        "On Azure a drain costs about ten minutes, so a short pause is ridden out.",
        (Cue(EventType.FREEZE, ("web_0",), {"duration_s": 1}),),
        _ride_out,
    ),
    Act(
        "Leader",
        "A paused leader would stall its cluster, so it first hands over leadership.",
        (Cue(EventType.FREEZE, (LEADER,), {"duration_s": 1}),),
        _brace,
        needs_brace=True,
    ),
    Act(
        "Spot eviction",
        "Thirty seconds is no time to ask for a slot, so the agent drains at once.",
        (Cue(EventType.PREEMPT, ("batch_0",)),),
        _eviction,
    ),
    Act(
        "Scale-in",
        "The VM drains, and then Azure may delete it before the event is due.",
        (Cue(EventType.TERMINATE, ("web_5",), {"source": EventSource.USER}),),
        _scale_in,
    ),
    Act(
        "Bad patch",
        "`forewarn roll` patches one VM first. That fails, so it goes no further.",
        (),
        _bad_patch,
        is_roll=True,
    ),
)
