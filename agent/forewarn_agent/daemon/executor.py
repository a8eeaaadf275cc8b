"""Carries out what the lifecycle decides. Any thread may report to it, and none is kept waiting.

A step's actions wait until its state is on disk. One thread does that writing, outside the
lock, so a stalled disk delays no poll, and delays an action only for a bounded time.
"""

import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent import lifecycle
from forewarn_agent.adapters.control_plane import ControlLink
from forewarn_agent.adapters.hooks import Hooks
from forewarn_agent.adapters.imds import Imds
from forewarn_agent.adapters.log import Trouble, log
from forewarn_agent.adapters.logind import ShutdownDelay
from forewarn_agent.adapters.state_dir import Request, StateDir
from forewarn_agent.adapters.tasks import Tasks
from forewarn_agent.adapters.traffic import Traffic
from forewarn_agent.errors import CallFailed
from forewarn_agent.lifecycle import (
    Action,
    Hook,
    Lifecycle,
    Now,
    Observation,
    Outcome,
    Saved,
    Status,
)
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import AgentReason, Step
from forewarn_protocol.sync import JournalEntry, SyncRequest

# After this a step goes ahead unsaved, as it would on a full disk.
SAVE_WAIT_S: Final = 2.0
PREEMPT_SAVE_WAIT_S: Final = 0.1
# These and the other waits of a stop must fit in the 20 s that systemd allows.
LAST_SAVE_WAIT_S: Final = 2.0
LAST_SYNC_WAIT_S: Final = 8.0

_WARNING_STEPS: Final = (
    Step.DRAIN_FAILED,
    Step.RECOVER_FAILED,
    Step.NOTIFY_FAILED,
    Step.BRACE_FAILED,
    Step.UNBRACE_FAILED,
    Step.MALFORMED,
    Step.JOURNAL_GAP,
)


def read_clock() -> Now:
    return Now(time.time(), time.monotonic(), random.random())


