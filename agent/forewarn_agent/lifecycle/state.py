"""What the agent knows: its settings, what it saves, and what lasts for one run."""

from dataclasses import dataclass, field, replace
from typing import Final

from forewarn_agent.lifecycle.feed import Feed
from forewarn_agent.lifecycle.messages import SetTraffic
from forewarn_protocol.events import AgentPolicy, Event, Terms
from forewarn_protocol.limits import MAX_ENTRIES_PER_SYNC
from forewarn_protocol.peers import Peer, Question, Reply
from forewarn_protocol.sync import (
    AgentFacts,
    Approval,
    Drain,
    JournalEntry,
    Mark,
    Picture,
    SyncRequest,
    VmFacts,
)
from forewarn_protocol.work import WorkOrder, WorkReport

STATE_FORMAT: Final = 1
LONG_AGO: Final = float("-inf")


@dataclass(frozen=True, kw_only=True)
class Timings:
    hook_timeout_s: float = 600
    health_s: float = 10
    # Calls or polls that fail for this long are an outage.
    offline_after_s: float = 30
    # The base of every back-off.
    retry_s: float = 1
    # How long a VM that expected to be deleted or evicted stays drained after the event has gone.
    ending_grace_s: float = 600


@dataclass(frozen=True)
class Settings:
    facts: AgentFacts
    timings: Timings = field(default_factory=Timings)
    # Then each `SetTraffic` that changes the file is answered with a `FlagChecked`.
    has_flag_file: bool = False
    # A driver gives `can_spare`. It is asked even when the user's own hook is not.
    drivers_are_asked: bool = False
    # A driver has a cluster, whose members are compared with the group.
    surveys: bool = False


class VmStage:
    """How far the VM is from serving. `Phase` is derived from it."""

    SERVING: Final = "serving"
    OUT: Final = "out"
    RECOVERING: Final = "recovering"  # until `recover` succeeds
    WARMING: Final = "warming"  # until `health` passes
    REJOINING: Final = "rejoining"  # until the flag file has gone and `ready` passes
    IN_TRAFFIC: Final = (SERVING, REJOINING)


class Health:
    UNKNOWN: Final = "unknown"
    PASSING: Final = "passing"
    FAILING: Final = "failing"


class Sending:
    NONE: Final = "none"
    # Saved before the POST, so that a crash during it leaves no gap in history.
    UNCONFIRMED: Final = "unconfirmed"
    CONFIRMED: Final = "confirmed"


@dataclass(frozen=True)
class Asker:
    """Someone who has said `maintenance begin`."""

    request_id: str
    # Empty unless the command ran under sudo.
    user: str
    reason: str
    # The checks that this person chose to override. They apply again once the request ends.
    alone: bool = False
    despite_no: bool = False

    def __str__(self) -> str:
        return (self.user or "root") + (f" ({self.reason})" if self.reason else "")


@dataclass(kw_only=True)
class Tracked:
    """An event that names this VM, or lately did: the facts behind its `Stage`.

    One module writes each flag. Times here are `Now.mono`.
    """

    event: Event
    # The key under which the feed lists it now, if it started under a new id.
    alias: str = ""
    gone_at: float | None = None
    sick: bool = False
    # The VM booted during the event, and no poll has shown it to be Scheduled since.
    spans_boot: bool = False
    # It was seen Started, and a boot followed.
    booted: bool = False
    # Its last moment has come.
    due: bool = False
    ridden_out: bool = False
    # `brace` has succeeded for it, or had its last try.
    braced: bool = False
    # A Terminate that the agent took up while the control plane was out of reach.
    drains_offline: bool = field(default=False, metadata={"stored_as": "unaided"})

    drain: str = Drain.NONE
    drained_before_boot: bool = False
    failures: int = 0
    forced: bool = False
    # A drain began for it, and the VM has not been serving since.
    owes_recovery: bool = False

    decided_version: int = 0
    reason: str = ""
    message: str = ""
    admission: int | None = None
    terms: Terms | None = None
    approval: Approval | None = None
    # Saved with the approval, so that a restart cannot send the approval without a yes.
    question: Question | None = None
    # Own work: the number of the question whose yes its latest go-ahead used.
    used_question: int | None = None
    sending: str = Sending.NONE
    # It was approved, or is own work that has had its go-ahead. No answer undoes that.
    committed: bool = False
    self_approved: bool = False
    # Own work: when the request lapses unless it is committed.
    lapses_at: float | None = None
    alone: bool = False
    despite_no: bool = False
    askers: tuple[Asker, ...] = ()

    @property
    def listed(self) -> bool:
        return self.gone_at is None


