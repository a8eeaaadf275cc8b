"""What people do: the operator's commands, and those that are typed on a VM."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Final
from uuid import UUID

from forewarn_agent.lifecycle import BeginMaintenance, EndMaintenance, Retire
from forewarn_agent.lifecycle.shutdown import is_all_it_drained_for
from forewarn_control.services import holds, operations, policies
from forewarn_control.services.plane import ControlPlane
from forewarn_sim.virtual.agent import Disk
from forewarn_sim.virtual.cloud import Case
from forewarn_sim.virtual.machine import Machine, Power, Spec
from forewarn_sim.virtual.timeline import short
from forewarn_sim.virtual.world import World

ACTOR: Final = "operator"
PATCH_S: Final = 60
# How often a script on the VM looks at the agent's status.
LOOK_S: Final = 5


class Operator:
    def __init__(self, world: World) -> None:
        self._world = world

    def apply_policy(self, text: str) -> None:
        work = partial(policies.apply_policy, text=text, base_version=None, actor=ACTOR)
        self._command("", f"policy apply: {'; '.join(text.splitlines())}", work)

    def hold(self, group: str, for_s: float, *, strict: bool = False) -> None:
        work = partial(
            holds.place_hold, match=group, for_s=for_s, reason="Busy", actor=ACTOR, strict=strict
        )
        self._command(group, f"hold {group}{' --strict' * strict}", work)

    def release(self, group: str) -> None:
        work = partial(holds.release_holds, match=group, actor=ACTOR)
        self._command(group, f"release {group}", work)

    def approve(self, case: Case, *, force: bool = False) -> None:
        if not force:
            self._world.checker.consent_given(case.id)
        work = partial(operations.approve_event, event=case.id, actor=ACTOR, force=force)
        text = f"approve {short(case.id)}{' --force' if force else ''}"
        self._command(case.machines[0].spec.group, text, work, forcing=force)

    def approve_for(self, machine: Machine) -> None:
        spec = machine.spec
        self._world.checker.relay_ordered(self._world.agents[machine].conduct)
        work = partial(
            operations.approve_for_vm, vm=spec.vm.vm_id, group=machine.group, actor=ACTOR
        )
        self._command(spec.group, f"approve --vm {machine.name} --force", work, forcing=True)

    def forget(self, machine: Machine, *, force: bool = False) -> None:
        spec = machine.spec
        work = partial(
            operations.forget_vm, vm=spec.vm.vm_id, group=machine.group, actor=ACTOR, force=force
        )
        self._command(spec.group, f"forget {machine.name}{' --force' * force}", work, forcing=force)

    def retag(self, machines: Sequence[Machine], tag: str, within_s: float = 0) -> None:
        """Tag a group anew. Each agent learns of it when it is restarted."""
        world, group = self._world, machines[0].spec.group
        world.timeline.note(group, ACTOR, f"tags the group as {tag}")
        world.checker.retagged(group, tag)
        for machine in machines:
            machine.tag = tag
            world.later(world.dice.uniform(0, within_s), partial(_restart_agent, machine))

    def swap_disk(self, machine: Machine, disk: Disk, down_s: float | None = None) -> None:
        """A reimage, or a restore from a snapshot."""
        machine.reboot(down_s)
        self._world.agents[machine].restore(disk)
        if disk.maintenance:
            self._end_maintenance(machine, disk.maintenance)

    def clone(self, source: Machine, spec: Spec) -> Machine:
        """Boot a new VM from a copy of another's disk."""
        agents, disk = self._world.agents, self._world.agents[source].snapshot()
        parked = source.workload.parked
        if disk.saved and is_all_it_drained_for(disk.saved):
            # The disk was drained only for a shutdown, as when an image is captured. Such a drain
            # is assumed to leave nothing on the copy.
            disk, parked = disk._replace(flag_file=False), False

        def copy(machine: Machine) -> None:
            machine.tag, machine.workload.parked = source.tag, parked
            agents[machine].restore(disk._replace(maintenance="", answer=None))

        return self._world.cloud.add(spec, copy)

    def retire(self, machine: Machine) -> None:
        machine.note("runs `retire`")
        agent = self._world.agents[machine]
        agent.conduct.patching = False
        agent.tell(Retire())

    def _end_maintenance(self, machine: Machine, request_id: str) -> None:
        """A snapshot that was taken in mid-patch comes back in mid-patch."""
        agent = self._world.agents[machine]
        if agent.conduct.maintenance != request_id or machine.power is Power.DELETED:
            return
        if machine.is_awake:
            machine.note("runs `maintenance end`")
            agent.tell(EndMaintenance())
        if machine.is_awake and agent.status().maintenance is None:
            agent.conduct.maintenance_ended(machine.clock.now)
        self._world.later(LOOK_S, partial(self._end_maintenance, machine, request_id))

    def _command(
        self,
        group: str,
        text: str,
        work: Callable[[ControlPlane], object],
        *,
        forcing: bool = False,
    ) -> None:
        self._world.timeline.note(group, ACTOR, text)
        self._world.control.run(work, forcing=forcing)


def _restart_agent(machine: Machine) -> None:
    machine.in_process(machine.crash_watcher)()


class PatchRun:
    """`maintenance begin`, a minute of patching, a reboot, and `maintenance end`."""

    def __init__(
        self, world: World, machine: Machine, wait_s: float, *, alone: bool = False
    ) -> None:
        self.granted_at: float | None = None
        self.is_over = False
        self._world, self._machine, self._agent = world, machine, world.agents[machine]
        request_id = self._id = str(UUID(int=world.dice.getrandbits(128))).upper()
        machine.note(f"runs `maintenance begin` as {short(request_id)}")
        self._agent.conduct.maintenance_began(request_id, machine.clock.now, alone=alone)
        self._agent.tell(BeginMaintenance(request_id, "Patching", wait_s, alone))
        self._look()

    def _look(self) -> None:
        machine, conduct = self._machine, self._agent.conduct
        if machine.power is Power.DELETED or conduct.maintenance != self._id:
            return
        if machine.is_awake:
            standing = self._agent.status().maintenance
            if standing is None:
                conduct.maintenance_ended(machine.clock.now)
                self.is_over = True
                return
            if standing.granted and self.granted_at is None:
                self._patch()
            elif self.granted_at and machine.clock.now > self.granted_at + PATCH_S + LOOK_S:
                machine.note("runs `maintenance end`")
                conduct.patching = False
                self._agent.tell(EndMaintenance())
        self._world.later(LOOK_S, self._look)

    def _patch(self) -> None:
        self._machine.note("begins to patch")
        self.granted_at = self._machine.clock.now
        self._world.checker.patching_began(self._agent.conduct)
        self._world.later(PATCH_S, partial(self._machine.reboot, cleanly=True))
