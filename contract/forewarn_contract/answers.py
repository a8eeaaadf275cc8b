"""The answers of the operator's routes. The command line reads them back into the same classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from pydantic import BaseModel

from forewarn_contract.alerts import Facts, Remedy
from forewarn_contract.moment import Moment
from forewarn_contract.policy.document import BUILT_IN_BUDGET, GroupPolicy
from forewarn_contract.protection import Level
from forewarn_contract.reasons import Standing
from forewarn_contract.records import Record
from forewarn_contract.refusals import Problem
from forewarn_contract.rolls import RollView
from forewarn_contract.stages import Stage
from forewarn_protocol.events import AgentPolicy
from forewarn_protocol.sync import AgentFacts, VmFacts


@dataclass(frozen=True, kw_only=True)
class Done:
    group: str
    event_id: str = ""
    message: str


@dataclass(frozen=True, kw_only=True)
class EventVm:
    name: str
    vm_id: str
    reported: bool
    holds_slot: bool
    drain: str
    failures: int
    forced: bool


@dataclass(frozen=True, kw_only=True)
class EventView:
    id: str
    group: str
    type: str
    status: str
    source: str
    description: str
    duration_s: int | None
    first_seen: Moment
    not_before: Moment | None
    last_moment: Moment | None
    stage: Stage
    reason: str
    message: str
    admission: int | None
    # From 1, among the events that wait only for room.
    queue_position: int | None
    # When it should get its slots. None: it has them, needs none, or gets none in time.
    expected_at: Moment | None = None
    # Whether a hold, blackout or window should give way for it.
    gives_way: bool = False
    vms: tuple[EventVm, ...]


@dataclass(frozen=True, kw_only=True)
class UnavailableVm:
    name: str
    vm_id: str
    # A phase, or a `Cause`.
    cause: str
    last_heard: Moment
    # How the failing hook last failed, with the end of its output.
    failing_check: str = ""


@dataclass(frozen=True, kw_only=True)
class MoveView:
    """A set or lone VM whose tag names another group."""

    name: str
    to: str
    # What it waits for, as a sentence.
    message: str


@dataclass(frozen=True, kw_only=True)
class GroupView:
    name: str
    members: int
    available: int
    # Reporting, but not yet healthy, and so not members.
    joining: int
    observing: int
    # How many VMs may be out at once, under `max_unavailable` and `min_available`.
    slots: int
    max_unavailable: int | None
    min_available: int | None
    max_unavailable_zones: int | None = None
    # When the first limit is expected to break.
    breaks_at: Moment | None = None
    held: bool
    next_window: Moment | None
    # The VMs whose `leader` hook passes, and which are still heard from.
    leaders: tuple[str, ...] = ()
    unavailable: tuple[UnavailableVm, ...]
    # The events that are under way, then the queue in order, then the rest.
    events: tuple[EventView, ...]
    # The group's roll, while it lasts or leaves a VM drained.
    roll: RollView | None = None
    moves: tuple[MoveView, ...] = ()
    # Members of its VMs' clusters that match no VM of the group.
    outsiders: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class AlertView:
    group: str
    kind: str
    opened_at: Moment
    message: str
    count: int
    vms: tuple[str, ...]
    events: tuple[str, ...]
    # A 0.2.0 control plane gives none of these.
    severity: str = ""
    facts: Facts = field(default_factory=Facts)
    remedy: Remedy | None = None


class LeaseState(StrEnum):
    STUCK = "stuck"  # lifting, for so long that it needs a person
    PENDING = "pending"  # ARM has not confirmed it
    PROTECTED = "protected"
    LIFTING = "lifting"  # the last lease has ended, and ARM still shows its protection


@dataclass(frozen=True, kw_only=True)
class LeaseView:
    group: str
    vm: str
    vm_id: str
    state: LeaseState
    level: Level
    # None, and no actor, while lifting or stuck.
    until: Moment | None
    actor: str


@dataclass(frozen=True, kw_only=True)
class LeaseAnswer:
    # Until it is true, the caller must not go on, and asks again.
    confirmed: bool
    until: Moment | None = None


@dataclass(frozen=True, kw_only=True)
class Revoked:
    leases_ended: int


@dataclass(frozen=True, kw_only=True)
class HoldView:
    # A group's name or a glob, in lower case.
    match: str
    reason: str
    actor: str
    at: Moment
    until: Moment
    # It never gives way.
    strict: bool = True
    # A team's operator placed it, so `match` is the exact name of one group.
    by_team: bool = False


@dataclass(frozen=True, kw_only=True)
class Status:
    time: Moment
    policy_version: int
    last_sweep: Moment | None
    # Alerts and the filing of history wait for the sweep.
    sweep_is_late: bool
    alerts: tuple[AlertView, ...]
    holds: tuple[HoldView, ...]
    leases: tuple[LeaseView, ...]
    groups: tuple[GroupView, ...]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    time: Moment
    event_id: str
    # None once the event is over.
    event: EventView | None
    # Every rule, hold and VM that keeps it back now.
    blockers: tuple[Problem, ...]
    records: tuple[Record, ...]


@dataclass(frozen=True, kw_only=True)
class HistoryPage:
    records: tuple[Record, ...]
    # Pass it as `cursor` for the next page. A page may be empty and still have one.
    next: str | None


@dataclass(frozen=True, kw_only=True)
class MemberView:
    group: str
    standing: Standing
    vm: VmFacts
    agent: AgentFacts
    phase: str
    healthy: bool
    leader: bool = False
    feed_ok: bool
    silent: bool
    last_heard: Moment
    # Members of its drivers' clusters that match no VM of its group.
    outsiders: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class PolicyView:
    """Version 0 is the built-in defaults."""

    version: int = 0
    text: str = ""
    actor: str = ""
    at: Moment | None = None


@dataclass(frozen=True, kw_only=True)
class PolicyValues:
    max_unavailable: int | str | None
    min_available: int | None
    max_unavailable_zones: int | None = None
    slots: int
    ride_out_freeze_s: float
    long_freeze: str
    approval: Mapping[str, str]
    # None: it follows from the group's size and shape.
    heartbeat_s: float | None
    rejoin: str = AgentPolicy.rejoin
    windows: tuple[str, ...]
    blackouts: tuple[str, ...]
    operators: tuple[str, ...] = ()

    @classmethod
    def of(cls, policy: GroupPolicy, members: int) -> Self:
        in_words = {
            "windows": tuple(map(str, policy.windows)),
            "blackouts": tuple(map(str, policy.blackouts)),
        }
        is_built_in = policy.max_unavailable is None and not policy.preferred_unavailable(members)
        budget = {"max_unavailable": BUILT_IN_BUDGET} if is_built_in else {}
        return cls(**{**vars(policy), **in_words, **budget}, slots=policy.slots(members))


@dataclass(frozen=True, kw_only=True)
class GroupPlan:
    name: str
    members: tuple[str, ...]
    # The `match` of the rule that applies, with commas between. None: only the defaults do.
    rule: str | None
    live: PolicyValues
    planned: PolicyValues
    # The drivers that the group's agents report.
    drivers: tuple[str, ...] = ()
    # The drivers that have a `can_spare` hook on every VM where they run.
    asked_drivers: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class IdleRule:
    table: str
    number: int
    match: str
    # Earlier rules take its groups.
    shadowed: bool
    # It is likely a mistake, so applying it takes `allow_unmatched`.
    refused: bool = False
    message: str = "it applies to no group."

    def __str__(self) -> str:
        return f'[[{self.table}]] {self.number}, match = "{self.match}": {self.message}'


@dataclass(frozen=True, kw_only=True)
class Plan:
    base_version: int
    diff: tuple[str, ...]
    groups: tuple[GroupPlan, ...]
    idle_rules: tuple[IdleRule, ...]


@dataclass(frozen=True, kw_only=True)
class Applied:
    version: int
    changed: bool


@dataclass(frozen=True, kw_only=True)
class HoldPlaced:
    hold: HoldView
    groups: tuple[str, ...]
    # Open events in those groups that go ahead while the hold is on.
    unstoppable: tuple[EventView, ...]


@dataclass(frozen=True, kw_only=True)
class RouteTest:
    # The route's place among the policy's `[[alerts]]`, from 1.
    number: int
    match: str
    format: str
    # The name of the app setting.
    secret: str
    ok: bool
    message: str


class OwnGroup(BaseModel):
    """A group that a team's operator may act on, and what an Operator has ruled out there."""

    name: str
    # The ids of its events that the team may force.
    may_force: list[str]
    # The names of the group's VMs that are part of an Operator's drain or roll.
    reserved_vms: list[str]
    may_steer_roll: bool


class Identity(BaseModel):
    name: str
    roles: list[str]
    # Empty for an Operator, who may act on every group.
    groups: list[OwnGroup] = []
