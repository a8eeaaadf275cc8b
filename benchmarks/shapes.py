"""Typical shapes of group, each in a simulated world of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final
from uuid import NAMESPACE_URL, uuid5

from benchmarks.pictures import vm_in
from forewarn_protocol.sync import GROUP_TAG
from forewarn_sim.azure.compute import Vm
from forewarn_sim.virtual.machine import Machine, Spec
from forewarn_sim.virtual.world import World

# Long enough for every VM to have joined, and to have been told its heartbeat.
WARM_UP_S: Final = 700


@dataclass(frozen=True)
class Shape:
    name: str
    size: int
    # True: a scale set. False: lone VMs that share a tag.
    shares_feed: bool = True
    min_available: int | None = None

    @property
    def policy(self) -> str:
        return f"[defaults]\nmin_available = {self.min_available}" if self.min_available else ""

    def vms(self, group: int = 0) -> list[Vm]:
        if self.shares_feed:
            return [vm_in(group, index) for index in range(self.size)]
        names = (f"server-{group}-{index}" for index in range(self.size))
        tags = {GROUP_TAG: f"cluster-{group}"} if self.size > 1 else {}
        return [Vm(name, vm_id=str(uuid5(NAMESPACE_URL, name)), tags=tags) for name in names]


@contextmanager
def settled(shape: Shape) -> Iterator[tuple[World, list[Machine]]]:
    with World(shape.name, shape.policy) as world:
        machines = []
        for vm in shape.vms():
            machines.append(world.cloud.add(Spec(vm)))
            # VMs that booted together would keep calling together.
            world.run_for(world.dice.uniform(0, 20))
        world.run_for(WARM_UP_S)
        yield world, machines
