"""`POST /api/v1/sync`: the agent's whole picture in, a decision for each of its events out.

Agents live in images for years. So each side ignores fields that it does not know, a new field
needs a default, and phases, steps and reasons are open strings.
"""

from dataclasses import dataclass, field
from typing import Final

from forewarn_protocol.events import AgentPolicy, Event, Terms
from forewarn_protocol.limits import (
    COUNT,
    MAX_ARM_ID_CHARS,
    MAX_ENTRIES_PER_SYNC,
    MAX_EVENTS_PER_PICTURE,
    MAX_GROUP_TAG_CHARS,
    MAX_OUTSIDERS,
    MAX_TIME,
    NAME,
    OPTIONAL_NAME,
    SECONDS,
    TIME,
    VM_ID,
    Message,
)
from forewarn_protocol.peers import CAN_SPARE, Peer, Question, Reply
from forewarn_protocol.work import MAX_TASKS, WorkOrder, WorkReport

SYNC_PATH: Final = "/api/v1/sync"
GROUP_TAG: Final = "forewarn-group"
# `AgentFacts.protocol`. From 2 an agent waits for a go-ahead, and shows that it has recovered.
PROTOCOL: Final = 2
# The one `Decision.reason` that an agent acts on: `maintenance begin` is then refused at once.
ONLY_MEMBER: Final = "only_member"
MAX_ADDRESSES: Final = 8
MAX_DRIVERS: Final = 8
MAX_OUTPUT_CHARS: Final = 1000


class Phase:
    """Where the VM stands. In every phase but the first it counts against the budget."""

    SERVING: Final = "serving"
    DRAINING: Final = "draining"  # out of traffic, with a drain running or failed
    DRAINED: Final = "drained"
    RECOVERING: Final = "recovering"  # until `recover` has succeeded and `health` has passed
    REJOINING: Final = "rejoining"  # taking traffic, until `ready` has passed
    # Its `drain` hook ran, no boot followed, and it has no hook that would start or check the
    # service again. It lasts until a boot or `maintenance end`.
    STRANDED: Final = "stranded"


class Drain:
    """Where the VM's drain for one event stands."""

    NONE: Final = "none"
    RUNNING: Final = "running"
    FAILED: Final = "failed"
    DONE: Final = "done"


@dataclass(frozen=True, order=True)
class Mark(Message):
    """A place in one VM's numbering. The epoch rises at each start of the agent."""

    epoch: int = field(default=0, metadata=COUNT)
    seq: int = field(default=0, metadata=COUNT)


@dataclass(frozen=True, kw_only=True)
class VmFacts(Message):
    """The VM, as IMDS describes it."""

    vm_id: str = field(metadata=VM_ID)
    name: str = field(metadata=NAME)
    resource_group: str = field(metadata=NAME)
    resource_id: str = field(metadata={"min_length": 1, "max_length": MAX_ARM_ID_CHARS})
    subscription_id: str = field(default="", metadata=OPTIONAL_NAME)
    # The scale set's ARM id, for Uniform and Flexible alike. Empty outside a set.
    scale_set_id: str = field(default="", metadata={"max_length": MAX_ARM_ID_CHARS})
    group_tag: str = field(default="", metadata={"max_length": MAX_GROUP_TAG_CHARS})
    zone: str = field(default="", metadata=OPTIONAL_NAME)
    fault_domain: str = field(default="", metadata=OPTIONAL_NAME)
    spot: bool = False
    # How a cluster is likely to know it. On a scale set the host's name is not the VM's.
    host_name: str = field(default="", metadata=OPTIONAL_NAME)
    addresses: tuple[str, ...] = field(default=(), metadata={"max_length": MAX_ADDRESSES})
    # When the OS booted, by the VM's own clock. 0 if the agent does not say.
    booted_at: int = field(default=0, metadata=TIME)


@dataclass(frozen=True, kw_only=True)
class TrafficFacts(Message):
    wait_s: float = field(metadata=SECONDS)
    probe_port: int | None = field(default=None, metadata={"ge": 0, "le": 65535})


