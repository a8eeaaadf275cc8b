"""The shipped control plane, with a simulated network and timer.

Each call runs on an instance of its own, as it may in Azure Functions.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Final

from forewarn_contract.records import Record, position_at
from forewarn_contract.refusals import Refusal
from forewarn_control.identity.access import Caller, Directory
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.sweep import log as sweep_log
from forewarn_control.services.sweep import sweep
from forewarn_control.services.sync import handle_sync
from forewarn_control.storage.backends.sqlite import SqliteStore
from forewarn_control.storage.limits import LimitedStore
from forewarn_control.storage.model import Conflict, StoreError
from forewarn_control.storage.rows.history import records_between
from forewarn_protocol.sync import SyncAnswer, SyncRequest
from forewarn_sim.virtual.checker import Checker, Promise, Reading
from forewarn_sim.virtual.clock import DAY, START, Clock
from forewarn_sim.virtual.faults import Dice, Fault
from forewarn_sim.virtual.hostile import random_queue
from forewarn_sim.virtual.moves import Moves
from forewarn_sim.virtual.storage import FaultyStore, InstanceDied
from forewarn_sim.virtual.timeline import Timeline

USUAL_LATENCY_S: Final = (0.005, 0.05)
# Past the agent's timeout, so that a call can be overtaken by later ones.
LATE_LATENCY_S: Final = (1.0, 45.0)

_AGENT: Final = Caller("agent", "agent")
# What the HTTP layer turns into a status. Anything else is a bug.
_EXPECTED: Final = (Refusal, StoreError, Conflict)

# None: the call failed.
Reply = Callable[[SyncAnswer | None], None]


class Control:
    def __init__(
        self, clock: Clock, dice: Dice, timeline: Timeline, checker: Checker, directory: Directory
    ) -> None:
        self._clock, self._dice, self._timeline, self._checker = clock, dice, timeline, checker
        self._database = SqliteStore(":memory:")
        # This instance reads and writes with no delay and no fault, and the checker does not see
        # it.
        self.direct = ControlPlane(
            LimitedStore(self._database), directory, clock=lambda: clock.now, random=dice
        )
        self.calls = 0
        self._moves = Moves(self.direct)
        self._down_until = clock.now
        self._sweep_regularly()

    def close(self) -> None:
        self._database.close()

    def use_hostile_queue(self) -> None:
        self.direct = replace(self.direct, queue=partial(random_queue, self._dice))
        # Alerts predict what the real queue will do, so they cannot be judged under a random queue.
        self._checker.unjudged.add(Promise.WARNING)

    def is_down(self) -> bool:
        return self._clock.now < self._down_until

    def go_down(self, duration_s: float) -> None:
        self._timeline.note("", "control plane", f"is down for {duration_s:.0f} s")
        self._down_until = max(self._down_until, self._clock.now + duration_s)
        self._checker.control_plane_down(self._down_until)

    def run(self, work: Callable[[ControlPlane], object], *, forcing: bool = False) -> None:
        """Start the work on a new instance. `forcing`: it is an operator's `--force`."""
        direct, reading = self.direct, Reading(forcing)
        store = FaultyStore(
            direct.store, self._clock, self._dice, self._checker, reading, self.is_down, self._moves
        )
        plane = replace(direct, store=store, sleep=self._clock.sleep)

        def task() -> None:
            with suppress(InstanceDied, *_EXPECTED):
                work(plane)

        self._clock.spawn(task)

    def send(self, request: SyncRequest, reply: Reply) -> None:
        arrive = partial(self.run, partial(self._serve, request, reply))
        if not self._dice.strikes(Fault.LOST_CALL):
            self._clock.after(self._latency_s(Fault.LATE_CALL), arrive)
        if self._dice.strikes(Fault.REPEATED_CALL):
            latency_s = self._dice.choice([USUAL_LATENCY_S, LATE_LATENCY_S])
            self._clock.after(self._dice.uniform(*latency_s), arrive)

    def history(self) -> list[Record]:
        span = position_at(START - DAY), position_at(self._clock.now + DAY)
        return list(records_between(self.direct.store, *span))

    def _serve(self, request: SyncRequest, reply: Reply, plane: ControlPlane) -> None:
        self.calls += 1
        answer = None
        with suppress(InstanceDied, *_EXPECTED):
            answer = handle_sync(plane, _AGENT, request)
        if answer:
            self._checker.announced(request, answer)
        if not self._dice.strikes(Fault.LOST_ANSWER):
            self._clock.after(self._latency_s(Fault.LATE_ANSWER), partial(reply, answer))

    def _latency_s(self, fault: Fault) -> float:
        late = self._dice.strikes(fault)
        return self._dice.uniform(*(LATE_LATENCY_S if late else USUAL_LATENCY_S))

    def _sweep(self, plane: ControlPlane) -> None:
        began_at = self._clock.now
        sweep(plane)
        if isinstance(plane.store, FaultyStore) and not plane.store.disturbed:
            self._checker.swept(began_at)

    def _sweep_regularly(self) -> None:
        self.run(self._sweep)
        self._clock.after(self.direct.timings.sweep_s, self._sweep_regularly)


@contextmanager
def sweep_bugs_raised() -> Iterator[None]:
    """The sweep logs what goes wrong and carries on. Here a bug must end the run instead."""

    def reraise(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if error and not isinstance(error, _EXPECTED):
            raise error
        return False

    sweep_log.addFilter(reraise)
    try:
        yield
    finally:
        sweep_log.removeFilter(reraise)
