"""One event's story, and exactly what blocks it now."""

from collections.abc import Iterator
from typing import Final

from forewarn_contract.answers import Explanation
from forewarn_contract.reasons import IN_THE_QUEUE, Reason, Verdict
from forewarn_contract.refusals import NotFound, Problem
from forewarn_contract.stages import Stage
from forewarn_contract.wording import counted, listed
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.guard.guard import Guard
from forewarn_control.core.guard.slots import undrained
from forewarn_control.core.queue.estimates import Estimates
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.stages import stage_of
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.queries.lookup import one_event_id
from forewarn_control.services.queries.status import event_views
from forewarn_control.storage.rows.fleet import load_fleet
from forewarn_control.storage.rows.groups import find_events, load_group
from forewarn_control.storage.rows.history import records_of_event
from forewarn_protocol.sync import Drain

MAX_RECORDS_OF_AN_EVENT: Final = 20_000
MAX_VMS_EXPLAINED: Final = 20


def explain_event(plane: ControlPlane, typed: str) -> Explanation:
    open_events = list(find_events(plane.store, typed))
    records = records_of_event(plane.store, typed, MAX_RECORDS_OF_AN_EVENT)
    ids = [*(tracked.key for _, tracked in open_events), *(record.event_id for record in records)]
    key = one_event_id(typed, ids)
    if key is None:
        message = f"No event has the id {typed}. `forewarn status` and `history` list them."
        raise NotFound("no_such_event", message)
    now, view, found = plane.clock(), None, list[Verdict]()
    if group := next((group for group, tracked in open_events if tracked.key == key), None):
        rules = load_fleet(plane.store).rules_for(group, now, plane.timings)
        draft = Draft(load_group(plane.store, group).state, rules)
        if tracked := draft.events.get(key):
            outlook = Outlook(Guard(draft))
            view = next(each for each in event_views(outlook, Estimates(outlook)) if each.id == key)
            found = list(_blockers(outlook, tracked))
    return Explanation(
        time=now,
        event_id=key,
        event=view,
        blockers=tuple(Problem(reason=each.reason, message=each.message) for each in found),
        records=tuple(record for record in records if record.event_id == key),
    )


def _blockers(outlook: Outlook, tracked: TrackedEvent) -> Iterator[Verdict]:
    """The core's own list, with the VMs and events behind each named."""
    draft = outlook.draft
    stage = stage_of(draft, tracked)
    if stage is Stage.RECOVERING:
        for vm_id in tracked.parties[:MAX_VMS_EXPLAINED]:
            if member := draft.members.get(vm_id):
                yield Verdict(
                    Reason.RECOVERING,
                    f"{member.name} is {member.picture.phase}. {member.failing_check}".strip(),
                )
    if (entry := outlook.entries.get(tracked.key)) is None or not draft.has_use_for_release(
        tracked
    ):
        return
    if stage is Stage.ADMITTED and tracked.admission and not tracked.admission.awaits_yes:
        yield from _undrained_vms(draft, tracked)
    found = [each for each in outlook.blockers(entry) if each.reason is not Reason.DRAINING]
    yield from found
    if lack := next((each for each in found if each.reason in IN_THE_QUEUE), None):
        yield from _users_of_budget(draft, outlook.budget, lack)
    queue = outlook.queue
    if tracked.key in queue and (ahead := queue[: queue.index(tracked.key)]):
        first = _label(draft.events[ahead[0]])
        yield Verdict(
            Reason.QUEUED,
            f"{counted(len(ahead), 'event')} ahead in the queue, starting with {first}.",
        )


def _undrained_vms(draft: Draft, tracked: TrackedEvent) -> Iterator[Verdict]:
    for name in undrained(draft, tracked)[:MAX_VMS_EXPLAINED]:
        reporter = draft.reporters_of(tracked).get(name.lower())
        if reporter and reporter.report.failures:
            message = f"The drain on {name} has failed {counted(reporter.report.failures, 'time')}."
            yield Verdict(Reason.DRAINS_FAILED, message)
        elif reporter and reporter.report.drain == Drain.RUNNING:
            yield Verdict(Reason.DRAINING, f"{name} is still draining.")
        else:
            yield Verdict(Reason.DRAINING, f"{name} learns of its slot at its next call.")


def _users_of_budget(draft: Draft, budget: Budget, blocker: Verdict) -> Iterator[Verdict]:
    for vm_id, cause in sorted(budget.unavailable.items())[:MAX_VMS_EXPLAINED]:
        held_for = [_label(each) for each in draft.events.values() if vm_id in each.holders]
        slot = f", and has a slot for {listed(held_for)}" if held_for else ""
        vm, why = budget.vms[vm_id], cause.replace("_", " ")
        message = f"{vm.name} is out ({why}){slot}. {vm.failing_check}"
        yield Verdict(blocker.reason, message.strip())


def _label(tracked: TrackedEvent) -> str:
    return f"the {tracked.event.type} {tracked.key} of {listed(tracked.event.resources)}"
