"""What an agent says of its VM, checked as far as it can be without ARM."""

import re
from dataclasses import dataclass
from typing import Final, Self

from forewarn_contract.arm.ids import ComputeId, Kind
from forewarn_contract.refusals import Forbidden
from forewarn_control.storage.rows.bindings import Binding
from forewarn_protocol.sync import VmFacts

_INSTANCE_ID: Final = re.compile(r"0|[1-9][0-9]{0,8}")


@dataclass(frozen=True)
class Claim:
    vm: ComputeId
    vm_id: str
    scale_set: ComputeId | None

    @classmethod
    def of(cls, facts: VmFacts, subscription_id: str) -> Self:
        """Raises Forbidden unless the facts describe one VM of this subscription."""
        vm = _parse(facts.resource_id, subscription_id)
        if not vm.is_vm or (vm.instance and not _INSTANCE_ID.fullmatch(vm.instance)):
            raise _mismatch("resource id")
        # Events name VMs, so a false name would let the caller speak for another VM of the set.
        if facts.name.lower() != name_of(vm):
            raise _mismatch("name")
        if facts.resource_group.lower() != vm.resource_group.lower():
            raise _mismatch("resource group")
        if facts.subscription_id.lower() not in ("", subscription_id):
            raise _mismatch("subscription")
        scale_set = vm.parent if vm.instance else None
        if facts.scale_set_id:
            claimed = _parse(facts.scale_set_id, subscription_id)
            is_set = claimed.kind is Kind.SCALE_SET and not claimed.instance
            if not is_set or (scale_set and scale_set.key != claimed.key):
                raise _mismatch("scale set")
            scale_set = claimed
        return cls(vm, facts.vm_id.lower(), scale_set)

    @property
    def name(self) -> str:
        return name_of(self.vm)

    @property
    def source(self) -> ComputeId:
        """What the VM's binding covers: its whole scale set, or else the VM alone."""
        # A set is listed within its own resource group.
        group = self.vm.resource_group.lower()
        if self.scale_set and self.scale_set.resource_group.lower() == group:
            return self.scale_set
        return self.vm


def name_of(vm: ComputeId) -> str:
    """As events spell it, in lower case."""
    return (f"{vm.name}_{vm.instance}" if vm.instance else vm.name).lower()


def _parse(resource_id: str, subscription_id: str) -> ComputeId:
    try:
        parsed = ComputeId.parse(resource_id)
    except ValueError as error:
        raise Forbidden("bad_resource_id", f"{error}.") from None
    if parsed.subscription != subscription_id:
        raise Forbidden(
            "other_subscription",
            f"The VM is in the subscription {parsed.subscription}, which this control plane does "
            "not serve. Set control_url to the control plane of that subscription.",
        )
    return parsed


def _mismatch(fact: str) -> Forbidden:
    return Forbidden("facts_mismatch", f"The {fact} that was sent does not fit the VM's ARM id.")


def admits(binding: Binding, principal_id: str, claim: Claim) -> bool:
    machine = binding.machines.get(claim.name)
    return (
        machine is not None
        and machine.has(principal_id)
        and machine.vm_id == claim.vm_id
        and machine.in_uniform_set == bool(claim.vm.instance)
        and (claim.scale_set is None or claim.scale_set.key == binding.placement.scope)
    )
