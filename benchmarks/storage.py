"""Storage calls and rows, counted: for a heartbeat, a sweep, `status` and `history`."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Final, Self

from benchmarks.figures import Figure, at_most
from benchmarks.pictures import AGENT, GROUP_VMS, facts_of, vm_in
from forewarn_contract.records import Record
from forewarn_contract.web.loopback import listen, loopback_server
from forewarn_control.hosts.server import local_app
from forewarn_control.identity.local import LocalDirectory, LocalGate
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.policies import apply_policy
from forewarn_control.services.sweep import sweep
from forewarn_control.services.sync import handle_sync
from forewarn_control.storage.backends.sqlite import SqliteStore
from forewarn_control.storage.counting import CountingStore, Counts
from forewarn_control.storage.limits import LimitedStore
from forewarn_control.storage.rows.history import file_records
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Mark, Picture, SyncRequest
from forewarn_sim.azure.compute import Vm
from forewarn_sim.virtual.clock import DAY

GROUP_SIZES: Final = (3, 100, 1000)
HISTORY_DAYS: Final = 30
RECORDS_PER_DAY: Final = 200
RECORDS_PER_EVENT: Final = 10
COMMAND_TIMEOUT_S: Final = 120
COMMANDS: Final = ("status", "history --since 1d")


@dataclass(frozen=True)
class Heartbeat:
    # Both are averages over all the VMs.
    calls: float
    interval_s: float


class IdleFleet:
    """The control plane in this process, with VMs to which nothing happens."""

    @classmethod
    def of_sets(cls, vms: int, group_vms: int = GROUP_VMS) -> Self:
        return cls(vm_in(*divmod(number, group_vms)) for number in range(vms))

    def __init__(self, vms: Iterable[Vm], policy: str = "") -> None:
        self._now, self._seq = time.time(), 0
        self._store = CountingStore(LimitedStore(SqliteStore(":memory:")))
        self.plane = ControlPlane(
            self._store, LocalDirectory(), clock=lambda: self._now, random=Random(1)
        )
        self._caller = LocalGate().identify(None)
        self._pictures = [Picture(vm=facts_of(vm), agent=AGENT) for vm in vms]
        apply_policy(self.plane, policy, None, "benchmark")
        # The VMs join, a sweep works out the size of their group, and their next answers tell them.
        self.heartbeat()
        self.sweep()
        self.heartbeat()
        # This sweep moves the first sweep's records into the history table.
        self.sweep()

    def count(self) -> Counts:
        """Resets the storage counters, and returns them. They go on counting."""
        self._store.reset()
        return self._store.total

    def heartbeat(self) -> Heartbeat:
        self._now, self._seq, counts = self._now + 1, self._seq + 1, self.count()
        requests = (SyncRequest(mark=Mark(1, self._seq), picture=each) for each in self._pictures)
        waits = [handle_sync(self.plane, self._caller, each).next_call_s for each in requests]
        return Heartbeat(counts.calls / len(waits), fmean(waits))

    def sweep(self) -> Counts:
        counts = self.count()
        if sweep(self.plane).failures:
            raise RuntimeError("the sweep failed")
        return counts

    def add_history(self, days: range) -> None:
        """`days` count back from now."""
        numbers = range(days.start * RECORDS_PER_DAY, days.stop * RECORDS_PER_DAY)
        file_records(self._store, map(self._record, numbers))

    def _record(self, number: int) -> Record:
        event = number // RECORDS_PER_EVENT
        vm = self._pictures[event % len(self._pictures)].vm
        return Record(
            id=f"{number:030x}",
            time=self._now - (number + 0.5) * DAY / RECORDS_PER_DAY,
            group=self.plane.directory.place(self._caller, vm).group,
            vm=vm.name,
            vm_id=vm.vm_id,
            event_id=f"{event:032X}",
            event_type="Reboot",
            step=Step.DRAINED,
            reason="drained",
            message="The drain hook succeeded.",
            actor="agent",
            policy_version=1,
        )


def heartbeat_calls(group_vms: int, history_days: int) -> float:
    fleet = IdleFleet.of_sets(group_vms, group_vms)
    fleet.add_history(range(history_days))
    fleet.sweep()
    return fleet.heartbeat().calls


def rows_read(vms: int = GROUP_VMS, days: int = HISTORY_DAYS) -> dict[str, list[int]]:
    """The rows that each command reads: with `days` of history, and with ten times as much."""
    fleet = IdleFleet.of_sets(vms)
    found: dict[str, list[int]] = {command: [] for command in COMMANDS}
    with _serving(fleet.plane) as url:
        for added in (range(days), range(days, 10 * days)):
            fleet.add_history(added)
            for command, rows in found.items():
                counts = fleet.count()
                _run(command, url)
                rows.append(counts.rows_read)
    return found


def figures(_: Path) -> Iterator[Figure]:
    calls = [heartbeat_calls(size, days) for size in GROUP_SIZES for days in (0, 10 * HISTORY_DAYS)]
    detail = f"the most for groups of {GROUP_SIZES}, with no history and with 300 days"
    yield at_most("Storage calls per idle heartbeat", max(calls), 2, "{:g}", detail)
    for command, (small, large) in rows_read().items():
        measure = f"Rows read by `{command}` at 10x the history"
        yield at_most(measure, large / small, 1.5, "{:.2f}x", f"{large} against {small}")


def _run(command: str, url: str) -> None:
    words = [sys.executable, "-m", "forewarn_cli", *command.split(), "--json", "--url", url]
    if not json.loads(subprocess.check_output(words, timeout=COMMAND_TIMEOUT_S)):
        raise RuntimeError(f"`{command}` found nothing")


@contextmanager
def _serving(plane: ControlPlane) -> Iterator[str]:
    server = loopback_server(local_app(plane))
    with listen(0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield "http://{}:{}".format(*listener.getsockname())
        finally:
            server.should_exit = True
            thread.join()
