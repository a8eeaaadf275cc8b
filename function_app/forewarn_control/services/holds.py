"""Holds: no early Platform maintenance in the groups that match, for a time."""

from contextlib import suppress
from typing import Final

from forewarn_contract.policy.document import matches
from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.records import CONTROL_PLANE, Record
from forewarn_contract.refusals import BadInput, Clash, NotFound
from forewarn_contract.requests import MAX_HOLD_S
from forewarn_contract.wording import listed, with_reason
from forewarn_control.core.state import GroupState, Hold
from forewarn_control.services.passes import run_pass
from forewarn_control.services.plane import ControlPlane, retrying
from forewarn_control.storage.model import Conflict, Delete, Expect, Put, Write
from forewarn_control.storage.rows.fleet import FLEET, HOLD, Fleet, hold_key, load_fleet
from forewarn_control.storage.rows.groups import groups_matching
from forewarn_protocol.clock import iso_time
from forewarn_protocol.limits import MAX_HOLD_DAYS
from forewarn_protocol.steps import Step

# Every pass reads them all.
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
    """It ends at `until`, or else after `for_s`. A hold with the same `match` is replaced."""
    now = plane.clock()
    if until is not None and not now < until <= now + MAX_HOLD_S:
        message = f"A hold must end in the next {MAX_HOLD_DAYS} days. It is now {iso_time(now)}."
        raise BadInput("bad_time", message)
    hold = Hold(
        match=match.strip().lower(),
        reason=reason,
        actor=actor,
        at=now,
        until=until or now + for_s,
        strict=strict,
    )
    key, data = hold_key(hold.match), HOLD.encode(hold)

    def attempt() -> None:
        fleet = load_fleet(plane.store)
        if HOLD.decode(data) in fleet.holds:
            return
        if key not in fleet.etags and len(fleet.holds) >= MAX_HOLDS:
            message = f"{MAX_HOLDS} holds are on already. Release some, or use a glob."
            raise Clash("too_many_holds", message)
        held = f"{hold.match} strictly" if strict else hold.match
        message = f"{actor} held {held} until {iso_time(hold.until)}: {reason}"
        write = Put(key, data, fleet.etags.get(key, Expect.ABSENT))
        _commit(plane, fleet, hold, write, Verdict(Reason.BY_OPERATOR, message), actor)

    retrying(attempt)
    # A pass that read the holds just before this one was stored could still approve.
    for state in groups_matching(plane.store, hold.match):
        if _may_be_deciding(state, plane.clock()):
            run_pass(plane, state.name)
    return hold


def _may_be_deciding(state: GroupState, now: float) -> bool:
    # A pass can stall past its claim, but can approve only what was admitted before it began.
    unapproved = any(each.admission and not each.approval for each in state.events.values())
    return unapproved or now < state.group_row.next_pass_at


def release_holds(plane: ControlPlane, match: str, actor: str, reason: str = "") -> list[Hold]:
    """Lift the hold with this `match`, and those that it covers as a glob."""
    wanted = match.strip().lower()
    holds = load_fleet(plane.store).holds_on(plane.clock())
    chosen = [hold for hold in holds if matches(wanted, hold.match)]
    if not chosen:
        wider = [hold.match for hold in holds if matches(hold.match, wanted)]
        hint = f" It is covered by the hold on {listed(wider)}; release that." if wider else ""
        raise NotFound("no_such_hold", f"There is no hold on {wanted}.{hint}")

    def attempt() -> None:
        fleet = load_fleet(plane.store)
        for hold in fleet.holds:
            if hold in chosen:
                message = with_reason(f"{actor} released {hold.match}", reason)
                _lift(plane, fleet, hold, Verdict(Reason.BY_OPERATOR, message), actor)

    retrying(attempt)
    return chosen


def expire_holds(plane: ControlPlane, fleet: Fleet) -> None:
    for hold in fleet.holds:
        if hold.until <= plane.clock():
            verdict = Verdict(Reason.EXPIRED, f"The hold on {hold.match} has run out.")
            with suppress(Conflict):
                _lift(plane, fleet, hold, verdict, CONTROL_PLANE)


def _lift(plane: ControlPlane, fleet: Fleet, hold: Hold, verdict: Verdict, actor: str) -> None:
    key = hold_key(hold.match)
    _commit(plane, fleet, hold, Delete(key, fleet.etags[key]), verdict, actor)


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
