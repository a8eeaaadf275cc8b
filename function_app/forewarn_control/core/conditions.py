"""What must hold, apart from room in the budget, for an event to be admitted or approved."""

from collections.abc import Iterator

from forewarn_contract.policy.document import ApprovalMode
from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.wording import listed
from forewarn_control.core.budget import Budget, is_platform
from forewarn_control.core.draft import Draft
from forewarn_control.core.state import TrackedEvent
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import EventType


def is_beyond_budget(draft: Draft, tracked: TrackedEvent) -> bool:
    """Azure holds an approved delete for the set's other deletes, so a queue would only stall."""
    return tracked.event.type == EventType.TERMINATE and draft.rules.policy.min_available is None


def unmet_conditions(draft: Draft, budget: Budget, tracked: TrackedEvent) -> Iterator[Verdict]:
    yield from _of_its_vms(draft, budget, tracked)
    if is_platform(tracked.event) or tracked.event.is_maintenance:
        yield from policy_conditions(draft, tracked)
        yield from _of_other_work(draft, budget, tracked)


def _of_its_vms(draft: Draft, budget: Budget, tracked: TrackedEvent) -> Iterator[Verdict]:
    event, terms = tracked.event, tracked.event.terms
    reporting = {
        name: reporter.member
        for name, reporter in draft.reporters_of(tracked).items()
        if reporter.report.event.terms == terms
        and reporter.report.event.status == event.status
        and not budget.silence.of(reporter.member)
        # A VM that cannot read its feed may be out of date, and cannot send an approval.
        and (reporter.member.picture.feed_ok or event.is_maintenance)
    }
    members = reporting.values()
    if missing := [name for name in event.resources if name.lower() not in reporting]:
        yield Verdict(Reason.NOT_REPORTED, f"Waiting to hear of it from {listed(missing)}.")
    if observing := [each.name for each in members if each.picture.agent.observe]:
        yield Verdict(Reason.OBSERVING, f"The agent only observes on {listed(observing)}.")
    bare = [each.name for each in members if not each.picture.agent.can_drain]
    if bare and is_platform(event):
        message = f"No drain hook or [traffic] on {listed(bare)}, so it is not brought forward."
        yield Verdict(Reason.NOTHING_TO_DRAIN, message)


def _of_other_work(draft: Draft, budget: Budget, tracked: TrackedEvent) -> Iterator[Verdict]:
    """The budget counts a VM once, but we must not have Azure reboot it in mid-patch."""
    is_patch = tracked.event.is_maintenance
    for member in (each.member for each in draft.reporters_of(tracked).values()):
        others = (draft.events.get(report.event.key) for report in member.picture.events)
        holds_slot = any(
            other and other.event.is_maintenance != is_patch and member.vm_id in other.holders
            for other in others
        )
        if holds_slot or (is_patch and member.vm_id in budget.struck):
            work = "an event of Azure's" if is_patch else "its own maintenance"
            yield Verdict(Reason.VM_BUSY, f"Waiting for {member.name} to finish {work}.")


def policy_conditions(draft: Draft, tracked: TrackedEvent) -> Iterator[Verdict]:
    rules, event = draft.rules, tracked.event
    for hold in rules.holds:
        message = f"Held by {hold.actor} until {iso_time(hold.until)}: {hold.reason}"
        yield Verdict(Reason.HELD, message)
    for blackout in rules.policy.blackouts:
        if blackout.covers(draft.now):
            # As it was written: in UTC, the end of the year 9999 may be no date at all.
            until = blackout.ends.isoformat().replace("+00:00", "Z")
            why = f": {blackout.reason}" if blackout.reason else "."
            yield Verdict(Reason.BLACKOUT, f"A blackout is on until {until}{why}")
    mode = rules.policy.approval.get(event.type, ApprovalMode.AUTO)
    if mode == ApprovalMode.NEVER:
        message = f"Policy never brings a Platform {event.type} forward."
        yield Verdict(Reason.APPROVAL_NEVER, message)
    if mode == ApprovalMode.MANUAL and not tracked.consent_by:
        message = f"Policy has a person admit each {event.type}; it waits for `forewarn approve`."
        yield Verdict(Reason.NEEDS_CONSENT, message)
    opens = rules.next_window
    if opens and draft.now < opens <= draft.last_moment(tracked) - rules.timings.window_margin_s:
        yield Verdict(Reason.OUTSIDE_WINDOW, f"The next window opens at {iso_time(opens)}.")
