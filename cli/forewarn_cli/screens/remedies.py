"""The next step for each reason that an event waits."""

from collections.abc import Iterator
from typing import Final

from forewarn_contract.answers import EventView
from forewarn_contract.attention import failing_vms
from forewarn_contract.reasons import IN_THE_QUEUE, Reason
from forewarn_contract.wording import listed

_ADVICE: Final = {
    Reason.NEVER_FITS: "Move work off its VMs, or widen the group's limits in the policy.",
    Reason.ZONES_FULL: "Bring back the VMs that are out elsewhere, or raise max_unavailable_zones.",
    Reason.OTHER_ZONE: "Wait. It goes once the other zone is back, or sooner if time runs short.",
    Reason.PACED: "Wait. It goes sooner if time runs short. To go faster, set max_unavailable.",
    Reason.SLOT_KEPT_FREE: "Wait for a second slot to come free, or widen the group's limits.",
    Reason.ONLY_MEMBER: (
        "Give the VM and its peers one forewarn-group tag. "
        "If it has none, run `forewarn-agent maintenance begin --alone`."
    ),
    Reason.AWAITING_HEARTBEATS: (
        "Its peers must call first. If this outlasts a heartbeat, "
        "run `forewarn-agent status` on those named above."
    ),
    Reason.NOTHING_TO_DRAIN: (
        "Give its VMs `drain` and `recover` hooks, or [traffic]. `forewarn-agent check` tests them."
    ),
}


def remedies(event: EventView, reasons: set[str], id_: str) -> Iterator[tuple[str, list[str]]]:
    """Each is some advice, and the words of a `forewarn` command if one follows from it."""
    approve = ["approve", id_]
    if failing := failing_vms(event):
        yield f"Mend the drain on {listed(failing)}. It is retried; its output is below.", []
    if reasons & {Reason.NEEDS_CONSENT, Reason.LAST_SERVING}:
        none_left = " though no member will serve" if Reason.LAST_SERVING in reasons else ""
        yield (
            f"Agree to it{none_left}. It still waits for room, and drains first:",
            ["approve", id_],
        )
    if Reason.BACKING_OFF in reasons:
        yield "Once the cause is mended, have it try again now:", approve
    if Reason.HELD in reasons:
        yield "If the hold is no longer needed, lift it:", ["release", event.group]
    yield from ((advice, []) for reason, advice in _ADVICE.items() if reason in reasons)
    if reasons & IN_THE_QUEUE:
        yield "See what uses the budget:", ["status", "--group", event.group]
    if Reason.NOT_REPORTED in reasons:
        unheard = listed(vm.name for vm in event.vms if not vm.reported) or "its VMs"
        yield f"If this lasts, run `forewarn-agent status` on {unheard}.", []
