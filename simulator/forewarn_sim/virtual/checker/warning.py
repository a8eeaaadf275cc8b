"""The Warning promise: what really happens to a group, compared with the alerts that were open."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from forewarn_sim.virtual.checker.budget import is_free_delete, past_limits
from forewarn_sim.virtual.checker.condition import GONE, NEVER
from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.exemptions import (
    EVENT_OUT_S,
    IDLE_OUT_S,
    NOTICED_WITHIN_S,
    WORK_OUT_S,
    Exemption,
)
from forewarn_sim.virtual.checker.policy_file import Limits
from forewarn_sim.virtual.checker.rows import Json
from forewarn_sim.virtual.checker.shown import Shown

# One more than the three after which a VM is silent, since ARM is then asked about the VM.
MISSED_HEARTBEATS: Final = 4
# The alerts that warn that VMs will drain at their last moment and break a limit.
OF_A_LIMIT: Final = ("queue_too_long", "never_fits")


def names(alert: Json, vm: Conduct) -> bool:
    """A long alert lists only its first VMs."""
    listed = [each.lower() for each in alert["vms"]]
    return vm.name.lower() in listed or alert["count"] > len(listed)


def unforeseen(
    event: Shown,
    group: Sequence[Conduct],
    limits: Limits,
    seen_by: float,
    now: float,
    warned_until: Mapping[Conduct, float],
) -> Iterator[str]:
    """Yields each limit that a drain at the last moment has just broken with no warning.

    `seen_by` is when the last sweep but one began, among the sweeps that met no fault.
    """

    def is_foreseen(vm: Conduct, each: Shown) -> bool:
        is_exempt = Exemption.OBSERVE.covers(vm.observe) or is_free_delete(each, limits, group)
        warns = each.type in ("Reboot", "Redeploy", "Terminate") and not is_exempt
        told = vm.told_at.get(each, NEVER) <= seen_by
        return warns and told and vm.is_member and vm.is_past(each, now)

    forced = [vm for vm in group if any(is_foreseen(vm, each) for each in vm.own.values())]
    if any(warned_until.get(vm, 0) >= seen_by for vm in forced):
        return
    lost = [vm for vm in group if vm not in forced and _is_known_lost(vm, seen_by)]
    if any(event.id in vm.own and is_foreseen(vm, vm.own[event.id]) for vm in forced):
        yield from past_limits(limits, group, [*forced, *lost])


def staying_out(vm: Conduct, alerts: Sequence[Json], up_since: float, by: float) -> Iterator[str]:
    """The wait starts afresh when something happens to the VM that may end its time out."""
    condition = vm.condition
    if not vm.is_member or condition.trouble in ("", GONE):
        return
    since = max(condition.out_since, vm.needed_until, vm.booted_at, vm.worked_at, up_since)
    if condition.dead_since < NEVER:
        since = max(since, condition.dead_since)
    patience_s: float = IDLE_OUT_S
    if vm.is_at_work:
        patience_s = WORK_OUT_S
    elif vm.own and vm.awake_since is not None:
        patience_s, since = EVENT_OUT_S, max(since, *(vm.shown_at[key] for key in vm.own))
    heartbeat_s = vm.answer.policy.heartbeat_s if vm.answer else 0
    overdue = by - since > max(patience_s, MISSED_HEARTBEATS * heartbeat_s)
    if overdue and not any(names(each, vm) for each in alerts):
        yield f"{vm.name} has been {condition.trouble} for {(by - since) / 60:.0f} minutes"


def _is_known_lost(vm: Conduct, by: float) -> bool:
    """Whether the control plane must have known by this time that the VM was not serving.

    An idle VM's death shows only when it misses heartbeats, so a dead VM counts only once it is
    gone and has left the group.
    """
    condition = vm.condition
    if Exemption.LATE_NEWS.covers(condition.out_since > by - NOTICED_WITHIN_S):
        return False
    if condition.trouble == GONE:
        return not vm.is_member and vm.left_at <= by
    if Exemption.TURN_UNDER_WAY.covers(vm.own or vm.own_work or condition.trouble != "unhealthy"):
        return False
    return vm.is_member and vm.unwell_told_at <= by
