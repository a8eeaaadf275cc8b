"""Rolls and `forewarn drain`: their states, requests and answers."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Final

from pydantic import BaseModel, Field

from forewarn_contract.moment import Moment
from forewarn_contract.requests import MAX_REASON_CHARS, Name
from forewarn_protocol.limits import MAX_NAME_CHARS
from forewarn_protocol.work import TASK_NAME_PATTERN

DEFAULT_SOAK_S: Final = 120
MAX_WAIT_S: Final = 7 * 86400
MAX_RESULTS: Final = 200
MAX_OUTPUT_CHARS: Final = 1000
MAX_NOTE_CHARS: Final = 300
# How `CommandResult.problem` begins for a command that was cut short.
ENDED_BY_SIGNAL: Final = "was ended by signal"


class RollState(StrEnum):
    QUEUED = "queued"  # behind the group before it in a glob
    RUNNING = "running"
    PAUSED = "paused"
    HALTED = "halted"
    CANCELLED = "cancelled"
    DONE = "done"


class TurnState(StrEnum):
    PENDING = "pending"
    # The VM has its event, which queues, drains and gets its go-ahead like any other.
    CALLED = "called"
    WORKING = "working"
    REBOOTING = "rebooting"
    RECOVERING = "recovering"
    SOAKING = "soaking"
    DONE = "done"
    FAILED = "failed"
    SKIPPED = "skipped"


class VmOutcome(StrEnum):
    """What a roll did for one VM. The worst come first."""

    FAILED = "failed"
    # It could not take part, as with an agent that only observes.
    SKIPPED = "skipped"
    NOT_REACHED = "not_reached"
    LEFT = "left"
    JOINED_LATER = "joined_later"
    DONE = "done"

    @property
    def in_words(self) -> str:
        return self.replace("_", " ")


# A roll with any of these has not done its job. VMs that come and go fail nothing.
UNFINISHED: Final = (VmOutcome.FAILED, VmOutcome.SKIPPED, VmOutcome.NOT_REACHED)
OVER: Final = (RollState.CANCELLED, RollState.DONE)
AT_WORK: Final = (TurnState.WORKING, TurnState.REBOOTING)
COMING_BACK: Final = (TurnState.RECOVERING, TurnState.SOAKING)
UNDER_WAY: Final = (*AT_WORK, *COMING_BACK)

# Chosen by the caller, which makes a repeated request harmless.
Token = Annotated[str, Field(pattern=r"^[0-9A-Za-z-]{8,64}$")]
Why = Annotated[str, Field(min_length=1, max_length=MAX_REASON_CHARS, pattern=r"\S")]


class StartRequest(BaseModel):
    id: Token
    group: Name = Field(description="A name or a glob")
    reason: Why
    # Exactly one of these: a task that the VMs declare, or the command line that does the work.
    task: str | None = Field(None, pattern=TASK_NAME_PATTERN)
    runner: Token | None = None
    soak_s: float = Field(DEFAULT_SOAK_S, ge=0, le=MAX_WAIT_S)
    max_failures: int = Field(0, ge=0, le=10**6)
    alone: bool = False
    despite_hold: bool = False
    despite_no: bool = False


class RollRequest(BaseModel):
    group: Name = Field(description="A name or a glob")
    id: Token | None = Field(default=None, description="Only this roll, and no newer one")


class ResumeRequest(RollRequest):
    runner: Token | None = None


class CommandResult(BaseModel):
    event_id: str = Field(max_length=MAX_NAME_CHARS)
    attempt: int = Field(ge=0)
    # Such as "exited with status 3". Empty if it succeeded.
    problem: str = Field(default="", max_length=MAX_NAME_CHARS)
    output: str = Field(default="", max_length=MAX_OUTPUT_CHARS)
    # Its last `forewarn:` line.
    note: str = Field(default="", max_length=MAX_NOTE_CHARS)


class WorkRequest(BaseModel):
    """The command line is alive, has these results, and takes on every VM that is ready."""

    group: Name
    runner: Token
    results: list[CommandResult] = Field([], max_length=MAX_RESULTS)
    # It takes on no more, and the roll pauses.
    leaving: bool = False


class VmRequest(BaseModel):
    vm: Name
    group: Name | None = None


class UndrainRequest(VmRequest):
    id: Token | None = Field(default=None, description="Withdraw only this request of yours")
    force: bool = Field(default=False, description="Also end other people's drains of the VM")


class DrainRequest(VmRequest):
    id: Token
    reason: Why
    wait_s: float = Field(gt=0, le=MAX_WAIT_S)
    alone: bool = False
    despite_no: bool = False


@dataclass(frozen=True, kw_only=True)
class TurnView:
    vm: str
    vm_id: str
    zone: str
    state: TurnState
    since: Moment
    # What it waits for, or why it failed or was skipped.
    note: str
    # For `forewarn explain`. Empty until it is called.
    event_id: str
    attempt: int
    # The VM has its slot, or failed and stays drained.
    is_out: bool
    # Drained, with its go-ahead, and the work has yet to begin.
    is_ready: bool
    # As it would stand if the roll ended now.
    outcome: VmOutcome = VmOutcome.NOT_REACHED
    # It failed, and then was returned to service or left the group, so it gets no retry.
    is_returned: bool = False
    # Nobody saw the command end, so whatever it asked Azure to do may still be going on.
    is_abandoned: bool = False


@dataclass(frozen=True, kw_only=True)
class RollView:
    id: str
    group: str
    # Empty: a command on the operator's machine does the work.
    task: str
    reason: str
    actor: str
    state: RollState
    # Why it is not running.
    note: str
    started_at: Moment
    # Set once it is over, and no turn is under way.
    ended_at: Moment | None
    soak_s: float
    total: int
    done: int
    failed: int
    skipped: int
    # In order. `status` gives only those that are under way or have failed.
    turns: tuple[TurnView, ...]
    left: int = 0
    # These are not in `total`.
    joined_later: int = 0
    # Resuming it takes its command again. Only `status` works this out.
    needs_command: bool = False

    @property
    def has_succeeded(self) -> bool:
        return self.state is RollState.DONE and self.done + self.left == self.total


@dataclass(frozen=True, kw_only=True)
class RollPlan:
    group: str
    # The VMs that take part, in order.
    turns: tuple[TurnView, ...]
    at_once: int
    turn_s: float
    # False: `turn_s` is assumed, since the group has had no roll.
    turn_is_known: bool
    expected_s: float
    warnings: tuple[str, ...]
    # The group's VMs have no zones, so each turn's `zone` holds a fault domain.
    by_fault_domain: bool = False


@dataclass(frozen=True, kw_only=True)
class Job:
    """One run of the operator's command."""

    event_id: str
    attempt: int
    vm: str
    resource_id: str
    resource_group: str


@dataclass(frozen=True, kw_only=True)
class Drainer:
    """One request that keeps a VM drained."""

    id: str
    actor: str
    reason: str
    # It came from a team's operator, and not from an Operator of the whole subscription.
    by_team: bool = False
    # The checks that this request skips. They apply again once the request ends.
    alone: bool = False
    despite_no: bool = False

    def __str__(self) -> str:
        return f"{self.actor} ({self.reason})"


@dataclass(frozen=True, kw_only=True)
class DrainView:
    group: str
    vm: str
    vm_id: str
    # None if the VM has no `forewarn drain`.
    turn: TurnView | None
    phase: str
    is_serving: bool
    drainers: tuple[Drainer, ...] = ()
