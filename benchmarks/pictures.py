"""The facts that a real agent sends about itself, at their real length."""

from typing import Final
from uuid import NAMESPACE_URL, uuid5

from forewarn_protocol import __version__
from forewarn_protocol.sync import GROUP_TAG, PROTOCOL, AgentFacts, TrafficFacts, VmFacts
from forewarn_sim.azure.compute import Vm

GROUP_VMS: Final = 100
AGENT: Final = AgentFacts(
    version=__version__,
    protocol=PROTOCOL,
    drain_lead_s=120,
    hooks=("drain", "recover"),
    traffic=TrafficFacts(wait_s=10),
)


def vm_in(group: int, index: int) -> Vm:
    vm_id = str(uuid5(NAMESPACE_URL, f"{group}/{index}"))
    return Vm.uniform(f"service-{group}", index, resource_group="production", vm_id=vm_id)


def facts_of(vm: Vm) -> VmFacts:
    return VmFacts(
        vm_id=vm.vm_id,
        name=vm.name,
        resource_group=vm.resource_group,
        resource_id=vm.resource_id,
        subscription_id=vm.subscription_id,
        scale_set_id=vm.scale_set_id,
        group_tag=vm.tags.get(GROUP_TAG, ""),
    )
