"""Everything outside a group that its decisions depend on."""

from dataclasses import dataclass, field
from functools import cached_property

from forewarn_contract.policy.calendar import next_opening
from forewarn_contract.policy.document import GroupPolicy
from forewarn_control.core.state.rows import Hold
from forewarn_control.core.state.timings import Timings
from forewarn_protocol.events import AgentPolicy


@dataclass(frozen=True, kw_only=True)
class Rules:
    now: float
    policy: GroupPolicy = field(default_factory=GroupPolicy)
    policy_version: int = 0
    # The holds that are on for this group.
    holds: tuple[Hold, ...] = ()
    # Since when the sweep has run without a break.
    up_since: float = 0
    # When the last outage that the host itself reported ended. Heartbeats cannot disprove such an
    # outage.
    restarted_at: float = 0
    # No outage excuses a VM that has been quiet since before this.
    excused_since: float = 0
    timings: Timings = field(default_factory=Timings)

    @cached_property
    def agent_policy(self) -> AgentPolicy:
        return self.policy.for_agents(self.policy_version)

    @cached_property
    def next_window(self) -> float | None:
        return next_opening(self.policy.windows, self.now)

    @property
    def window_is_open(self) -> bool:
        return self.next_window == self.now
