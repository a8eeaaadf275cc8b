"""The service on a VM. Hooks act on it and answer from it, and the promises are about it."""

from collections.abc import Callable
from typing import Final

from forewarn_sim.virtual.clock import Clock

_UNDOES_OR_CHECKS: Final = frozenset({"recover", "health", "ready"})


class Workload:
    def __init__(
        self, hooks: tuple[str, ...], sync_s: float, clock: Clock, changed: Callable[[], None]
    ) -> None:
        self._hooks, self._clock, self._changed = hooks, clock, changed
        # How long it takes to catch up after a boot or a `recover`.
        self.sync_s = sync_s
        # Put on standby by `drain`. That outlasts a boot or a reimage, and `health` still passes.
        self.parked = False
        # Stopped by `drain`, on a VM with no `recover`, `health` or `ready` hook. Only a boot
        # starts it again.
        self.stopped = False
        self.sick = False
        self.in_sync = True
        self._starts = 0

    @property
    def trouble(self) -> str:
        """Why it does not serve. An illness that no hook could show is left out."""
        if self.stopped or self.parked:
            return "stopped"
        if self.sick and "health" in self._hooks:
            return "unhealthy"
        return "not ready" if "ready" in self._hooks and not self.in_sync else ""

    def set_sick(self, sick: bool) -> None:
        self.sick = sick
        self._changed()

    def booted(self) -> None:
        self.stopped = False
        self._catch_up()

    def passes(self, hook: str) -> bool:
        return not self.sick if hook == "health" else self.in_sync or hook != "ready"

    def hook_succeeded(self, hook: str) -> None:
        if hook == "drain":
            self.parked = "recover" in self._hooks
            self.stopped = _UNDOES_OR_CHECKS.isdisjoint(self._hooks)
            self._changed()
        elif hook == "recover":
            if self.parked:
                self._catch_up()
            self.parked = False
            self._changed()

    def _catch_up(self) -> None:
        self._starts += 1
        self.in_sync, start = not self.sync_s, self._starts

        def caught_up() -> None:
            if start == self._starts:
                self.in_sync = True
                self._changed()

        if self.sync_s:
            self._clock.after(self.sync_s, caught_up)
