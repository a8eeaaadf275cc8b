"""What the executor tells the lifecycle, and what it is told to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from forewarn_agent.lifecycle.feed import Feed
from forewarn_protocol.events import EventStatus, Terms
from forewarn_protocol.peers import CAN_SPARE
from forewarn_protocol.sync import Mark, SyncAnswer, SyncRequest, VmFacts
from forewarn_protocol.work import PackageChange


class Now(NamedTuple):
    # Seconds since the Unix epoch, by the VM's own clock. It may be wrong, and may step.
    wall: float
    # Seconds that never step. They run on across restarts of the agent, but not across a boot.
    mono: float
    # A fresh random number from 0 to 1.
    jitter: float = 0.5


class Hook:
    DRAIN: Final = "drain"
    RECOVER: Final = "recover"
    HEALTH: Final = "health"
    READY: Final = "ready"
    NOTIFY: Final = "notify"
    BRACE: Final = "brace"
    UNBRACE: Final = "unbrace"
    LEADER: Final = "leader"
    CAN_SPARE: Final = CAN_SPARE
    ALL: Final = (DRAIN, RECOVER, HEALTH, READY, CAN_SPARE, NOTIFY, BRACE, UNBRACE, LEADER)
    # Not the user's to set: the drivers list their clusters' members.
    SURVEY: Final = "survey"
    # These only look, and run too often to be worth watching or recording.
    CHECKS: Final = (HEALTH, READY, LEADER, CAN_SPARE, SURVEY)


@dataclass(frozen=True)
class Tick:
    pass


@dataclass(frozen=True)
class Polled:
    # The whole feed, with the events of the set's other VMs.
    feed: Feed


@dataclass(frozen=True)
class PollFailed:
    problem: str


@dataclass(frozen=True)
class HookFinished:
    run_id: int
    ok: bool
    timed_out: bool = False
    # How it failed, to follow "The drain hook", such as "exited with status 3".
    problem: str = "failed"
    output: str = ""
    # Its last `forewarn:` line, for history.
    note: str = ""
    # It could not be started, so its failure says nothing of the service.
    never_ran: bool = False


@dataclass(frozen=True)
class TaskFinished:
    # How it, or its reboot, failed, to follow "The task". Empty if it succeeded.
    problem: str = ""
    output: str = ""
    needs_reboot: bool = False
    # Its last `forewarn:` line.
    note: str = ""
    packages: tuple[PackageChange, ...] = ()


@dataclass(frozen=True)
class RebootBlocked:
    """A task's reboot waits for a block inhibitor. A `TaskFinished` follows."""

    by: str


@dataclass(frozen=True)
class FlagChecked:
    """What came of the latest `SetTraffic`. It is sent again whenever that changes."""

    # Why the flag file does not show what it should.
    problem: str = ""
    drained: bool = True
    # A flag file exists that the agent did not make.
    is_foreign: bool = False


@dataclass(frozen=True)
class SyncAnswered:
    answer: SyncAnswer


@dataclass(frozen=True)
class SyncFailed:
    mark: Mark
    problem: str
    # The HTTP status, if the control plane replied at all.
    status: int | None = None


@dataclass(frozen=True)
class ApprovalFinished:
    event_id: str
    ok: bool
    problem: str = ""


@dataclass(frozen=True)
class BeginMaintenance:
    # Unique. It becomes the event's id.
    id: str
    reason: str
    # The request lapses if it has had no go-ahead by then.
    wait_s: float
    # It may leave no VM of the group serving.
    alone: bool = False
    # It goes ahead whatever `can_spare` says.
    despite_no: bool = False
    # Who ran the command with sudo, if anyone did.
    user: str = ""


@dataclass(frozen=True)
class EndMaintenance:
    # Set: withdraw only this request.
    id: str = ""
    user: str = ""
    # It also ends what other people asked for.
    force: bool = False


@dataclass(frozen=True)
class Retire:
    pass


@dataclass(frozen=True)
class Identified:
    """IMDS has answered, for a lifecycle that began on the saved identity."""

    vm: VmFacts


@dataclass(frozen=True)
class ShutdownDelayed:
    """The OS waits to go down, until a `ReleaseShutdown`."""

    # Unique. It becomes the event's id.
    id: str


@dataclass(frozen=True)
class ShuttingDown:
    """The OS is stopping the agent. The outcome holds one last `Sync`, and no hook."""


Observation = (
    Tick
    | Polled
    | PollFailed
    | HookFinished
    | TaskFinished
    | RebootBlocked
    | FlagChecked
    | SyncAnswered
    | SyncFailed
    | ApprovalFinished
    | BeginMaintenance
    | EndMaintenance
    | Retire
    | Identified
    | ShutdownDelayed
    | ShuttingDown
)


@dataclass(frozen=True)
class SetTraffic:
    # Whether the flag file exists.
    drained: bool
    # Whether the probe answers 200.
    probe_ok: bool


@dataclass(frozen=True)
class RunHook:
    """Answer with one `HookFinished`, by `timeout_s` at the latest. Hooks die with the agent."""

    run_id: int
    hook: str
    timeout_s: float
    environment: Mapping[str, str] = field(default_factory=dict)
    # Leave out the user's own `can_spare`, since the drain has stopped its service.
    only_drivers: bool = False

    @property
    def event_id(self) -> str:
        return self.environment.get("FOREWARN_EVENT_ID", "")

    @property
    def event_type(self) -> str:
        return self.environment.get("FOREWARN_EVENT_TYPE", "")


@dataclass(frozen=True)
class RunTask:
    """Answer with one `TaskFinished`. A task dies with the agent."""

    name: str
    environment: Mapping[str, str]


@dataclass(frozen=True)
class StopTask:
    """Only ask. The task still ends in its own time."""


@dataclass(frozen=True)
class Reboot:
    """Answer only if the VM is not going down, with `TaskFinished`."""


@dataclass(frozen=True)
class ReleaseShutdown:
    pass


@dataclass(frozen=True)
class Sync:
    """Answer with `SyncAnswered` or `SyncFailed`. With neither, the call times out."""

    request: SyncRequest


@dataclass(frozen=True)
class SendApproval:
    """Read the feed afresh, POST if this `holds_for` it, and answer with `ApprovalFinished`.

    Azure has no conditional approval, and in the second since the last poll it could have added a
    VM to the event. The fresh read narrows that gap to one round trip.
    """

    event_id: str
    terms: Terms

    def holds_for(self, feed: Feed) -> bool:
        wanted = (self.event_id.upper(), EventStatus.SCHEDULED, self.terms)
        return any((each.key, each.status, each.terms) == wanted for each in feed.events)


Action = SetTraffic | RunHook | RunTask | StopTask | Reboot | ReleaseShutdown | Sync | SendApproval
