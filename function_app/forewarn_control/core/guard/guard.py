"""The guard: the only code that gives an event its slots or its go-ahead.

In the code, to *admit* an event is to give each of its VMs a slot, so that the VMs may drain. To
*release* an event is to give it the go-ahead, so that the drained VMs may go down.

Whoever calls the guard, and in whatever order, two promises hold. Barrier: no event gets the
go-ahead until all of its VMs have drained. Budget: no decision takes a group past its limits.
The exceptions are in `exceptions.py`, and docs/concepts/rules.md gives the numbered rules.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.records import CONTROL_PLANE
from forewarn_contract.wording import counted, listed
from forewarn_control.core.guard import conditions, exceptions, slots, sparing
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.guard.limits import LEAVE_ONE, Limit, Tally, broken
from forewarn_control.core.guard.roll_call import RollCall
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Admission, DatedApproval, TrackedEvent
from forewarn_control.core.state.stages import needs_no_slot, standing_admission
from forewarn_protocol.peers import Asked
from forewarn_protocol.steps import Step

FITS = Verdict(Reason.FITS, "The group's budget has room, and this event is next.")
ALL_DRAINED = Verdict(Reason.ALL_DRAINED, "Every VM of the event has drained.")
_SICK = Verdict(Reason.SICK, "The event's VMs were already sick, so a restart costs nothing.")
_TERMINATE = Verdict(Reason.TERMINATE, "A Terminate needs no room in the budget.")
_NO_SLOTS = Verdict(Reason.QUEUED, "The event has no slots.")
# Sorting more names than this for each waiting event would slow a large group's pass.
MOST_VMS_NAMED = 50


class Guard:
    """`admit` and `release` return None if they succeed, or else the reason for refusing."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.budget = Budget(draft)
        self.roll_call = RollCall(self.budget)
        # The keys of the events that got the go-ahead in this pass.
        self.released: set[str] = set()

    def admit(self, tracked: TrackedEvent, why: Verdict = FITS) -> Verdict | None:
        """Give the event slots for all its VMs at once."""
        draft, tracked = self.draft, self.draft.events[tracked.key]
        if standing_admission(draft, tracked):
            return None
        if objection := next(self.against_admitting(tracked), None):
            return objection
        if exceptions.is_free_delete(draft, tracked):
            why = _TERMINATE
        elif exceptions.is_sick_restart(self.budget, tracked):
            why = _SICK
        awaits_yes = any(sparing.missing_yeses(self.budget, tracked, Asked.BEFORE_DRAIN))
        self.budget.take(_admitted(draft, tracked, why, awaits_yes=awaits_yes))
        return None

    def release(self, tracked: TrackedEvent, why: Verdict = ALL_DRAINED) -> Verdict | None:
        """Give the go-ahead: the agent may approve Azure's event, or a step of own work begins."""
        draft, tracked = self.draft, self.draft.events[tracked.key]
        if tracked.is_approved:
            return None
        if objection := next(self.against_releasing(tracked), None):
            return objection
        self.budget.take(_released(draft, tracked, why))
        self.released.add(tracked.key)
        return None

    def against_admitting(self, tracked: TrackedEvent) -> Iterator[Verdict]:
        """Rule 2: every reason why the event may not get its slots now."""
        if settled := needs_no_slot(self.draft, tracked):
            yield settled
        yield from (each.verdict for each in conditions.unready_vms(self.budget, tracked))
        if not exceptions.needs_head_start(self.draft, tracked):
            yield from (each.verdict for each in conditions.gates(self.draft, tracked))
        if tracked.no and not self.draft.is_forced(tracked):
            yield tracked.no.verdict
        yield from self.lack_of_room(tracked)

    def against_releasing(self, tracked: TrackedEvent) -> Iterator[Verdict]:
        """Rule 3: every reason why the event may not get the go-ahead now.

        The limits are checked again, because a drained VM may still vote in its cluster, and going
        down takes that vote away.
        """
        admission = standing_admission(self.draft, tracked)
        if not admission or needs_no_slot(self.draft, tracked):
            yield _NO_SLOTS
        elif admission.awaits_yes:
            yield sparing.asking(tracked.event.resources)
            return
        yield from (each.verdict for each in conditions.unready_vms(self.budget, tracked))
        yield from (each.verdict for each in conditions.gates(self.draft, tracked))
        yield from self.lack_of_room(tracked)
        if pending := slots.undrained(self.draft, tracked):
            yield Verdict(Reason.DRAINING, f"Waiting for {listed(pending)} to drain.")
        yield from sparing.missing_yeses(self.budget, tracked, Asked.BEFORE_RELEASE)

    def limits_for(self, tracked: TrackedEvent) -> tuple[Limit, ...]:
        draft, budget = self.draft, self.budget
        if exceptions.is_free_delete(draft, tracked) or exceptions.is_sick_restart(budget, tracked):
            return ()
        return (*budget.limits, LEAVE_ONE) if _must_leave_one(draft, tracked) else budget.limits

    def lack_of_room(self, tracked: TrackedEvent) -> Iterator[Verdict]:
        """The limits that would break with the event's VMs out.

        A VM that has not answered the roll call may be dead. If a limit would break with such VMs
        out too, the event waits for their calls.
        """
        budget, limits = self.budget, self.limits_for(tracked)
        vm_ids = self.draft.vm_ids(tracked)
        tally = budget.down if self.draft.is_forced(tracked) else budget.out
        if passed := list(limits_passed(budget, limits, tally, vm_ids)):
            yield from passed
        elif limits:
            unheard = set(self.roll_call.unheard(tracked)) - vm_ids
            if broken(limits, tally.count(vm_ids | unheard)):
                names = listed(budget.names(each for each in unheard if each not in tally))
                yield Verdict(Reason.AWAITING_HEARTBEATS, f"Waiting for a fresh call from {names}.")

    def take_first_yeses(self) -> None:
        """Let an event's VMs drain once `can_spare` has said yes on all of them.

        Until then the slots are reserved, but the agents are not told of them.
        """
        draft = self.draft
        for tracked in list(draft.events.values()):
            admission = tracked.admission
            if not (admission and admission.awaits_yes and draft.reporters_of(tracked)):
                continue
            objection = next(self.against_admitting(tracked), None)
            if objection and objection.reason is not Reason.AWAITING_HEARTBEATS:
                slots.withdraw(draft, tracked, objection)
            elif not (
                objection or any(sparing.missing_yeses(self.budget, tracked, Asked.BEFORE_DRAIN))
            ):
                draft.update(replace(tracked, admission=replace(admission, awaits_yes=False)))

    def ask_service(self) -> None:
        for tracked in list(self.draft.events.values()):
            if tracked.admission or tracked.question:
                self.draft.update(sparing.ask(self.budget, tracked))


