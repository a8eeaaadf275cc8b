"""Holds: no early Platform maintenance in the groups that match, for a time."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Final

from forewarn_contract.answers import HoldPlaced
from forewarn_contract.policy.document import matches
from forewarn_contract.policy.likeness import covers
from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.records import CONTROL_PLANE, Record
from forewarn_contract.refusals import BadInput, Clash, NotFound
from forewarn_contract.requests import MAX_HOLD_S, HoldRequest
from forewarn_contract.wording import listed, with_reason
from forewarn_control.core.state.rows import GroupState, Hold
from forewarn_control.identity.teams import Team
from forewarn_control.services.passes import run_pass
from forewarn_control.services.plane import ControlPlane, retrying
from forewarn_control.services.queries.status import hold_effect
from forewarn_control.services.teams import own_groups, refuse_for
from forewarn_control.storage.batches import batches
from forewarn_control.storage.model import Conflict, Delete, Expect, Put, Write
from forewarn_control.storage.rows.fleet import (
    FLEET,
    HOLD,
    Fleet,
    held_by,
    hold_key,
    load_fleet,
)
from forewarn_control.storage.rows.groups import groups_matching, partition_of
from forewarn_protocol.clock import iso_time
from forewarn_protocol.limits import MAX_HOLD_DAYS
from forewarn_protocol.steps import Step

# Every pass reads every hold. The Operators together may have this many, and so may each team.
MAX_HOLDS: Final = 100


def place_hold(
    plane: ControlPlane,
    match: str,
    for_s: float,
    reason: str,
    actor: str,
    *,
    strict: bool = False,
    until: float | None = None,
) -> Hold:
    """An Operator's hold. It ends at `until`, or else after `for_s`."""
    hold = _new_hold(plane, match, for_s, reason, actor, strict=strict, until=until)
    _store(plane, {hold_key(hold.match): hold}, lambda each: not each.by_team)
    _stop_passes(plane, groups_matching(plane.store, hold.match))
    return hold


def hold_groups(
    plane: ControlPlane, request: HoldRequest, actor: str, team: Team | None
) -> HoldPlaced:
    """A team's glob becomes one hold for each of the team's groups that it matches now."""
    asked = (plane, request.group, request.for_s or 0, request.reason, actor)
    until = request.until.timestamp() if request.until else None
    if team is None:
        return hold_effect(plane, place_hold(*asked, strict=request.strict, until=until))
    hold = replace(_new_hold(*asked, strict=request.strict, until=until), by_team=True)
    groups = own_groups(plane, team, hold.match)
    holds = {hold_key(group, by_team=True): replace(hold, match=group) for group in groups}
    _store(plane, holds, partial(_is_of, team))
    _stop_passes(plane, (s for s in groups_matching(plane.store, hold.match) if s.name in groups))
    effect = hold_effect(plane, hold)
    return replace(
        effect,
        groups=tuple(groups),
        unstoppable=tuple(event for event in effect.unstoppable if team.operates(event.group)),
    )


def _new_hold(
    plane: ControlPlane,
    match: str,
    for_s: float,
    reason: str,
    actor: str,
    *,
    strict: bool,
    until: float | None,
) -> Hold:
    now = plane.clock()
    if until is not None and not now < until <= now + MAX_HOLD_S:
        message = f"A hold must end in the next {MAX_HOLD_DAYS} days. It is now {iso_time(now)}."
        raise BadInput("bad_time", message)
    return Hold(
        match=match.strip().lower(),
        reason=reason,
        actor=actor,
        at=now,
        until=until or now + for_s,
        strict=strict,
    )


def _is_of(team: Team, hold: Hold) -> bool:
    return hold.by_team and team.operates(hold.match)


def _store(
    plane: ControlPlane, holds: Mapping[str, Hold], counts_too: Callable[[Hold], bool]
) -> None:
    """Each replaces the hold with the same key."""

    def attempt() -> None:
        fleet = load_fleet(plane.store)
        counted = {key for key, hold in fleet.holds.items() if counts_too(hold)}
        if len(counted | holds.keys()) > max(MAX_HOLDS, len(counted)):
            message = f"No more than {MAX_HOLDS} holds may be on at once. Lift some."
            raise Clash("too_many_holds", f"{message} An Operator's glob counts as one.")
        for key, hold in holds.items():
            data = HOLD.encode(hold)
            if HOLD.decode(data) != fleet.holds.get(key):
                held = f"{hold.match} strictly" if hold.strict else hold.match
                message = f"{hold.actor} held {held} until {iso_time(hold.until)}: {hold.reason}"
                write = Put(key, data, fleet.etags.get(key, Expect.ABSENT))
                _commit(plane, fleet, hold, write, Verdict(Reason.BY_OPERATOR, message), hold.actor)

    retrying(attempt)


