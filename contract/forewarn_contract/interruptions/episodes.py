"""History folded into episodes: what one event did to one VM. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Final

from forewarn_contract.moment import Moment
from forewarn_contract.records import Record
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import AgentReason, Step


class Part(StrEnum):
    NOTICE = "notice"
    WAIT = "wait"
    DRAIN = "drain"
    DRAINED = "drained"
    IMPACT = "impact"
    RIDDEN_OUT = "ridden_out"
    RECOVERY = "recovery"


class Fate(StrEnum):
    DRAINED = "drained"
    UNDRAINED = "undrained"
    RIDDEN_OUT = "ridden_out"


OUT_OF_SERVICE: Final = frozenset({Part.DRAIN, Part.DRAINED, Part.IMPACT, Part.RECOVERY})

# The steps that `episodes_of` acts on. It needs no others.
STEPS: Final = (
    Step.SEEN,
    Step.CHANGED,
    Step.WAITING,
    Step.DRAIN_STARTED,
    Step.DRAINED,
    Step.DRAIN_FAILED,
    Step.APPROVED,
    Step.GIVEN_BACK,
    Step.STARTED,
    Step.GONE,
    Step.RECOVERED,
    Step.CLOSED,
    Step.LEFT,
    Step.JOURNAL_GAP,
)

_FATE_BY_REASON: Final = {
    AgentReason.HIT_DRAINED: Fate.DRAINED,
    AgentReason.HIT_UNDRAINED: Fate.UNDRAINED,
    "ridden_out": Fate.RIDDEN_OUT,
}


@dataclass(frozen=True)
class Span:
    part: Part
    start: Moment
    # None while it lasts.
    end: Moment | None = None


@dataclass(kw_only=True)
class Episode:
    group: str
    vm: str
    vm_id: str
    event_id: str
    event_type: str
    not_before: Moment | None = None
    approved_at: Moment | None = None
    forced_at: Moment | None = None
    failures: list[Moment] = field(default_factory=list)
    # The state in which the event found the VM, once Azure has started the event.
    fate: Fate | None = None
    struck_at: Moment | None = None
    # In order, and never overlapping.
    spans: list[Span] = field(default_factory=list)

    @property
    def part(self) -> Part | None:
        """What it is going through now. None once it is over."""
        return self.spans[-1].part if self.spans and self.spans[-1].end is None else None

    @property
    def start(self) -> float:
        return self.spans[0].start

    def end(self, now: float) -> float:
        end = self.spans[-1].end
        return max(now, self.spans[-1].start) if end is None else end


def episodes_of(
    records: Iterable[Record], read_from: float, open_events: Collection[str]
) -> list[Episode]:
    """`records` are oldest first, from the time `read_from`. `open_events` are open now."""
    by_vm: defaultdict[str, list[Record]] = defaultdict(list)
    for record in records:
        # A VM that an event names, but that has never reported, has no id and no story.
        if record.vm_id and record.step in STEPS:
            by_vm[record.vm_id].append(record)
    stories = (story for own in by_vm.values() for story in _stories_of_vm(own, read_from))
    episodes = []
    for story in stories:
        if story.episode.event_id not in open_events:
            # Its end was lost, as when a drained VM is reimaged. It must not run on for ever.
            story.enter(None, story.last_time)
        if story.episode.spans:
            episodes.append(story.episode)
    return episodes


def _stories_of_vm(records: Iterable[Record], known_from: float) -> Iterator["_Story"]:
    stories: dict[str, _Story] = {}
    for record in records:
        if record.step == Step.JOURNAL_GAP:
            known_from = record.time
        elif record.step == Step.LEFT:
            for story in stories.values():
                story.leave(record.time)
        elif record.event_id:
            if record.event_id not in stories:
                stories[record.event_id] = _Story(record)
            stories[record.event_id].take(record, known_from)
    yield from stories.values()


class _Story:
    """An episode being read, record by record."""

    def __init__(self, first: Record) -> None:
        self.episode = Episode(
            group=first.group,
            vm=first.vm,
            vm_id=first.vm_id,
            event_id=first.event_id,
            event_type=first.event_type,
        )
        self.last_time = first.time
        self._listed = True
        self._owes_recovery = self._ever_drained = self._left = False

    def enter(self, part: Part | None, time: float) -> None:
        spans, current = self.episode.spans, self.episode.part
        if part is current:
            return
        if current is not None:
            spans[-1] = replace(spans[-1], end=time)
        if part is not None:
            spans.append(Span(part, time))

    def leave(self, time: float) -> None:
        self.enter(None, time)
        self._left = True

    def take(self, record: Record, known_from: float) -> None:
        self._infer_beginning(record, known_from)
        self._note(record)
        # A VM that was dropped and comes back is counted again only if it drains or is hit again.
        self._left = self._left and record.step not in (Step.DRAIN_STARTED, Step.STARTED)
        if record.step == Step.CLOSED:
            self.leave(record.time)
        elif not self._left:
            self.enter(self._part_after(record), record.time)
        self.last_time = record.time

    def _infer_beginning(self, record: Record, known_from: float) -> None:
        """Steps from before the records begin are missing, but this one shows that they ran."""
        follows_drain = (
            record.step in (Step.DRAINED, Step.DRAIN_FAILED, Step.RECOVERED)
            or record.reason == AgentReason.HIT_DRAINED
        )
        spans = self.episode.spans
        if follows_drain and not self._ever_drained and not self._left:
            drain_runs = record.step in (Step.DRAINED, Step.DRAIN_FAILED)
            since = max(known_from, spans[-1].end or spans[-1].start) if spans else known_from
            self.enter(Part.DRAIN if drain_runs else Part.DRAINED, min(since, record.time))
            self._owes_recovery = self._ever_drained = True

    def _note(self, record: Record) -> None:
        episode = self.episode
        episode.event_type = record.event_type or episode.event_type
        # Azure blanks the deadline when the event starts.
        episode.not_before = record.not_before or episode.not_before
        match record.step:
            case Step.SEEN | Step.CHANGED:
                self._listed = True
            case Step.GONE:
                self._listed = False
            case Step.DRAIN_STARTED:
                self._owes_recovery = self._ever_drained = True
                if record.reason == AgentReason.FORCED and episode.forced_at is None:
                    episode.forced_at = record.time
            case Step.RECOVERED:
                self._owes_recovery = False
            case Step.DRAIN_FAILED:
                episode.failures.append(record.time)
            case Step.APPROVED:
                episode.approved_at = record.time
        if episode.fate is None and (fate := self._fate_of(record)):
            episode.fate, episode.struck_at = fate, record.time

    def _fate_of(self, record: Record) -> Fate | None:
        if record.step == Step.CLOSED:
            # The VM was deleted before it could say how the event found it.
            return Fate.DRAINED if self.episode.part is Part.DRAINED else Fate.UNDRAINED
        if record.step in (Step.STARTED, Step.GONE):
            return _FATE_BY_REASON.get(record.reason)
        return None

    def _part_after(self, record: Record) -> Part | None:
        part = self.episode.part
        match record.step:
            case Step.SEEN | Step.CHANGED if part is None:
                # Nobody gives notice of our own work: it is asked for, and then waits.
                return Part.WAIT if record.event_type == EventType.MAINTENANCE else Part.NOTICE
            # The control plane's clock and the VM's may put a wait just before the sighting.
            case Step.WAITING if part is Part.NOTICE or not self.episode.spans:
                return Part.WAIT
            case Step.DRAIN_STARTED if part is not Part.IMPACT:
                return Part.DRAIN
            # The control plane's clock and the VM's may put a give-back just before its drain ends.
            case Step.DRAINED if part in (Part.DRAIN, Part.RECOVERY) and self._listed:
                return Part.DRAINED
            case Step.GIVEN_BACK if part in (Part.DRAIN, Part.DRAINED):
                return Part.RECOVERY
            case Step.STARTED if record.reason in _FATE_BY_REASON:
                rides = _FATE_BY_REASON[record.reason] is Fate.RIDDEN_OUT
                return Part.RIDDEN_OUT if rides else Part.IMPACT
            case Step.GONE:
                return Part.RECOVERY if self._owes_recovery else None
            case Step.RECOVERED:
                return Part.WAIT if self._listed else None
        return part
