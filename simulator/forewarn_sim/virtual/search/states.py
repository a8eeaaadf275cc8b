"""What is searched, and one state of the whole: the rows, three VMs, and Azure's events."""

from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Final, NamedTuple, TypeVar

from forewarn_sim.virtual.search.agents import Agent, Answer
from forewarn_sim.virtual.search.plane import Plane

T = TypeVar("T")

NAMES: Final = ("web_0", "web_1", "web_2")
# In `Vm.dead_for`: every event, since the VM has been dead for a minute.
EVERY_EVENT: Final = "*"


class Mishap(Enum):
    CANCELLATION = "Azure cancels an event"
    CHANGED_TERMS = "Azure changes which VMs an event names"
    LAST_MOMENT = "an event's last moment comes"
    LATE_ANSWER = "an answer is delayed"
    GIVING_BACK = "the queue takes slots back"
    # It may boot again at any time, so this is also a reboot with no notice.
    DEATH = "a VM dies"
    CUT = "a member is cut off from its cluster"


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str
    # The VMs that each Platform Reboot names, as indexes into `NAMES`; and the other lists of VMs
    # that Azure may change an event to.
    events: tuple[tuple[int, ...], ...]
    changes_to: tuple[tuple[int, ...], ...] = ()
    # The limit: `min_available` if `has_floor`, and otherwise `max_unavailable`.
    most_out: int
    has_floor: bool = False
    mishaps: frozenset[Mishap]
    # How many mishaps may happen on one path, to which VMs, and to how many of the events.
    most_mishaps: int = 1
    victims: tuple[int, ...] = (0, 2)
    unlucky_events: int = 1
    # Azure gives so little notice that each event is past its last moment when it appears.
    is_short_notice: bool = False
    # Whether other moves can come between the start and the end of `drain` or `recover`.
    hooks_take_time: bool = True
    # Whether a minute may pass at any point, which makes every call and yes old.
    minutes_pass: bool = False
    # The three are a cluster that needs two votes, and each is asked `can_spare`.
    is_cluster: bool = False
    # A roll patches the first VM. Its task fails once, and on the retry asks for a reboot.
    has_roll: bool = False
    # If set, the search begins just after the first move with this description, on a shortest path.
    begins_after: str = ""


class Stage(IntEnum):
    UNANNOUNCED = 0
    SCHEDULED = 1
    STARTED = 2
    GONE = 3


class Reboot(NamedTuple):
    key: str
    stage: Stage = Stage.UNANNOUNCED
    vms: tuple[int, ...] = ()
    is_due: bool = False
    # Once it has started: the VMs that it has yet to reboot.
    to_boot: tuple[int, ...] = ()


class Vote(IntEnum):
    COUNTS = 0
    JUST_LOST = 1
    LONG_LOST = 2
    JUST_BACK = 3


class Vm(NamedTuple):
    agent: Agent
    # None: it is alive. Otherwise, the events that appeared when it was dead already.
    dead_for: frozenset[str] | None = None
    late_answer: Answer | None = None
    vote: Vote = Vote.COUNTS


class State(NamedTuple):
    plane: Plane
    vms: tuple[Vm, ...]
    events: tuple[Reboot, ...]
    mishaps_left: int

    def with_vm(self, place: int, vm: Vm) -> "State":
        return State(self.plane, put(self.vms, place, vm), self.events, self.mishaps_left)

    def with_event(self, event: Reboot) -> "State":
        return self._replace(events=tuple(event if e.key == event.key else e for e in self.events))


def put(values: tuple[T, ...], place: int, value: T) -> tuple[T, ...]:
    return (*values[:place], value, *values[place + 1 :])
