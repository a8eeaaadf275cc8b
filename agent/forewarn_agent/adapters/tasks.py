"""Running the tasks that the config declares, and the reboot that may follow one."""

import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.hooks import Hooks
from forewarn_agent.adapters.packages import PackageWatch
from forewarn_agent.adapters.reboots import PretendReboots, Reboots
from forewarn_agent.config.tasks import RebootWhen, Task
from forewarn_agent.lifecycle import RebootBlocked, RunHook, RunTask, TaskFinished

LOOK_AT_BLOCKERS_S: Final = 1.0

Tell = Callable[[TaskFinished | RebootBlocked], None]


class Tasks:
    def __init__(
        self, tasks: Mapping[str, Task], state_dir: Path, boot_id_file: Path | None = None
    ) -> None:
        self._tasks, self._packages_file = tasks, state_dir / "packages-before-task.json"
        programs = {name: task.run for name, task in tasks.items() if task.run}
        self._programs = Hooks(programs, waits_for_children=True)
        self._reboots = PretendReboots(boot_id_file) if boot_id_file else Reboots()
        self._is_stopping, self._has_stopped = threading.Event(), False
        # When the latest task's `timeout_s` runs out. A restarted agent has none of it left.
        self._deadline = 0.0

    def run(self, order: RunTask, tell: Tell) -> None:
        task = self._tasks[order.name]
        self._is_stopping.clear()
        self._deadline = time.monotonic() + task.timeout_s
        finished = self._run_program(order, task) if task.run else TaskFinished()
        try:
            if not finished.problem and self._wants_reboot(task):
                finished = self._wait_for_blockers(finished, tell)
        except (OSError, subprocess.SubprocessError) as error:
            problem = f"ran, but the agent could not tell whether the VM should reboot: {error}"
            finished = replace(finished, problem=problem)
        tell(finished)

    def reboot(self, tell: Tell) -> None:
        """Reports only a reboot that did not happen. The next boot is the proof of success."""
        try:
            if self._reboots.blockers():
                # The go-ahead will be stale by the time the blockers have gone, so the VM asks for
                # a new one.
                tell(self._wait_for_blockers(TaskFinished(), tell))
            else:
                self._reboots.ask()
        except (OSError, subprocess.SubprocessError) as error:
            tell(TaskFinished(f"ran, but its reboot was refused: {error}"))

    def ask_to_stop(self) -> None:
        self._is_stopping.set()
        self._programs.ask_to_stop()

    def stop(self) -> None:
        self._has_stopped = True
        self._is_stopping.set()
        self._programs.stop()

    def _run_program(self, order: RunTask, task: Task) -> TaskFinished:
        run = RunHook(0, order.name, task.timeout_s, order.environment)
        packages = PackageWatch(self._packages_file, run.event_id)
        if self._is_stopping.is_set():
            return TaskFinished("never began")
        result = self._programs.run(run)
        # A stopping agent records no result, so the list of packages is left for the retry.
        changes = () if self._has_stopped else packages.changes()
        problem = "" if result.ok else result.problem
        return TaskFinished(problem, result.output, note=result.note, packages=changes)

    def _wants_reboot(self, task: Task) -> bool:
        is_needed = task.reboot == RebootWhen.IF_NEEDED and self._reboots.is_needed()
        return is_needed or task.reboot == RebootWhen.ALWAYS

    def _wait_for_blockers(self, finished: TaskFinished, tell: Tell) -> TaskFinished:
        told = ""
        while blockers := " and ".join(self._reboots.blockers()):
            if blockers != told:
                tell(RebootBlocked(told := blockers))
            if time.monotonic() >= self._deadline or self._is_stopping.wait(LOOK_AT_BLOCKERS_S):
                return replace(finished, problem=f"ran, but {blockers} still blocked its reboot")
        return replace(finished, needs_reboot=True)
