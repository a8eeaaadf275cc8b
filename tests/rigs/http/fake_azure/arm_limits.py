"""ARM's and Compute's documented token buckets."""

import math
from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True)
class Limit:
    capacity: int
    refill: int
    # Tokens come back all at once, at the end of each period.
    period_s: int = 60


READS: Final = Limit(250, 25, period_s=1)
WRITES: Final = Limit(200, 10, period_s=1)
# Compute's own, by operation: for one resource, and for the subscription.
COMPUTE_LIMITS: Final[dict[str, tuple[Limit | None, Limit]]] = {
    "update_instance": (Limit(12, 4), Limit(1500, 500)),
    "get_instance": (Limit(36, 12), Limit(6000, 2000)),
    "get_vm": (Limit(36, 12), Limit(24000, 8000)),
    "list_vms": (None, Limit(900, 300)),
    "get_scale_set": (Limit(36, 12), Limit(2400, 800)),
    "list_scale_sets": (None, Limit(1080, 360)),
    "patch_vm": (Limit(12, 4), Limit(1500, 500)),
    "patch_scale_set": (Limit(12, 4), Limit(1500, 500)),
    "poll_job": (Limit(45, 15), Limit(15000, 5000)),
    "poll": (Limit(45, 15), Limit(15000, 5000)),
}


class Bucket:
    def __init__(self, limit: Limit, now: float) -> None:
        self._limit = limit
        self._refilled_at = now
        self.tokens = limit.capacity

    def wait_s(self, now: float) -> int:
        """How long until there is a token: 0 if there is one now."""
        periods = int((now - self._refilled_at) // self._limit.period_s)
        self.tokens = min(self._limit.capacity, self.tokens + periods * self._limit.refill)
        self._refilled_at += periods * self._limit.period_s
        return 0 if self.tokens else math.ceil(self._refilled_at + self._limit.period_s - now)


class Throttle:
    def __init__(self) -> None:
        self._buckets: dict[tuple[str, ...], Bucket] = {}

    def take(
        self, now: float, *, principal: str, writing: bool, operation: str, resource: str
    ) -> tuple[int, dict[str, str]]:
        """Charge one call. Returns the seconds to wait, 0 if it may pass, and reply headers."""
        side = "writes" if writing else "reads"
        arm = self._bucket((side, principal), WRITES if writing else READS, now)
        compute = [
            self._bucket((operation, scope), limit, now)
            for scope, limit in zip((resource, ""), COMPUTE_LIMITS.get(operation, ()), strict=False)
            if limit
        ]
        if wait_s := max(bucket.wait_s(now) for bucket in (arm, *compute)):
            return wait_s, {"Retry-After": str(wait_s)}
        for bucket in (arm, *compute):
            bucket.tokens -= 1
        headers = {f"x-ms-ratelimit-remaining-subscription-{side}": str(arm.tokens)}
        if compute:
            left = min(bucket.tokens for bucket in compute)
            headers["x-ms-ratelimit-remaining-resource"] = f"Microsoft.Compute/{operation};{left}"
        return 0, headers

    def _bucket(self, key: tuple[str, ...], limit: Limit, now: float) -> Bucket:
        return self._buckets.setdefault(key, Bucket(limit, now))
