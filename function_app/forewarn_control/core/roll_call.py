"""The roll call: a heartbeat can be minutes old, so the members counted on must call afresh."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import Final

from forewarn_contract.policy.document import QUICK_HEARTBEAT_S
from forewarn_control.core.budget import Budget
from forewarn_control.core.draft import Draft
from forewarn_control.core.forecast import Forecast
from forewarn_control.core.state import Member, TrackedEvent
from forewarn_protocol.events import AgentPolicy

# A large group calls this many times more slowly, which still shows a death within the minute.
LARGE_GROUP_FACTOR: Final = 4


def heartbeat_s(draft: Draft, budget: Budget) -> float:
    """VMs that share a feed call unasked. Others answer only at their next heartbeat."""
    feeds = {member.scope for member in budget.members.values()}
    is_quick = len(feeds) > 1 or (len(budget.members) > 1 and not budget.is_large)
    usual_s = QUICK_HEARTBEAT_S if is_quick else AgentPolicy.heartbeat_s
    return draft.rules.policy.heartbeat_s or usual_s


class RollCall:
    def __init__(self, draft: Draft, budget: Budget) -> None:
        self._draft, self._budget = draft, budget
        factor = LARGE_GROUP_FACTOR if budget.is_large else 1
        self.every_s = factor * draft.rules.timings.waiting_call_s

    @cached_property
    def _oldest_first(self) -> list[Member]:
        budget = self._budget
        return sorted(budget.members.values(), key=lambda each: each.known_alive_at)

    def unheard(self, tracked: TrackedEvent) -> Iterator[str]:
        """The members that have not answered for this event."""
        draft, admission = self._draft, tracked.admission
        fresh_since = draft.now - self.every_s - draft.rules.timings.late_call_s
        if draft.rules.policy.min_available and admission and admission.drained_at:
            fresh_since = max(fresh_since, admission.drained_at)
        since, members = max(fresh_since, tracked.first_seen), self._oldest_first
        for member in members[: bisect_right(members, since, key=lambda m: m.known_alive_at)]:
            # A neighbour may have seen the event, and called, before its own VM did.
            if member.known_alive_at <= fresh_since or tracked.key not in member.neighbours_events:
                yield member.vm_id

    def is_on(self, forecast: Forecast) -> bool:
        """Whether an event needs answers now, or will before the next heartbeats are in."""
        draft, timings = self._draft, self._draft.rules.timings
        soon = draft.now + heartbeat_s(draft, self._budget) + timings.sweep_s
        claims = (claim for claim in forecast.claims.values() if claim.limits)
        queue = set(forecast.queue)
        for claim in claims:
            tracked = draft.events[claim.key]
            is_near = claim.last_chance - draft.now <= timings.distant_event_s
            is_queued = claim.key in queue and (is_near or claim.key not in forecast.hopeless)
            is_due = tracked.admission or is_queued or forecast.starts_at(claim.key) <= soon
            if is_due and not tracked.is_approved:
                return True
        # Those that have moved here still answer for the group that they left, and the reverse.
        return any(
            not (each.approval or each.started_at)
            for state in draft.before.linked
            if draft.before.counts_on(state)
            for each in state.events.values()
        )
