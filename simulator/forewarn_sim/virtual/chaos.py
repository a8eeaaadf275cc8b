"""A period in which everything goes wrong for a fleet. The seed chooses what happens."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any, Final

from forewarn_protocol.events import EventSource, EventType
from forewarn_sim.virtual.agent import Disk
from forewarn_sim.virtual.clock import HOUR, MINUTE
from forewarn_sim.virtual.cloud import Case
from forewarn_sim.virtual.faults import Fault
from forewarn_sim.virtual.fleets import Group, new_vm_id, random_rule
from forewarn_sim.virtual.machine import Machine, Power
from forewarn_sim.virtual.people import Operator, PatchRun
from forewarn_sim.virtual.world import World

STORM_S: Final = 20 * MINUTE

USUAL_RATES: Final = {
    **dict.fromkeys(Fault, 0.02),
    Fault.STORAGE_ERROR: 0.005,
    Fault.INSTANCE_DIES: 0.005,
    Fault.CRASH_BEFORE_SAVE: 0.01,
    Fault.CRASH_AFTER_SAVE: 0.01,
    Fault.HOOK_FAILS: 0.08,
    Fault.APPROVAL_FAILS: 0.15,
    Fault.APPROVAL_IGNORED: 0.1,
}
FIRST_COPY_ID: Final = 100
_REBOOTS: Final = (EventType.REBOOT, EventType.REDEPLOY)


def random_rates(rng: Random) -> dict[Fault, float]:
    """A `--small` run omits some faults and raises others, since one fault can mask another."""
    return {fault: rate * rng.choice([0, 0.5, 1, 3]) for fault, rate in USUAL_RATES.items()}


class Chaos:
    """Each incident picks on one VM that is up, and arranges its own repair."""

    def __init__(self, world: World, rng: Random, rules: dict[str, str] | None) -> None:
        """`rules` is the policy by group, for the operator to change. None leaves it alone."""
        self._world, self._cloud, self._rng, self._rules = world, world.cloud, rng, rules
        self._operator = Operator(world)
        self._groups: dict[str, Group] = {}
        self._snapshots: dict[Machine, Disk] = {}
        self._weights: dict[Callable[[Machine], object], float] = {
            self.short_freeze: 6,
            self.long_freeze: 6,
            self.platform_reboot: 14,
            self.distant_reboot: 5,
            self.user_reboot: 4,
            self.deletion: 4,
            self.host_failure: 1,
            self.unknown_event: 1,
            self.cancelled_event: 4,
            self.changed_event: 6,
            self.agent_crash: 4,
            self.unannounced_reboot: 3,
            self.unannounced_death: 1,
            self.hung_vm: 2,
            self.sick_vm: 3,
            self.broken_hook: 3,
            self.unreadable_feed: 2,
            self.clock_skew: 3,
            self.control_plane_outage: 3,
            self.policy_change: 3,
            self.hold: 2,
            self.consent: 5,
            self.forced_approval: 2,
            self.forget: 1,
            self.own_maintenance: 5,
            self.retirement: 1,
            self.reimage: 2,
            self.restore: 2,
            self.copied_disk: 2,
            self.retagging: 2,
        }

    def schedule(self, group: Group, incidents: int) -> None:
        self._groups[group.name] = group
        for _ in range(incidents):
            self._world.later(self._rng.uniform(0, STORM_S), partial(self._strike, group))
        for _ in range(self._rng.randint(0, 3) if group.specs[0].voters else 0):
            self._world.later(self._rng.uniform(0, STORM_S), partial(self._cut_off_a_voter, group))

    def short_freeze(self, machine: Machine) -> None:
        self._announce(EventType.FREEZE, self._host_of(machine), duration_s=self._rng.randint(0, 9))

    def long_freeze(self, machine: Machine) -> None:
        duration_s = self._rng.choice([30, -1])
        self._announce(EventType.FREEZE, self._host_of(machine), duration_s=duration_s)

    def platform_reboot(self, machine: Machine) -> None:
        self._announce(self._rng.choice(_REBOOTS), self._host_of(machine))

    def distant_reboot(self, machine: Machine) -> None:
        notice_s = self._rng.choice([20, 25, 30, 30, 80]) * MINUTE
        self._announce(self._rng.choice(_REBOOTS), self._host_of(machine), notice_s=notice_s)

    def user_reboot(self, machine: Machine) -> None:
        self._announce(self._rng.choice(_REBOOTS), [machine], source=EventSource.USER)

    def deletion(self, machine: Machine) -> None:
        """A scale-in, or on Spot an eviction. The VMs come back under their old names."""
        if not machine.spec.vm.scale_set:
            return
        for each in self._host_of(machine):
            if any(case.event.ends_vm for case in self._cloud.open_cases(each)):
                continue
            if each.spec.vm.spot:
                case = self._announce(EventType.PREEMPT, [each], notice_s=self._rng.uniform(5, 30))
            else:
                notice_s = self._rng.choice([5, 15]) * MINUTE
                source = self._rng.choice([EventSource.USER, EventSource.PLATFORM])
                case = self._announce(EventType.TERMINATE, [each], notice_s=notice_s, source=source)
            self._replace_after(each, case)

    def host_failure(self, machine: Machine) -> None:
        self._announce(self._rng.choice(_REBOOTS), self._host_of(machine), notice_s=0)

    def unknown_event(self, machine: Machine) -> None:
        self._announce("Hibernate", [machine])

    def cancelled_event(self, machine: Machine) -> None:
        if case := self._pending(machine):
            self._cloud.cancel(case)

    def changed_event(self, machine: Machine) -> None:
        case = self._pending(machine)
        if case is None or case.event.ends_vm or case.feed.events[case.id].approved_at:
            return
        rng, now = self._rng, self._world.clock.now
        named = self._awake(case.machines)
        changes: list[dict[str, Any]] = [
            {"not_before": now + rng.uniform(1, 25) * MINUTE},
            {"type": rng.choice([*_REBOOTS, EventType.FREEZE]), "duration_s": rng.choice([5, -1])},
            {"machines": named and self._host_of(named[0])},
            {"machines": named and self._host_of(rng.choice(self._neighbours(named[0])))},
        ]
        self._cloud.change(case, **rng.choice(changes))

    def agent_crash(self, machine: Machine) -> None:
        machine.crash_watcher(self._rng.choice([1, 1, 5, 200]))

    def unannounced_reboot(self, machine: Machine) -> None:
        if self._rng.random() < 0.7:
            self._world.agents[machine].type_reboot()
        else:
            machine.reboot()

    def unannounced_death(self, machine: Machine) -> None:
        machine.halt(self._rng.choice([Power.DELETED, Power.DEALLOCATED]))
        self._replace_after(machine)

    def hung_vm(self, machine: Machine) -> None:
        machine.pause(self._rng.uniform(1, 18) * MINUTE)
        if self._rng.random() < 0.7:
            self._announce(EventType.REBOOT, [machine], source=EventSource.USER)
            self._world.later(
                self._rng.uniform(5, 90), partial(self._operator.approve_for, machine)
            )

    def sick_vm(self, machine: Machine) -> None:
        machine.note("its service falls sick")
        machine.workload.set_sick(True)
        self._world.later(
            self._rng.uniform(1, 17) * MINUTE, partial(machine.workload.set_sick, False)
        )
        if self._rng.random() < 0.7:
            self._world.later(MINUTE, lambda: self.user_reboot(machine) if machine.exists else None)

    def broken_hook(self, machine: Machine) -> None:
        self._break_hook(machine, self._rng.choice(["drain", "drain", "recover", "ready"]))

    def unreadable_feed(self, machine: Machine) -> None:
        machine.set_feed_failing(True)
        self._world.later(self._rng.uniform(2, 600), partial(machine.set_feed_failing, False))

    def clock_skew(self, machine: Machine) -> None:
        agent = self._world.agents[machine]
        self._world.later(self._rng.uniform(2, 20) * MINUTE, partial(agent.set_skew, 0))
        agent.set_skew(self._rng.choice([-3 * HOUR, -600, -45, -3, 3, 45, 600, HOUR, 9 * HOUR]))

    def control_plane_outage(self, machine: Machine) -> None:
        # An outage affects every group, so a fleet of many groups gets no more outages than a fleet
        # of one.
        if self._rng.random() * len(self._groups) < 1:
            self._world.control.go_down(self._rng.choice([10, 45, 200, 900]))

    def policy_change(self, machine: Machine) -> None:
        if self._rules is not None:
            group = self._groups[machine.spec.group]
            self._rules[group.name] = random_rule(self._rng, group)
            self._operator.apply_policy("".join(self._rules.values()))

    def hold(self, machine: Machine) -> None:
        group, strict = machine.group, self._rng.random() < 0.4
        self._operator.hold(group, self._rng.uniform(2, 25) * MINUTE, strict=strict)
        if self._rng.random() < 0.5:
            self._world.later(self._rng.uniform(5, 600), partial(self._operator.release, group))

    def consent(self, machine: Machine) -> None:
        if case := self._pending(machine):
            self._operator.approve(case)

    def forced_approval(self, machine: Machine) -> None:
        if case := self._pending(machine):
            self._operator.approve(case, force=True)

    def forget(self, machine: Machine) -> None:
        self._operator.forget(machine, force=self._rng.random() < 0.6)

    def own_maintenance(self, machine: Machine) -> None:
        if not self._world.agents[machine].conduct.maintenance:
            wait_s, alone = self._rng.choice([1, 5, 15]) * MINUTE, self._rng.random() < 0.3
            PatchRun(self._world, machine, wait_s, alone=alone)

    def retirement(self, machine: Machine) -> None:
        self._operator.retire(machine)
        self._world.later(MINUTE, partial(machine.halt, Power.DELETED))
        self._replace_after(machine, after_s=MINUTE)

    def reimage(self, machine: Machine) -> None:
        self._swap_disk(machine, Disk())

    def restore(self, machine: Machine) -> None:
        self._swap_disk(machine, self._snapshots.get(machine, Disk()))

    def copied_disk(self, machine: Machine) -> None:
        """A scale-out from an image of this VM."""
        vm, number = machine.spec.vm, FIRST_COPY_ID + len(self._cloud.machines)
        if vm.scale_set:
            name, vm_id = f"{vm.scale_set}_{number}", new_vm_id(self._rng)
            copy = replace(vm, name=name, instance_id=number, vm_id=vm_id)
            self._operator.clone(machine, replace(machine.spec, vm=copy))

    def retagging(self, machine: Machine) -> None:
        group = self._groups[machine.spec.group]
        if machine.group == group.name:
            machines = [each for each in self._cloud.machines if each.spec.group == group.name]
            self._operator.retag(machines, group.new_tag, self._rng.choice([1, 5 * MINUTE]))

    def _cut_off_a_voter(self, group: Group) -> None:
        """Its VM, if it has one, goes on calling and passing its checks."""
        voters = self._world.voters[group.name]
        name = self._rng.choice(voters.names)
        self._world.dice.tally["cut_off_voter"] += 1
        voters.set_cut_off(name, True)
        self._world.later(
            self._rng.uniform(1, 25) * MINUTE, partial(voters.set_cut_off, name, False)
        )

    def _swap_disk(self, machine: Machine, disk: Disk) -> None:
        # Do not swap the disk of a drained VM before the control plane has heard of the drain: that
        # disk holds the only record of it.
        told = self._world.agents[machine].conduct.condition.drain_told_at <= self._world.clock.now
        if told or not (machine.out or machine.workload.parked):
            self._operator.swap_disk(machine, disk)

    def _strike(self, group: Group) -> None:
        awake = self._awake([m for m in self._cloud.machines if m.spec.group == group.name])
        if not awake:
            return
        # Trouble is most telling where something is already going on.
        busy = [each for each in awake if each.out or self._cloud.open_cases(each)]
        machine = self._rng.choice(busy if busy and self._rng.random() < 0.4 else awake)
        incident = self._rng.choices([*self._weights], [*self._weights.values()])[0]
        self._world.dice.tally[incident.__name__] += 1
        snapshot = self._world.agents[machine].snapshot()
        incident(machine)
        self._snapshots[machine] = snapshot

    def _announce(self, kind: str, machines: Sequence[Machine], **fields: Any) -> Case:
        # Azure is known to give less than the documented notice at times.
        fields.setdefault("notice_s", self._rng.choice([None, None, 90, 300, 300]))
        return self._cloud.announce(
            kind,
            *machines,
            impact_delay_s=self._rng.choice([0.05, 3, 8]),
            started_for_s=self._rng.choice([15, 60, 120, 600]),
            ignores_approval=self._world.dice.strikes(Fault.APPROVAL_IGNORED),
            **fields,
        )

    def _awake(self, machines: Sequence[Machine]) -> list[Machine]:
        return [each for each in machines if each.is_awake]

    def _neighbours(self, machine: Machine) -> list[Machine]:
        return [each for each in self._cloud.machines if each.feed is machine.feed and each.exists]

    def _host_of(self, machine: Machine) -> list[Machine]:
        others = [each for each in self._neighbours(machine) if each is not machine]
        count = min(len(others), self._rng.choice([0, 0, 0, 1, 1, 2]))
        return [machine, *self._rng.sample(others, count)]

    def _pending(self, machine: Machine) -> Case | None:
        cases = [
            case
            for case in self._cloud.open_cases()
            if case.pending and case.machines[0].spec.group == machine.spec.group
        ]
        return self._rng.choice(cases) if cases else None

    def _break_hook(self, machine: Machine, hook: str) -> None:
        machine.note(f"its {hook} hook breaks")
        machine.failing_hooks.add(hook)
        repair = partial(machine.failing_hooks.discard, hook)
        self._world.later(self._rng.uniform(1, 17) * MINUTE, repair)

    def _replace_after(
        self, machine: Machine, case: Case | None = None, after_s: float = 0
    ) -> None:
        """Brings the VM back, or adds one of the same name, once no event names the old VM."""

        def replace_it() -> None:
            if (case and not case.over) or (not machine.exists and self._cloud.open_cases(machine)):
                self._replace_after(machine, case)
            elif machine.power is Power.DEALLOCATED:
                machine.boot()
            elif all(each.name != machine.name for each in self._neighbours(machine)):
                self._world.dice.tally["reused_name"] += 1
                vm = replace(machine.spec.vm, vm_id=new_vm_id(self._rng))
                self._cloud.add(
                    replace(machine.spec, vm=vm), lambda new: setattr(new, "tag", machine.tag)
                )

        self._world.later(after_s + self._rng.uniform(10, 300), replace_it)
