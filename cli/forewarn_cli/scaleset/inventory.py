"""What the doctor examines: the subscription, and what the control plane knows of its agents."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from forewarn_cli.scaleset.balancers import Gateway, LoadBalancer, Probe, Route
from forewarn_cli.scaleset.resources import Compute, Vm
from forewarn_protocol.sync import AgentFacts


@dataclass(frozen=True)
class Unit:
    """A scale set, an availability set or a lone VM, with its VMs."""

    owner: Compute
    vms: Sequence[Vm]
    all_protected: bool = False


@dataclass(frozen=True, kw_only=True)
class Agent:
    facts: AgentFacts
    # Not silent, and not retired.
    live: bool
    feed_ok: bool


@dataclass(frozen=True)
class Fleet:
    # By lower-case `vm_id`.
    agents: Mapping[str, Agent] = field(default_factory=dict)
    # By group, for those that have it.
    min_available: Mapping[str, int] = field(default_factory=dict)
    # The lower-case `vm_id` of each VM that holds a lease.
    leased: Collection[str] = ()


@dataclass(frozen=True)
class Inventory:
    units: Sequence[Unit]
    # Those of groups that were not asked about. They can still share an identity with one that was.
    other_units: Sequence[Unit] = ()
    balancers: Sequence[LoadBalancer | Gateway] = ()
    # The kinds of those that the caller may not read.
    unread: Sequence[str] = ()

    def routes(self, vm: Vm) -> list[Route]:
        """Each way by which a load balancer or gateway sends this VM traffic."""
        backends = [vm.id.lower(), *(nic.key for nic in vm.nics or ())]
        return [route for backend in backends for route in self._routes_by_backend.get(backend, ())]

    def probe(self, key: str) -> Probe | None:
        probes = (probe for each in self.balancers for probe in each.probes)
        return next((probe for probe in probes if probe.key == key), None)

    @cached_property
    def _routes_by_backend(self) -> dict[str, list[Route]]:
        found = defaultdict(list)
        for balancer in self.balancers:
            for address, route in balancer.routes():
                nic = address.rpartition("/ipconfigurations/")[0]
                # A Uniform instance's NIC is a child of the instance. Any other stands alone.
                in_set = "/virtualmachinescalesets/" in nic
                found[nic.rpartition("/networkinterfaces/")[0] if in_set else nic].append(route)
        return found
