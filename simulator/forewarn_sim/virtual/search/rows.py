"""A group's rows in a standard form, without anything that no later decision reads."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Final

from forewarn_control.core.state.rows import GroupRow, GroupState, Member, TrackedEvent
from forewarn_protocol.sync import EventReport, Mark, Picture
from forewarn_sim.virtual.search import tokens
from forewarn_sim.virtual.search.tokens import A_MINUTE_AGO, NOW, VERSION, Renaming, stale

# Recent enough for the roll call. Later moments are counted from here.
EARLIER: Final = NOW - 10
# Above the number of every admission that is stored.
ADMISSIONS: Final = 9


def outdated(before: GroupState, after: GroupState) -> dict[str, Renaming]:
    """By `vm_id`: the numbers that a pass has made stale, wherever that VM holds them."""
    found: dict[str, set[int]] = {vm_id: set() for vm_id in after.members}
    for key, old in before.events.items():
        new = after.events.get(key) or replace(old, admission=None, question=None)
        numbers = []
        if old.admission and old.admission.number != (new.admission and new.admission.number):
            numbers.append(tokens.admission_of(key))
        if old.question and old.question.number != (new.question and new.question.number):
            numbers.append(tokens.question_of(key))
        for vm_id, each in found.items():
            each.update(numbers)
            if new.withdrawn_version > VERSION and vm_id in old.holders:
                each.add(VERSION)
    return {vm_id: frozenset((n, stale(n)) for n in each) for vm_id, each in found.items()}


def standard(
    state: GroupState, dead: Collection[str], gone_stale: Mapping[str, Renaming]
) -> GroupState:
    """The rows in their standard form.

    Every live VM is taken to have just answered the roll call, so that the guard allows the most.
    """
    admitted = sorted((e.admission.number, key) for key, e in state.events.items() if e.admission)
    ranks = {key: rank for rank, (_, key) in enumerate(admitted, 1)}
    heard = {vm_id: each.last_heard for vm_id, each in state.members.items() if vm_id in dead}
    moments = _moments(state, heard.values())
    return GroupState(
        group_row=GroupRow(
            group=state.name, version=VERSION, admissions=ADMISSIONS, policy=state.group_row.policy
        ),
        members={
            vm_id: _member(
                state,
                each,
                ranks,
                _heard_at(heard.get(vm_id), moments),
                gone_stale.get(vm_id, frozenset()),
            )
            for vm_id, each in state.members.items()
        },
        events={key: _event(state.events[key], ranks, moments) for key in sorted(state.events)},
        roll=tokens.mapped(state.roll, _undated),
        tickets={key: replace(each, since=EARLIER, note="") for key, each in state.tickets.items()},
    )


def gist(state: GroupState) -> Hashable:
    """Equal for equal rows in their standard form, and quick to compare."""
    members = (
        (m.picture.phase, m.picture.events, m.picture.work, m.picture.ready, m.picture.feed_ok)
        for m in state.members.values()
    )
    calls = (
        (m.standing, m.version_seen, m.last_heard, m.changed_at) for m in state.members.values()
    )
    events = (
        (replace(e, question=None), e.question.when, e.question.going) if e.question else e
        for e in state.events.values()
    )
    return *members, *calls, *events, state.roll, *state.tickets.values()


def _undated(number: float) -> float:
    return EARLIER if abs(number - NOW) < 2 * tokens.MINUTE_S else number


def _landmarks(tracked: TrackedEvent) -> Iterator[float]:
    """The times after which a VM must have called, to count as answering the roll call."""
    if not tracked.is_approved:
        yield tracked.first_seen
        if tracked.admission and tracked.admission.drained_at:
            yield tracked.admission.drained_at


def _moments(state: GroupState, heard: Collection[float]) -> dict[float, float]:
    """Maps each landmark to a standard time, which shows only how many VMs died before it."""
    landmarks = (at for tracked in state.events.values() for at in _landmarks(tracked))
    return {at: EARLIER + sum(each <= at for each in heard) for at in landmarks}


def _heard_at(dead_since: float | None, moments: Mapping[float, float]) -> float:
    if dead_since is None or dead_since == A_MINUTE_AGO:
        return dead_since or tokens.RECENTLY
    return max((new for at, new in moments.items() if at < dead_since), default=EARLIER) + 0.5


def _member(
    state: GroupState,
    member: Member,
    ranks: Mapping[str, int],
    heard_at: float,
    gone_stale: Renaming,
) -> Member:
    reports = tuple(_report(state, each, ranks, gone_stale) for each in member.picture.events)
    picture: Picture = member.picture
    # Where two VMs' polls differ, the later report is believed.
    is_believed = all(state.events[each.event.key].event == each.event for each in reports)
    return Member(
        group=member.group,
        scope=member.scope,
        picture=picture if reports == picture.events else replace(picture, events=reports),
        mark=Mark(),
        version_seen=int(tokens.renamed(member.version_seen, gone_stale)),
        standing=member.standing,
        first_heard=A_MINUTE_AGO,
        last_heard=heard_at,
        heard_since=A_MINUTE_AGO,
        changed_at=EARLIER + is_believed,
        phase_since=EARLIER,
        policy=member.policy,
    )


def _report(
    state: GroupState, report: EventReport, ranks: Mapping[str, int], gone_stale: Renaming
) -> EventReport:
    key, reply, number = report.event.key, report.reply, report.admission
    if number is not None:
        admission = state.events[key].admission
        is_current = admission and admission.number == number
        number = ranks[key] if is_current else stale(tokens.admission_of(key))
    if reply and gone_stale:
        reply = tokens.renamed(reply, gone_stale)
    is_same = (number, reply) == (report.admission, report.reply)
    return report if is_same else replace(report, admission=number, reply=reply)


def _event(
    tracked: TrackedEvent, ranks: Mapping[str, int], moments: Mapping[float, float]
) -> TrackedEvent:
    admission, approval, question = tracked.admission, tracked.approval, tracked.question
    is_open = not tracked.is_approved
    if admission:
        drained_at = admission.drained_at and (
            moments[admission.drained_at] if is_open else EARLIER
        )
        admission = replace(admission, number=ranks[tracked.key], at=EARLIER, drained_at=drained_at)
    return replace(
        tracked,
        first_seen=moments[tracked.first_seen] if is_open else A_MINUTE_AGO - 1,
        started_at=tracked.started_at and EARLIER,
        parties=tuple(sorted(tracked.parties)),
        admission=admission,
        approval=approval and replace(approval, at=EARLIER),
        question=question and replace(question, number=tokens.question_of(tracked.key)),
        no=tracked.no and replace(tracked.no, since=EARLIER, alone_since=None),
        withdrawn_version=VERSION if tracked.withdrawn_version and tracked.holders else 0,
        reason="decided",
        message="",
        recorded_waits=(),
        version=0,
    )
