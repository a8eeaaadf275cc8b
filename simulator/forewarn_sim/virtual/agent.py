"""The real agent lifecycle on a simulated VM, with a simulated disk, hooks, timer and network."""

import json
import math
from collections.abc import Mapping
from functools import partial
from typing import Any, Final, NamedTuple

from forewarn_agent import lifecycle as told
from forewarn_agent.lifecycle import Hook, Lifecycle, Now, Observation, Saved, Settings, Status
from forewarn_agent.lifecycle.codec import decode, encode
from forewarn_agent.lifecycle.stages import MOVES
from forewarn_agent.lifecycle.syncing import CALL_TIMEOUT_S
from forewarn_protocol import __version__
from forewarn_protocol.sync import (
    AgentFacts,
    SyncAnswer,
    SyncRequest,
    TrafficFacts,
    VmFacts,
)
from forewarn_sim.virtual.checker import Checker, Conduct, Promise
from forewarn_sim.virtual.cloud import Cloud
from forewarn_sim.virtual.cluster import Cluster
from forewarn_sim.virtual.control import Control
from forewarn_sim.virtual.faults import Dice, Fault
from forewarn_sim.virtual.machine import Machine, Spec
from forewarn_sim.virtual.timeline import short
from forewarn_sim.virtual.voters import Voters

QUICK_HOOK_S: Final = 0.2
BRACE_S: Final = 1
# Longer than an agent takes to restart.
SHUTDOWN_S: Final = 2
IMDS_LATENCY_S: Final = 0.01
# An agent's timer may fire this early.
TIMER_SLACK_S: Final = 0.001
# The task that every VM declares, for rolls to run.
TASK: Final = "patch"


def _settings(spec: Spec) -> Settings:
    wait_s = spec.traffic_wait_s
    facts = AgentFacts(
        version=__version__,
        drain_lead_s=spec.drain_lead_s,
        observe=spec.observe,
        hooks=spec.hooks,
        tasks=(TASK,),
        drivers=("etcd",) if spec.voters else (),
        traffic=None if wait_s is None else TrafficFacts(wait_s=wait_s),
    )
    return Settings(facts)


def _vm_facts(machine: Machine) -> VmFacts:
    vm = machine.spec.vm
    return VmFacts(
        vm_id=vm.vm_id,
        name=vm.name,
        resource_group=vm.resource_group,
        resource_id=vm.resource_id,
        scale_set_id=vm.scale_set_id,
        group_tag=machine.tag,
        zone=vm.zone,
        fault_domain=str(vm.fault_domain),
        spot=vm.spot,
    )


def _parsed(document: dict[str, Any]) -> told.Feed:
    return told.parse_feed(encode(document))


class Disk(NamedTuple):
    """What a snapshot of the VM holds. With no arguments, a fresh image."""

    saved: Saved | None = None
    flag_file: bool = False
    # The id of the open `maintenance begin` request, if there was one.
    maintenance: str = ""
    # The control plane's last answer, which the saved state reflects.
    answer: SyncAnswer | None = None
    turns: frozenset[str] = frozenset()


