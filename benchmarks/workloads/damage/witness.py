"""Judges each VM that Forewarn takes down by what a client sees, and not by Forewarn's records.

No event here reaches its deadline, so any VM that goes down had Forewarn's go-ahead. The VM stays
off until the client again has the writes and the quorum that it had before. If that does not
happen, the go-ahead caused an outage, and the VM boots only once the damage is mended.
"""

import threading
import time
from collections.abc import Callable
from typing import Final

from benchmarks.workloads import rig
from benchmarks.workloads.damage.subjects import Subject
from benchmarks.workloads.hosts import Host

POLL_S: Final = 0.5
# How long the client is given to regain its service, on top of the time that a failover takes.
PATIENCE_S: Final = 10


class Witness:
    """The cluster must be `loaded` meanwhile."""

    def __init__(self, cluster: Subject, mend: Callable[[], None]) -> None:
        self._cluster, self._mend = cluster, mend
        self.released: list[Host] = []
        self.outages: list[str] = []
        self._had: set[str] = set()
        self._excused: set[int] = set()
        self._down: set[Host] = set()
        self._is_watching = False
        self._lock = threading.Lock()
        for host in cluster.hosts:
            host.before_hit, host.before_boot = self._on_hit, self._on_boot

    @property
    def is_judging(self) -> bool:
        return bool(self._down)

    def begin(self, *, leader_was_harmed: bool = False) -> set[str]:
        """Call this after the damage. Returns what the client still has, which must not be lost."""
        self._had = self._await({"writes", "quorum"})
        acknowledged, kept = set(self._cluster.acknowledged), self._cluster.kept()
        if leader_was_harmed and self._cluster.is_asynchronous:
            self._excused |= acknowledged - (kept or set())
        self._is_watching = True
        return set(self._had)

    def expect_all(self) -> None:
        """Call this after the repair. Whatever the client regains must not be lost again."""
        self._had |= self._await({"writes", "quorum"})

    def end(self) -> int:
        """How many acknowledged writes have been lost since the last call."""
        self._is_watching = False
        acknowledged, found = set(self._cluster.acknowledged), []

        def is_read() -> bool:
            found.append(self._cluster.kept())
            return found[-1] is not None

        rig.wait_until(is_read, "the writes can be read", POLL_S)
        lost = acknowledged - (found[-1] or set()) - self._excused
        self._excused |= lost
        return len(lost)

    def _on_hit(self, host: Host) -> None:
        if self._is_watching:
            self._down.add(host)
            self.released.append(host)

    def _on_boot(self, host: Host) -> None:
        if host not in self._down:
            return
        had = set(self._had)
        if gone := had - self._await(had):
            self.outages.append(f"no {' or '.join(sorted(gone))} while {host.name} was down")
            with self._lock:
                self._mend()
            # A replica that was behind may now be promoted, which is how writes are lost.
            self._await(had)
        self._down.discard(host)

    def _await(self, wanted: set[str]) -> set[str]:
        """Those of `wanted` that the client is seen to have, within the time of a failover."""
        deadline = time.monotonic() + self._cluster.failover_s + PATIENCE_S
        # A write that was under way proves nothing.
        enough = len(self._cluster.acknowledged) + 2
        seen: set[str] = set()
        while not wanted <= seen and time.monotonic() < deadline:
            time.sleep(POLL_S)
            if self._cluster.has_quorum():
                seen.add("quorum")
            if len(self._cluster.acknowledged) >= enough:
                seen.add("writes")
        return seen & wanted
