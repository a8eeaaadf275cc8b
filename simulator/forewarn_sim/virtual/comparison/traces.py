"""What Azure announces in each trace, and when. It is the same under every strategy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Final

from forewarn_protocol.events import EventType, Rejoin
from forewarn_protocol.sync import GROUP_TAG
from forewarn_sim.azure.compute import Vm
from forewarn_sim.virtual.clock import DAY, MINUTE
from forewarn_sim.virtual.fleets import new_vm_id
from forewarn_sim.virtual.machine import Spec

TRAFFIC_WAIT_S: Final = 10
DRAIN_S: Final = (10, 60)
BOOT_S: Final = (60, 180)
SHORT_FREEZE_S: Final = 7
LONG_FREEZE_S: Final = 30

WAVE_VMS: Final = 100
FAULT_DOMAINS: Final = 5
# A domain's events come within five minutes. The next domain's follow as the last of them ends.
DOMAIN_SPREAD_S: Final = 5 * MINUTE
DOMAIN_GAP_S: Final = 30 * MINUTE
WAVE_MIX: Final[Mapping[tuple[str, int], int]] = {
    (EventType.FREEZE, SHORT_FREEZE_S): 70,
    (EventType.FREEZE, LONG_FREEZE_S): 15,
    (EventType.REBOOT, -1): 15,
}
SCALE_IN_AT_S: Final = 40 * MINUTE
SCALE_IN_VMS: Final = 30
OUTAGE: Final = (25 * MINUTE, 60 * MINUTE)

QUORUM_SPREAD_S: Final = 10 * MINUTE
QUORUM_MIX: Final[Mapping[tuple[str, int], int]] = {
    (EventType.REBOOT, -1): 60,
    (EventType.REDEPLOY, -1): 20,
    (EventType.FREEZE, LONG_FREEZE_S): 20,
}


@dataclass(frozen=True)
class Announcement:
    at_s: float
    type: str
    # Places in `Trace.specs`.
    vms: Sequence[int]
    duration_s: int = -1
    # None: the documented notice for its type.
    notice_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Trace:
    specs: Sequence[Spec]
    announcements: Sequence[Announcement]
    budget_percent: int = 0
    quorum: int | None = None
    # When the control plane goes down, and for how long.
    outage: tuple[float, float] | None = None
    broken_drain: int | None = None
    rejoin: str = Rejoin.AFTER_EVENT
    # An ordinary hold is on from start to finish.
    held: bool = False

    @property
    def policy(self) -> str:
        limit = (
            f"min_available = {self.quorum}"
            if self.quorum
            else f'max_unavailable = "{self.budget_percent}%"'
        )
        return f'[defaults]\n{limit}\nrejoin = "{self.rejoin}"\n'

    def budget(self, vms: int) -> int:
        return vms - self.quorum if self.quorum else max(1, vms * self.budget_percent // 100)


def needs_drain(kind: str, duration_s: int | None) -> bool:
    return (kind, duration_s) != (EventType.FREEZE, SHORT_FREEZE_S)


def wave(rng: Random) -> Trace:
    specs = _scale_set(rng, WAVE_VMS)
    return Trace(specs=specs, announcements=list(_host_updates(rng)), budget_percent=5)


def wave_with_after_boot(rng: Random) -> Trace:
    return replace(wave(rng), rejoin=Rejoin.AFTER_BOOT)


def quorum(rng: Random, size: int) -> Trace:
    """Every node gets an event within ten minutes, which is as hard as it gets."""
    tags = {GROUP_TAG: "etcd"}
    vms = [Vm(f"etcd-{number}", vm_id=new_vm_id(rng), tags=tags) for number in range(size)]
    announcements = [
        _draw(rng, QUORUM_MIX, rng.uniform(0, QUORUM_SPREAD_S), [number]) for number in range(size)
    ]
    return Trace(specs=_specs(rng, vms), announcements=announcements, quorum=size // 2 + 1)


def scale_in(rng: Random) -> Trace:
    trace = wave(rng)
    doomed = rng.sample(range(WAVE_VMS), SCALE_IN_VMS)
    deletions = (Announcement(SCALE_IN_AT_S, EventType.TERMINATE, [each]) for each in doomed)
    return replace(trace, announcements=[*trace.announcements, *deletions])


def outage(rng: Random) -> Trace:
    return replace(wave(rng), outage=OUTAGE)


def failing_drain(rng: Random) -> Trace:
    """One VM cannot drain for a Redeploy five days off. Each day, another VM needs the one slot."""
    redeploy = Announcement(0, EventType.REDEPLOY, [0], notice_s=5 * DAY)
    reboots = [
        Announcement((day - rng.random()) * DAY, EventType.REBOOT, [day]) for day in range(1, 5)
    ]
    specs = _scale_set(rng, 5)
    return Trace(specs=specs, announcements=[redeploy, *reboots], budget_percent=20, broken_drain=0)


# Each trace, with its number of seeds. A quorum is lost only by coincidence, so the quorum traces
# need the most.
TRACES: Final[Mapping[str, tuple[Callable[[Random], Trace], int]]] = {
    "Wave": (wave, 10),
    "Wave, after_boot": (wave_with_after_boot, 10),
    "Quorum of 3": (partial(quorum, size=3), 50),
    "Quorum of 5": (partial(quorum, size=5), 50),
    "Scale-in": (scale_in, 5),
    "Outage": (outage, 5),
    "Failing drain": (failing_drain, 3),
}


def _specs(rng: Random, vms: Sequence[Vm]) -> list[Spec]:
    return [
        Spec(
            vm,
            traffic_wait_s=TRAFFIC_WAIT_S,
            drain_s=rng.uniform(*DRAIN_S),
            boot_s=rng.uniform(*BOOT_S),
        )
        for vm in vms
    ]


def _scale_set(rng: Random, size: int) -> list[Spec]:
    vms = [
        Vm.uniform("web", n, vm_id=new_vm_id(rng), fault_domain=n % FAULT_DOMAINS)
        for n in range(size)
    ]
    return _specs(rng, vms)


def _draw(
    rng: Random, mix: Mapping[tuple[str, int], int], at_s: float, vms: Sequence[int]
) -> Announcement:
    kind, duration_s = rng.choices([*mix], [*mix.values()])[0]
    return Announcement(at_s, kind, vms, duration_s)


def _host_updates(rng: Random) -> Iterator[Announcement]:
    for domain in range(FAULT_DOMAINS):
        waiting = list(range(domain, WAVE_VMS, FAULT_DOMAINS))
        while waiting:
            count = rng.randint(1, 3)
            host, waiting = waiting[:count], waiting[count:]
            yield _draw(
                rng, WAVE_MIX, domain * DOMAIN_GAP_S + rng.uniform(0, DOMAIN_SPREAD_S), host
            )
