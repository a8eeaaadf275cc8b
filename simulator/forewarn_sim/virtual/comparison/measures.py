"""Playing a trace under one strategy, and measuring what the VMs went through."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Final

from forewarn_contract.alerts import AlertKind
from forewarn_contract.records import Record
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import Step
from forewarn_sim.azure.feed import Quirks
from forewarn_sim.virtual.clock import DAY, MINUTE, Clock
from forewarn_sim.virtual.cloud import Case, Cloud
from forewarn_sim.virtual.comparison.rivals import DoNothing
from forewarn_sim.virtual.comparison.traces import Announcement, Trace, needs_drain
from forewarn_sim.virtual.machine import Machine, Power
from forewarn_sim.virtual.people import Operator
from forewarn_sim.virtual.timeline import Timeline
from forewarn_sim.virtual.world import World

# Before the trace, for the agents to join; and after its last event, for the VMs to come back.
MARGIN_S: Final = 5 * MINUTE
HOLD_S: Final = 7 * DAY
# As Azure documents it, each VM of a set sees the events of the set's other VMs.
QUIRKS: Final = Quirks()
# An alert resolves when its VMs reach their last moment, which is just before they are seen to
# drain.
PAGE_OUTLASTS_S: Final = MINUTE


class PromiseBroken(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class Measures:
    # The VMs that were undrained when Azure started any event but a short Freeze. The second count
    # leaves out long Freezes too, since a Freeze keeps the VM's memory.
    vms_hit_undrained: float
    vms_lost_memory_undrained: float
    minutes_over_budget: float
    # The most VMs that were out beyond the limit at once. A VM that drains for a Terminate that
    # needs no slot is not counted.
    worst_overrun: float
    # A drained member that is running still votes.
    minutes_without_quorum: float
    vm_minutes_out: float
    # From announcement to start: of the events that call for a drain, and of all events.
    median_wait_minutes: float
    median_wait_of_all_minutes: float
    # Alerts of any kind; and those that warned that a limit would break, when none then did.
    pages: float
    false_pages: float


class _Meter:
    """Adds up the time spent in each state, from one change to the next."""

    def __init__(self, cloud: Cloud, trace: Trace, machines: Sequence[Machine]) -> None:
        clock = self._clock = cloud.clock
        self._cloud, self._trace, self._machines = cloud, trace, machines
        self.worst_overrun = 0
        # From when until when the group was over its budget.
        self.overruns: list[tuple[float, float]] = []
        self.over_budget_s = self.without_quorum_s = self.out_s = 0.0
        self._since, self._out, self._over_budget, self._without_quorum = clock.now, 0, False, False
        for machine in machines:
            machine.listeners.append(self.update)

    def update(self) -> None:
        elapsed_s, self._since = self._clock.now - self._since, self._clock.now
        if self._over_budget and elapsed_s:
            self.overruns.append((self._since - elapsed_s, self._since))
        self.out_s += elapsed_s * self._out
        self.over_budget_s += elapsed_s * self._over_budget
        self.without_quorum_s += elapsed_s * self._without_quorum
        existing = [each for each in self._machines if each.exists]
        self._out = sum(not each.serving for each in existing)
        self._over_budget = self._out > self._trace.budget(len(existing))
        if self._over_budget:
            deletions = (
                case for case in self._cloud.open_cases() if case.event.type == EventType.TERMINATE
            )
            exempt = {
                each for case in deletions for each in case.machines if not self._trace.quorum
            }
            out = sum(not each.serving and each not in exempt for each in existing)
            self.worst_overrun = max(self.worst_overrun, out - self._trace.budget(len(existing)))
        voters = sum(each.power is Power.ON for each in existing)
        self._without_quorum = voters < (self._trace.quorum or 0)


def under_forewarn(trace: Trace, seed: str) -> Measures:
    with World(seed, trace.policy, quirks=QUIRKS) as world:
        if trace.held:
            Operator(world).hold("*", HOLD_S)
        if trace.outage:
            at_s, duration_s = trace.outage
            world.clock.after(MARGIN_S + at_s, partial(world.control.go_down, duration_s))
        measures = _play(trace, world.cloud, world.run_for, world.control.history)
        if violation := world.checker.violation:
            raise PromiseBroken(f"{violation.promise} broke in {seed}: {violation.message}")
        return measures


def under_rival(rival: type[DoNothing], trace: Trace, seed: str) -> Measures:
    clock = Clock()
    cloud: Cloud = Cloud(clock, Timeline(clock), seed, QUIRKS, lambda each: rival(each, cloud))
    return _play(trace, cloud, clock.run_for, list)


def _play(
    trace: Trace,
    cloud: Cloud,
    run_for: Callable[[float], None],
    history: Callable[[], list[Record]],
) -> Measures:
    machines = [cloud.add(spec) for spec in trace.specs]
    if trace.broken_drain is not None:
        machines[trace.broken_drain].failing_hooks.add("drain")
    meter = _Meter(cloud, trace, machines)
    for each in trace.announcements:
        cloud.clock.after(MARGIN_S + each.at_s, partial(_announce, cloud, machines, each))
    run_for(2 * MARGIN_S + max(each.at_s for each in trace.announcements))
    while cloud.open_cases() and not cloud.clock.stopped:
        run_for(MINUTE)
    run_for(MARGIN_S)
    meter.update()
    cases, records = cloud.cases.values(), history()
    harmful = [case for case in cases if needs_drain(case.event.type, case.event.duration_s)]
    losing_memory = (case for case in harmful if case.event.type != EventType.FREEZE)
    return Measures(
        vms_hit_undrained=sum(case.hit_undrained for case in harmful),
        vms_lost_memory_undrained=sum(case.hit_undrained for case in losing_memory),
        minutes_over_budget=meter.over_budget_s / MINUTE,
        worst_overrun=meter.worst_overrun,
        minutes_without_quorum=meter.without_quorum_s / MINUTE,
        vm_minutes_out=meter.out_s / MINUTE,
        median_wait_minutes=_median_wait_s(harmful) / MINUTE,
        median_wait_of_all_minutes=_median_wait_s(cases) / MINUTE,
        pages=sum(each.step == Step.ALERT_OPENED for each in records),
        false_pages=sum(
            not any(
                began <= resolved + PAGE_OUTLASTS_S and opened <= ended
                for began, ended in meter.overruns
            )
            for opened, resolved in _warnings_of_a_limit(records)
        ),
    )


def _warnings_of_a_limit(records: Iterable[Record]) -> Iterator[tuple[float, float]]:
    """When each `queue_too_long` opened, and when it resolved."""
    opened = None
    for record in (each for each in records if each.reason == AlertKind.QUEUE_TOO_LONG):
        if record.step == Step.ALERT_OPENED:
            opened = record.time
        elif record.step == Step.ALERT_RESOLVED and opened is not None:
            yield opened, record.time
            opened = None
    if opened is not None:
        yield opened, math.inf


def _announce(cloud: Cloud, machines: Sequence[Machine], what: Announcement) -> None:
    if named := [machines[each] for each in what.vms if machines[each].exists]:
        cloud.announce(what.type, *named, duration_s=what.duration_s, notice_s=what.notice_s)


def _median_wait_s(cases: Iterable[Case]) -> float:
    waits = [case.event.started_at - case.announced_at for case in cases if case.event.started_at]
    return median(waits or [0])
