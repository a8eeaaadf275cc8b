"""Azure: it announces events, takes approvals, and does to each VM what the event says."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any, Final

from forewarn_control.core.state.rows import Presence
from forewarn_control.identity.local import LocalDirectory
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import EventType
from forewarn_protocol.sync import VmFacts
from forewarn_sim.azure.feed import Change, Feed, FeedEvent, Quirks, Transition
from forewarn_sim.virtual.clock import Clock
from forewarn_sim.virtual.machine import POLL_S, Machine, Power, Spec, Watcher
from forewarn_sim.virtual.timeline import Timeline, short

# From `Started` until the VM stops or pauses.
IMPACT_DELAY_S: Final = 3.0
UNKNOWN_FREEZE_S: Final = 30
# A Redeploy takes this many times as long as a Reboot.
REDEPLOY_FACTOR: Final = 2

_PRESENCE: Final = {Power.DELETED: Presence.DELETED, Power.DEALLOCATED: Presence.DEALLOCATED}


@dataclass
class Case:
    """One event, and what became of it."""

    event: FeedEvent
    feed: Feed
    machines: Sequence[Machine]
    announced_at: float
    impact_delay_s: float
    over: bool = False
    hit_undrained: int = 0

    @property
    def id(self) -> str:
        return self.event.id

    @property
    def pending(self) -> bool:
        listed = self.feed.events.get(self.id)
        return listed is not None and listed.started_at is None


class Cloud:
    def __init__(
        self,
        clock: Clock,
        timeline: Timeline,
        seed: str,
        quirks: Quirks,
        watcher_for: Callable[[Machine], Watcher],
    ) -> None:
        self.clock = clock
        self.machines: list[Machine] = []
        self.cases: dict[str, Case] = {}
        self._timeline, self._quirks, self._watcher_for = timeline, quirks, watcher_for
        # A random generator of its own, so that a seed gives the same events under every strategy.
        self._rng = Random(f"cloud {seed}")
        self._feeds: dict[str, Feed] = {}

    def add(self, spec: Spec, before_boot: Callable[[Machine], None] | None = None) -> Machine:
        feed = self._feeds.setdefault(spec.scope, Feed(self._quirks, self._rng))
        machine = Machine(spec, feed, self.clock, self._timeline, self._rng.uniform(0, POLL_S))
        machine.watcher = self._watcher_for(machine)
        self.machines.append(machine)
        if before_boot:
            before_boot(machine)
        machine.boot()
        return machine

    def announce(
        self, kind: str, *machines: Machine, impact_delay_s: float = IMPACT_DELAY_S, **fields: Any
    ) -> Case:
        feed, now = machines[0].feed, self.clock.now
        event = feed.schedule(now, kind, [each.name for each in machines], **fields)
        case = self.cases[event.id] = Case(event, feed, machines, now, impact_delay_s)
        self._advance(feed)
        return case

    def change(self, case: Case, machines: Sequence[Machine] = (), **fields: Any) -> None:
        before, case.machines = case.machines, machines or case.machines
        names = [each.name for each in case.machines]
        case.feed.change(self.clock.now, case.id, resources=names, **fields)
        self._advance(case.feed)
        for machine in before:
            machine.poll_soon()

    def cancel(self, case: Case) -> None:
        case.feed.cancel(self.clock.now, case.id)
        self._advance(case.feed)

    def approve(self, machine: Machine, event_id: str) -> bool:
        machine.note(f"sends Azure the approval of {short(event_id)}")
        status = machine.feed.approve(self.clock.now, machine.name, event_id)
        self._advance(machine.feed)
        return status == 200

    def open_cases(self, machine: Machine | None = None) -> list[Case]:
        cases = (case for case in self.cases.values() if not case.over)
        return [case for case in cases if machine is None or machine in case.machines]

    def _advance(self, feed: Feed) -> None:
        transitions = feed.advance(self.clock.now)
        for transition in transitions:
            self._act_on(transition)
        if transitions and feed.events:
            self.clock.at(feed.next_change(), partial(self._advance, feed))

    def _act_on(self, transition: Transition) -> None:
        event, change = transition.event, transition.change
        case = self.cases[event.id]
        case.event, case.over = event, change in (Change.FINISHED, Change.CANCELLED)
        text = f"{change.value} {short(event.id)}: {event.type} of {', '.join(event.resources)}"
        if change in (Change.SCHEDULED, Change.CHANGED):
            length = f", {event.duration_s} s" if event.duration_s >= 0 else ""
            text += f" ({event.source}{length}, not before {iso_time(event.not_before)})"
        self._timeline.note(case.machines[0].spec.group, "Azure", text)
        if change is Change.STARTED:
            self.clock.after(case.impact_delay_s, partial(self._strike, case))
        for machine in self.machines if self._quirks.broadcasts else case.machines:
            if machine.feed is case.feed:
                machine.poll_soon()

    def _strike(self, case: Case) -> None:
        event = case.event
        for machine in [each for each in case.machines if each.exists]:
            case.hit_undrained += not machine.drained
            match event.type:
                case EventType.FREEZE:
                    machine.pause(UNKNOWN_FREEZE_S if event.duration_s < 0 else event.duration_s)
                case EventType.REBOOT:
                    machine.reboot(cleanly=event.started_at != case.announced_at)
                case EventType.REDEPLOY:
                    machine.reboot(REDEPLOY_FACTOR * machine.spec.boot_s)
                case EventType.TERMINATE:
                    machine.halt(Power.DELETED)
                case EventType.PREEMPT:
                    machine.halt(Power.DEALLOCATED, cleanly=True)


class Arm(LocalDirectory):
    """A stand-in for ARM, which always knows whether a VM was deleted or deallocated."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud

    def presence(self, vms: Collection[VmFacts]) -> Mapping[str, Presence]:
        power = {each.spec.vm.vm_id: each.power for each in self._cloud.machines}
        return {vm.vm_id: _PRESENCE.get(power[vm.vm_id], Presence.PRESENT) for vm in vms}
