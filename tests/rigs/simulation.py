"""The whole product in virtual time, under the checker of its promises."""

from forewarn_sim.azure.compute import Vm
from forewarn_sim.virtual.machine import Spec
from forewarn_sim.virtual.world import World


class Scene(World):
    """A scale set that has just joined, with no faults but those that the test makes."""

    def __init__(self, size, policy, **spec):
        super().__init__(policy=f"[defaults]\n{policy}")
        self.vms = [
            self.cloud.add(Spec(Vm.uniform("web", n, vm_id=f"id-{n}"), **spec)) for n in range(size)
        ]
        self.run_for(30)

    def reasons(self, step, vm=None):
        records = (each for each in self.control.history() if each.step == step)
        return [each.reason for each in records if vm is None or each.vm == vm.name]