def _stop_passes(plane: ControlPlane, held: Iterable[GroupState]) -> None:
    """A pass that read the holds just before a new one was stored could still approve."""
    for state in held:
        if _may_be_deciding(state, plane.clock()):
            run_pass(plane, state.name, at_once=True)


def _may_be_deciding(state: GroupState, now: float) -> bool:
    # A pass can stall past its claim, but can approve only events that had slots before it began.
    unapproved = any(each.admission and not each.approval for each in state.events.values())
    return unapproved or now < state.group_row.next_pass_at


def release_holds(
    plane: ControlPlane, match: str, actor: str, reason: str = "", team: Team | None = None
) -> list[Hold]:
    """Lift the hold with this `match`, and those that it covers as a glob."""
    wanted = match.strip().lower()
    holds = {k: h for k, h in load_fleet(plane.store).holds.items() if plane.clock() < h.until}
    chosen = {
        key: hold
        for key, hold in holds.items()
        if wanted == held_by(key) or (matches if hold.by_team else covers)(wanted, hold.match)
    }
    if team:
        chosen = {key: hold for key, hold in chosen.items() if _is_of(team, hold)}
    if team and not chosen:
        _refuse_if_not_theirs(plane, team, wanted, holds.values())
    if not chosen:
        wider = [hold.match for hold in holds.values() if matches(hold.match, wanted)]
        hint = f" It is covered by the hold on {listed(wider)}; lift that hold." if wider else ""
        raise NotFound("no_such_hold", f"There is no hold on {wanted}.{hint}")

    def attempt() -> None:
        fleet = load_fleet(plane.store)
        for key, hold in fleet.holds.items():
            if hold == chosen.get(key):
                message = with_reason(f"{actor} lifted the hold on {hold.match}", reason)
                _lift(plane, fleet, key, Verdict(Reason.BY_OPERATOR, message), actor)

    retrying(attempt)
    for hold in chosen.values():
        _tell_held_events(
            plane, hold, with_reason(f"{actor} lifted the hold on {hold.match}", reason), actor
        )
    return list(chosen.values())


def _refuse_if_not_theirs(
    plane: ControlPlane, team: Team, wanted: str, holds: Iterable[Hold]
) -> None:
    groups = own_groups(plane, team, wanted)
    for hold in holds:
        if not hold.by_team and any(matches(hold.match, each) for each in groups):
            refuse_for(f"{hold.actor}, an Operator, placed the hold on {hold.match}.")


def _tell_held_events(plane: ControlPlane, hold: Hold, message: str, actor: str) -> None:
    """Record the lifting of the hold in the history of each event that waited for it."""
    now, version = plane.clock(), load_fleet(plane.store).current.version
    for state in groups_matching(plane.store, hold.match):
        records = [
            Record(
                time=now,
                group=state.name,
                event_id=each.key,
                event_type=each.event.type,
                not_before=each.event.not_before,
                step=Step.RELEASED,
                reason=Reason.HELD,
                message=message,
                actor=actor,
                policy_version=version,
            )
            for each in state.events.values()
            if Reason.HELD in each.recorded_waits and not (each.admission or each.started_at)
        ]
        for batch in batches([write] for write in plane.outbox.writes(records, now)):
            plane.commit(partition_of(state.name), batch)


def expire_holds(plane: ControlPlane, fleet: Fleet) -> None:
    for key, hold in fleet.holds.items():
        if hold.until <= plane.clock():
            verdict = Verdict(Reason.EXPIRED, f"The hold on {hold.match} has run out.")
            with suppress(Conflict):
                _lift(plane, fleet, key, verdict, CONTROL_PLANE)


def _lift(plane: ControlPlane, fleet: Fleet, key: str, verdict: Verdict, actor: str) -> None:
    _commit(plane, fleet, fleet.holds[key], Delete(key, fleet.etags[key]), verdict, actor)


def _commit(
    plane: ControlPlane, fleet: Fleet, hold: Hold, write: Write, verdict: Verdict, actor: str
) -> None:
    record = Record(
        time=plane.clock(),
        group=hold.match,
        step=Step.HELD if isinstance(write, Put) else Step.RELEASED,
        reason=verdict.reason,
        message=verdict.message,
        actor=actor,
        policy_version=fleet.current.version,
    )
    plane.commit(FLEET, [write], [record])
