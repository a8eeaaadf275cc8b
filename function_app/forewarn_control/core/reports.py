"""What one report does to its VM's own row, and the history that it brings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from forewarn_contract.alerts import AlertKind
from forewarn_contract.reasons import Reason, Standing
from forewarn_contract.records import AGENT, CONTROL_PLANE, Record
from forewarn_control.core.membership import is_on_time
from forewarn_control.core.state import Member, Placement
from forewarn_protocol.events import AgentPolicy
from forewarn_protocol.steps import AgentReason, Step
from forewarn_protocol.sync import JournalEntry, Phase, Picture, SyncRequest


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
    policy: AgentPolicy,
    now: float,
) -> Absorbed:
    """Take in a report that is newer than `previous`."""
    picture = request.picture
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
        phase_since=old.phase_since if picture.phase == old.picture.phase else now,
        feed_failing_since=None if picture.feed_ok else (old.feed_failing_since or now),
        silent=False,
        incidents=_incidents(old, entries, now),
        policy=policy,
    )
    records = [_record_of(entry, member, now) for entry in entries]
    if standing is Standing.LEFT and old.standing is not Standing.LEFT:
        message = f"{member.name} was retired and has left the group."
        records.append(leaving_record(member, Reason.RETIRED, message, now))
    return Absorbed(member, tuple(records), entries)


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
    # A VM that has left must be back in service, or its last words would bring it back.
    fit_to_join = picture.healthy and not picture.shutting_down and (serving or was is None)
    return Standing.MEMBER if fit_to_join else Standing.JOINING


def unseen_entries(member: Member, request: SyncRequest) -> tuple[JournalEntry, ...]:
    # An entry from a later epoch than its request would put the high-water mark out of reach.
    by_mark = {
        entry.mark: entry
        for entry in request.journal
        if entry.mark > member.journal_mark and entry.mark.epoch <= request.mark.epoch
    }
    return tuple(by_mark[mark] for mark in sorted(by_mark))


def _incidents(member: Member, entries: Sequence[JournalEntry], now: float) -> dict[str, float]:
    """Trouble that may be over before any picture shows it, as after an outage."""
    incidents = dict(member.incidents)
    for entry in entries:
        if entry.step == Step.DRAIN_FAILED:
            incidents[AlertKind.DRAIN_FAILED] = now
        elif entry.step == Step.DRAINED:
            incidents.pop(AlertKind.DRAIN_FAILED, None)
        elif entry.step == Step.MALFORMED:
            incidents[AlertKind.UNKNOWN_EVENT] = now
        elif entry.step == Step.DRAIN_STARTED and entry.reason == AgentReason.FORCED:
            incidents[AlertKind.DRAIN_FORCED] = now
        elif entry.reason == AgentReason.HIT_UNDRAINED and not member.picture.agent.observe:
            incidents[AlertKind.HIT_UNDRAINED] = now
    return incidents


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
    )
