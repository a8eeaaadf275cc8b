"""A virtual machine: its power, its clocks, and the one process that watches its feed."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final, Protocol

from forewarn_protocol.sync import GROUP_TAG
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.feed import Feed
from forewarn_sim.virtual.clock import Clock, Job
from forewarn_sim.virtual.timeline import Timeline
from forewarn_sim.virtual.workload import Workload

POLL_S: Final = 1.0


@dataclass(frozen=True)
class Spec:
    vm: Vm
    hooks: tuple[str, ...] = ("drain", "recover")
    drain_lead_s: float = 120
    # None: no [traffic].
    traffic_wait_s: float | None = None
    observe: bool = False
    # The names of its cluster's members, if it has a driver whose `can_spare` counts their votes.
    voters: tuple[str, ...] = ()
    # How long things take on this VM.
    drain_s: float = 30
    recover_s: float = 10
    boot_s: float = 120
    sync_s: float = 0
    task_s: float = 60
    task_reboots: bool = True

    @property
    def group(self) -> str:
        vm = self.vm
        return (vm.tags.get(GROUP_TAG) or f"{vm.resource_group}/{vm.scale_set or vm.name}").lower()

    @property
    def scope(self) -> str:
        """The VMs of one scope share a feed."""
        return (self.vm.scale_set_id or self.vm.resource_id).lower()


class Power(Enum):
    ON = "on"
    PAUSED = "paused"
    OFF = "off"
    DEALLOCATED = "deallocated"
    DELETED = "deleted"


class Watcher(Protocol):
    """Forewarn's agent, or one of the strategies that it is compared with."""

    def started(self) -> None: ...

    def stopped(self) -> None: ...

    def paused(self, paused: bool) -> None: ...

    def polled(self, document: dict[str, Any] | None) -> None:
        """None: the poll failed. Polls that would show nothing new are left out."""

    def shutting_down(self) -> None: ...


class Machine:
    watcher: Watcher

    def __init__(
        self, spec: Spec, feed: Feed, clock: Clock, timeline: Timeline, poll_phase_s: float
    ) -> None:
        self.spec, self.feed, self.clock = spec, feed, clock
        self.name = spec.vm.name
        # Its tag as it is now. The agent reads that when it starts.
        self.tag = spec.vm.tags.get(GROUP_TAG, "")
        self.workload = Workload(spec.hooks, spec.sync_s, clock, self._changed)
        self.power = Power.OFF
        self.boots = 0
        self.booted_at = clock.now
        self.skew_s = 0.0
        self.watching = False
        self.feed_fails = False
        self.failing_hooks: set[str] = set()
        # `out`: the VM has left the traffic. `drained`: a drain has succeeded since then.
        self.out = self.drained = False
        self.listeners: list[Callable[[], None]] = []
        self._timeline, self._poll_phase_s = timeline, poll_phase_s
        self._process = 0
        self._pauses = 0
        self._held: list[Job] = []
        self._poll_is_due = False

    @property
    def exists(self) -> bool:
        return self.power not in (Power.DEALLOCATED, Power.DELETED)

    @property
    def is_awake(self) -> bool:
        return self.power is Power.ON and self.watching

    @property
    def group(self) -> str:
        return self.tag or self.spec.group

    @property
    def trouble(self) -> str:
        """Why it does not serve, if it does not."""
        if self.power is not Power.ON:
            return "dead" if self.exists else "gone"
        return "drained" if self.out else self.workload.trouble

    @property
    def serving(self) -> bool:
        return not self.trouble

    def note(self, text: str) -> None:
        self._timeline.note(self.spec.group, self.name, text)

    def set_out(self, out: bool) -> None:
        if out != self.out:
            self.note("leaves the traffic" if out else "takes traffic")
            self.out, self.drained = out, False
            self._changed()

    def in_process(self, job: Job) -> Job:
        """Ties the job to the watcher's process, so it waits during a pause and dies in a crash."""
        process = self._process

        def run() -> None:
            if process == self._process and self.power is Power.PAUSED:
                self._held.append(run)
            elif process == self._process:
                job()

        return run

    def after(self, delay_s: float, job: Job) -> None:
        self.clock.after(delay_s, self.in_process(job))

    def boot(self) -> None:
        self.note("boots")
        self.boots, self.booted_at = self.boots + 1, self.clock.now
        self.workload.booted()
        self._set_power(Power.ON)
        self._start_watcher()

    def halt(self, power: Power = Power.OFF, *, cleanly: bool = False) -> None:
        if cleanly and self.is_awake:
            self.watcher.shutting_down()
        self.note(f"is {power.value}")
        self._stop_watcher()
        self._pauses, self._held = 0, []
        self._set_power(power)

    def reboot(self, down_s: float | None = None, *, cleanly: bool = False) -> None:
        if self.power not in (Power.ON, Power.PAUSED):
            return
        self.halt(cleanly=cleanly)
        boots = self.boots

        def come_back() -> None:
            if self.power is Power.OFF and self.boots == boots:
                self.boot()

        self.clock.after(down_s or self.spec.boot_s, come_back)

    def pause(self, duration_s: float) -> None:
        if self.power not in (Power.ON, Power.PAUSED):
            return
        self.note(f"is paused for {duration_s:.0f} s")
        self._pauses += 1
        self._set_power(Power.PAUSED)
        if self.watching:
            self.watcher.paused(True)
        boots = self.boots
        self.clock.after(duration_s, lambda: self._resume(boots))

    def crash_watcher(self, restart_s: float = 1) -> None:
        if self.watching:
            self.note("the agent crashes")
            self._stop_watcher()
            self.after(restart_s, self._start_watcher)

    def set_feed_failing(self, fails: bool) -> None:
        self.note("cannot read its feed" if fails else "can read its feed")
        self.feed_fails = fails
        self.poll_soon()

    def poll_soon(self) -> None:
        """Make the next of its once-a-second polls really happen."""
        if self.watching and not self._poll_is_due:
            self._poll_is_due = True
            self.after((self._poll_phase_s - self.clock.now) % POLL_S, self._poll)

    def _poll(self) -> None:
        self._poll_is_due = False
        document = None if self.feed_fails else self.feed.document(self.clock.now, self.name)
        self.watcher.polled(document)

    def _resume(self, boots: int) -> None:
        if self.power is not Power.PAUSED or boots != self.boots:
            return
        self._pauses -= 1
        if self._pauses:
            return
        self._set_power(Power.ON)
        if self.watching:
            self.watcher.paused(False)
        held, self._held = self._held, []
        for job in held:
            job()

    def _start_watcher(self) -> None:
        self.watching = True
        self.watcher.started()
        self.poll_soon()

    def _stop_watcher(self) -> None:
        self._process += 1
        self._poll_is_due = False
        if self.watching:
            self.watching = False
            self.watcher.stopped()

    def _set_power(self, power: Power) -> None:
        self.power = power
        self._changed()

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()