@dataclass(kw_only=True)
class Saved:
    """All that outlives a run of the agent."""

    format: int = STATE_FORMAT
    vm: VmFacts
    boot_id: str
    epoch: int = 0
    # No good poll has come since the boot.
    just_booted: bool = True
    # No good poll has come since this state was first created.
    is_new: bool = False
    # IMDS has yet to say, since the boot, that this disk is still on this VM.
    is_unconfirmed: bool = False
    stage: str = VmStage.SERVING
    # The flag file is a person's, and not the agent's to remove.
    has_foreign_flag: bool = False
    # The load balancer has had its time to notice.
    traffic_gone: bool = False
    # The `drain` hook has been started, with no boot, recovery or `maintenance end` since.
    drain_ran: bool = False
    recover_running: bool = False
    # The VM is stranded, or the hook that it is waiting for after a drain or a boot last failed.
    stuck: bool = False
    health: str = Health.UNKNOWN
    # `health` and then `ready` have passed since the boot.
    ready: bool = True
    recovered: Mark = field(default_factory=Mark)
    leader: bool = False
    # `brace` has been started, and `unbrace` has not succeeded since.
    owes_unbrace: bool = False
    braced_for: Event | None = None
    # By `Event.key`, oldest first.
    events: dict[str, Tracked] = field(default_factory=dict)
    # What `notify` has yet to be told.
    notices: tuple[Event, ...] = ()
    # What the journal has already said of the unreadable entries now in the feed.
    malformed: tuple[str, ...] = ()
    journal: tuple[JournalEntry, ...] = ()
    retiring: bool = False
    # The control plane has heard that the VM is retiring.
    retired: bool = False
    work: WorkReport = field(default_factory=WorkReport)

    group: str = ""
    version_seen: int = 0
    policy: AgentPolicy | None = None
    unavailable: tuple[str, ...] = ()
    peers: tuple[Peer, ...] = ()
    group_size: int = 0
    # As of the last survey. The drivers include any that another has brought in.
    drivers: tuple[str, ...] = ()
    outsiders: tuple[str, ...] = ()
    # The control plane's clock, less `Now.mono`.
    clock_anchor: float | None = None
    # As last measured, which may be before the boot.
    clock_skew_s: int = 0
    # `Now.mono` when the agent first ran in this boot.
    first_run_at: float = 0
    # One value for each of the journal's last entries that were made with no `clock_anchor`: the
    # entry's `Now.mono`, or None if it is from an earlier boot.
    untimed: tuple[float | None, ...] = ()
    # The time of the last entry before the untimed entries.
    last_true_time: float = 0

    def copy(self) -> "Saved":
        return replace(self, events={key: replace(each) for key, each in self.events.items()})


@dataclass
class Backoff:
    attempts: int = 0
    at: float = LONG_AGO

    def fail(self, now: float, first_s: float, max_s: float) -> None:
        self.at = now + min(first_s * 2 ** min(self.attempts, 16), max_s)
        self.attempts += 1


@dataclass
class Run:
    """A hook that is running."""

    hook: str
    event: Event | None
    started_at: float
    # Something has happened since it began that makes its success worthless.
    void: bool = False
    # What it was started to answer: for `can_spare`, and a `health` check that comes before it.
    question: Question | None = None


@dataclass(frozen=True)
class Replied:
    """The latest reply for an event. Times here are `Now.mono`."""

    question: Question
    reply: Reply
    ended_at: float
    ask_again_at: float
    # How many times in a row the hook has said no to this question.
    refusals: int


@dataclass(frozen=True)
class Outage:
    since: float
    problem: str


@dataclass(frozen=True)
class Call:
    request: SyncRequest
    sent_at: float


@dataclass
class Relayed:
    vm_id: str
    vm_name: str
    event: Event
    confirmed: bool = False


@dataclass
class Link:
    """The conversation with the control plane."""

    seq: int = 0
    call: Call | None = None
    next_call: Backoff = field(default_factory=Backoff)
    outage: Outage | None = None
    answered_at: float | None = None
    # What the latest call was made for: picture, newest journal entry, and whether a check fails.
    offered: tuple[Picture, Mark, bool] | None = None
    owes_roll_call: bool = False
    has_long_queue: bool = False
    spread_s: float = 0
    quiet_until: float = LONG_AGO
    batch_entries: int = MAX_ENTRIES_PER_SYNC
    # Entries in a request that was refused. While there are any, the picture goes alone.
    suspects: tuple[JournalEntry, ...] = ()
    refused_once: Mark | None = None


@dataclass
class Live:
    """What lasts for one run of the agent. Times here are `Now.mono`."""

    started_at: float
    feed: Feed | None = None
    feed_outage: Outage | None = None
    # The keys of other VMs' events that need a slot, in the order first seen.
    roll_calls: tuple[str, ...] = ()
    shutting_down: bool = False
    # How long a shutdown may be delayed, and then when the agent let the shutdown continue.
    shutdown_waits_until: float | None = None
    shutdown_let_go_at: float | None = None
    journal_seq: int = 0
    last_run_id: int = 0
    runs: dict[int, Run] = field(default_factory=dict)
    traffic: SetTraffic | None = None
    flag_problem: str = ""
    # Since when a change to the flag file has had no answer.
    flag_asked_at: float | None = None
    # If the flag file was set late: when the load balancer will have had its time to notice.
    flag_noticed_at: float = LONG_AGO
    left_traffic_at: float | None = None
    health_failures: int = 0
    # For each hook whose last run failed, how it failed.
    hook_failures: dict[str, str] = field(default_factory=dict)
    unbrace_wait: Backoff = field(default_factory=Backoff)
    leader_due_at: float = LONG_AGO
    survey_due_at: float = LONG_AGO
    # The group's hosts, and whether the VM was ready, when the last survey began.
    surveyed_on: tuple[tuple[str, ...], bool] | None = None
    # By hook; for drains, braces and approvals, by `Event.key`.
    hook_waits: dict[str, Backoff] = field(default_factory=dict)
    drain_waits: dict[str, Backoff] = field(default_factory=dict)
    brace_waits: dict[str, Backoff] = field(default_factory=dict)
    approval_waits: dict[str, Backoff] = field(default_factory=dict)
    approval_problems: dict[str, str] = field(default_factory=dict)
    # By `Event.key`.
    replies: dict[str, Replied] = field(default_factory=dict)
    relayed: dict[str, Relayed] = field(default_factory=dict)
    # What the latest answer ordered. None until there has been one.
    orders: tuple[WorkOrder, ...] | None = None
    # By `Event.key`, for events that waited for own work: until when the VM stays drained.
    awaited_until: dict[str, float] = field(default_factory=dict)
    task_is_stopping: bool = False
    has_asked_to_reboot: bool = False
    link: Link = field(default_factory=Link)
