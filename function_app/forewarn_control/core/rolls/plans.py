"""What a roll would do in a group, and whatever its operator should know first."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Final

from forewarn_contract.refusals import Clash
from forewarn_contract.rolls import StartRequest
from forewarn_contract.wording import listed
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.rolls.calling import (
    at_once,
    cannot_show_readiness,
    places_in,
    why_unable,
)
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Member
from forewarn_control.core.state.tickets import Ticket, ticket_key
from forewarn_protocol.clock import format_duration, iso_time
from forewarn_protocol.events import EventSource
from forewarn_protocol.sync import GROUP_TAG

# The shortest notice that Azure gives of a Reboot or Redeploy.
SHORTEST_NOTICE_S: Final = 600


@dataclass(frozen=True, kw_only=True)
class Plan:
    # The tickets of the VMs that can take part, in order, and of the VMs that cannot.
    tickets: Sequence[Ticket]
    unable: Sequence[Ticket]
    at_once: int
    turn_s: float
    turn_is_known: bool
    expected_s: float
    by_fault_domain: bool
    warnings: tuple[str, ...]


def plan_roll(draft: Draft, request: StartRequest) -> Plan:
    """Raises `Clash` if the roll must not start."""
    budget, task = Budget(draft), request.task or ""
    members = sorted(draft.present_members(), key=lambda each: (len(each.name), each.name))
    _refuse_if_busy(draft, request)
    refuse_if_no_room(draft, budget, alone=request.alone)
    able = [each for each in members if not why_unable(each, "")]
    if lacking := [
        each.name for each in able if why_unable(each, task) and each.vm_id in budget.members
    ]:
        message = f"No [tasks.{task}] is declared on {listed(lacking)}, in {draft.before.name}."
        raise Clash("no_such_task", f"{message} Add it to their config, and restart their agents.")
    tickets = {
        each.vm_id: _ticket_for(draft, budget, each, request, position)
        for position, each in enumerate(members)
    }
    ordered = sorted((tickets.pop(each.vm_id) for each in able), key=places_in(budget))
    ordered.sort(key=lambda each: each.vm_id not in budget.members)
    soaks = request.soak_s * any(map(cannot_show_readiness, able))
    recent = draft.group_row.turns_s.get(EventSource.ROLL)
    turn_s = median_low(recent) if recent else draft.rules.timings.first_turn_s
    zones = Counter(each.zone for each in ordered[1:])
    rounds = sum(math.ceil(count / at_once(budget)) for count in zones.values())
    return Plan(
        tickets=ordered,
        unable=list(tickets.values()),
        at_once=at_once(budget),
        turn_s=turn_s,
        turn_is_known=bool(recent),
        expected_s=turn_s + request.soak_s + rounds * (turn_s + soaks) if ordered else 0,
        by_fault_domain=not budget.has_zones,
        warnings=(
            *_of_members(budget, members, able),
            *_of_soaking(able, request),
            *_of_timing(draft, budget, able, request, turn_s),
        ),
    )


def refuse_if_no_room(draft: Draft, budget: Budget, *, alone: bool) -> None:
    group = draft.before.name
    if budget.slots < 1:
        message = (
            f"The policy lets no VM of {group} be out of service. Add a VM, or lower min_available."
        )
        raise Clash("never_fits", message)
    if len(budget.members) == 1 and not (alone or draft.rules.policy.windows):
        message = (
            f"{group} has only one VM, so nothing would be left serving. Give the VM and its peers "
            f"one `{GROUP_TAG}` tag, or add --alone."
        )
        raise Clash("only_member", message)


def _refuse_if_busy(draft: Draft, request: StartRequest) -> None:
    roll, group = draft.roll, draft.before.name
    if roll and not roll.outcome and roll.id != request.id:
        message = (
            f"{group} has a roll already ({roll.state}, by {roll.actor}: {roll.reason}). "
            f"See `forewarn roll status {group}`, and let it finish or cancel it."
        )
        raise Clash("roll_under_way", message)


def _ticket_for(
    draft: Draft, budget: Budget, member: Member, request: StartRequest, position: int
) -> Ticket:
    ticket = Ticket(
        vm_id=member.vm_id,
        vm_name=member.name,
        zone=budget.zone_of.get(member.vm_id, ""),
        owner=request.id,
        position=position,
        alone=request.alone,
        despite_hold=request.despite_hold,
        despite_no=request.despite_no,
        since=draft.now,
    )
    old = draft.tickets.get(ticket_key(member.vm_id, EventSource.ROLL))
    # A VM that failed in an earlier roll stays drained, and goes first in this roll.
    if old and old.kept_out:
        event = old.event and replace(old.event, description=request.reason)
        return replace(
            ticket, kept_out=True, event=event, attempt=old.attempt, is_abandoned=old.is_abandoned
        )
    return ticket


def _of_members(budget: Budget, members: Sequence[Member], able: Sequence[Member]) -> Iterator[str]:
    unable = defaultdict(list)
    for member in members:
        unable[why_unable(member, "")].append(member.name)
    yield from (f"Skipped, as each {why}: {listed(names)}." for why, names in unable.items() if why)
    agents = {each.name: each.picture.agent for each in able}
    if blind := [
        name for name, each in agents.items() if {"health", "ready"}.isdisjoint(each.hooks)
    ]:
        yield f"With no `health` or `ready` hook, the soak checks nothing on {listed(blind)}."
    if bare := [name for name, each in agents.items() if not each.can_drain]:
        yield f"With no `drain` hook or [traffic], nothing is drained on {listed(bare)}."
    if one_way := [name for name, each in agents.items() if each.drain_is_one_way]:
        yield (
            f"Only a reboot undoes the `drain` hook on {listed(one_way)}, so the work must end "
            "with a reboot."
        )
    if joining := [each.name for each in able if each.vm_id not in budget.members]:
        yield f"Not yet healthy, and skipped unless that changes in time: {listed(joining)}."
    if silent := [
        each.name for each in able if budget.silence.of(each) and each.name not in joining
    ]:
        yield (
            "The roll cannot finish until these silent VMs call again or leave the group: "
            f"{listed(silent)}."
        )


def _of_soaking(able: Sequence[Member], request: StartRequest) -> Iterator[str]:
    if names := listed(each.name for each in able if cannot_show_readiness(each)):
        cause = f"No `ready` hook says when the service has caught up on {names}"
        if request.soak_s:
            yield (
                f"{cause}, so each VM soaks for {format_duration(request.soak_s)} before the next "
                "goes."
            )
        else:
            yield f"{cause}, and with --soak 0 the next VM goes at once."


def _of_timing(
    draft: Draft, budget: Budget, able: Sequence[Member], request: StartRequest, turn_s: float
) -> Iterator[str]:
    rules = draft.rules
    lead_s = max((each.picture.agent.drain_lead_s for each in able), default=0)
    if budget.slots == 1 and len(budget.members) > 1 and turn_s > SHORTEST_NOTICE_S - lead_s:
        yield (
            f"The group has one slot, and a turn takes about {format_duration(turn_s)}. If Azure "
            "announces an event for another VM during a turn, that VM may have to drain before "
            "the slot is free, so two VMs may be out at once."
        )
    waits = [(each.strict, f"hold until {iso_time(each.until)}") for each in rules.holds]
    waits += [(b.strict, "blackout to end") for b in rules.policy.blackouts if b.covers(draft.now)]
    for is_strict, what in waits:
        if is_strict:
            yield f"The roll waits for a strict {what}, even with --despite-hold."
        elif not request.despite_hold:
            yield f"The roll waits for a {what}, unless --despite-hold is given."
    if rules.next_window and not (rules.window_is_open or request.despite_hold):
        yield f"The roll waits for the window that opens at {iso_time(rules.next_window)}."
