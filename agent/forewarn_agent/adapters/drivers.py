"""Running a VM's hooks when some of them come from drivers.

Starting a Python for each idle check would cost far more than all else that the agent does. So
those checks run on a thread. A thread cannot be killed: once a check overruns it counts as failed,
and runs as a program, like any other hook, until that thread has ended.
"""

import threading
import time
from dataclasses import replace
from typing import Final

from forewarn_agent.adapters.hooks import Hooks
from forewarn_agent.config.loading import Config
from forewarn_agent.config.workload import command_for, is_driver, taking_part
from forewarn_agent.lifecycle import Hook, HookFinished, RunHook

_IDLE_CHECKS: Final = (Hook.HEALTH, Hook.LEADER, Hook.SURVEY)


def hooks_for(config: Config) -> Hooks:
    return _WithDrivers(config) if config.workloads else Hooks(config.hooks)


class _WithDrivers(Hooks):
    def __init__(self, config: Config) -> None:
        # Imported here, so that a VM with no driver does not pay for them in memory.
        from forewarn_agent.workloads import base, running

        commands = {**config.hooks, Hook.SURVEY: command_for(config.workloads, Hook.SURVEY)}
        super().__init__(commands)
        for each in config.workloads:
            # An upgrade may replace the files while the agent runs.
            running.load(each.driver)
        self._run_hook, self._failed = running.run_hook, base.Failed
        self._idle_parts = {
            hook: [running.Part(*each) for each in taking_part(config.workloads, hook)]
            for hook in _IDLE_CHECKS
            if is_driver(commands.get(hook, ""))
        }
        self._threads: dict[str, threading.Thread] = {}
        # The user's own `can_spare` adds to the drivers', so that it cannot switch off their safety
        # checks.
        settings = config.settings
        self._asks_both = settings.drivers_are_asked and settings.facts.has_own_can_spare
        self._beside = Hooks({Hook.CAN_SPARE: command_for(config.workloads, Hook.CAN_SPARE)})

    def run(self, order: RunHook, launched: threading.Event | None = None) -> HookFinished:
        last = self._threads.get(order.hook)
        if order.hook in self._idle_parts and not (last and last.is_alive()):
            return self._run_on_a_thread(order)
        if order.hook == Hook.CAN_SPARE and self._asks_both:
            began = time.monotonic()
            result = self._beside.run(order)
            if order.only_drivers or not result.ok:
                return result
            order = replace(order, timeout_s=round(order.timeout_s + began - time.monotonic(), 1))
        return super().run(order, launched)

    def stop(self) -> None:
        self._beside.stop()
        super().stop()

    def _run_on_a_thread(self, order: RunHook) -> HookFinished:
        problem = f"did not end within {order.timeout_s:g} s"
        results = [HookFinished(order.run_id, ok=False, timed_out=True, problem=problem)]
        thread = threading.Thread(target=lambda: results.append(self._check(order)), daemon=True)
        thread.start()
        self._threads[order.hook] = thread
        thread.join(order.timeout_s)
        return results[-1]

    def _check(self, order: RunHook) -> HookFinished:
        try:
            note = self._run_hook(order.hook, self._idle_parts[order.hook], order.environment)
        except self._failed as failure:
            return HookFinished(order.run_id, ok=False, output=str(failure))
        except Exception as error:
            # A fault in a driver fails its check. It must not stop the agent.
            return HookFinished(
                order.run_id, ok=False, output=f"The driver had an internal error: {error!r}"
            )
        return HookFinished(order.run_id, ok=True, note=note)
