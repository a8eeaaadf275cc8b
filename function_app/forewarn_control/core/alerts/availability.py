"""Recording how much of a group served, which no later reader could work out from events."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Final

from forewarn_contract.alerts import EVERY_GROUP
from forewarn_contract.attention import UNHEARD
from forewarn_contract.reasons import Cause
from forewarn_contract.records import (
    CONTROL_PLANE,
    COUNT_LASTS_S,
    Availability,
    Counted,
    Record,
)
from forewarn_control.core.alerts.breaches import being_deleted, count_without
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.guard.limits import broken
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import LastCount, LostTouch, Member
from forewarn_protocol.steps import Step

# A group is counted again well before its last count expires.
RECOUNT_S: Final = COUNT_LASTS_S - 2 * 86400
# An agent tries a failed call again within ten seconds.
RETRY_SWEEPS: Final = 2 / 3


def recount(draft: Draft, budget: Budget) -> tuple[LastCount, tuple[Record, ...]]:
    """The group's count, and a record for history if the count has changed or is getting old."""
    before, overdue = draft.group_row.last_count, _overdue(budget)
    last = before and _after_looking(draft, budget, before, overdue.values())
    missing = {
        vm_id: member
        for vm_id, member in overdue.items()
        if member.silent or (last and member.call_due_at < last.missed_before)
    }
    reported = set(_out_by_report(budget))
    out = {*missing, *reported}
    deleted = out & being_deleted(draft)
    count = count_without(budget, out, deleted)
    size = len(budget.members.keys() - deleted)
    is_new = last is None and draft.before.group_row.policy is None
    was_forming = last.is_forming if last else is_new
    is_forming = was_forming and size < (draft.rules.policy.min_available or 0)
    limit = broken(budget.limits, count) if size and (count.out or not is_forming) else None
    found = Availability(members=size, available=count.left, past_limit=limit is not None)
    if last and last.found == found and (not size or draft.now - last.at < RECOUNT_S):
        return last, ()
    lost = (member for vm_id, member in missing.items() if vm_id not in reported)
    time = _changed_at(draft, before, found, lost) if before else draft.now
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
    lost_touch = _lost_touch(budget, last, missing, bool(reported))
    taken = LastCount(found=found, at=time, taken_at=draft.now, is_forming=is_forming)
    if last:
        taken = replace(
            taken,
            missed_before=last.missed_before,
            overdue_seen_at=last.overdue_seen_at,
            is_all_overdue=last.is_all_overdue,
        )
    if lost_touch and not missing:
        message = (
            "No VM's calls got through, though no agent restarted, so availability is unknown."
        )
        # Dated just before the first count that took the VMs for lost, so that it covers them all.
        gap = replace(record, time=lost_touch.since - 0.001, message=message, availability=None)
        return taken, (replace(gap, reason=Counted.CUT_OFF), replace(record, reason=Counted.HEARD))
    return replace(taken, lost_touch=lost_touch), (record,)


def _lost_touch(
    budget: Budget, last: LastCount | None, missing: Mapping[str, Member], has_others_out: bool
) -> LostTouch | None:
    """Note when every VM stopped calling together.

    If the same agents all call again with no restart, they were not dead, and the fault may have
    been the control plane's.
    """
    epochs = sum(each.mark.epoch for each in budget.members.values())
    if last and last.lost_touch and last.lost_touch.epochs == epochs:
        return last.lost_touch
    if missing and len(missing) == len(budget.members) and not has_others_out:
        calls_due = [each.call_due_at for each in missing.values()]
        # A VM that fell silent well before the others had trouble of its own.
        together_s = max(each.policy.heartbeat_s for each in missing.values())
        return LostTouch(since=max(min(calls_due), max(calls_due) - together_s), epochs=epochs)
    return None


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


def _out_by_report(budget: Budget) -> Iterator[str]:
    """A slot takes nothing from the service until its VM drains."""
    for vm_id, cause in budget.unavailable.items():
        member = budget.members.get(vm_id)
        if member and cause != Cause.HOLDS_SLOT:
            was_out = vm_id in budget.struck or member.out_since is not None
            if was_out or cause not in UNHEARD:
                yield vm_id


def _overdue(budget: Budget) -> dict[str, Member]:
    return {
        vm_id: member
        for vm_id, cause in budget.unavailable.items()
        if cause in UNHEARD and (member := budget.members.get(vm_id))
    }


def _after_looking(
    draft: Draft, budget: Budget, last: LastCount, overdue: Collection[Member]
) -> LastCount:
    """The guard counts a late VM as out, but its call may have found the control plane down.

    So a VM counts as lost only if a peer's later call got through, and its own retry did not
    follow. A sweep is no such proof, since the timer can run while calls fail. A group in which
    every VM stays overdue is counted as lost too, and `_lost_touch` takes that back if need be.
    """
    missed_before, seen_at = last.missed_before, last.overdue_seen_at
    is_all_overdue = bool(overdue) and len(overdue) == len(budget.members)
    if is_all_overdue != last.is_all_overdue:
        seen_at = None
    if seen_at is not None and draft.now - seen_at >= RETRY_SWEEPS * draft.rules.timings.sweep_s:
        missed_before, seen_at = seen_at, None
    heard_at = max((each.last_heard for each in budget.members.values()), default=0)
    up_at = draft.now if is_all_overdue else heard_at
    is_in_doubt = any(missed_before <= e.call_due_at < up_at for e in overdue if not e.silent)
    return replace(
        last,
        missed_before=missed_before,
        overdue_seen_at=(seen_at or up_at) if is_in_doubt else None,
        is_all_overdue=is_all_overdue,
    )


def _changed_at(
    draft: Draft, last: LastCount, found: Availability, lost: Iterable[Member]
) -> float:
    """A loss that only missed calls explain dates from them, and not from when it was noticed."""
    missed = [each.call_due_at for each in lost if each.call_due_at >= last.missed_before]
    is_only_cause = found.members == last.found.members and (
        len(missed) == last.found.available - found.available
    )
    return min(draft.now, max(last.at, *missed)) if missed and is_only_cause else draft.now
