"""An operator who sees a roll, or a `drain`, through to its end, whatever befalls it."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, Final

from forewarn_contract.rolls import (
    CommandResult,
    DrainRequest,
    Job,
    ResumeRequest,
    RollState,
    RollView,
    StartRequest,
    TurnState,
    UndrainRequest,
    WorkRequest,
)
from forewarn_control.services import rolls
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.queries.rolls import roll_views
from forewarn_control.storage.rows.groups import tickets_of_vm
from forewarn_protocol.events import EventSource, EventType
from forewarn_sim.virtual.agent import TASK, Disk
from forewarn_sim.virtual.chaos import STORM_S
from forewarn_sim.virtual.checker import Conduct, Promise
from forewarn_sim.virtual.clock import MINUTE
from forewarn_sim.virtual.fleets import Group
from forewarn_sim.virtual.machine import Machine
from forewarn_sim.virtual.people import ACTOR, Operator
from forewarn_sim.virtual.world import World

LOOK_S: Final = 20
RUNNER_CALL_S: Final = 8
PATIENCE_S: Final = 45 * MINUTE
# Longer than any call to the control plane can be under way.
LAST_CALL_S: Final = 10 * MINUTE


def start_roll(world: World, group: str, **options: Any) -> None:
    task = None if options.get("runner") else TASK
    request = StartRequest(id="the-roll", group=group, reason="Patching", task=task, **options)
    _type(world, group, "roll start", partial(rolls.start_rolls, request=request, actor=ACTOR))


def view_of(world: World, group: str) -> RollView | None:
    return next(iter(roll_views(world.control.direct, group)), None)


def schedule_rolls(world: World, rng: Random, group: Group) -> None:
    """For half of the groups, start a roll during the faults, and sometimes a `drain` too."""

    def begin(kind: str) -> None:
        machines = [m for m in world.cloud.machines if m.spec.group == group.name and m.is_awake]
        if machines:
            world.dice.tally[kind] += 1
            machine = rng.choice(machines)
            if kind == "roll":
                RollRun(world, machine.group, rng)
                for each in machines if rng.random() < 0.4 else ():
                    each.failing_hooks.add(TASK)
                    world.later(
                        rng.uniform(1, 25) * MINUTE, partial(each.failing_hooks.discard, TASK)
                    )
            else:
                park(world, machine, rng)

    for kind in rng.choice([(), (), (), ("roll",), ("roll",), ("roll", "drain")]):
        world.later(rng.uniform(MINUTE, STORM_S / 2), partial(begin, kind))


class RollRun:
    """Steers one roll. It undrains only failed VMs: the rest must recover by themselves."""

    def __init__(self, world: World, group: str, rng: Random) -> None:
        self._world, self._group, self._rng = world, group, rng
        self._began_at = self._typed_at = world.clock.now
        self._runner = Runner(world, group, rng) if rng.random() < 0.35 else None
        start_roll(
            world,
            group,
            runner=self._runner.id if self._runner else None,
            soak_s=rng.choice([0, 30, 120]),
            max_failures=rng.choice([0, 0, 1, 5]),
            alone=rng.random() < 0.5,
            despite_hold=rng.random() < 0.2,
        )
        world.later(LOOK_S, self._look)

    def _look(self) -> None:
        world, roll = self._world, view_of(self._world, self._group)
        kept_out = (
            [t for t in roll.turns if t.state is TurnState.FAILED and t.is_out] if roll else []
        )
        if world.clock.now > self._began_at + 3 * PATIENCE_S:
            finding = "the roll was cancelled long ago, but has not ended or still has VMs out"
            world.checker.broken(Promise.ROLL, world.checker.bearer(self._group), [finding])
        elif roll and not roll.ended_at:
            self._steer(roll)
        elif kept_out:
            _undrain(world, self._group, kept_out[0].vm_id)
        elif world.clock.now > self._typed_at + LAST_CALL_S:
            if self._runner:
                self._runner.is_alive = False
            return
        world.later(LOOK_S, self._look)

    def _steer(self, roll: RollView) -> None:
        world, luck = self._world, self._rng.random()
        failed = [each for each in roll.turns if each.state is TurnState.FAILED]
        has_stopped = roll.state in (RollState.HALTED, RollState.PAUSED)
        if world.clock.now > self._began_at + PATIENCE_S or luck < 0.004:
            self._type("cancel", rolls.cancel_rolls)
        elif luck < 0.02:
            self._type("pause", rolls.pause_rolls)
        elif luck < 0.035 and self._runner:
            self._runner.die()
        elif has_stopped and failed and luck < 0.1:
            _undrain(world, self._group, failed[0].vm_id)
        elif has_stopped and luck < 0.3:
            if self._runner and not self._runner.is_alive:
                self._runner = Runner(world, self._group, self._rng)
            world.checker.roll_resumed(self._group)
            self._type("resume", rolls.resume_rolls)

    def _type(self, word: str, service: Callable[..., object]) -> None:
        self._typed_at = self._world.clock.now
        self._world.dice.tally[f"roll_{word}"] += 1
        request = ResumeRequest(group=self._group, runner=self._runner.id if self._runner else None)
        work = partial(service, request=request, actor=ACTOR)
        _type(self._world, self._group, f"roll {word}", work)


class Runner:
    """A command line whose command restarts or reimages each VM, or works on it as it stands."""

    def __init__(self, world: World, group: str, rng: Random) -> None:
        self.id, self.is_alive = f"runner-{rng.getrandbits(32):08x}", True
        self._world, self._group, self._rng = world, group, rng
        self._begun: set[tuple[str, int]] = set()
        self._results: list[CommandResult] = []
        self._running: dict[tuple[str, int], Conduct] = {}
        world.clock.after(RUNNER_CALL_S, self._call)

    def die(self) -> None:
        self._world.timeline.note(self._group, ACTOR, "the command line dies")
        self._world.dice.tally["runner_dies"] += 1
        self.is_alive = False
        # Its commands die with it.
        while self._running:
            self._world.checker.command_ended(self._running.popitem()[1], ok=False)

    def _call(self) -> None:
        request = WorkRequest(group=self._group, runner=self.id, results=self._results)

        def call(plane: ControlPlane) -> None:
            for job in rolls.do_work(plane, request, ACTOR):
                if self.is_alive and (job.event_id, job.attempt) not in self._begun:
                    self._begun.add((job.event_id, job.attempt))
                    self._world.clock.after(0, partial(self._run, job))

        if self.is_alive:
            self._world.control.run(call)
            self._world.clock.after(RUNNER_CALL_S, self._call)

    def _run(self, job: Job) -> None:
        world, luck, key = self._world, self._rng.random(), (job.event_id, job.attempt)
        if not self.is_alive:
            return
        machine = next(m for m in reversed(world.cloud.machines) if m.name == job.vm)
        conduct = self._running[key] = world.agents[machine].conduct
        machine.note("the operator's command starts")
        world.checker.command_began(conduct, *key)
        if machine.is_awake and luck < 0.4:
            world.cloud.announce(
                EventType.REBOOT, machine, source=EventSource.USER, started_for_s=60
            )
        elif machine.is_awake and luck < 0.7:
            Operator(world).swap_disk(machine, Disk())

        def finish() -> None:
            if self._running.pop(key, None) is None:
                return
            problem = "exited with status 1" if self._rng.random() < 0.1 else ""
            machine.note(f"the operator's command {problem or 'succeeds'}")
            world.checker.command_ended(conduct, ok=not problem)
            result = CommandResult(event_id=job.event_id, attempt=job.attempt, problem=problem)
            self._results.append(result)

        world.later(self._rng.choice([5, 100, 240]), finish)


def park(world: World, machine: Machine, rng: Random) -> None:
    """`drain`, and some minutes later `undrain`."""
    group, vm_id = machine.group, machine.spec.vm.vm_id
    request = DrainRequest(
        id=f"drain-{rng.getrandbits(32):08x}",
        vm=vm_id,
        group=group,
        reason="Disk check",
        wait_s=rng.choice([1, 15]) * MINUTE,
        alone=rng.random() < 0.5,
    )
    _type(
        world, group, f"drain {machine.name}", partial(rolls.drain_vm, request=request, actor=ACTOR)
    )
    typed_at = world.clock.now

    def release() -> None:
        turns = tickets_of_vm(world.control.direct.store, group, vm_id)
        if is_held := any(each.is_active and each.source == EventSource.DRAIN for each in turns):
            _undrain(world, group, vm_id)
        if is_held or world.clock.now < typed_at + LAST_CALL_S:
            world.later(LOOK_S, release)

    world.later(rng.uniform(1, 20) * MINUTE, release)


def _undrain(world: World, group: str, vm_id: str) -> None:
    request = UndrainRequest(vm=vm_id, group=group)
    _type(
        world,
        group,
        f"undrain {vm_id[:8]}",
        partial(rolls.undrain_vm, request=request, actor=ACTOR),
    )


def _type(world: World, group: str, text: str, work: Callable[[ControlPlane], object]) -> None:
    world.timeline.note(world.checker.bearer(group), ACTOR, text)
    world.control.run(work)
