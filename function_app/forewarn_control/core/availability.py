"""Recording how much of a group served, which no later reader could work out from events."""

from collections.abc import Collection, Iterator
from typing import Final

from forewarn_contract.alerts import EVERY_GROUP
from forewarn_contract.reasons import Cause
from forewarn_contract.records import (
    CONTROL_PLANE,
    COUNT_LASTS_S,
    Availability,
    Counted,
    Record,
)
from forewarn_control.core.budget import Budget
from forewarn_control.core.draft import Draft
from forewarn_control.core.limits import broken
from forewarn_control.core.state import LastCount
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import Step

# Well before the last count lapses.
RECOUNT_S: Final = COUNT_LASTS_S - 2 * 86400


def recount(draft: Draft, budget: Budget) -> tuple[LastCount, tuple[Record, ...]]:
    """The group's count, and a record of it if it is news."""
    last, missing = draft.group_row.last_count, _missing_since(draft, budget)
    out = {*missing, *_out_by_report(budget)}
    deleted = out & _being_deleted(draft)
    count = budget.tally(out - deleted).count()
    count = count._replace(left=count.left - len(deleted))
    size = len(budget.members.keys() - deleted)
    limit = broken(budget.limits, count) if size else None
    found = Availability(members=size, available=count.left, past_limit=limit is not None)
    if last and last.found == found and (not size or draft.now - last.at < RECOUNT_S):
        return last, ()
    is_new = last is None and draft.before.group_row.policy is None
    time = _changed_at(draft, last, found, missing.values()) if last else draft.now
    record = Record(
        time=time,
        group=draft.before.name,
        step=Step.COUNTED,
        reason=Counted.FORMED if is_new else Counted.FOUND,
        message=f"{found.available} of {size} available{', past a limit' if limit else ''}.",
        actor=CONTROL_PLANE,
        policy_version=draft.rules.policy_version,
        availability=found,
    )
    return LastCount(found=found, at=time, taken_at=draft.now), (record,)


def unwatched(since: float, until: float, policy_version: int) -> Iterator[Record]:
    """With no sweep, a VM can die and come back unseen."""
    for time, reason, message in (
        (since, Counted.UNWATCHED, "The sweep stopped, so availability is unknown."),
        (until, Counted.WATCHED, "The sweep runs again."),
    ):
        yield Record(
            time=time,
            group=EVERY_GROUP,
            step=Step.COUNTED,
            reason=reason,
            message=message,
            actor=CONTROL_PLANE,
            policy_version=policy_version,
        )


def _out_by_report(budget: Budget) -> set[str]:
    """A slot takes nothing from the service until its VM drains."""
    out = (vm_id for vm_id, cause in budget.unavailable.items() if cause != Cause.HOLDS_SLOT)
    return {
        vm_id
        for vm_id in out
        if vm_id in budget.members
        and (vm_id in budget.struck or budget.unavailable[vm_id] not in (Cause.LATE, Cause.SILENT))
    }


def _missing_since(draft: Draft, budget: Budget) -> dict[str, float]:
    """When each lost VM missed its call. The budget fears a slow call; evidence must not."""
    missing = {}
    for vm_id, cause in budget.unavailable.items():
        if cause in (Cause.LATE, Cause.SILENT) and (member := budget.members.get(vm_id)):
            late_s = budget.silence.seconds(member) - (member.call_due_at - member.last_heard)
            if cause == Cause.SILENT or late_s > draft.rules.timings.sweep_s:
                missing[vm_id] = member.call_due_at
    return missing


def _being_deleted(draft: Draft) -> set[str]:
    """Scaling in makes a group smaller, and not less available."""
    events = (each for each in draft.events.values() if each.event.type == EventType.TERMINATE)
    return {vm_id for each in events for vm_id in each.parties}


def _changed_at(
    draft: Draft, last: LastCount, found: Availability, missed_calls: Collection[float]
) -> float:
    """A loss that only missed calls explain dates from them, and not from when it was noticed."""
    fresh = [at for at in missed_calls if at + draft.rules.timings.sweep_s >= last.taken_at]
    is_only_cause = found.members == last.found.members and (
        len(fresh) == last.found.available - found.available
    )
    return min(draft.now, max(last.at, *fresh)) if fresh and is_only_cause else draft.now