@dataclass(frozen=True, kw_only=True)
class AgentFacts(Message):
    version: str = field(metadata=NAME)
    drain_lead_s: float = field(metadata=SECONDS)
    observe: bool = False
    hooks: tuple[str, ...] = field(default=(), metadata={"max_length": 16})
    traffic: TrafficFacts | None = None
    protocol: int = field(default=1, metadata=COUNT)
    tasks: tuple[str, ...] = field(default=(), metadata={"max_length": MAX_TASKS})
    # The first of `drivers`. It is all that a 0.2.0 agent says, or a 0.2.0 control plane reads.
    driver: str = field(default="", metadata=OPTIONAL_NAME)
    drivers: tuple[str, ...] = field(default=(), metadata={"max_length": MAX_DRIVERS})
    # Its `can_spare` hook is the user's own, which may not read who else is going.
    has_own_can_spare: bool = False

    @property
    def all_drivers(self) -> tuple[str, ...]:
        return self.drivers or tuple(filter(None, [self.driver]))

    @property
    def is_asked(self) -> bool:
        """Whether it has a `can_spare` hook. Without one, it can always be spared."""
        return CAN_SPARE in self.hooks

    @property
    def can_drain(self) -> bool:
        return "drain" in self.hooks or self.traffic is not None

    @property
    def drain_is_one_way(self) -> bool:
        """Whether only a boot would undo the `drain` hook. It is then not run for a Freeze."""
        return "drain" in self.hooks and {"recover", "health", "ready"}.isdisjoint(self.hooks)


@dataclass(frozen=True, kw_only=True)
class EventReport(Message):
    """An event that names this VM and was in its latest good poll, or the VM's own work."""

    event: Event
    drain: str = field(default=Drain.NONE, metadata=NAME)
    # The admission that the agent holds. A finished drain carries over to a new one, unless the
    # VM has since recovered or booted, or the event's type has changed.
    admission: int | None = field(default=None, metadata=COUNT)
    # Drains that failed since `admission` last changed.
    failures: int = field(default=0, metadata=COUNT)
    # The last moment came with no slot, so the VM drained anyway.
    forced: bool = False
    # `health`, `ready` or `recover` was failing when the event was first seen, and not because
    # of a drain. A hook that has not answered yet is not failing.
    sick: bool = False
    # The agent approved its own Terminate while the control plane was out of reach.
    self_approved: bool = False
    # The Reboot or Redeploy has started, and has been seen to boot the VM.
    booted: bool = False
    # Own work that may leave no VM of the group serving.
    alone: bool = False
    # Own work that a person has told to go ahead whatever `can_spare` says.
    despite_no: bool = False
    reply: Reply | None = None


@dataclass(frozen=True, kw_only=True)
class Picture(Message):
    """Everything that the control plane decides on. Equal pictures mean an idle heartbeat."""

    vm: VmFacts
    agent: AgentFacts
    phase: str = field(default=Phase.SERVING, metadata=NAME)
    healthy: bool = True
    # False from a boot until `ready` has passed.
    ready: bool = True
    # Its `leader` hook last passed.
    leader: bool = False
    # Higher than the mark of every call made before the VM last finished recovering. If a serving
    # VM's value is not above a call that showed the VM drained, the agent has lost its state.
    recovered: Mark = field(default_factory=Mark)
    # How far the VM's clock is ahead of the control plane's, in whole minutes.
    clock_skew_s: int = field(default=0, metadata={"ge": -MAX_TIME, "le": MAX_TIME})
    # False until this run's first good poll, and while polls keep failing.
    feed_ok: bool = True
    shutting_down: bool = False
    # The VM leaves its group once it is serving, and stays out while this is set.
    retiring: bool = False
    # Members of its drivers' clusters that match no VM of its group.
    outsiders: tuple[str, ...] = field(default=(), metadata={"max_length": MAX_OUTSIDERS})
    work: WorkReport | None = None
    events: tuple[EventReport, ...] = field(
        default=(), metadata={"max_length": MAX_EVENTS_PER_PICTURE}
    )


@dataclass(frozen=True, kw_only=True)
class JournalEntry(Message):
    """One step that the agent took or saw. It becomes one history record."""

    mark: Mark
    # By the control plane's clock, as near as the agent can tell from `SyncAnswer.time`.
    time: float = field(metadata=TIME)
    step: str = field(metadata=NAME)
    reason: str = field(metadata=NAME)
    # A sentence, and for a failed hook the tail of its output.
    message: str
    event_id: str = field(default="", metadata=OPTIONAL_NAME)
    event_type: str = field(default="", metadata=OPTIONAL_NAME)
    not_before: float | None = field(default=None, metadata=TIME)
    policy_version: int = field(default=0, metadata=COUNT)
    # On `approval_sent` for another VM: the `Relay.vm_id` that it carried out.
    relayed_for: str = field(default="", metadata=OPTIONAL_NAME)
    # For a step of a roll's turn: the reason that the roll was given.
    change: str = ""


