"""What must be true, apart from the limits, before an event gets its slots or its go-ahead."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from forewarn_contract.policy.document import ApprovalMode
from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.rolls import AT_WORK
from forewarn_contract.wording import listed
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import turn_ends_at
from forewarn_control.core.state.rows import Member, TrackedEvent
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import Event, EventSource, EventType
from forewarn_protocol.work import Work


class Obstacle(NamedTuple):
    verdict: Verdict
    # When the obstacle is expected to clear. Only estimates and alerts read this.
    until: float = math.inf


def is_platform(event: Event) -> bool:
    """Whether the event is Azure's own maintenance. An unknown source counts as Azure."""
    by_the_team = event.source == EventSource.USER or event.is_maintenance
    return not by_the_team and event.type != EventType.TERMINATE


def is_governed(event: Event) -> bool:
    """Whether holds, blackouts, windows and the policy's `approval` apply to the event."""
    return is_platform(event) or event.is_maintenance


def unready_vms(budget: Budget, tracked: TrackedEvent) -> Iterator[Obstacle]:
    """Why the event's own VMs cannot go ahead."""
    draft, event = budget.draft, tracked.event
    if event.is_ordered and not ((ticket := draft.ticket_of(tracked)) and ticket.is_active):
        message = "This turn was called off. The VM will learn that at its next call."
        yield Obstacle(Verdict(Reason.WITHDRAWN, message))
    if draft.group_row.moves:
        message = "Waiting for VMs to finish changing group."
        yield Obstacle(Verdict(Reason.MOVING, message), draft.now + draft.rules.timings.sweep_s)
    yield from _unreported(budget, tracked)
    members = [each.member for each in draft.reporters_of(tracked).values()]
    for member in members:
        if problem := _unable(member, event):
            yield Obstacle(problem)
        if is_governed(event):
            yield from _busy(budget, member, tracked)


def _unreported(budget: Budget, tracked: TrackedEvent) -> Iterator[Obstacle]:
    draft, event, terms = budget.draft, tracked.event, tracked.event.terms
    reporting = {
        name
        for name, reporter in draft.reporters_of(tracked).items()
        if reporter.report.event.terms == terms
        and reporter.report.event.status == event.status
        and not budget.silence.of(reporter.member)
        # A VM that cannot read its feed may be out of date, and cannot send an approval.
        and (reporter.member.picture.feed_ok or event.is_maintenance)
    }
    if missing := [name for name in event.resources if name.lower() not in reporting]:
        verdict = Verdict(
            Reason.NOT_REPORTED, f"Waiting for {listed(missing)} to report the event."
        )
        # Usually another VM of the set is a second behind, or an agent is restarting.
        vms = [each for each in draft.named_by(tracked).values() if each]
        is_lost = any(map(budget.silence.of, vms)) or len(vms) < len(terms.vms)
        yield Obstacle(verdict, math.inf if is_lost else draft.now + draft.rules.timings.sweep_s)


def _unable(member: Member, event: Event) -> Verdict | None:
    agent, name = member.picture.agent, member.name
    if agent.observe:
        return Verdict(Reason.OBSERVING, f"The agent only observes on {name}.")
    if event.is_maintenance and member.is_outdated:
        message = (
            f"The agent on {name} ({agent.version}) is too old to wait for a go-ahead. Upgrade it."
        )
        return Verdict(Reason.AGENT_TOO_OLD, message)
    # A service with nothing to drain may still need its VMs to take turns.
    if is_platform(event) and not (agent.can_drain or agent.is_asked):
        message = f"{name} has no `drain` hook or [traffic], so the event is not brought forward."
        return Verdict(Reason.NOTHING_TO_DRAIN, message)
    is_freeze = is_platform(event) and event.type == EventType.FREEZE
    if is_freeze and agent.drain_is_one_way and not agent.traffic:
        message = f"Nothing would undo the drain on {name}, so the Freeze is ridden out."
        return Verdict(Reason.NOTHING_TO_DRAIN, message)
    return None


def _busy(budget: Budget, member: Member, tracked: TrackedEvent) -> Iterator[Obstacle]:
    """Keep own work and other events from overlapping on one VM.

    The budget would allow the overlap, since it counts a VM once. But Azure must not be told to
    reboot a VM in the middle of a patch.
    """
    draft, work = budget.draft, member.picture.work
    soonest = draft.now + draft.rules.timings.sweep_s
    events = (draft.events.get(report.event.key) for report in member.picture.events)
    others = (each for each in events if each and _goes_before(budget, member, each, tracked))
    if other := next(others, None):
        what = "your own work" if other.event.is_maintenance else "an event of Azure's"
        verdict = Verdict(Reason.VM_BUSY, f"Waiting for {what} to finish on {member.name}.")
        yield Obstacle(verdict, max(soonest, turn_ends_at(draft, other)))
    elif work and work.state == Work.RUNNING:
        yield Obstacle(Verdict(Reason.VM_BUSY, f"A task is running on {member.name}."), soonest)


def _goes_before(
    budget: Budget, member: Member, other: TrackedEvent, tracked: TrackedEvent
) -> bool:
    has_slot = member.vm_id in other.holders
    if not other.event.is_maintenance:
        return tracked.event.is_maintenance and (has_slot or member.vm_id in budget.struck)
    if tracked.event.is_maintenance:
        return (other.first_seen, other.key) < (tracked.first_seen, tracked.key)
    ticket = budget.draft.ticket_of(other)
    # Work that got its go-ahead in this same pass does not show on its ticket yet.
    is_at_work = other.approval or (ticket and ticket.state in AT_WORK)
    is_idle = other.event.is_ordered and not is_at_work
    # A finished task that only waits to reboot stops blocking Azure's event at that event's last
    # moment. The task then gets its reboot from Azure's event.
    awaits_reboot = ticket is not None and ticket.awaits_reboot(member.picture)
    return has_slot and not (is_idle or (awaits_reboot and budget.draft.is_forced(tracked)))


def gates(draft: Draft, tracked: TrackedEvent) -> Iterator[Obstacle]:
    """The obstacles that never give way: strict holds, strict blackouts and `approval`."""
    event = tracked.event
    if not is_governed(event):
        return
    yield from holds_and_blackouts(draft, strict=True)
    mode = draft.rules.policy.approval.get(event.type, ApprovalMode.AUTO)
    if mode == ApprovalMode.NEVER:
        message = f"The policy's `approval` is `never`, so the {event.type} is not brought forward."
        yield Obstacle(Verdict(Reason.APPROVAL_NEVER, message))
    if mode == ApprovalMode.MANUAL and not tracked.consent_by:
        message = (
            f"The policy's `approval` is `manual`, so the {event.type} waits for `forewarn "
            "approve`."
        )
        yield Obstacle(Verdict(Reason.NEEDS_CONSENT, message))


def holds_and_blackouts(draft: Draft, *, strict: bool) -> Iterator[Obstacle]:
    for hold in draft.rules.holds:
        if hold.strict == strict:
            message = f"Held by {hold.actor} until {iso_time(hold.until)}: {hold.reason}"
            yield Obstacle(Verdict(Reason.HELD, message), hold.until)
    for blackout in draft.rules.policy.blackouts:
        if blackout.strict == strict and blackout.covers(draft.now):
            # Keep the policy's own offset. Converting the end of the year 9999 to UTC can overflow.
            until = blackout.ends.isoformat().replace("+00:00", "Z")
            why = f": {blackout.reason}" if blackout.reason else "."
            verdict = Verdict(Reason.BLACKOUT, f"A blackout is on until {until}{why}")
            yield Obstacle(verdict, blackout.ends.timestamp())
