"""The Warning promise: what really befalls a group, held against the alerts that were open."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from forewarn_sim.virtual.checker.budget import NOTICED_WITHIN_S, past_limits
from forewarn_sim.virtual.checker.condition import GONE, NEVER
from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.policy_file import Limits
from forewarn_sim.virtual.checker.rows import Json
from forewarn_sim.virtual.checker.shown import Shown

# The slowest alert takes three heartbeats, or a quarter of an hour.
STAYS_OUT_S: Final = 20 * 60
MISSED_HEARTBEATS: Final = 4
_OF_A_LIMIT: Final = ("queue_too_long", "never_fits")


def unforeseen(
    event: Shown,
    group: Sequence[Conduct],
    limits: Limits,
    seen_by: float,
    now: float,
    alerted_until: Mapping[tuple[str, str], float],
) -> Iterator[str]:
    """A deadline has just drained a VM. `seen_by` is two undisturbed sweeps ago."""
    if any(kind in _OF_A_LIMIT and until >= seen_by for (kind, _), until in alerted_until.items()):
        return

    def is_foreseen(vm: Conduct, each: Shown) -> bool:
        exempt = each.type == "Terminate" and limits.floor is None
        warns = each.type in ("Reboot", "Redeploy", "Terminate") and not exempt
        told = vm.told_at.get(each, NEVER) <= seen_by
        return warns and told and vm.is_member and not vm.observe and vm.is_past(each, now)

    # A VM that is taking its turn might have been back in time, so nobody could be sure of it.
    out = [
        vm
        for vm in group
        if any(is_foreseen(vm, each) for each in vm.own.values())
        or (vm.condition.out_since <= seen_by - NOTICED_WITHIN_S and _is_known_out(vm, seen_by))
    ]
    if any(event.id in vm.own and is_foreseen(vm, vm.own[event.id]) for vm in out):
        yield from past_limits(limits, group, out)


def staying_out(vm: Conduct, alerts: Sequence[Json], up_since: float, by: float) -> Iterator[str]:
    condition = vm.condition
    if not vm.is_member or condition.trouble in ("", GONE) or vm.patching or vm.turns:
        return
    if vm.own and vm.awake_since is not None:
        return
    heartbeat_s = vm.answer.policy.heartbeat_s if vm.answer else 0
    since = max(condition.out_since, vm.needed_until, vm.booted_at, up_since)
    if condition.dead_since < NEVER:
        since = max(since, condition.dead_since)
    overdue = by - since > max(STAYS_OUT_S, MISSED_HEARTBEATS * heartbeat_s)
    if overdue and not any(
        vm.name in each["vms"] or each["count"] > len(each["vms"]) for each in alerts
    ):
        yield f"{vm.name} has been {condition.trouble} for {(by - since) / 60:.0f} minutes"


def _is_known_out(vm: Conduct, by: float) -> bool:
    """An idle VM's death shows only at its heartbeat, so the dead count once they have gone."""
    if vm.condition.trouble == GONE:
        return not vm.is_member and vm.left_at <= by
    return (
        vm.is_member
        and not vm.own
        and vm.condition.trouble == "unhealthy"
        and vm.unwell_told_at <= by
    )
