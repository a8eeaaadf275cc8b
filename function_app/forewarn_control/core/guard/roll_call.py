"""The roll call: a heartbeat can be minutes old, so the guard needs a fresh call from each VM."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Final

from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.state.rows import Member, TrackedEvent

# A large group calls this many times more slowly, which still shows a death within the minute.
LARGE_GROUP_FACTOR: Final = 4


class RollCall:
    def __init__(self, budget: Budget) -> None:
        self._draft, self._budget = budget.draft, budget
        factor = LARGE_GROUP_FACTOR if budget.is_large else 1
        self.every_s = factor * budget.draft.rules.timings.waiting_call_s

    @cached_property
    def _oldest_first(self) -> list[Member]:
        """The VMs that the guard relies on, sorted once because a group may have thousands."""
        budget = self._budget
        counted_on = (each for vm_id, each in budget.members.items() if vm_id not in budget.down)
        return sorted(counted_on, key=lambda each: each.known_alive_at)

    def unheard(self, tracked: TrackedEvent) -> Iterator[str]:
        """The VMs that have not answered the roll call for this event."""
        draft, admission = self._draft, tracked.admission
        fresh_since = draft.now - self.every_s - draft.rules.timings.late_call_s
        if draft.rules.policy.min_available and admission and admission.drained_at:
            fresh_since = max(fresh_since, admission.drained_at)
        since, members = max(fresh_since, tracked.first_seen), self._oldest_first
        for member in members[: bisect_right(members, since, key=lambda m: m.known_alive_at)]:
            # Another VM of the set may have called about the event before the event's own VM did.
            # That call counts as an answer.
            if member.known_alive_at <= fresh_since or tracked.key not in member.neighbours_events:
                yield member.vm_id