class Agent:
    _lifecycle: Lifecycle

    def __init__(
        self,
        machine: Machine,
        cloud: Cloud,
        control: Control,
        dice: Dice,
        checker: Checker,
        cluster: Cluster,
        voters: Voters,
    ) -> None:
        self._machine, self._cloud, self._control = machine, cloud, control
        self._dice, self._checker, self._clock = dice, checker, machine.clock
        spec, self._cluster, self._voters = machine.spec, cluster, voters
        if Hook.LEADER in spec.hooks:
            cluster.members.append(machine)
        self.conduct = Conduct(
            name=machine.name,
            vm_id=spec.vm.vm_id,
            group=spec.group,
            scope=spec.scope,
            zone=spec.vm.zone or str(spec.vm.fault_domain),
            hooks=spec.hooks,
            lead_s=spec.drain_lead_s,
            traffic_wait_s=spec.traffic_wait_s or 0,
            observe=spec.observe,
        )
        checker.watch(self.conduct)
        machine.listeners.append(
            lambda: self.conduct.condition.change(machine.trouble, self._clock.now)
        )
        voters.seat(machine, self.conduct)
        # The call whose answer the agent still waits for, and its latest attempt at a task.
        self._open_call: SyncRequest | None = None
        self._attempt = "", 0
        # What each run of the drain hook was told.
        self.drains: list[Mapping[str, str]] = []
        self._disk: Saved | None = None
        self._boot = 0
        self._tick_at = math.inf

    def status(self) -> Status:
        return self._lifecycle.status()

    def set_skew(self, skew_s: float) -> None:
        self._machine.note(f"its clock is now {skew_s:+.0f} s out")
        self._machine.skew_s = skew_s
        self.conduct.clock_stepped(skew_s, self._clock.now)
        if self._machine.watching:
            self._machine.after(0, partial(self.tell, told.Tick()))

    def snapshot(self) -> Disk:
        vm = self.conduct
        return Disk(self._disk, self._machine.out, vm.maintenance, vm.answer, frozenset(vm.turns))

    def restore(self, disk: Disk) -> None:
        """Swap the disk of a VM that is off."""
        self._machine.note("gets a used disk" if disk.saved else "gets a fresh disk")
        self._disk = disk.saved
        self._machine.set_out(disk.flag_file)
        self.conduct.disk_swapped(out=disk.flag_file, now=self._clock.now)
        self.conduct.maintenance, self.conduct.answer = disk.maintenance, disk.answer
        self.conduct.turns = set(disk.turns)

    def started(self) -> None:
        machine = self._machine
        if self._boot != machine.boots:
            self._boot = machine.boots
            self.conduct.booted(self._clock.now)
            for case in self._cloud.open_cases(machine):
                if case.event.started_at and case.event.type in ("Reboot", "Redeploy"):
                    self.conduct.booted_by.add(case.id)
        saved = decode(Saved, json.loads(encode(self._disk))) if self._disk else None
        settings, vm = _settings(machine.spec), _vm_facts(machine)
        self._lifecycle = Lifecycle(settings, vm, f"boot-{self._boot}", saved, self._now())
        self._tick_at = math.inf
        self.conduct.awake_since = self._clock.now
        self.tell(told.Tick())

    def stopped(self) -> None:
        if self.conduct.held_at is not None:
            self._shut_down_soon()
        self._open_call = None
        self.conduct.agent_stopped()

    def paused(self, paused: bool) -> None:
        self.conduct.awake_since = None if paused else self._clock.now
        self._cluster.stalls += paused and self._machine is self._cluster.leader
        self._checker.stepped(self.conduct)

    def polled(self, document: dict[str, Any] | None) -> None:
        if document is None:
            self.tell(told.PollFailed("IMDS answered 500"))
        else:
            self.tell(told.Polled(_parsed(document)), document)

    def type_reboot(self) -> None:
        """The OS waits for the agent's inhibitor, which dies with the agent."""
        if not self.conduct.shutdown:
            self._machine.note("is told to reboot")
            self.conduct.shutdown = f"{self._machine.boots:02}-DOWN-{self.conduct.vm_id}".upper()
            self.conduct.held_at = self._clock.now
            self.tell(told.ShutdownDelayed(self.conduct.shutdown))

    def _shut_down_soon(self) -> None:
        machine, boots = self._machine, self._machine.boots

        def shut_down() -> None:
            if machine.boots == boots:
                machine.reboot(cleanly=True)

        self._clock.after(SHUTDOWN_S, shut_down)

    def shutting_down(self) -> None:
        self.conduct.awake_since = None
        self.tell(told.ShuttingDown())

    def tell(self, observation: Observation, document: dict[str, Any] | None = None) -> None:
        outcome = self._lifecycle.step(observation, self._now())
        self._judge_moves(outcome)
        if outcome.save and self._dice.strikes(Fault.CRASH_BEFORE_SAVE):
            self._machine.crash_watcher()
            return
        self._disk = outcome.save or self._disk
        if document is not None:
            self.conduct.polled(document, self._clock.now)
            for event_id in self.conduct.own:
                self.conduct.appeared_at[event_id] = self._cloud.cases[event_id].announced_at
        self._follow_call(observation)
        self._checker.journalled(self.conduct, outcome.entries)
        if outcome.save and self._dice.strikes(Fault.CRASH_AFTER_SAVE):
            self._machine.crash_watcher()
            return
        for action in outcome.actions:
            self._carry_out(action)
        self._set_timer(outcome.wake_at + self._machine.booted_at)
        self._checker.stepped(self.conduct)

    def _follow_call(self, observation: Observation) -> None:
        """Only the first reply to the open call counts, and only until the call times out."""
        mark, now = self._open_call and self._open_call.mark, self._clock.now
        if isinstance(observation, told.SyncAnswered) and observation.answer.mark == mark:
            self.conduct.answered(observation.answer, now)
            self._open_call = None
        has_failed = isinstance(observation, told.SyncFailed) and observation.mark == mark
        if has_failed or now + TIMER_SLACK_S >= self.conduct.called_at + CALL_TIMEOUT_S:
            self._open_call = None

    def _judge_moves(self, outcome: told.Outcome) -> None:
        illegal = (
            f"{self.conduct.name} moved {short(key)} from {before.value} to {after.value}"
            for key, before, after in outcome.moves
            if after not in MOVES[before]
        )
        self._checker.broken(
            Promise.RECORD, self.conduct.group, illegal, "Illegal change of stage: "
        )

    def _now(self) -> Now:
        now, machine = self._clock.now, self._machine
        return Now(now + machine.skew_s, now - machine.booted_at, self._dice.random())

    def _set_timer(self, wake_at: float) -> None:
        def tick() -> None:
            if self._tick_at == wake_at:
                self._tick_at = math.inf
                self.tell(told.Tick())

        if wake_at != self._tick_at:
            self._tick_at = wake_at
            if wake_at < math.inf:
                self._clock.at(wake_at, self._machine.in_process(tick))

    def _carry_out(self, action: told.Action) -> None:
        match action:
            case told.SetTraffic(drained):
                self._checker.traffic_set(self.conduct, out=drained)
                self._machine.set_out(drained)
                self._machine.drained |= drained and Hook.DRAIN not in self._machine.spec.hooks
            case told.RunHook():
                self._run_hook(action)
            case told.RunTask():
                self._run_task(action)
            case told.Reboot():
                self._checker.task_rebooted(self.conduct, *self._attempt)
                self._machine.after(1, partial(self._machine.reboot, cleanly=True))
            case told.ReleaseShutdown():
                self._checker.shutdown_released(self.conduct)
                self._shut_down_soon()
            case told.Sync(request):
                self._call(request)
            case told.SendApproval():
                self._approve(action)

    def _run_hook(self, run: told.RunHook) -> None:
        machine, dice = self._machine, self._dice
        lengths = {Hook.DRAIN: machine.spec.drain_s, Hook.RECOVER: machine.spec.recover_s}
        lengths |= dict.fromkeys((Hook.BRACE, Hook.UNBRACE), BRACE_S)
        hangs = dice.strikes(Fault.HOOK_HANGS)
        works = not (hangs or run.hook in machine.failing_hooks or dice.strikes(Fault.HOOK_FAILS))
        label = f"{run.hook} hook for {short(run.event_id)}"

        def finish() -> None:
            is_asked = run.hook == Hook.CAN_SPARE
            why_not = self._voters.why_not_spare(machine, run.environment) if is_asked else ""
            ok = works and machine.workload.passes(run.hook) and self._in_cluster(run)
            ok = ok and not why_not
            if run.hook in lengths:
                machine.note(f"{label} {'succeeds' if ok else 'times out' if hangs else 'fails'}")
            if run.hook in (Hook.DRAIN, Hook.RECOVER):
                machine.drained = run.hook == Hook.DRAIN and (ok or machine.drained)
            if ok:
                machine.workload.hook_succeeded(run.hook)
            self.conduct.hook_ended(run.hook, run.event_id, self._clock.now, ok=ok)
            self.tell(told.HookFinished(run.run_id, ok, timed_out=hangs, output=why_not))

        if run.hook in lengths:
            machine.note(f"{label} starts")
        if run.hook == Hook.DRAIN:
            self.drains.append(run.environment)
        self._checker.hook_started(self.conduct, run.hook, run.event_id, run.event_type)
        machine.after(run.timeout_s if hangs else lengths.get(run.hook, QUICK_HOOK_S), finish)

    def _in_cluster(self, run: told.RunHook) -> bool:
        if run.hook in (Hook.DRAIN, Hook.BRACE):
            bracing = run.hook == Hook.BRACE
            return self._cluster.hand_over(self._machine, run.environment, bracing=bracing)
        return run.hook != Hook.LEADER or self._machine is self._cluster.leader

    def _run_task(self, run: told.RunTask) -> None:
        """The simulated task ignores a request to stop."""
        machine = self._machine
        ok = not (TASK in machine.failing_hooks or self._dice.strikes(Fault.HOOK_FAILS))

        def finish() -> None:
            machine.note(f"its task {'succeeds' if ok else 'fails'}")
            self._checker.task_ended(self.conduct, ok=ok)
            self.tell(told.TaskFinished("" if ok else "failed", "", machine.spec.task_reboots))

        machine.note("its task starts")
        order = self.conduct.answer.turn if self.conduct.answer else None
        self._attempt = run.environment["FOREWARN_EVENT_ID"], order.attempt if order else 0
        self._checker.task_began(self.conduct, *self._attempt)
        machine.after(machine.spec.task_s, finish)

    def _call(self, request: SyncRequest) -> None:
        answers: list[SyncAnswer | None] = []

        def take() -> None:
            answer = answers.pop(0)
            failure = told.SyncFailed(request.mark, "unavailable", 503)
            self.tell(told.SyncAnswered(answer) if answer else failure)

        take_in_process = self._machine.in_process(take)

        def reply(answer: SyncAnswer | None) -> None:
            answers.append(answer)
            take_in_process()

        self._open_call = request
        self._checker.reported(self.conduct, request)
        self._control.send(request, reply)

    def _approve(self, order: told.SendApproval) -> None:
        """As the real agent does, it reads the feed once more just before it sends."""
        machine, event_id, ok = self._machine, order.event_id, False
        feed = _parsed(machine.feed.document(self._clock.now, machine.name))
        fails = self._dice.strikes(Fault.APPROVAL_FAILS) or machine.feed_fails
        if not fails and order.holds_for(feed):
            if self._cloud.cases[event_id].pending:
                self._checker.approval_arrived(self.conduct, event_id)
            ok = self._cloud.approve(self._machine, event_id)
        self._machine.after(IMDS_LATENCY_S, partial(self.tell, told.ApprovalFinished(event_id, ok)))
