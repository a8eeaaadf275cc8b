"""VMs with real agents, under a fake Azure that really carries out its events."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Final, Self

from forewarn_protocol.events import EventType
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.feed import Change, FeedEvent, Quirks, Transition
from forewarn_sim.azure.imds import FakeImds, Issuer
from forewarn_sim.azure.serving import LOOPBACK
from forewarn_sim.fleet.machine import Machine, Watcher, Workload, forewarn_agent, merged

DEFAULT_DOWN_S: Final = 0.2
REBOOT_POLL_S: Final = 0.1
_OUTAGES: Final = {
    EventType.REBOOT: (Machine.power_off, Machine.boot),
    EventType.REDEPLOY: (Machine.power_off, Machine.boot),
    EventType.FREEZE: (Machine.pause, Machine.resume),
}


@dataclass(frozen=True)
class Impact:
    # From the event's start until the VM stops or pauses. Azure often shows Started a little early.
    delay_s: float = 0
    # How long the VM is off or paused. None: a Freeze's stated length, or DEFAULT_DOWN_S.
    down_s: float | None = None


class Fleet:
    """Each scale set, and each lone VM, has a feed of its own. Closing ends every process."""

    def __init__(
        self,
        directory: Path,
        control_url: str,
        *,
        config: Mapping[str, Any] | None = None,
        environment: Mapping[str, str] | None = None,
        quirks: Quirks | None = None,
        issuer: Issuer | None = None,
        rate_limit: bool = True,
    ) -> None:
        self.directory = directory
        self.machines: list[Machine] = []
        self._config = merged({"control_url": control_url}, config or {})
        self._environment = {"no_proxy": f"{LOOPBACK},localhost", **(environment or {})}
        self._new_feed = partial(FakeImds, quirks, issuer=issuer, rate_limit=rate_limit)
        self._feeds: dict[str, FakeImds] = {}
        self._feed_of: dict[str, FakeImds] = {}
        self._impacts: dict[str, Impact] = {}
        self._strikes: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def add(
        self,
        vm: Vm,
        config: Mapping[str, Any] | None = None,
        *,
        workload: Workload | None = None,
        watcher: Watcher = forewarn_agent,
        boot: bool = True,
    ) -> Machine:
        """`config` is laid over the fleet's own."""
        scope = _scope(vm)
        if scope not in self._feeds:
            self._feeds[scope] = self._new_feed(on_transition=partial(self._on_transition, scope))
        imds = self._feeds[scope]
        machine = Machine(
            imds,
            imds.add(vm),
            self.directory / f"{vm.name}-{vm.vm_id[:8]}",
            merged(self._config, config or {}),
            self._environment,
            watcher,
            workload,
        )
        self.machines.append(machine)
        if boot:
            machine.boot()
        return machine

    def schedule(
        self, type: str, *machines: Machine, impact: Impact | None = None, **details: Any
    ) -> FeedEvent:
        """Announce an event. `details` are those of `Feed.schedule`."""
        imds = _shared_feed(machines)
        with self._lock:
            event = imds.schedule(type, [machine.name for machine in machines], **details)
            self._feed_of[event.id] = imds
            self._impacts[event.id] = impact or Impact()
        return event

    def obey_reboots(self, down_s: float = DEFAULT_DOWN_S) -> None:
        """From now on, reboot each VM whose agent asks for it after a task."""

        def watch(machine: Machine) -> None:
            while not self._closed_within(REBOOT_POLL_S):
                if machine.reboot_request.exists():
                    machine.power_off()
                    machine.reboot_request.unlink()
                    if not self._closed_within(down_s):
                        machine.boot()

        with self._lock:
            for machine in self.machines:
                self._strikes.append(threading.Thread(target=watch, args=(machine,)))
                self._strikes[-1].start()

    def change(self, event: FeedEvent, **fields: Any) -> FeedEvent:
        return self._feed_of[event.id].change(event.id, **fields)

    def start(self, event: FeedEvent) -> None:
        self._feed_of[event.id].start(event.id)

    def cancel(self, event: FeedEvent) -> None:
        self._feed_of[event.id].cancel(event.id)

    def finish(self, event: FeedEvent) -> None:
        self._feed_of[event.id].finish(event.id)

    @property
    def events(self) -> dict[str, FeedEvent]:
        """Every event that is in a feed now, by id."""
        return {e.id: e for imds in list(self._feeds.values()) for e in imds.events.values()}

    def close(self) -> None:
        with self._lock:
            self._closing.set()
        # Each step runs, last first, whichever of them fails.
        with ExitStack() as steps:
            for imds in self._feeds.values():
                steps.callback(imds.close)
            for strike in self._strikes:
                steps.callback(strike.join)
            for machine in self.machines:
                steps.callback(machine.end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _on_transition(self, scope: str, transition: Transition) -> None:
        event = transition.event
        with self._lock:
            if transition.change is not Change.STARTED or self._closing.is_set():
                return
            impact = self._impacts.get(event.id, Impact())
            for machine in self.machines:
                if _scope(machine.vm) == scope and event.names(machine.name):
                    strike = threading.Thread(target=self._strike, args=(machine, event, impact))
                    self._strikes.append(strike)
                    strike.start()

    def _strike(self, machine: Machine, event: FeedEvent, impact: Impact) -> None:
        if self._closed_within(impact.delay_s):
            return
        if event.ends_vm:
            machine.end()
        elif event.type in _OUTAGES:
            take_down, bring_up = _OUTAGES[event.type]
            take_down(machine)
            stated_s = event.duration_s if event.duration_s >= 0 else DEFAULT_DOWN_S
            if not self._closed_within(stated_s if impact.down_s is None else impact.down_s):
                bring_up(machine)

    def _closed_within(self, seconds: float) -> bool:
        return self._closing.wait(min(seconds, threading.TIMEOUT_MAX))


def _scope(vm: Vm) -> str:
    return vm.scale_set_id or vm.resource_id


def _shared_feed(machines: Sequence[Machine]) -> FakeImds:
    feeds = {machine.imds for machine in machines}
    if len(feeds) != 1:
        raise ValueError("an event names one VM, or several VMs of one scale set")
    return feeds.pop()
