"""What the control plane knows about one group. Each class here is stored as a row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Final, NamedTuple

from pydantic import Field

from forewarn_contract.alerts import Facts
from forewarn_contract.moment import Moment
from forewarn_contract.reasons import Reason, Standing, Verdict
from forewarn_contract.records import Availability
from forewarn_control.core.state.tickets import Roll, Ticket
from forewarn_protocol.events import AgentPolicy, Event, Rejoin, Terms
from forewarn_protocol.limits import MAX_NAME_CHARS
from forewarn_protocol.peers import Peer, Question
from forewarn_protocol.sync import Approval, EventReport, Mark, Phase, Picture

RECOVERING: Final = (Phase.RECOVERING, Phase.REJOINING)
# From this `AgentFacts.protocol`, an agent waits for a go-ahead and shows that it has recovered.
FULL_PROTOCOL: Final = 2


@dataclass(frozen=True)
class Placement:
    # In lower case: `resource-group/name`, or the value of the `forewarn-group` tag.
    group: str
    # The lower-case ARM id of the scale set, availability set or lone VM. VM names are unique
    # only within it, and one feed reaches no further.
    scope: str


class Presence(StrEnum):
    """What ARM says of a VM that has gone quiet."""

    PRESENT = "present"
    DEALLOCATED = "deallocated"
    DELETED = "deleted"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class TimedDrain:
    at: float
    took_s: float


class PastStep(NamedTuple):
    # A checksum of its id.
    event: int
    step: str
    epoch: int
    time: int


@dataclass(frozen=True, kw_only=True)
class Member:
    """A VM's last report, and what follows from its run of reports."""

    group: str
    scope: str
    picture: Picture
    mark: Mark
    journal_mark: Mark = field(default_factory=Mark)
    # The latest that its journal brought.
    past_steps: tuple[PastStep, ...] = ()
    version_seen: int = 0
    standing: Standing
    # Terminates and Preempts that the control plane closed, so a last report cannot reopen them.
    closed_events: tuple[str, ...] = ()
    first_heard: float
    last_heard: float
    # The start of its unbroken run of heartbeats: proof that the control plane was up since then.
    heard_since: float
    changed_at: float
    phase_since: float
    feed_failing_since: float | None = None
    # Stays set until the VM is heard, so that an outage of ours does not revive a dead VM.
    silent: bool = False
    # When each kind of alert was last called for by its journal.
    incidents: Mapping[str, float] = field(default_factory=dict)
    # The event that the latest incident was about.
    incident_event: Event | None = None
    # The policy that the VM was last given, and the longest that it was told to wait between calls.
    policy: AgentPolicy
    call_s: float | None = None
    # When its last call was sent, if that is known, and which roll calls it answered.
    sent_at: float | None = None
    neighbours_events: tuple[str, ...] = ()
    failing_check: str = ""
    # How its drain last failed, with the hook's output, until it drains or recovers.
    failed_drain: str = ""
    # Since when its reports have shown it out of service.
    out_since: float | None = None
    # Its last call that showed it drained, until it shows that it has recovered since.
    drained_mark: Mark | None = None
    stopped_in: str = ""
    drain_began_at: float | None = None
    last_drain: TimedDrain | None = None
    # The group that its tag names, while it is still in another.
    bound_for: str = ""
    # Its row is being carried to `bound_for`, and takes no more reports here.
    is_in_transit: bool = False
    # Its set's group is stored, so that the set's new VMs can look it up.
    has_home: bool = False

    @cached_property
    def vm_id(self) -> str:
        return self.picture.vm.vm_id.lower()

    @cached_property
    def name(self) -> str:
        return self.picture.vm.name

    @property
    def is_outdated(self) -> bool:
        return self.picture.agent.protocol < FULL_PROTOCOL

    @property
    def is_lone(self) -> bool:
        return self.scope == self.picture.vm.resource_id.lower()

    @property
    def is_well(self) -> bool:
        return self.picture.healthy and self.picture.ready

    @property
    def is_unfit(self) -> bool:
        """Its checks fail, or have yet to pass after a drain."""
        return not self.is_well or self.picture.phase in RECOVERING

    @property
    def known_alive_at(self) -> float:
        return min(self.last_heard, self.sent_at or self.last_heard)

    @property
    def call_due_at(self) -> float:
        return self.last_heard + (self.call_s or self.policy.heartbeat_s)

    def as_peer(self) -> Peer:
        vm = self.picture.vm
        return Peer(
            name=vm.name,
            host_name=vm.host_name,
            addresses=tuple(each[:MAX_NAME_CHARS] for each in vm.addresses),
            drivers=tuple(each[:MAX_NAME_CHARS] for each in self.picture.agent.all_drivers),
        )

    def has_rejoined(self, event_key: str) -> bool:
        """Whether it serves again after the event's boot, with the event still in the feed."""
        report = self.report_of(event_key)
        is_serving = self.policy.rejoin == Rejoin.AFTER_BOOT and self.picture.phase == Phase.SERVING
        return is_serving and report is not None and report.booted

    def report_of(self, event_key: str) -> EventReport | None:
        return next((each for each in self.picture.events if each.event.key == event_key), None)


