"""Thousands of the shipped agent lifecycles in one process, calling a control plane over HTTP.

Their clock can run fast, which raises the rate of calls without changing the mix of calls.
"""

import asyncio
import heapq
import itertools
import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from random import Random
from typing import Final
from uuid import uuid4

from benchmarks.pictures import AGENT, facts_of
from forewarn_agent import lifecycle as told
from forewarn_agent.lifecycle import Feed, Lifecycle, Now, Observation, Settings
from forewarn_agent.lifecycle.codec import decode, encode
from forewarn_protocol.events import Event, EventStatus, EventType
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import SYNC_PATH, SyncAnswer, SyncRequest
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.serving import LOOPBACK

# Within the usual limit of 1,024 open files. A call that waits for a socket is timed all the same.
MAX_OPEN_CALLS: Final = 500
CALL_TIMEOUT_S: Final = 15
TICK_S: Final = 0.002
POLL_S: Final = 1
# Events move about ten times as fast as Azure's, so that a minute sees every step.
HOOK_S: Final = 5
STARTED_S: Final = (20, 60)
# Under an hour, so that a waiting agent calls every ten seconds.
NOTICE_S: Final = 3500


@dataclass
class Tally:
    latencies_s: list[float] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    recovered: int = 0


class Crowd:
    def __init__(self, port: int) -> None:
        self.tally = Tally()
        self.random = Random(1)
        # By the agents' own clock.
        self.now = 0.0
        self._port = port
        self._queue: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._sockets = asyncio.Semaphore(MAX_OPEN_CALLS)
        self._calls: set[asyncio.Task[None]] = set()

    def after(self, delay_s: float, job: Callable[[], object]) -> None:
        heapq.heappush(self._queue, (self.now + delay_s, next(self._order), job))

    async def run(self, speed: float, duration_s: float) -> Tally:
        """Returns once every call that was started has ended."""
        self.tally = Tally()
        began, origin = time.monotonic(), self.now
        while (elapsed_s := time.monotonic() - began) < duration_s:
            self.now = origin + elapsed_s * speed
            while self._queue and self._queue[0][0] <= self.now:
                heapq.heappop(self._queue)[2]()
            await asyncio.sleep(TICK_S)
        await self.settle()
        return self.tally

    async def settle(self) -> None:
        while self._calls:
            await asyncio.gather(*self._calls)

    def call(self, request: SyncRequest, reply: Callable[[Observation], None]) -> None:
        task = asyncio.create_task(self._call(request, reply))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    async def _call(self, request: SyncRequest, reply: Callable[[Observation], None]) -> None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S), self._sockets:
                answer = await self._post(encode(request))
        except (OSError, ValueError) as error:
            self.tally.errors.append(repr(error))
            reply(told.SyncFailed(request.mark, repr(error)))
        else:
            self.tally.latencies_s.append(time.monotonic() - began)
            reply(told.SyncAnswered(answer))

    async def _post(self, body: bytes) -> SyncAnswer:
        """On a new connection, since an agent's calls are too far apart to keep one."""
        head = f"POST {SYNC_PATH} HTTP/1.1\r\nHost: {LOOPBACK}\r\nConnection: close\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        reader, writer = await asyncio.open_connection(LOOPBACK, self._port)
        try:
            writer.write(head.encode() + body)
            reply = await reader.read()
        finally:
            writer.close()
        if not reply.startswith(b"HTTP/1.1 200"):
            raise ValueError(reply.decode())
        return decode(SyncAnswer, json.loads(reply.partition(b"\r\n\r\n")[2]))


class SharedFeed:
    """Azure shows each event to the whole set, whose VMs each poll once a second."""

    def __init__(self, crowd: Crowd) -> None:
        self.feed = Feed()
        self.pollers: list[Callable[[], None]] = []
        self._crowd = crowd
        self._due: set[Callable[[], None]] = set()

    def replace(self, old: Event | None, new: Event | None) -> None:
        kept = (each for each in self.feed.events if each is not old)
        self.feed = Feed((*kept, new) if new else tuple(kept))
        for poll in (each for each in self.pollers if each not in self._due):
            self._due.add(poll)
            self._crowd.after(self._crowd.random.uniform(0, POLL_S), partial(self._run, poll))

    def _run(self, poll: Callable[[], None]) -> None:
        self._due.remove(poll)
        poll()


class Member:
    """One agent lifecycle. This class stands in for its hooks, and for Azure during its event."""

    def __init__(
        self, crowd: Crowd, vm: Vm, shared: SharedFeed, on_recovered: Callable[["Member"], None]
    ) -> None:
        self._crowd, self._vm, self._shared, self._on_recovered = crowd, vm, shared, on_recovered
        self._lifecycle = Lifecycle(Settings(AGENT), facts_of(vm), "boot", None, self._now())
        self._event: Event | None = None
        self._wake_at = math.inf
        self._has_joined = False

    def start(self) -> None:
        self._tell(told.Tick())
        self._shared.pollers.append(self._poll)
        self._poll()

    def announce(self) -> None:
        event = Event(
            id=str(uuid4()).upper(),
            type=EventType.REBOOT,
            status=EventStatus.SCHEDULED,
            resources=(self._vm.name,),
            not_before=time.time() + NOTICE_S,
            description="Virtual machine is being restarted as requested by the platform.",
        )
        self._show(event)

    def _show(self, event: Event | None) -> None:
        self._shared.replace(self._event, event)
        self._event = event

    def _poll(self) -> None:
        self._tell(told.Polled(self._shared.feed))

    def _now(self) -> Now:
        return Now(time.time(), self._crowd.now, self._crowd.random.random())

    def _tell(self, observation: Observation) -> None:
        outcome = self._lifecycle.step(observation, self._now())
        for action in outcome.actions:
            self._carry_out(action)
        if outcome.wake_at != self._wake_at:
            self._wake_at = outcome.wake_at
            self._crowd.after(self._wake_at - self._crowd.now, partial(self._wake, self._wake_at))
        if any(entry.step == Step.RECOVERED for entry in outcome.entries):
            self._crowd.tally.recovered += 1
            self._crowd.after(0, partial(self._on_recovered, self))

    def _wake(self, wake_at: float) -> None:
        if wake_at == self._wake_at:
            self._wake_at = math.inf
            self._tell(told.Tick())

    def _carry_out(self, action: told.Action) -> None:
        match action:
            case told.Sync(request):
                self._crowd.call(request, self._take_reply)
            case told.RunHook(run_id):
                self._crowd.after(HOOK_S, partial(self._tell, told.HookFinished(run_id, ok=True)))
            case told.SendApproval(event_id):
                self._crowd.after(0, partial(self._tell, told.ApprovalFinished(event_id, ok=True)))
                self._crowd.after(1, self._start_event)

    def _take_reply(self, reply: Observation) -> None:
        if isinstance(reply, told.SyncAnswered) and not self._has_joined:
            # Here all the agents join at once, so spread their heartbeats, as in a fleet that has
            # long been up.
            self._has_joined = True
            wait_s = self._crowd.random.uniform(0, reply.answer.next_call_s)
            reply = told.SyncAnswered(replace(reply.answer, next_call_s=wait_s))
        self._tell(reply)

    def _start_event(self) -> None:
        if self._event and not self._event.started:
            self._show(replace(self._event, status=EventStatus.STARTED, not_before=None))
            self._crowd.after(self._crowd.random.uniform(*STARTED_S), partial(self._show, None))
