"""What is stored of a roll: one small row for it, and one for each VM."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final

from forewarn_contract.rolls import AT_WORK, UNDER_WAY, Drainer, RollState, TurnState, VmOutcome
from forewarn_protocol.events import ORDERED_SOURCES, Event, EventSource
from forewarn_protocol.sync import Picture
from forewarn_protocol.work import Work, WorkReport

_NO_WORK: Final = WorkReport()


@dataclass(frozen=True, kw_only=True)
class Outcome:
    at: float
    done: int
    failed: int
    skipped: int
    left: int = 0
    joined_later: int = 0


@dataclass(frozen=True, kw_only=True)
class Roll:
    """A group's latest roll."""

    # The same in every group of a glob.
    id: str
    group: str
    # Empty: the operator's command line does the work.
    task: str
    reason: str
    actor: str
    # A team's operator started it, and not an Operator of the whole subscription.
    by_team: bool = False
    started_at: float
    soak_s: float
    max_failures: int
    total: int
    # The group that must finish first.
    after: str = ""
    state: RollState
    note: str = ""
    # A VM has stayed healthy through its soak, so the rest may follow.
    proven: bool = False
    runner: str = ""
    runner_heard_at: float = 0
    # The roll was paused because its runner fell silent. It goes on if that runner calls again.
    unattended: bool = False
    outcome: Outcome | None = None


@dataclass(frozen=True, kw_only=True)
class Ticket:
    """Orders a VM's turn in a roll, or its `forewarn drain`. It outlives the agent's own state."""

    vm_id: str
    vm_name: str
    zone: str = ""
    source: str = EventSource.ROLL
    # The id of the roll, or of the drain's request.
    owner: str
    position: int = 0
    alone: bool = False
    despite_hold: bool = False
    despite_no: bool = False
    # No Operator of the whole subscription has asked for it.
    by_team: bool = False
    state: TurnState = TurnState.PENDING
    since: float
    note: str = ""
    # How often the VM has been called for its turn. Each call has a new event, since an event that
    # has ended never comes back.
    calls: int = 0
    event: Event | None = None
    attempt: int = 0
    task: str = ""
    # The one run of an agent, or command line, that may do this attempt.
    run: str = ""
    # This attempt was begun alone, so its soak can prove the roll.
    is_trial: bool = False
    # Its work failed, so it stays drained until a retry succeeds or a person returns it.
    kept_out: bool = False
    # An attempt of this roll has failed. Only a later attempt that succeeds makes up for that.
    has_failed: bool = False
    # It failed, and then left the group or was returned to service, so it gets no retry.
    is_given_up: bool = False
    # Nobody saw the command end, so whatever it asked Azure to do may still be going on.
    is_abandoned: bool = False
    skipped_as: VmOutcome = VmOutcome.SKIPPED
    # The VM's boot as last seen during the attempt, which shows whether it has rebooted.
    boot: str = ""
    # For a drain: whose requests keep the VM out.
    drainers: tuple[Drainer, ...] = ()
    # For a drain: when it is given up, unless it has had its go-ahead.
    lapses_at: float | None = None

    @property
    def key(self) -> str:
        return ticket_key(self.vm_id, self.source)

    @property
    def is_active(self) -> bool:
        """Whether its VM is to have its event."""
        return self.kept_out or self.state is TurnState.CALLED or self.state in AT_WORK

    @property
    def outcome(self) -> VmOutcome:
        """As it would stand if the roll ended now."""
        if self.state is TurnState.DONE:
            return VmOutcome.DONE
        if self.state is TurnState.FAILED or self.has_failed:
            return VmOutcome.FAILED
        return self.skipped_as if self.state is TurnState.SKIPPED else VmOutcome.NOT_REACHED

    @property
    def can_be_retried(self) -> bool:
        return self.state is TurnState.FAILED and not self.is_given_up

    @property
    def is_parked(self) -> bool:
        """Its VM stays out until a person acts."""
        is_drain = self.source == EventSource.DRAIN
        is_retried = self.state is TurnState.CALLED or self.state in AT_WORK
        return self.state is TurnState.WORKING if is_drain else self.kept_out and not is_retried

    @property
    def went_smoothly(self) -> bool:
        """Whether this is a first attempt that has not failed. Only such turns feed estimates."""
        return self.attempt == 1 and self.state in UNDER_WAY

    def is_job_of(self, runner: str) -> bool:
        return self.state is TurnState.WORKING and self.run == runner and not self.task

    def work_in(self, picture: Picture) -> WorkReport:
        """What the picture says of this very attempt."""
        work = picture.work
        is_this = work and self.event and work.event_id == self.event.key
        return work if work and is_this and work.attempt == self.attempt else _NO_WORK

    def awaits_release(self, picture: Picture) -> bool:
        """Whether an attempt, or its task's reboot, has yet to begin."""
        is_on_task = self.state in AT_WORK and bool(self.task)
        is_waiting = self.work_in(picture).state in (Work.NONE, Work.AWAITS_REBOOT)
        return self.state is TurnState.CALLED or (is_on_task and is_waiting)

    def awaits_reboot(self, picture: Picture) -> bool:
        """Whether the task has ended, and the reboot that it needs has no go-ahead yet."""
        return self.state is TurnState.WORKING and self.work_in(picture).state == Work.AWAITS_REBOOT

    def has_used_release(self, picture: Picture) -> bool:
        """Whether the attempt has failed, or its task has ended and asks for a reboot."""
        if self.state is TurnState.WORKING:
            return self.awaits_reboot(picture)
        return self.is_active and self.state is not TurnState.REBOOTING

    def is_let_go_by(self, picture: Picture) -> bool:
        """Whether any attempt has succeeded. The agent then never takes this event up again."""
        work = picture.work or _NO_WORK
        return self.event is not None and (work.event_id, work.state) == (self.event.key, Work.DONE)


def outcome_of(tickets: Iterable[Ticket], at: float) -> Outcome:
    counts = Counter(each.outcome for each in tickets)
    return Outcome(
        at=at,
        done=counts[VmOutcome.DONE],
        failed=counts[VmOutcome.FAILED],
        skipped=counts[VmOutcome.SKIPPED],
        left=counts[VmOutcome.LEFT],
        joined_later=counts[VmOutcome.JOINED_LATER],
    )


def boot_in(picture: Picture) -> str:
    """Known only while the VM has an order."""
    return picture.work.run.rpartition("/")[0] if picture.work else ""


def ticket_key(vm_id: str, source: str) -> str:
    return f"{vm_id}|{source}"


def is_in_hand(tickets: Mapping[str, Ticket], vm_id: str) -> bool:
    """Whether work on the VM has begun, and it has not come back since."""
    own = (tickets.get(ticket_key(vm_id, source)) for source in ORDERED_SOURCES)
    return any(each and (each.kept_out or each.state in UNDER_WAY) for each in own)
