"""The evidence for one change: its rolls, and one row for every VM that they concern. Pure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from forewarn_contract.interruptions.report import Deed, deeds_of
from forewarn_contract.interruptions.rolls import (
    Attempt,
    RollLine,
    RollStory,
    Turn,
    line_of,
)
from forewarn_contract.records import Record
from forewarn_contract.rolls import VmOutcome
from forewarn_protocol.work import PackageChange

Part = tuple[RollStory, Turn]


@dataclass(frozen=True, kw_only=True)
class VmEvidence:
    group: str
    vm: str
    vm_id: str
    outcome: VmOutcome
    # Why it is not done.
    why: str
    started_by: tuple[str, ...]
    stepped_in: tuple[Deed, ...]
    attempts: tuple[Attempt, ...]
    # These three sum up its attempts.
    rebooted: bool
    last_line: str
    packages: tuple[PackageChange, ...]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    change: str
    rolls: tuple[RollLine, ...]
    vms: tuple[VmEvidence, ...]
    stepped_in: tuple[Deed, ...]


def evidence_of(change: str, stories: Sequence[RollStory]) -> Evidence:
    parts: defaultdict[tuple[str, str], list[Part]] = defaultdict(list)
    for story in stories:
        for turn in story.turns.values():
            parts[story.first.group, turn.vm_id].append((story, turn))
    vms = sorted(map(_vm_evidence, parts.values()), key=lambda v: (v.group, len(v.vm), v.vm))
    return Evidence(
        change=change,
        rolls=tuple(map(line_of, stories)),
        vms=tuple(vms),
        stepped_in=deeds_of(deed for story in stories for deed in story.deeds),
    )


def _vm_evidence(parts: Sequence[Part]) -> VmEvidence:
    turn = _deciding_turn(parts)
    attempts = tuple(attempt for _, each in parts for attempt in each.attempts)
    return VmEvidence(
        group=parts[0][0].first.group,
        vm=turn.vm,
        vm_id=turn.vm_id,
        outcome=turn.outcome,
        why=turn.why,
        started_by=tuple(dict.fromkeys(story.first.actor for story, _ in parts)),
        stepped_in=deeds_of(d for story, each in parts for d in story.deeds if _bears_on(d, each)),
        attempts=attempts,
        rebooted=any(each.rebooted for each in attempts),
        last_line=next((each.last_line for each in reversed(attempts) if each.last_line), ""),
        packages=tuple(package for each in attempts for package in each.packages),
    )


def _deciding_turn(parts: Sequence[Part]) -> Turn:
    """The turn that gives the VM's outcome.

    Among rolls of the same work, that is the last roll that tried the VM. Among different kinds of
    work, it is the worst outcome.
    """
    by_work: dict[str, Turn] = {}
    for story, turn in parts:
        earlier = by_work.get(story.work)
        if turn.attempts or not (earlier and earlier.attempts):
            by_work[story.work] = turn
    return min(by_work.values(), key=lambda each: list(VmOutcome).index(each.outcome))


def _bears_on(deed: Record, turn: Turn) -> bool:
    """What was done to the VM, or to the whole roll before the VM was done."""
    if deed.vm_id:
        return deed.vm_id == turn.vm_id
    if turn.outcome is VmOutcome.DONE:
        return deed.time <= (turn.attempts[-1].ended_at or 0)
    return turn.outcome is not VmOutcome.JOINED_LATER