def present(members: Iterable[Member]) -> list[Member]:
    return [each for each in members if each.standing is not Standing.LEFT]


@dataclass(frozen=True, kw_only=True)
class Admission:
    number: int
    terms: Terms
    at: float
    # The event is a sick VM's restart, to which the limits do not apply.
    as_sick: bool = False
    # The VMs are not told of their slots until each has answered `can_spare` with a yes.
    awaits_yes: bool = False
    # The reason code of the hold, blackout, window or pace that gave way for the event.
    gave_way: str = ""
    # Since when passes have found every VM drained.
    drained_at: float | None = None
    # Since when a VM has sat drained while a rule kept the approval back.
    blocked_since: float | None = None


@dataclass(frozen=True, kw_only=True)
class DatedApproval(Approval):
    """A go-ahead. For an event of Azure's, it is never taken back."""

    at: float


@dataclass(frozen=True, kw_only=True)
class No:
    """A VM's `can_spare` has said no."""

    vm: str
    # `Question.when`.
    when: str
    # The hook's last line.
    why: str
    since: float
    # Since when no other event has had a slot, so that no other VM's turn explains the no.
    alone_since: float | None = None

    @property
    def verdict(self) -> Verdict:
        return Verdict(Reason.CANNOT_SPARE, f"The service cannot spare {self.vm}: {self.why}")


@dataclass(frozen=True, kw_only=True)
class TrackedEvent:
    """An event, from its first report until every VM that it touched is serving again."""

    event: Event
    scope: str
    first_seen: float
    started_at: float | None = None
    # The VMs that have reported it and are not yet done with it, by `vm_id`.
    parties: tuple[str, ...] = ()
    # The VMs that have a slot for the event. Each keeps it until it has recovered, even if the
    # admission is withdrawn.
    holders: tuple[str, ...] = ()
    admission: Admission | None = None
    approval: Annotated[DatedApproval | None, Field(alias="grant")] = None
    consent_by: str = ""
    question: Question | None = None
    no: No | None = None
    # The reason for which it last gave its slots back.
    given_back_for: str = ""
    retry_at: float | None = None
    # The group version at which it last lost an admission.
    withdrawn_version: int = 0
    # At the head of the queue, so its VMs call often.
    next_up: bool = False
    # A whole round of a long queue is ahead of it, so its VMs call seldom.
    is_far_back: bool = False
    # For people and agents. No rule here reads them.
    reason: str = ""
    message: str = ""
    # Reasons to wait that history already holds, so that flapping cannot flood it.
    recorded_waits: tuple[str, ...] = ()
    # The group version at which this row last changed.
    version: int = 0

    @cached_property
    def key(self) -> str:
        return self.event.key

    @property
    def is_approved(self) -> bool:
        return self.approval is not None and self.approval.terms == self.event.terms


@dataclass(frozen=True, kw_only=True)
class RelayOrder:
    """An operator's forced approval, waiting for another VM of the hung VM's set to send it."""

    vm_id: str
    vm_name: str
    scope: str
    # The forced events that are known to name the VM, by key. Nobody may have reported its latest
    # event.
    events: Mapping[str, Terms] = field(default_factory=dict)
    at: float
    until: float


@dataclass(frozen=True, kw_only=True)
class Told:
    """An alert as it was when people were last told of it, less what has since mended."""

    at: float
    count: int
    vms: tuple[str, ...]
    # The largest count that people have been told of.
    peak: int


