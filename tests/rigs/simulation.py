"""The whole product in virtual time, under the checker of its promises."""

from forewarn_sim.azure.compute import Vm
from forewarn_sim.virtual.machine import Spec
from forewarn_sim.virtual.people import Operator
from forewarn_sim.virtual.world import World


def scale_set(size, zones=0):
    return [
        Vm.uniform("web", n, vm_id=f"id-{n}", zone=str(n % zones + 1) if zones else "")
        for n in range(size)
    ]


def lone_vms(size, tag=""):
    tags = {"forewarn-group": tag} if tag else {}
    return [Vm(f"db-{n}", vm_id=f"id-{n}", tags=tags) for n in range(size)]


class Scene(World):
    """VMs that have just joined, with no faults but those that the test makes.

    A number stands for a scale set of that size.
    """

    def __init__(self, vms, policy="", **spec):
        super().__init__(policy=f"[defaults]\n{policy}")
        vms = scale_set(vms) if isinstance(vms, int) else vms
        self.vms = [self.cloud.add(Spec(vm, **spec)) for vm in vms]
        self.operator = Operator(self)
        # The most VMs that were ever out of service at once, and switched off at once.
        self.most_out = self.most_off = 0
        self.run_for(30)
        assert self.reasons("policy_applied"), "the policy was refused"
        for vm in self.vms:
            vm.listeners.append(self._count)

    def reboot(self, *vms, **fields):
        return self.cloud.announce("Reboot", *vms, **fields)

    def records(self, step, vm=None):
        records = (each for each in self.control.history() if each.step == step)
        return [each for each in records if vm is None or each.vm == vm.name]

    def reasons(self, step, vm=None):
        return [each.reason for each in self.records(step, vm)]

    @property
    def alerts(self):
        return self.reasons("alert_opened")

    def _count(self):
        self.most_out = max(self.most_out, sum(not vm.serving for vm in self.vms))
        self.most_off = max(self.most_off, sum(vm.trouble == "dead" for vm in self.vms))
