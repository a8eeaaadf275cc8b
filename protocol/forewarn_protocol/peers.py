"""What a VM is told of its group's other VMs, and the question of whether it can be spared."""

from dataclasses import dataclass, field
from typing import Final

from forewarn_protocol.limits import COUNT, NAME, TIME, Message

CAN_SPARE: Final = "can_spare"
# A go-ahead needs a yes that is no older than this.
MAX_YES_AGE_S: Final = 15


class Asked:
    """Which time `can_spare` is asked."""

    BEFORE_DRAIN: Final = "before_drain"
    BEFORE_RELEASE: Final = "before_release"


@dataclass(frozen=True, kw_only=True)
class Peer(Message):
    """Another VM of the group, as of the last pass."""

    name: str
    host_name: str = ""
    addresses: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ()
    has_event: bool = False
    # None while `has_event` is set means own work, which has no deadline.
    next_event_at: float | None = None


@dataclass(frozen=True, kw_only=True)
class Question(Message):
    """Is the service safe if this VM, once drained, goes down?

    While a decision holds the question, the agent keeps a fresh reply in its picture. It runs the
    hook at once whenever the question differs, and before a go-ahead only once it has drained.
    """

    # It changes with `when`, and whenever `going` gains a VM. An earlier reply then lapses.
    number: int
    when: str
    # The other VMs that the hook must count as gone.
    going: tuple[Peer, ...] = ()
    # How many VMs the group has, and how many of them report each driver. Both include this VM.
    group_size: int = 0
    driver_counts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Reply(Message):
    """What `can_spare` last said."""

    # `Question.number` and `Question.when`.
    number: int = field(metadata=COUNT)
    when: str = field(metadata=NAME)
    yes: bool
    # For a no: the hook's last line.
    why: str = ""
    # When the hook ended, by the control plane's clock.
    at: float = field(metadata=TIME)
