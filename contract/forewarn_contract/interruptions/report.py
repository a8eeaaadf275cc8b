"""A period's evidence for change management: each group, each event, and who stepped in. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from forewarn_contract.interruptions.episodes import OUT_OF_SERVICE, Episode, Fate, Part
from forewarn_contract.interruptions.past import Past
from forewarn_contract.interruptions.period import Period
from forewarn_contract.interruptions.rolls import AttemptOutcome, RollLine
from forewarn_contract.interruptions.summary import (
    Bucket,
    GroupTally,
    bucket_length_s,
    buckets_of,
    group_tallies,
    total_of,
)
from forewarn_contract.moment import Moment
from forewarn_contract.records import Record
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import Step


class Outcome(StrEnum):
    """The worst first. An event has the worst of its VMs'."""

    UNDRAINED = Fate.UNDRAINED.value
    # A roll's work on the VM.
    FAILED = "failed"
    OPEN = "open"
    DRAINED = Fate.DRAINED.value
    RIDDEN_OUT = Fate.RIDDEN_OUT.value
    # Own work that went ahead.
    DONE = "done"
    # The VM drained for own work, which was called off before it began.
    NOT_REACHED = "not_reached"
    # It was cancelled, or was only a notice.
    NO_IMPACT = "no_impact"


@dataclass(frozen=True, kw_only=True)
class Deed:
    time: Moment
    # A name, a hold's glob, or nothing for the policy.
    group: str
    event_id: str
    actor: str
    step: str
    # It ends with the reason that they gave.
    message: str


@dataclass(frozen=True, kw_only=True)
class VmLine:
    vm: str
    vm_id: str
    outcome: Outcome
    struck_at: Moment | None
    # In service with the event pending; draining, with retries; and out of service.
    wait_s: float
    drain_s: float
    out_s: float
    forced: bool
    failed_drains: int
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class EventLine:
    """Whole, though it may cross an edge of the period."""

    event_id: str
    group: str
    type: str
    first_seen: Moment
    outcome: Outcome
    vms: tuple[VmLine, ...]
    stepped_in: tuple[Deed, ...]


@dataclass(frozen=True, kw_only=True)
class Report:
    since: Moment
    until: Moment
    total: GroupTally
    # The worst first, and the quiet ones too.
    groups: tuple[GroupTally, ...]
    bucket_s: int
    buckets: tuple[Bucket, ...]
    events: tuple[EventLine, ...]
    rolls: tuple[RollLine, ...]
    # What people did to no one event, such as holds.
    stepped_in: tuple[Deed, ...]


def report_of(past: Past, now: float) -> Report:
    period = past.period
    general = (each for each in past.deeds if not each.event_id and period.holds(each.time))
    return Report(
        since=period.start,
        until=period.end,
        total=total_of(past),
        groups=tuple(group_tallies(past)),
        bucket_s=bucket_length_s(period),
        buckets=tuple(buckets_of(past)),
        events=tuple(sorted(_events(past, now), key=lambda each: each.first_seen)),
        rolls=tuple(past.rolls),
        stepped_in=deeds_of(general),
    )


def _events(past: Past, now: float) -> Iterator[EventLine]:
    by_event: defaultdict[tuple[str, str], list[Episode]] = defaultdict(list)
    for episode in past.episodes:
        by_event[episode.group, episode.event_id].append(episode)
    deeds: defaultdict[tuple[str, str], list[Record]] = defaultdict(list)
    for record in past.deeds:
        deeds[record.group, record.event_id].append(record)
    notes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for record in past.notes:
        notes[record.event_id, record.vm_id].append(record.message)
    for (group, event_id), own in by_event.items():
        life = Period(min(each.start for each in own), max(each.end(now) for each in own))
        if life.start >= past.period.end or life.end < past.period.start:
            continue
        own.sort(key=lambda each: each.vm)
        vms = tuple(_vm_line(each, past, notes[event_id, each.vm_id], now) for each in own)
        forgets = (each for each in deeds[group, ""] if _bears_on(each, own, now))
        yield EventLine(
            event_id=event_id,
            group=group,
            type=own[0].event_type,
            first_seen=life.start,
            outcome=min((vm.outcome for vm in vms), key=list(Outcome).index),
            vms=vms,
            stepped_in=deeds_of([*deeds[group, event_id], *forgets]),
        )


def _bears_on(deed: Record, episodes: Sequence[Episode], now: float) -> bool:
    """Whether it forgot one of the event's VMs, or a peer while the event waited."""
    return deed.step == Step.LEFT and any(
        span.start <= deed.time <= (span.end or now)
        for each in episodes
        for span in each.spans
        if span.part is Part.WAIT or each.vm_id == deed.vm_id
    )


def _vm_line(episode: Episode, past: Past, notes: Iterable[str], now: float) -> VmLine:
    def spent_s(parts: Collection[Part]) -> float:
        spans = (span for span in episode.spans if span.part in parts)
        return round(sum(max(0, (span.end or now) - span.start) for span in spans), 1)

    return VmLine(
        vm=episode.vm,
        vm_id=episode.vm_id,
        outcome=_outcome(episode, past),
        struck_at=episode.struck_at,
        wait_s=spent_s((Part.NOTICE, Part.WAIT)),
        drain_s=spent_s((Part.DRAIN,)),
        out_s=spent_s(OUT_OF_SERVICE),
        forced=episode.forced_at is not None,
        failed_drains=len(episode.failures),
        notes=tuple(notes),
    )


def _outcome(episode: Episode, past: Past) -> Outcome:
    attempt = past.turns.get(episode.event_id)
    if attempt is AttemptOutcome.FAILED:
        return Outcome.FAILED
    if episode.fate:
        return Outcome(episode.fate)
    if episode.part or attempt is AttemptOutcome.UNDER_WAY:
        return Outcome.OPEN
    has_drained = any(span.part is Part.DRAINED for span in episode.spans)
    if not has_drained or episode.event_type != EventType.MAINTENANCE:
        return Outcome.NO_IMPACT
    if episode.event_id in past.turns:
        return Outcome.DONE if attempt is AttemptOutcome.DONE else Outcome.NOT_REACHED
    return Outcome.DONE if episode.approved_at else Outcome.NOT_REACHED


def deeds_of(records: Iterable[Record]) -> tuple[Deed, ...]:
    """One deed leaves a record for each of the event's VMs."""
    deeds = (
        Deed(
            time=each.time,
            group=each.group,
            event_id=each.event_id,
            actor=each.actor,
            step=each.step,
            message=each.message,
        )
        for each in records
    )
    return tuple(sorted(dict.fromkeys(deeds), key=lambda each: each.time))
