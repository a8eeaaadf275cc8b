"""A VM's journal, read against the steps that it has already told of.

An agent that was reimaged or rolled back tells of some again, and forgets that it drained.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Final
from zlib import crc32

from forewarn_contract.alerts import AlertKind
from forewarn_contract.reasons import Reason
from forewarn_control.core.state.rows import Member, PastStep
from forewarn_protocol.events import ADVISORY_TYPE, SHUTDOWN_TYPE, Event, EventStatus
from forewarn_protocol.steps import AgentReason, Step
from forewarn_protocol.sync import Drain, JournalEntry

STEPS_KEPT: Final = 24
# Each of these steps happens once for an event, unless one of the steps beside it has come since.
_AGAIN_AFTER: Final[dict[str, tuple[str, ...]]] = {
    Step.SEEN: (Step.GONE,),
    Step.RIDDEN_OUT: (Step.SEEN, Step.CHANGED),
    Step.STARTED: (Step.SEEN, Step.CHANGED),
    Step.GONE: (Step.SEEN, Step.CHANGED),
    Step.RECOVERED: (Step.DRAIN_STARTED,),
}
# No step of history: the VM showed that it is no longer drained, with the event still to come.
_UNDRAINED: Final = "undrained"
# A change to the event may undo a drain. If it has not, the VM's next picture says so.
_OF_A_DRAIN: Final = (Step.DRAIN_STARTED, Step.DRAINED, Step.CHANGED, Step.RECOVERED, _UNDRAINED)


def read_journal(
    member: Member, entries: Iterable[JournalEntry]
) -> tuple[Member, list[JournalEntry]]:
    """The member after these entries, and those that belong in history, as they should stand."""
    kept = []
    for entry in entries:
        if not _is_repeat(member, entry):
            kept.append(entry := _corrected(member, entry))
            member = _with_step(_with_incident(member, entry), _step_of(entry))
    for report in member.picture.events if member.picture.feed_ok else ():
        # A hook's success does not count while a `recover` still runs, or traffic still comes.
        event, is_drained = report.event, report.drain == Drain.DONE
        if not event.started and is_drained != was_drained(member, event.key):
            step = Step.DRAINED if is_drained else _UNDRAINED
            member = _with_step(member, PastStep(_brief(event.key), step, member.mark.epoch, 0))
    return member, kept


def was_drained(member: Member, event_id: str) -> bool:
    last = _last(member, event_id, _OF_A_DRAIN)
    return last is not None and last.step == Step.DRAINED


def has_sent_approval(member: Member, event_id: str) -> bool:
    return _last(member, event_id, [Step.APPROVAL_SENT]) is not None


def _brief(event_id: str) -> int:
    """Every heartbeat writes the steps again, so they are kept small."""
    return crc32(event_id.upper().encode())


def _step_of(entry: JournalEntry) -> PastStep:
    return PastStep(_brief(entry.event_id), entry.step, entry.mark.epoch, round(entry.time))


def _with_step(member: Member, step: PastStep) -> Member:
    return replace(member, past_steps=(*member.past_steps, step)[-STEPS_KEPT:])


def _newest_first(member: Member, event_id: str, steps: Collection[str]) -> Iterator[PastStep]:
    event = _brief(event_id)
    return (e for e in reversed(member.past_steps) if e.event == event and e.step in steps)


def _last(member: Member, event_id: str, steps: Collection[str]) -> PastStep | None:
    return next(_newest_first(member, event_id, steps), None)


def _is_repeat(member: Member, entry: JournalEntry) -> bool:
    """Within one run an agent never repeats itself."""
    step = _step_of(entry)
    alike = _newest_first(member, entry.event_id, [entry.step])
    earlier = [each for each in alike if each.epoch < step.epoch]
    if entry.event_id and entry.step in _AGAIN_AFTER:
        last = _last(member, entry.event_id, (entry.step, *_AGAIN_AFTER[entry.step]))
        if last in earlier:
            return True
    return any(each.time == step.time for each in earlier)


def _is_advisory(entry: JournalEntry) -> bool:
    # An entry of the feed that has no id is known only by the type in its message.
    in_message = entry.step == Step.MALFORMED and f"type {ADVISORY_TYPE})" in entry.message
    return in_message or entry.event_type.lower() == ADVISORY_TYPE.lower()


def _corrected(member: Member, entry: JournalEntry) -> JournalEntry:
    if entry.reason == Reason.UNKNOWN_EVENT and _is_advisory(entry):
        return replace(entry, reason=Reason.ADVISORY)
    last = _last(member, entry.event_id, _OF_A_DRAIN)
    has_forgotten = last and last.step == Step.DRAINED and last.epoch < entry.mark.epoch
    if entry.reason == AgentReason.HIT_UNDRAINED and has_forgotten:
        message = (
            "The VM was drained when Azure started the event, though its agent has lost that "
            "record."
        )
        return replace(entry, reason=AgentReason.HIT_DRAINED, message=message)
    return entry


def _with_incident(member: Member, entry: JournalEntry) -> Member:
    """Trouble that may be over before any picture shows it, as after an outage."""
    if entry.event_type == SHUTDOWN_TYPE:
        # It has one try, at a time that someone chose, so there is nothing for a person to do.
        return member
    incidents, now = dict(member.incidents), member.last_heard
    if entry.step in (Step.DRAIN_FAILED, Step.DRAINED, Step.RECOVERED):
        failure = entry.message if entry.step == Step.DRAIN_FAILED else ""
        member = replace(member, failed_drain=failure)
    if entry.step == Step.DRAIN_FAILED:
        last = _last(member, entry.event_id, (Step.DRAIN_FAILED, Step.DRAINED))
        if last and last.step == Step.DRAIN_FAILED:
            incidents[AlertKind.DRAIN_FAILED] = now
    elif entry.step == Step.DRAINED:
        incidents.pop(AlertKind.DRAIN_FAILED, None)
    elif entry.step == Step.MALFORMED and not _is_advisory(entry):
        incidents[AlertKind.UNKNOWN_EVENT] = now
    elif entry.step == Step.DRAIN_STARTED and entry.reason == AgentReason.FORCED:
        incidents[AlertKind.DRAIN_FORCED] = now
    elif entry.reason == AgentReason.HIT_UNDRAINED and not member.picture.agent.observe:
        incidents[AlertKind.HIT_UNDRAINED] = now
    if not incidents.items() <= member.incidents.items():
        member = replace(member, incident_event=_event_of(member, entry))
    return replace(member, incidents=incidents)


def _event_of(member: Member, entry: JournalEntry) -> Event | None:
    if not (entry.event_id and entry.event_type):
        return None
    return Event(
        id=entry.event_id,
        type=entry.event_type,
        status=EventStatus.SCHEDULED,
        resources=(member.name,),
        not_before=entry.not_before,
    )