class Executor:
    def __init__(
        self,
        state_dir: StateDir,
        imds: Imds,
        control: ControlLink,
        hooks: Hooks,
        tasks: Tasks,
        traffic: Traffic,
        shutdown: ShutdownDelay,
        wake_sooner: Callable[[], None],
        look_every_s: float,
    ) -> None:
        self._state_dir, self._imds, self._control = state_dir, imds, control
        self._hooks, self._traffic, self._wake_sooner = hooks, traffic, wake_sooner
        self._tasks, self._shutdown, self._look_every_s = tasks, shutdown, look_every_s
        self._lock = threading.RLock()
        # None until the VM's identity is known, and again once the agent is stopping.
        self._lifecycle: Lifecycle | None = None
        self._unsaved: Saved | None = None
        # Steps that wait for the disk, oldest first, each with the time at which it stops waiting.
        self._waiting: deque[tuple[Outcome, float]] = deque()
        self._steps = 0
        self._taken_requests: set[Path] = set()
        self._disk_work = threading.Event()
        self._writer = threading.Thread(target=self._write_until_stopped, daemon=True)
        self._status: Status | None = None
        self._disk = Trouble("The state cannot be saved", "The state is saved again.")
        self._link = Trouble(
            "A call to the control plane failed", "The control plane answers again."
        )
        self._approval = Trouble("The approval was not accepted", "Azure accepts approvals again.")
        self._checks = {
            hook: Trouble(f"The {hook} hook fails", f"The {hook} hook passes.")
            for hook in (Hook.HEALTH, Hook.READY)
        }
        self._tick_at = self.wake_at = float("inf")

    @property
    def status(self) -> Status | None:
        with self._lock:
            return self._lifecycle.status() if self._lifecycle else None

    def begin(self, started: Lifecycle) -> None:
        with self._lock:
            self._lifecycle = started
            self._traffic.report_to(self.tell)
            self.tell(lifecycle.Tick())
            self._writer.start()

    def tell(self, observation: Observation) -> None:
        with self._lock:
            if self._lifecycle is None:
                return
            now = read_clock()
            outcome = self._lifecycle.step(observation, now)
            if outcome.idle:
                return
            self._steps += 1
            self._tick_at = outcome.wake_at
            self._unsaved = outcome.save or self._unsaved
            is_urgent = any(map(_is_preempt_drain, outcome.actions))
            wait_s = PREEMPT_SAVE_WAIT_S if is_urgent else SAVE_WAIT_S
            self._waiting.append((outcome, now.mono + wait_s))
            self._carry_out(1 if len(self._waiting) == 1 and self._unsaved is None else 0)
            self._disk_work.set()

    def tend(self) -> None:
        """Let the lifecycle see the time, give up on a slow save, and retry a refused one."""
        with self._lock:
            now = time.monotonic()
            if now >= self._tick_at:
                self.tell(lifecycle.Tick())
            if any(now >= until for _, until in self._waiting):
                self._carry_out(len(self._waiting), is_disk_stalled=True)
            self._disk_work.set()

    def stop(self, *, announce_shutdown: Callable[[], bool]) -> None:
        """Drain and recover nothing. A hook that is cut short runs again at the next start."""
        with self._lock:
            stopped, self._lifecycle = self._lifecycle, None
            self._waiting.clear()
            self._disk_work.set()
        self._hooks.stop()
        self._tasks.stop()
        if stopped is None:
            return
        self._writer.join(LAST_SAVE_WAIT_S)
        if announce_shutdown():
            log("info", "Telling the control plane that the OS is shutting down.")
            for action in stopped.step(lifecycle.ShuttingDown(), read_clock()).actions:
                if isinstance(action, lifecycle.Sync):
                    _in_background(self._sync, action.request).join(LAST_SYNC_WAIT_S)

    def _carry_out(self, count: int, *, is_disk_stalled: bool = False) -> None:
        """Carry out the oldest waiting steps, and have `tend` called in time for what remains."""
        outcomes = [self._waiting.popleft()[0] for _ in range(count)]
        actions = [action for outcome in outcomes for action in outcome.actions]
        if is_disk_stalled:
            self._disk.occurred("the disk is slow to answer")
        for action in actions:
            self._start(action)
        for outcome in outcomes:
            for entry in outcome.entries:
                _log_step(entry)
        before, self.wake_at = self.wake_at, min([self._tick_at, *(at for _, at in self._waiting)])
        if self.wake_at < before:
            self._wake_sooner()

    def _write_until_stopped(self) -> None:
        while self._lifecycle:
            if not self._disk_work.wait(self._look_every_s) and not self._state_dir.requests():
                continue
            self._disk_work.clear()
            self._take_requests()
            if status := self._save():
                self._publish(status)
                self._state_dir.keep_reserve()
        self._save()

    def _take_requests(self) -> None:
        for file, request in self._state_dir.requests():
            if file in self._taken_requests:
                continue
            self._taken_requests.add(file)
            if observation := request and _as_observation(request):
                self.tell(observation)
            else:
                log("warning", f"Dropped the unreadable request {file.name}.")

    def _save(self) -> Status | None:
        """Store the state, and carry out the steps that it records. Gives the status, unless there
        are newer steps: `maintenance begin` must not hear of a drain that is yet to be stored.
        """
        with self._lock:
            saved, steps = self._unsaved, self._steps
        is_stored = saved is not None and self._store(saved)
        with self._lock:
            if is_stored and self._unsaved is saved:
                self._unsaved = None
            self._carry_out(max(len(self._waiting) - (self._steps - steps), 0))
            return self._lifecycle.status() if self._lifecycle and self._steps == steps else None

    def _store(self, saved: Saved) -> bool:
        try:
            self._state_dir.save(saved)
        except OSError as error:
            self._disk.occurred(error)
            return False
        self._disk.ended()
        return True

    def _publish(self, status: Status) -> None:
        """A request's file goes only once no status from before the request can be read."""
        with suppress(OSError):
            if status != self._status:
                self._status = status if self._state_dir.write_status(status) else None
            for file in sorted(self._taken_requests):
                file.unlink(missing_ok=True)
                self._taken_requests.remove(file)

    def _start(self, action: Action) -> None:
        match action:
            case lifecycle.SetTraffic():
                self._traffic.show(action)
            case lifecycle.RunHook(hook=hook):
                self._hooks.start(action, lambda result: self._hook_finished(hook, result))
            case lifecycle.RunTask() | lifecycle.Reboot():
                _in_background(self._work, action)
            case lifecycle.StopTask():
                self._tasks.ask_to_stop()
            case lifecycle.ReleaseShutdown():
                self._shutdown.release()
            case lifecycle.Sync(request):
                _in_background(self._sync, request)
            case lifecycle.SendApproval():
                _in_background(self._approve, action)

    def _hook_finished(self, hook: str, result: lifecycle.HookFinished) -> None:
        self.tell(result)
        # The other hooks' failures are in the journal.
        if hook in self._checks and result.ok:
            self._checks[hook].ended()
        elif hook in self._checks:
            self._checks[hook].occurred(f"it {result.problem}", output=result.output)

    def _work(self, order: lifecycle.RunTask | lifecycle.Reboot) -> None:
        if isinstance(order, lifecycle.RunTask):
            self._tasks.run(order, self.tell)
        else:
            self._tasks.reboot(self.tell)

    def _sync(self, request: SyncRequest) -> None:
        try:
            answer = self._control.sync(request)
        except CallFailed as failure:
            self._link.occurred(failure)
            self.tell(lifecycle.SyncFailed(request.mark, str(failure), failure.status))
        else:
            self.tell(lifecycle.SyncAnswered(answer))
            self._link.ended()

    def _approve(self, order: lifecycle.SendApproval) -> None:
        try:
            was_sent = self._imds.approve(order)
        except (CallFailed, lifecycle.FeedError) as failure:
            self._approval.occurred(failure, event_id=order.event_id)
            self.tell(lifecycle.ApprovalFinished(order.event_id, ok=False, problem=str(failure)))
        else:
            self.tell(lifecycle.ApprovalFinished(order.event_id, ok=was_sent))
            self._approval.ended()


def _is_preempt_drain(action: Action) -> bool:
    return (
        isinstance(action, lifecycle.RunHook)
        and action.hook == Hook.DRAIN
        and action.event_type == EventType.PREEMPT
    )


def _in_background(work: Callable[..., None], argument: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=(argument,), daemon=True)
    thread.start()
    return thread


def _as_observation(request: Request) -> Observation | None:
    observations: dict[str, Observation] = {
        "begin": lifecycle.BeginMaintenance(
            request.id,
            request.reason,
            request.until - time.time(),
            request.alone,
            request.despite_no,
            request.user,
        ),
        "end": lifecycle.EndMaintenance(request.id, request.user, request.force),
        "retire": lifecycle.Retire(),
    }
    return observations.get(request.kind)


def _log_step(entry: JournalEntry) -> None:
    is_bad = entry.reason in (AgentReason.FORCED, AgentReason.HIT_UNDRAINED)
    log(
        "warning" if is_bad or entry.step in _WARNING_STEPS else "info",
        entry.message,
        step=entry.step,
        reason=entry.reason,
        event_id=entry.event_id,
        event_type=entry.event_type,
    )