@dataclass(frozen=True, kw_only=True)
class SyncRequest(Message):
    # Rises with every call. The control plane ignores a picture older than the one it holds.
    mark: Mark
    picture: Picture
    # The highest `SyncAnswer.version` that the picture takes account of. A slot that was given
    # back is freed only once its VM has shown that it knows.
    version_seen: int = field(default=0, metadata=COUNT)
    # The oldest unacknowledged entries, in order. They are numbered apart from pictures.
    journal: tuple[JournalEntry, ...] = field(
        default=(), metadata={"max_length": MAX_ENTRIES_PER_SYNC}
    )
    # The answer to a roll call: the keys of the newest events in the feed that name only other
    # VMs, and need a slot.
    neighbours_events: tuple[str, ...] = field(
        default=(), metadata={"max_length": MAX_EVENTS_PER_PICTURE}
    )
    # By the control plane's clock, if the agent knows it. A delayed call proves only that the VM
    # was alive at this time.
    sent_at: float | None = field(default=None, metadata=TIME)
    # How the check that keeps the VM out last failed. Output varies, so it is not in the picture.
    failing_check: str = ""
    # The boot in which a one-way `drain` has stopped the service, until `maintenance end`.
    stopped_in: str = field(default="", metadata=OPTIONAL_NAME)


@dataclass(frozen=True, kw_only=True)
class Approval(Message):
    """The go-ahead to approve. The agent sends it only while its latest poll matches `terms`."""

    terms: Terms
    # By an operator's `--force`: send it drained or not.
    forced: bool = False


@dataclass(frozen=True, kw_only=True)
class Decision(Message):
    # `Event.key`.
    event_id: str
    reason: str
    message: str
    # Set: the VM has a slot, and drains. None: the VM has no slot, and recovers if it had drained
    # only because of an earlier slot.
    admission: int | None = None
    # What `admission` was decided on. An agent starts no drain on terms that its poll contradicts.
    terms: Terms | None = None
    # The go-ahead: to approve Azure's event, or to begin own work.
    approval: Approval | None = None
    # Only for a VM with a `can_spare` hook. It comes before `admission`, and again with it.
    question: Question | None = None


@dataclass(frozen=True, kw_only=True)
class Relay(Message):
    """An operator's forced approval for a hung VM of the same set.

    The agent checks it once, against its latest poll. With an `event_id` it approves that event.
    Without, it approves a Scheduled event of a known type, Preempt aside, that names that VM alone.
    """

    vm_id: str
    vm_name: str
    event_id: str = ""
    # With `event_id`: what the operator forced. The order is void for an event that differs.
    terms: Terms | None = None


@dataclass(frozen=True, kw_only=True)
class SyncAnswer(Message):
    # The request's own mark. The agent ignores an answer to an older request than it last took.
    mark: Mark
    # The newest picture stored. If its epoch is above the agent's, the agent lost its state and
    # its clock went back. It then takes a higher epoch, moves this run's journal entries into it,
    # and calls again.
    stored: Mark
    # Journal entries up to here are stored or rejected, and can be dropped.
    acknowledged: Mark
    group: str
    # Decisions with a lower version than the agent has seen for this group are stale. An answer
    # that holds no decision may say 0.
    version: int
    time: float
    next_call_s: float
    # A first report of an event may wait a random time up to this, so that a large group does not
    # call all at once. Never for a Preempt, or an event past its last moment.
    spread_s: float
    # Another VM's new event would only join a long queue, so it needs no call before the next.
    has_long_queue: bool = False
    policy: AgentPolicy
    # An event with no decision here keeps the one that it had.
    decisions: tuple[Decision, ...] = ()
    # Peers not to hand a role to, as of the last pass. Sent only to a VM with an event.
    unavailable: tuple[str, ...] = ()
    # All of a small group, so that they are known in an outage. Otherwise, some that are affected.
    peers: tuple[Peer, ...] = ()
    # With this VM, or 0 if not known. It shows whether `peers` is the whole group.
    group_size: int = 0
    relays: tuple[Relay, ...] = ()
    # The VM was drained, and its agent shows no recovery since. It counts as out until one does.
    recover: bool = False
    # With `recover`: the last `stopped_in` that the agent sent before it lost its state. If the VM
    # is still in that boot, it is stranded.
    stopped_in: str = ""
    # None ends the event of an earlier order, once its task has ended.
    turn: WorkOrder | None = None
