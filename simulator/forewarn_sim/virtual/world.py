"""A fleet under Forewarn: Azure, agents, the control plane and the checker, on one clock."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Final, Self

from forewarn_control.identity.local import LocalDirectory
from forewarn_control.services.policies import apply_policy
from forewarn_protocol.clock import format_duration
from forewarn_protocol.events import EventSource, EventType
from forewarn_protocol.sync import Phase
from forewarn_sim.azure.feed import Quirks
from forewarn_sim.virtual.agent import Agent
from forewarn_sim.virtual.checker import Checker, Promise
from forewarn_sim.virtual.clock import HOUR, MINUTE, Clock, Job
from forewarn_sim.virtual.cloud import Arm, Case, Cloud
from forewarn_sim.virtual.cluster import Cluster
from forewarn_sim.virtual.control import Control, sweep_bugs_raised
from forewarn_sim.virtual.faults import Dice, Fault
from forewarn_sim.virtual.machine import Machine
from forewarn_sim.virtual.timeline import Timeline
from forewarn_sim.virtual.voters import Voters

# The slowest way back to rest is a VM that ARM knows nothing of: three heartbeats of up to
# 15 minutes, an hour of silence, and a quarter of an hour for the alert.
SETTLES_WITHIN_S: Final = 2.5 * HOUR
PROBE_NOTICE_S: Final = HOUR
PROBE_STARTED_S: Final = 10


class World:
    def __init__(
        self,
        seed: str = "",
        policy: str = "",
        *,
        rates: Mapping[Fault, float] | None = None,
        quirks: Quirks | None = None,
        has_arm: bool = True,
    ) -> None:
        self.clock = Clock()
        self.dice = Dice(f"faults {seed}", rates or {})
        self.timeline = Timeline(self.clock)
        self.checker = Checker(self.clock, self.timeline)
        self.cloud = Cloud(self.clock, self.timeline, seed, quirks or Quirks(), self._new_agent)
        directory = Arm(self.cloud) if has_arm else LocalDirectory()
        self.control = Control(self.clock, self.dice, self.timeline, self.checker, directory)
        self.agents: dict[Machine, Agent] = {}
        self.clusters: defaultdict[str, Cluster] = defaultdict(Cluster)
        self.voters: dict[str, Voters] = {}
        self._unfinished = 0
        self.control.run(partial(apply_policy, text=policy, base_version=None, actor="pipeline"))
        self._without_faults_for(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.control.close()

    def later(self, delay_s: float, job: Job) -> None:
        """Schedule a job, such as a repair, that must run before the world counts as at rest."""

        def run() -> None:
            self._unfinished -= 1
            job()

        self._unfinished += 1
        self.clock.after(delay_s, run)

    def run_for(self, duration_s: float) -> None:
        with sweep_bugs_raised():
            self.clock.run_for(duration_s)

    def finish(self) -> None:
        """Stop the faults. Everything must come to rest, with every slot back and history whole."""
        self.dice.rates.clear()
        self._settle()
        probes = self._probe_groups()
        self._settle()
        for probe in probes:
            if probe.event.approved_at is None:
                finding = "after the faults ended, a restart that fits the budget was not approved"
                self.checker.broken(Promise.RECOVERY, probe.machines[0].spec.group, [finding])
        self.checker.finished([asdict(record) for record in self.control.history()])

    def _new_agent(self, machine: Machine) -> Agent:
        group = machine.spec.group
        if group not in self.voters:
            self.voters[group] = Voters(self.checker, group, machine.spec.voters)
        service = self.clusters[group], self.voters[group]
        agent = Agent(machine, self.cloud, self.control, self.dice, self.checker, *service)
        self.agents[machine] = agent
        return agent

    def _without_faults_for(self, duration_s: float) -> None:
        rates, self.dice.rates = self.dice.rates, {}
        self.run_for(duration_s)
        self.dice.rates = rates

    def _is_busy(self) -> bool:
        waking = any(each.exists and not each.is_awake for each in self.cloud.machines)
        waking |= any(each.conduct.shutdown and vm.exists for vm, each in self.agents.items())
        return bool(self._unfinished or self.cloud.open_cases() or self.control.is_down() or waking)

    def _restart_the_stranded(self) -> None:
        """Reboot each VM whose drain stopped a service that nothing starts, as a person would."""
        for machine, agent in self.agents.items():
            report = agent.conduct.report
            stranded = machine.workload.stopped or (
                report and report.picture.phase == Phase.STRANDED
            )
            if stranded and machine.is_awake and not self.cloud.open_cases(machine):
                machine.reboot(cleanly=True)

    def _settle(self) -> None:
        calm_since = self.clock.now
        while not self.clock.stopped:
            self.run_for(MINUTE)
            self._restart_the_stranded()
            if self._is_busy():
                calm_since = self.clock.now
            elif (unsettled := next(self.checker.unsettled(), None)) is None:
                return
            elif self.clock.now - calm_since > SETTLES_WITHIN_S:
                lead = f"{format_duration(SETTLES_WITHIN_S)} after the last fault, "
                self.checker.broken(Promise.RECOVERY, unsettled[0], [unsettled[1]], lead)

    def _probe_groups(self) -> list[Case]:
        """A slot that was lost unseen would show here: restart a VM in each group that has room."""
        groups: dict[str, list[Machine]] = {}
        for machine in self.cloud.machines:
            if machine.exists and not self.clock.stopped:
                groups.setdefault(machine.group, []).append(machine)
        return [
            self.cloud.announce(
                EventType.REBOOT,
                machines[0],
                source=EventSource.USER,
                notice_s=PROBE_NOTICE_S,
                started_for_s=PROBE_STARTED_S,
            )
            for group, machines in groups.items()
            if len(machines) > (self.checker.limits(group).floor or 0)
            and not machines[0].spec.observe
        ]