@dataclass(frozen=True, kw_only=True)
class Alert:
    """One kind of trouble in one group, however many VMs share it."""

    kind: str
    opened_at: Moment
    message: str
    count: int
    # The first few of each.
    vms: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
    told: Told | None = None
    severity: str = ""
    facts: Facts = field(default_factory=Facts)


@dataclass(frozen=True, kw_only=True)
class LostTouch:
    """Every member stopped calling, and some have yet to call again."""

    since: float
    # The sum of their epochs, which changes if any agent restarts.
    epochs: int


@dataclass(frozen=True, kw_only=True)
class LastCount:
    """What history last heard of the group's availability."""

    found: Availability
    # When this count became true, and when a pass saw that.
    at: float
    taken_at: float
    # The group is new, and has yet to grow to its min_available.
    is_forming: bool = False
    lost_touch: LostTouch | None = None
    # A call that was due before this time was surely missed, since the control plane was up for its
    # retry.
    missed_before: float = 0
    # When the control plane was first known to be up after a later call fell due.
    overdue_seen_at: float | None = None
    is_all_overdue: bool = False


@dataclass(frozen=True, kw_only=True)
class Shutdowns:
    """Shutdowns that nobody asked the control plane about, and that took a group past a limit."""

    # The VMs that were out at the worst moment, and when the limit held again.
    vm_ids: tuple[str, ...] = ()
    until: float | None = None
    # When the whole group last went down, and whether it still is.
    all_stopped_at: float = 0
    is_all_down: bool = False


@dataclass(frozen=True, kw_only=True)
class Move:
    """A set or lone VM whose rows are being carried between two groups. Both keep this."""

    scope: str
    to: str
    at: float


@dataclass(frozen=True, kw_only=True)
class GroupRow:
    """The group row. Every decision commits on its ETag."""

    group: str
    version: int = 0
    admissions: int = 0
    # Rows that the last pass read, which sets how often passes may run.
    rows: int = 0
    # How many VMs it has.
    size: int = 0
    pass_started_at: float = 0
    next_pass_at: float = 0
    # Until this time, one caller of `run_pass` has the group, and its other callers wait.
    reserved_until: float = 0
    # How long the latest events kept their slots, by their source.
    turns_s: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    # An average that older versions stored. It is used until `turns_s` has values.
    turn_s: float | None = None
    # The first few names, for `FOREWARN_UNAVAILABLE`.
    unavailable: tuple[str, ...] = ()
    peers: tuple[Peer, ...] = ()
    # What an idle heartbeat is answered from.
    policy: AgentPolicy | None = None
    has_relays: bool = False
    # Some VM has a ticket that its own row does not show, so every call looks for one.
    has_tickets: Annotated[bool, Field(alias="has_turns")] = False
    # How often members call during a roll call, and whether one is on.
    roll_call_s: float | None = None
    roll_call_is_on: bool = False
    has_long_queue: bool = False
    moves: tuple[Move, ...] = ()
    last_count: LastCount | None = None
    shutdowns: Shutdowns | None = None


@dataclass(frozen=True, kw_only=True)
class GroupState:
    group_row: GroupRow
    # By `vm_id`, whatever their standing.
    members: Mapping[str, Member] = field(default_factory=dict)
    # By `Event.key`.
    events: Mapping[str, TrackedEvent] = field(default_factory=dict)
    # By the hung VM's `vm_id`.
    relays: Mapping[str, RelayOrder] = field(default_factory=dict)
    # By kind.
    alerts: Mapping[str, Alert] = field(default_factory=dict)
    roll: Roll | None = None
    # By `Ticket.key`.
    tickets: Mapping[str, Ticket] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.group_row.group

    def present_members(self) -> list[Member]:
        return present(self.members.values())


@dataclass(frozen=True, kw_only=True)
class Hold:
    # A group's name or a glob, in lower case.
    match: str
    reason: str
    actor: str
    at: Moment
    until: Moment
    # A strict hold never gives way. Holds that 0.1.0 stored have no such field, and were all
    # strict.
    strict: bool = True
    # A team's operator placed it. `match` is then one group's name, even if it looks like a glob.
    by_team: bool = False
