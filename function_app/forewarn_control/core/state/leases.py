"""One VM's leases, and what they call for in ARM. Pure.

ARM does not record who protected an instance. So each write of ours is stored before it is sent,
and stays until ARM shows it. Any other change that ARM shows is someone else's, and is kept.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Final, Self

from forewarn_contract.protection import Level, Progress, strongest

# A write whose outcome is unknown is not repeated sooner. It exceeds the client's timeouts.
WRITE_AGAIN_AFTER_S: Final = 20
# For this long, a write whose outcome is unknown may still take effect.
WRITE_IN_DOUBT_S: Final = 3600
# It takes two later writes to be sure that a write whose outcome is unknown cannot still land. The
# first changes the ETag, so ARM can no longer accept the doubtful write. ARM may have accepted it
# while the first was running, and the second then queues behind it.
WRITES_TO_OVERTAKE: Final = 2
# Longer than a Terminate's notice, and than the sweep takes to lift a set of 1,000.
STUCK_AFTER_S: Final = 1800


@dataclass(frozen=True, kw_only=True)
class Lease:
    level: Level
    # An unconfirmed lease ends soon, so that a caller who gave up leaves nothing behind.
    until: float
    confirmed: bool = False
    # An operator ended it. It stays until `until`, so that its job cannot renew it.
    revoked: bool = False
    principal_id: str
    actor: str


@dataclass(frozen=True, kw_only=True)
class Write:
    id: str
    level: Level
    at: float
    progress: Progress = Progress.SENT
    # Where to poll, while it is running.
    operation: str = ""
    later_writes_done: int = 0

    @property
    def overtaken(self) -> bool:
        """Whether it can no longer take effect. It is still watched for, in case Azure lets it."""
        return self.later_writes_done >= WRITES_TO_OVERTAKE

    @property
    def done(self) -> bool:
        return self.progress is Progress.DONE

    def is_recent(self, now: float) -> bool:
        return now < self.at + WRITE_AGAIN_AFTER_S


@dataclass(frozen=True, kw_only=True)
class LeasedVm:
    vm_id: str
    vm: str
    group: str
    # The ARM id of the VM as an instance of its scale set.
    instance: str
    leases: Mapping[str, Lease] = field(default_factory=dict)
    # Protection that is not a lease's, and so is never lifted.
    kept: Level = Level.NONE
    # What ARM last showed.
    seen: Level = Level.NONE
    # Oldest first.
    writes: tuple[Write, ...] = ()
    last_lease_ended_at: float = 0

    def at(self, now: float) -> Self:
        """Without the leases that have run out."""
        ends = (lease.until for lease in self.live_leases.values() if lease.until <= now)
        return replace(
            self,
            leases={key: lease for key, lease in self.leases.items() if lease.until > now},
            last_lease_ended_at=max([self.last_lease_ended_at, *ends]),
        )

    @property
    def live_leases(self) -> dict[str, Lease]:
        return {key: lease for key, lease in self.leases.items() if not lease.revoked}

    @property
    def wanted(self) -> Level:
        return strongest(self.kept, *(lease.level for lease in self.live_leases.values()))

    @property
    def settled(self) -> bool:
        """Whether ARM need not be looked at."""
        return self.seen is self.wanted and not self.writes

    @property
    def finished(self) -> bool:
        return self.settled and not self.leases

    @property
    def lifting(self) -> bool:
        return not self.wanted.covers(self.seen)

    def is_stuck(self, now: float) -> bool:
        return self.lifting and now - self.last_lease_ended_at >= STUCK_AFTER_S

    def assures(self, level: Level) -> bool:
        """Whether ARM showed this much protection, and no write of ours can take it away."""
        return self.seen.covers(level) and all(
            write.overtaken or write.level.covers(level) for write in self.writes
        )

    def awaits_answer(self, now: float) -> bool:
        """Whether another caller is writing. Until it is answered, a reading could mislead."""
        return any(each.progress is Progress.SENT and each.is_recent(now) for each in self.writes)

    def needs_write(self, now: float) -> bool:
        if any(not w.overtaken and (w.operation or w.is_recent(now)) for w in self.writes):
            return False
        # If a write that lifts protection may still land, write again, even though ARM still shows
        # protection.
        return self.seen is not self.wanted or not self.assures(self.wanted)

    def with_lease(self, key: str, lease: Lease) -> Self:
        return replace(self, leases={**self.leases, key: lease})

    def after_answer(self, write_id: str, progress: Progress, operation: str = "") -> Self:
        writes = (
            replace(write, progress=progress, operation=operation)
            if write.id == write_id
            else write
            for write in self.writes
        )
        return replace(self, writes=tuple(writes))

    def without_write(self, write_id: str) -> Self:
        return replace(self, writes=tuple(each for each in self.writes if each.id != write_id))

    def lifted_to(self, shown: Level) -> bool:
        """Whether this reading is the first to show that we lifted protection."""
        return not shown.covers(self.seen) and any(each.level is shown for each in self.writes)

    def observe(self, shown: Level, now: float) -> Self:
        """With what ARM shows now. The reading must be later than everything stored here."""
        changed = shown is not self.seen
        ours = [write for write in self.writes if write.level is shown]
        # If several writes could explain a change, only the oldest is taken as landed. The rest
        # stay in doubt.
        landed = [write for write in ours if write.done] or (ours[:1] if changed else [])
        writes = self._writes_without(landed[-1]) if landed else self.writes
        return replace(
            self,
            seen=shown,
            kept=shown if changed and not ours else self.kept,
            # Only after a reading: however long we were away, a write that landed is still ours.
            writes=tuple(write for write in writes if now < write.at + WRITE_IN_DOUBT_S),
        )

    def _writes_without(self, landed: Write) -> tuple[Write, ...]:
        if landed.operation:
            return self.writes
        place = self.writes.index(landed)
        earlier = (
            replace(write, later_writes_done=write.later_writes_done + landed.done)
            for write in self.writes[:place]
            if not write.done
        )
        return (*earlier, *self.writes[place + 1 :])
