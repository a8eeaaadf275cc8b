"""What to do about an event that waits, or a VM that is out, whether or not an alert is open."""

from collections.abc import Collection, Iterator, Mapping
from typing import Final

from forewarn_contract.alerts import NextStep, Situation
from forewarn_contract.answers import EventView, UnavailableVm
from forewarn_contract.attention import failing_vms
from forewarn_contract.reasons import IN_THE_QUEUE, Cause, Reason
from forewarn_contract.remedies.steps import (
    CHECK_AGENT,
    CONSENT,
    FOR_SITUATION,
    SEE_GROUP,
    TRY_AGAIN,
    Template,
    filled,
)
from forewarn_contract.wording import listed
from forewarn_protocol.sync import Phase

_FOR_REASON: Final[Mapping[str, Template]] = {
    Reason.NEEDS_CONSENT: CONSENT,
    Reason.LAST_SERVING: CONSENT._replace(
        advice="Bring another VM back, or agree to the event although no VM will be serving."
    ),
    Reason.CANNOT_SPARE: Template(
        "Mend what the service says is wrong. The event then goes on by itself."
    ),
    Reason.AGENT_TOO_OLD: Template("Upgrade the agent on the event's VMs."),
    Reason.BACKING_OFF: TRY_AGAIN,
    Reason.HELD: Template(
        "If the hold is no longer needed, lift it. The command names any wider hold that remains.",
        "forewarn release {group}",
    ),
    Reason.NEVER_FITS: Template("Move work off the event's VMs before the event is due."),
    Reason.ZONES_FULL: Template("Bring back the VMs that are out in other zones or fault domains."),
    Reason.OTHER_ZONE: Template(
        "Wait. The event goes once the VMs of the other zone or fault domain are back, or "
        "sooner if time runs short."
    ),
    Reason.PACED: Template(
        "Wait. The event goes sooner if time runs short. To go faster, set max_unavailable."
    ),
    Reason.ONLY_MEMBER: Template(
        "Give the VM and its peers one forewarn-group tag. "
        "If it has no peers, run `forewarn-agent maintenance begin --alone`."
    ),
    Reason.AWAITING_HEARTBEATS: Template(
        "The other VMs must answer the roll call first. If that takes longer than a heartbeat, "
        "run `forewarn-agent status` on the VMs that are named."
    ),
    Reason.NOTHING_TO_DRAIN: Template(
        "Give the event's VMs `drain` and `recover` hooks, or [traffic]. "
        "`forewarn-agent check` tests them."
    ),
    Reason.NOT_REPORTED: Template(
        "If this lasts, see whether the agent on {vm} runs and can read its events.",
        "forewarn-agent status",
    ),
}
_FOR_CAUSE: Final[Mapping[str, tuple[Template, ...]]] = {
    Cause.SILENT: FOR_SITUATION[Situation.SILENT],
    Cause.LATE: (
        CHECK_AGENT._replace(advice="{vm} has missed a call. If it stays quiet, check its agent."),
    ),
    Cause.UNHEALTHY: FOR_SITUATION[Situation.UNWELL],
    Cause.NOT_READY: FOR_SITUATION[Situation.UNWELL],
    Cause.SHUTTING_DOWN: (Template("{vm} counts as out until it boots or leaves its group."),),
    Phase.STRANDED: FOR_SITUATION[Situation.STRANDED],
}


def steps_for_event(event: EventView, reasons: Collection[str]) -> tuple[NextStep, ...]:
    """`reasons` are all that keep it back, or just its own `reason`."""
    unheard = (vm.name for vm in event.vms if not vm.reported)
    names = {"group": event.group, "event": event.id, "failing": listed(failing_vms(event))}
    vm = next(unheard, event.vms[0].name if event.vms else "")
    return filled(_templates(event, reasons), vm=vm, **names)


def _templates(event: EventView, reasons: Collection[str]) -> Iterator[Template]:
    if failing_vms(event):
        yield Template("Mend the drain on {failing}. It is retried by itself.")
    yield from (template for reason, template in _FOR_REASON.items() if reason in reasons)
    if not IN_THE_QUEUE.isdisjoint(reasons):
        yield SEE_GROUP


def steps_for_vm(group: str, vm: UnavailableVm) -> tuple[NextStep, ...]:
    """For a VM that is out for no event."""
    return filled(_FOR_CAUSE.get(vm.cause, ()), group=group, vm=vm.name)
