"""What one report does to its VM's own row, and the history that it brings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from forewarn_contract.reasons import Reason, Standing
from forewarn_contract.records import AGENT, CONTROL_PLANE, Record
from forewarn_control.core.members.journal import read_journal
from forewarn_control.core.members.membership import is_on_time
from forewarn_control.core.state.rows import (
    FULL_PROTOCOL,
    RECOVERING,
    GroupRow,
    Member,
    Placement,
    TimedDrain,
)
from forewarn_protocol.events import AgentPolicy
from forewarn_protocol.limits import COUNT, MAX_NAME_CHARS
from forewarn_protocol.steps import AgentReason, Step
from forewarn_protocol.sync import JournalEntry, Mark, Phase, Picture, SyncRequest

# A drain that its event cut short is taken to need this much longer than it had.
CUT_SHORT_FACTOR: Final = 1.5
# A longer drain means that the clock jumped, or that the VM was down.
MAX_DRAIN_S: Final = 2 * 3600


@dataclass(frozen=True)
class Absorbed:
    member: Member
    records: tuple[Record, ...]
    # The entries that had not been stored before.
    entries: tuple[JournalEntry, ...]


def absorb(
    previous: Member | None,
    request: SyncRequest,
    placement: Placement,
    group_row: GroupRow,
    policy: AgentPolicy,
    now: float,
) -> Absorbed:
    """Take in a report that is newer than `previous`."""
    picture = _as_it_stands(request.picture, previous)
    old = previous or Member(
        group=placement.group,
        scope=placement.scope,
        picture=picture,
        mark=request.mark,
        standing=Standing.JOINING,
        first_heard=now,
        last_heard=now,
        heard_since=now,
        changed_at=now,
        phase_since=now,
        policy=policy,
    )
    entries = unseen_entries(old, request)
    standing = _standing(previous, picture)
    changed = picture != old.picture or standing is not old.standing or old.silent or entries
    member = replace(
        old,
        group=placement.group,
        scope=placement.scope,
        picture=picture,
        mark=request.mark,
        journal_mark=entries[-1].mark if entries else old.journal_mark,
        version_seen=request.version_seen,
        standing=standing,
        last_heard=now,
        heard_since=old.heard_since if is_on_time(old, now) else now,
        changed_at=now if changed else old.changed_at,
        phase_since=old.phase_since if _is_same_phase(old.picture, picture) else now,
        feed_failing_since=None if picture.feed_ok else (old.feed_failing_since or now),
        silent=False,
        policy=policy,
        call_s=_call_s(old, request, group_row, policy),
        sent_at=request.sent_at,
        neighbours_events=tuple(key.upper()[:MAX_NAME_CHARS] for key in request.neighbours_events),
        failing_check=request.failing_check,
        out_since=None if _is_in_service(picture) else (old.out_since or now),
        drained_mark=_drained_mark(old, request),
        stopped_in=(old if has_lost_its_drain(old, request.picture) else request).stopped_in,
    )
    member, steps = read_journal(member, entries)
    member = _with_drains_timed(member, steps)
    records = [_record_of(entry, member, now) for entry in steps]
    if standing is Standing.LEFT and old.standing is not Standing.LEFT:
        message = f"{member.name} was retired and has left the group."
        records.append(leaving_record(member, Reason.RETIRED, message, now))
    return Absorbed(member, tuple(records), entries)


def taken_in(request: SyncRequest) -> SyncRequest:
    """The one place that allows for what an outdated agent cannot do."""
    picture, agent = request.picture, request.picture.agent
    if agent.protocol >= FULL_PROTOCOL:
        return request
    # An old agent runs a `drain` hook that nothing undoes even for a Freeze. A newer agent only
    # leaves the load balancer.
    agent = replace(agent, traffic=None) if agent.drain_is_one_way else agent
    # An old agent does not report its recoveries, so believe it when it says that it serves.
    recovered = Mark(request.mark.epoch, COUNT["le"])
    return replace(request, picture=replace(picture, agent=agent, recovered=recovered))


def has_lost_its_drain(member: Member, picture: Picture) -> bool:
    """Whether the agent lost its state: it reports serving, with no recovery since its drain."""
    drained_mark = member.drained_mark
    return picture.phase == Phase.SERVING and bool(
        drained_mark and picture.recovered <= drained_mark
    )


def _as_it_stands(picture: Picture, previous: Member | None) -> Picture:
    if previous and has_lost_its_drain(previous, picture):
        was_stranded = previous.picture.phase == Phase.STRANDED
        return replace(picture, phase=Phase.STRANDED if was_stranded else Phase.RECOVERING)
    return picture


def _drained_mark(old: Member, request: SyncRequest) -> Mark | None:
    if request.picture.phase != Phase.SERVING:
        return request.mark
    return old.drained_mark if has_lost_its_drain(old, request.picture) else None


def _is_same_phase(old: Picture, new: Picture) -> bool:
    """A recovery is timed as a whole, or its alert would resolve with the VM still out."""
    return old.phase == new.phase or (old.phase in RECOVERING and new.phase in RECOVERING)


def _is_in_service(picture: Picture) -> bool:
    is_well = picture.healthy and picture.ready and not picture.shutting_down
    return is_well and picture.phase == Phase.SERVING


def _call_s(old: Member, request: SyncRequest, group_row: GroupRow, policy: AgentPolicy) -> float:
    """A VM that calls about a new event may be ahead of the pass that starts the roll call."""
    has_news = not set(request.neighbours_events).issubset(old.neighbours_events)
    is_on = group_row.roll_call_is_on or has_news
    return min(policy.heartbeat_s, (is_on and group_row.roll_call_s) or policy.heartbeat_s)


def _with_drains_timed(member: Member, entries: Sequence[JournalEntry]) -> Member:
    for entry in entries:
        began_at = member.drain_began_at
        if entry.step == Step.DRAIN_STARTED:
            member = replace(member, drain_began_at=entry.time)
        elif began_at and entry.step in (Step.DRAINED, Step.DRAIN_FAILED, Step.STARTED, Step.GONE):
            member = replace(member, drain_began_at=None)
            was_cut_short = entry.reason == AgentReason.HIT_UNDRAINED
            took_s = (entry.time - began_at) * (CUT_SHORT_FACTOR if was_cut_short else 1)
            if (was_cut_short or entry.step == Step.DRAINED) and 0 <= took_s <= MAX_DRAIN_S:
                member = replace(member, last_drain=TimedDrain(member.last_heard, took_s))
    return member


def leaving_record(member: Member, reason: Reason, message: str, now: float) -> Record:
    return Record(
        time=now,
        group=member.group,
        vm=member.name,
        vm_id=member.vm_id,
        step=Step.LEFT,
        reason=reason,
        message=message,
        actor=CONTROL_PLANE,
        policy_version=member.policy.version,
    )


def _standing(previous: Member | None, picture: Picture) -> Standing:
    was = previous.standing if previous else None
    serving = picture.phase == Phase.SERVING
    if picture.retiring and (serving or was is Standing.LEFT):
        return Standing.LEFT
    if previous and any(each.event.key in previous.closed_events for each in picture.events):
        return Standing.LEFT
    if was is Standing.MEMBER:
        return Standing.MEMBER
    # A VM that has left rejoins only once it serves, or a report sent as it went would bring it
    # back.
    fit_to_join = _is_in_service(picture if was else replace(picture, phase=Phase.SERVING))
    return Standing.MEMBER if fit_to_join else Standing.JOINING


def unseen_entries(member: Member, request: SyncRequest) -> tuple[JournalEntry, ...]:
    # An entry from a later epoch than its request would put the high-water mark out of reach.
    by_mark = {
        entry.mark: entry
        for entry in request.journal
        if entry.mark > member.journal_mark and entry.mark.epoch <= request.mark.epoch
    }
    return tuple(by_mark[mark] for mark in sorted(by_mark))


def _record_of(entry: JournalEntry, member: Member, now: float) -> Record:
    return Record(
        # A fast clock on the VM must not put a step after the decision that followed from it.
        time=min(entry.time, now),
        group=member.group,
        vm=member.name,
        vm_id=member.vm_id,
        event_id=entry.event_id.upper(),
        event_type=entry.event_type,
        not_before=entry.not_before,
        step=entry.step,
        reason=entry.reason,
        message=entry.message,
        actor=AGENT,
        policy_version=entry.policy_version,
        change=entry.change,
    )
