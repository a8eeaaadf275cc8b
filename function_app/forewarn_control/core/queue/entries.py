"""The queue's view of each event that has no go-ahead yet. Rule 6 gives their order."""

from dataclasses import dataclass

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.stages import Stage
from forewarn_control.core.guard.conditions import Obstacle, gates, is_platform, unready_vms
from forewarn_control.core.guard.guard import Guard
from forewarn_control.core.guard.limits import LEAVE_ONE, Count, Limit, broken
from forewarn_control.core.queue.leaders import place_of
from forewarn_control.core.queue.preferences import (
    SLOTS_TO_KEEP_ONE_FREE,
    backing_off,
    leaving_a_slot,
    paces,
    preferences,
)
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import turn_s
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.stages import last_chance, needs_no_slot, stage_of
from forewarn_protocol.events import EventType
from forewarn_protocol.sync import GROUP_TAG


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    key: str
    vm_ids: frozenset[str]
    # The event's place in the queue. The lowest goes first.
    rank: tuple[bool, bool, bool, bool, bool, bool, float, float, str]
    # What keeps the event back, apart from the limits. `facts` are about its VMs. `gates` are
    # strict holds, strict blackouts and `approval`. `preferences`, such as other holds and windows,
    # are the only ones that give way.
    facts: tuple[Obstacle, ...]
    gates: tuple[Obstacle, ...]
    preferences: tuple[Obstacle, ...]
    limits: tuple[Limit, ...]
    # The limits, tightened to keep one slot free. Empty if the event may take the last slot.
    reserve: tuple[Limit, ...]
    paces: tuple[Limit, ...]
    # Why the event would not fit even if every other VM were serving.
    misfit: Verdict | None
    # An optional event never drains without a slot. For any other event, the VMs drain anyway at
    # `last_chance`, and Azure may start the event at `deadline`.
    optional: bool
    last_chance: float
    deadline: float
    turn_s: float


def entries_of(guard: Guard) -> list[Entry]:
    draft = guard.draft
    entries = (
        _entry_of(guard, each)
        for each in draft.events.values()
        if not needs_no_slot(draft, each) and stage_of(draft, each) is not Stage.APPROVED
    )
    return sorted(entries, key=lambda each: each.rank)


def _entry_of(guard: Guard, tracked: TrackedEvent) -> Entry:
    draft, budget, event = guard.draft, guard.budget, tracked.event
    vm_ids, optional = draft.vm_ids(tracked), draft.is_optional(tracked)
    alone, limits = budget.tally().count(vm_ids), guard.limits_for(tracked)
    is_admitted = stage_of(draft, tracked) is Stage.ADMITTED
    # A sick VM's restart goes first. Otherwise it could queue for days behind an event that is
    # itself waiting for the sick VM.
    is_repair = not is_platform(event) and all(
        budget.is_sick(each.member.vm_id) or (each.report.sick and each.member.is_unfit)
        for each in draft.reporters_of(tracked).values()
    )
    keeps_one_free = optional and max(SLOTS_TO_KEEP_ONE_FREE, alone.out + 1) <= budget.slots
    facts, preferred = list(unready_vms(budget, tracked)), list(preferences(budget, tracked))
    if not is_admitted:
        facts += _refused(draft, tracked)
        # After failed drains or a no from `can_spare`, the back-off never gives way. Another try
        # would only take the slot from an event that can use it.
        has_failed = tracked.given_back_for in (Reason.DRAINS_FAILED, Reason.CANNOT_SPARE)
        (facts if has_failed else preferred).extend(backing_off(draft, tracked))
    return Entry(
        key=tracked.key,
        vm_ids=vm_ids,
        rank=(
            not is_admitted,
            # VMs that drained at their last moment are out already, and no other event will have
            # room until they are back.
            not draft.is_forced(tracked),
            not is_repair,
            event.is_maintenance,
            event.type == EventType.FREEZE,
            *place_of(budget, tracked),
            tracked.first_seen,
            tracked.key,
        ),
        facts=tuple(facts),
        gates=tuple(gates(draft, tracked)),
        preferences=tuple(preferred),
        limits=limits,
        reserve=tuple(map(leaving_a_slot, budget.limits)) if keeps_one_free else (),
        paces=() if is_repair else paces(budget, tracked, alone),
        misfit=_misfit(tracked, limits, alone),
        optional=optional,
        last_chance=last_chance(draft, tracked),
        deadline=event.last_moment(0),
        turn_s=turn_s(draft, event),
    )


def _refused(draft: Draft, tracked: TrackedEvent) -> list[Obstacle]:
    if tracked.no is None or draft.is_forced(tracked):
        return []
    # A healthy cluster also says no while another VM takes its turn, so expect such a no to clear
    # within a turn.
    refused = Obstacle(tracked.no.verdict)
    soon = draft.now + turn_s(draft, tracked.event)
    return [refused if tracked.no.alone_since else refused._replace(until=soon)]


def _misfit(tracked: TrackedEvent, limits: tuple[Limit, ...], alone: Count) -> Verdict | None:
    limit = broken(limits, alone)
    if limit is LEAVE_ONE and tracked.event.is_maintenance:
        message = (
            "This is the only VM in its group, so nothing would be left serving. Give the VM and "
            f"its peers one `{GROUP_TAG}` tag, or add `--alone`."
        )
        return Verdict(Reason.ONLY_MEMBER, message)
    if limit is LEAVE_ONE:
        message = "The event would leave no VM serving, so it waits for `forewarn approve`."
        return Verdict(Reason.NEEDS_CONSENT, message)
    return limit and Verdict(Reason.NEVER_FITS, f"{limit.never.format(**alone._asdict())}.")