def force(draft: Draft, tracked: TrackedEvent, why: Verdict, actor: str) -> None:
    """An operator's `--force` passes every rule."""
    if admission := standing_admission(draft, tracked):
        tracked = replace(tracked, admission=replace(admission, awaits_yes=False))
    elif not needs_no_slot(draft, tracked):
        tracked = _admitted(draft, tracked, why, actor)
    _released(draft, tracked, why, actor, forced=True)


def limits_passed(
    budget: Budget, limits: Iterable[Limit], tally: Tally, vm_ids: frozenset[str]
) -> Iterator[Verdict]:
    count = tally.count(vm_ids)
    for limit in limits:
        if limit.excess(count) > 0:
            if (number := count.out - len(vm_ids)) > MOST_VMS_NAMED:
                others = counted(number, "other VM")
            else:
                others = listed(budget.names(each for each in tally if each not in vm_ids))
            why = f"and {others} {'is' if number == 1 else 'are'} already out"
            why = why if others else "which leaves no room for this event"
            yield Verdict(limit.reason, f"{limit.full}, {why}.")


def _must_leave_one(draft: Draft, tracked: TrackedEvent) -> bool:
    ticket = draft.ticket_of(tracked)
    if tracked.consent_by or draft.rules.window_is_open or (ticket and ticket.alone):
        return False
    if tracked.event.is_maintenance:
        return not any(each.report.alone for each in draft.reporters_of(tracked).values())
    return conditions.is_platform(tracked.event)


def _admitted(
    draft: Draft,
    tracked: TrackedEvent,
    why: Verdict,
    actor: str = CONTROL_PLANE,
    *,
    awaits_yes: bool = False,
) -> TrackedEvent:
    draft.group_row = replace(draft.group_row, admissions=draft.group_row.admissions + 1)
    admission = Admission(
        number=draft.group_row.admissions,
        terms=tracked.event.terms,
        at=draft.now,
        as_sick=why.reason is Reason.SICK,
        awaits_yes=awaits_yes,
    )
    holders = tuple(sorted(draft.reporter_ids(tracked).union(tracked.holders)))
    draft.record_for_each_vm(tracked, Step.ADMITTED, why, actor)
    admitted = replace(tracked, admission=admission, holders=holders, retry_at=None, no=None)
    return draft.explain(admitted, why)


def _released(
    draft: Draft,
    tracked: TrackedEvent,
    why: Verdict,
    actor: str = CONTROL_PLANE,
    *,
    forced: bool = False,
) -> TrackedEvent:
    draft.record_for_each_vm(tracked, Step.APPROVED, why, actor)
    approval = DatedApproval(terms=tracked.event.terms, at=draft.now, forced=forced)
    return draft.update(replace(tracked, approval=approval))
