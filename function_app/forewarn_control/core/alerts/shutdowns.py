"""Shutdowns that asked for no slot, such as an unattended upgrade's reboot, and broke a limit.

They look at first just like a whole group that is stopping, or a set that is scaling in. So the
breach is noted, and is told only once its VMs have come back or have clearly stayed members.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from forewarn_contract.alerts import AlertKind
from forewarn_contract.reasons import Cause
from forewarn_control.core.alerts.breaches import breach_by
from forewarn_control.core.alerts.trouble import Trouble, Why
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.members.membership import SWEEPS_FOR_ARM
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Member, Shutdowns

KIND: Final = AlertKind.SHUTDOWNS_PAST_LIMIT
# The VMs are stored in the group row. This many break the default limit of the largest scale set.
MAX_VMS_NOTED: Final = 250
# A whole group that starts to come back this soon was rebooting, and not stopping.
REBOOT_S: Final = 300


def shutdown_troubles(draft: Draft, budget: Budget) -> Iterator[Trouble]:
    noted = _noted(draft, budget, draft.group_row.shutdowns or Shutdowns())
    if noted != (draft.group_row.shutdowns or Shutdowns()):
        draft.group_row = replace(draft.group_row, shutdowns=noted)
    if noted.is_all_down:
        return
    vms = [budget.members[vm_id] for vm_id in noted.vm_ids if vm_id in budget.members]
    sure = [each.vm_id for each in vms if not _may_be_leaving(draft, each)]
    is_open = KIND in draft.before.alerts
    if vms and (breach := breach_by(draft, budget, noted.vm_ids if is_open else sure)):
        why = Why(
            f"{breach} A shutdown that has no event, such as a typed `reboot`, does not wait for "
            "a slot."
        )
        clears_at = noted.until and noted.until + draft.rules.timings.incident_s
        yield Trouble(KIND, [each.name for each in vms], why, clears_at=clears_at)


def _noted(draft: Draft, budget: Budget, known: Shutdowns) -> Shutdowns:
    members, timings = budget.members.values(), draft.rules.timings
    down = [each for each in members if each.picture.shutting_down]
    is_all_down = bool(down) and all(each.picture.shutting_down or each.silent for each in members)
    if known.is_all_down and not is_all_down:
        has_rebooted = bool(members) and draft.now - known.all_stopped_at < REBOOT_S
        known = replace(known, is_all_down=False, vm_ids=known.vm_ids if has_rebooted else ())
    is_going_on = bool(known.vm_ids) and known.until is None
    # A VM that was stopped long ago is no cause of what another VM does now.
    since = max(known.all_stopped_at, draft.now - timings.stays_out_s)
    is_caused = any(each.last_heard > since and _is_unasked(budget, each) for each in down)
    if is_all_down:
        vm_ids = sorted(budget.members)[:MAX_VMS_NOTED] if is_caused or is_going_on else ()
        stopped_at = max(each.last_heard for each in down)
        return Shutdowns(vm_ids=tuple(vm_ids), all_stopped_at=stopped_at, is_all_down=True)
    if is_caused or is_going_on:
        out = sorted(vm for vm, cause in budget.unavailable.items() if cause != Cause.LATE)
        if breach_by(draft, budget, out):
            if not is_going_on:
                return replace(known, vm_ids=tuple(out[:MAX_VMS_NOTED]), until=None)
            is_worse = len(out) > len(known.vm_ids)
            return replace(known, vm_ids=tuple(out[:MAX_VMS_NOTED])) if is_worse else known
    if is_going_on:
        return replace(known, until=draft.now)
    is_spent = known.until and draft.now >= known.until + timings.incident_s
    return Shutdowns(all_stopped_at=known.all_stopped_at) if is_spent else known


def _is_unasked(budget: Budget, member: Member) -> bool:
    """An event's shutdown has alerts of its own, and a sick VM's takes nothing from the service."""
    return member.vm_id not in budget.out_for and member.is_well


def _may_be_leaving(draft: Draft, member: Member) -> bool:
    timings = draft.rules.timings
    wait_s = timings.settling_s
    if member.picture.vm.scale_set_id:
        wait_s += SWEEPS_FOR_ARM * timings.sweep_s
    return member.picture.shutting_down and draft.now - member.last_heard < wait_s
