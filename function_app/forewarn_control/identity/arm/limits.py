"""Small thread-safe bounds on how often ARM is called."""

import threading
from collections.abc import Callable, Hashable
from typing import Final, Generic, TypeVar

# Callers choose some of the keys, so the number kept must be bounded.
MAX_REMEMBERED: Final = 10_000

V = TypeVar("V")


class Memo(Generic[V]):
    """Values that are forgotten after a time or, when there are too many, oldest first."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._values: dict[Hashable, tuple[V, float]] = {}

    def get(self, key: Hashable) -> V | None:
        found = self._values.get(key)
        return found[0] if found and self._clock() < found[1] else None

    def put(self, key: Hashable, value: V, for_s: float) -> None:
        with self._lock:
            self._values.pop(key, None)
            self._values[key] = value, self._clock() + for_s
            if len(self._values) > MAX_REMEMBERED:
                del self._values[next(iter(self._values))]


class Allowance:
    """A token bucket for each key: `burst` at once, then one every `interval_s`."""

    def __init__(self, burst: int, interval_s: float, clock: Callable[[], float]) -> None:
        self._burst = burst
        self._interval_s = interval_s
        self._clock = clock
        self._lock = threading.Lock()
        self._full_at: Memo[float] = Memo(clock)

    def left(self, key: Hashable = None) -> int:
        return max(0, int(self._burst - self._owed_s(key) / self._interval_s))

    def spend(self, key: Hashable = None, amount: float = 1) -> None:
        """It may run into debt, which later waits pay off."""
        with self._lock:
            owed_s = self._owed_s(key) + amount * self._interval_s
            self._full_at.put(key, self._clock() + owed_s, owed_s)

    def _owed_s(self, key: Hashable) -> float:
        full_at = self._full_at.get(key)
        return 0 if full_at is None else full_at - self._clock()
