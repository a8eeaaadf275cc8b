"""How long the sweep takes over thousands of lone VMs, in virtual time."""

import math
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from random import Random
from typing import Final, cast
from uuid import NAMESPACE_URL, uuid5

from benchmarks.figures import Figure, at_most
from benchmarks.pictures import AGENT, facts_of
from forewarn_contract.alerts import AlertKind
from forewarn_control.core.state.rows import Presence
from forewarn_control.identity.access import Caller
from forewarn_control.identity.arm.claim import Claim
from forewarn_control.identity.arm.presence import PARALLEL_CALLS, PresenceCheck
from forewarn_control.identity.arm.reader import ArmReader
from forewarn_control.identity.local import LocalDirectory
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.policies import apply_policy
from forewarn_control.services.sweep import Summary, sweep
from forewarn_control.services.sync import handle_sync
from forewarn_control.storage.backends.sqlite import SqliteStore
from forewarn_control.storage.counting import CountingStore
from forewarn_control.storage.limits import LimitedStore
from forewarn_control.storage.rows.fleet import load_fleet
from forewarn_control.storage.rows.groups import load_groups
from forewarn_protocol.events import AgentPolicy
from forewarn_protocol.sync import Mark, Picture, SyncRequest, VmFacts
from forewarn_sim.azure.compute import Vm
from forewarn_sim.virtual.clock import START

DEAD_VMS: Final = 3330
GROUPS: Final = 5000
STORAGE_CALL_S: Final = 0.02
ARM_CALL_S: Final = 0.2
TARGET_MINUTES: Final = 20
GIVE_UP_S: Final = 3600


class _Arm:
    """Says that every VM still exists, so that each silent VM must raise an alert."""

    def __init__(self) -> None:
        self.asked: list[str] = []

    def presence(self, claim: Claim) -> Presence:
        self.asked.append(claim.vm_id)
        return Presence.PRESENT


class _Estate(LocalDirectory):
    """A sweep's time is that of its calls to storage and ARM, and its real time on the CPU."""

    def __init__(self, size: int) -> None:
        self.arm, self._store = _Arm(), CountingStore(LimitedStore(SqliteStore(":memory:")))
        self.plane = ControlPlane(self._store, self, clock=self.clock, random=Random(1))
        self._now, self._work_before_s = START, cast(float | None, None)
        self.longest_sweep_s = 0.0
        vms = [Vm(f"vm-{n}", vm_id=str(uuid5(NAMESPACE_URL, str(n)))) for n in range(size)]
        self._check = PresenceCheck(cast(ArmReader, self.arm), vms[0].subscription_id, self.clock)
        sweep(self.plane)
        # Every VM calls once, just after a sweep, and then dies. Such a death takes longest to
        # notice.
        for vm in vms:
            picture = Picture(vm=facts_of(vm), agent=AGENT)
            handle_sync(self.plane, Caller("", ""), SyncRequest(mark=Mark(1, 1), picture=picture))

    def presence(self, vms: Collection[VmFacts]) -> Mapping[str, Presence]:
        return self._check.of(vms)

    def clock(self) -> float:
        before_s = self._work_before_s
        return self._now if before_s is None else self._now + self._work_s() - before_s

    def _work_s(self) -> float:
        arm_s = len(self.arm.asked) * ARM_CALL_S / PARALLEL_CALLS
        return self._store.total.calls * STORAGE_CALL_S + arm_s + time.process_time()

    def next_sweep(self) -> Summary:
        """The timer skips the ticks that pass while a sweep runs."""
        every_s = self.plane.timings.sweep_s
        began = self._now = (math.floor(self._now / every_s) + 1) * every_s
        self._work_before_s = self._work_s()
        summary = sweep(self.plane)
        self._now, self._work_before_s = self.clock(), None
        self.longest_sweep_s = max(self.longest_sweep_s, self._now - began)
        return summary

    def minutes(self) -> float:
        return (self._now - START) / 60

    def note(self) -> str:
        uptime = load_fleet(self._store).uptime
        outages = len(uptime.outages_ended) if uptime else 0
        return f"longest sweep {self.longest_sweep_s:.0f} s, {outages} mistaken for an outage"


def _mass_death() -> Iterator[Figure]:
    estate = _Estate(DEAD_VMS)
    while estate.next_sweep().alerts < DEAD_VMS and estate.clock() < START + GIVE_UP_S:
        continue
    states = load_groups(estate.plane.store)
    noticed = sum(AlertKind.MEMBER_SILENT in state.alerts for state in states)
    measure = f"Until {noticed:,} of {DEAD_VMS:,} dead lone VMs have alerted"
    yield at_most(measure, estate.minutes(), TARGET_MINUTES, "{:.1f} minutes", estate.note())
    while len(set(estate.arm.asked)) < DEAD_VMS and estate.clock() < START + GIVE_UP_S:
        estate.next_sweep()
    measure = f"Until ARM has been asked about {len(set(estate.arm.asked)):,} of them"
    yield Figure(measure, f"{estate.minutes():.1f} minutes")


def _new_policy() -> Figure:
    estate = _Estate(GROUPS)
    text = f"[defaults]\nride_out_freeze_s = {AgentPolicy.ride_out_freeze_s + 1}"
    apply_policy(estate.plane, text, None, "pipeline")
    while estate.next_sweep().behind:
        continue
    policies = (state.group_row.policy for state in load_groups(estate.plane.store))
    reached = sum(each is not None and each.version == 1 for each in policies)
    result = f"{estate.minutes():.1f} minutes ({estate.note()})"
    return Figure(f"Until a new policy has reached {reached:,} of {GROUPS:,} idle groups", result)


def figures(_: Path) -> Iterator[Figure]:
    yield from _mass_death()
    yield _new_policy()
