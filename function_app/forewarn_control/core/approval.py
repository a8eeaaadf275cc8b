"""Approving admitted events, or taking their slots back."""

from dataclasses import replace
from typing import Final

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.stages import Stage
from forewarn_contract.wording import listed
from forewarn_control.core.admission import explain, wait, withdraw
from forewarn_control.core.blockers import blockers
from forewarn_control.core.budget import Budget
from forewarn_control.core.draft import Draft
from forewarn_control.core.stages import stage_of
from forewarn_control.core.state import Admission, DatedApproval, TrackedEvent
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain

FAILURES_BEFORE_GIVING_BACK: Final = 3
MAX_RETRY_DOUBLINGS: Final = 10
APPROVED: Final = Verdict(Reason.APPROVED, "Approved; waiting for Azure to start it.")


def undrained(draft: Draft, tracked: TrackedEvent, admission: Admission) -> list[str]:
    """The names in the event that have not reported drained under this admission."""
    drained = {
        name
        for name, each in draft.reporters_of(tracked).items()
        if each.report.drain == Drain.DONE
        and each.report.admission == admission.number
        and each.report.event.terms == admission.terms
    }
    return [name for name in tracked.event.resources if name.lower() not in drained]


def approve_events(draft: Draft, budget: Budget) -> None:
    for tracked in list(draft.events.values()):
        admission = tracked.admission
        if admission and stage_of(draft, tracked) in (Stage.ADMITTED, Stage.APPROVED):
            _review(draft, budget, tracked, admission)


def _review(draft: Draft, budget: Budget, tracked: TrackedEvent, admission: Admission) -> None:
    pending = undrained(draft, tracked, admission)
    drained_at = None if pending else (admission.drained_at or draft.now)
    admission = replace(admission, drained_at=drained_at)
    tracked = replace(tracked, admission=admission)
    blocker = next(blockers(draft, budget, tracked), None)
    if tracked.is_approved:
        explain(draft, tracked, APPROVED)
    elif tracked.event.is_maintenance and not pending:
        message = "Drained, and keeps its slot until `forewarn-agent maintenance end`."
        explain(draft, tracked, Verdict(Reason.IN_MAINTENANCE, message))
    elif not blocker and not pending:
        verdict = Verdict(Reason.ALL_DRAINED, "Every VM that it names has drained.")
        draft.record_for_each_vm(tracked, Step.APPROVED, verdict)
        approval = DatedApproval(terms=admission.terms, at=draft.now)
        explain(draft, replace(tracked, approval=approval), APPROVED)
    else:
        _keep_waiting(draft, tracked, admission, pending, blocker)


def _keep_waiting(
    draft: Draft,
    tracked: TrackedEvent,
    admission: Admission,
    pending: list[str],
    blocker: Verdict | None,
) -> None:
    # Only a VM that sits drained for nothing starts the clock; a drain under way is left to end.
    blocker = blocker if len(pending) < len(tracked.event.resources) else None
    blocked_since = (admission.blocked_since or draft.now) if blocker else None
    admission = replace(admission, blocked_since=blocked_since)
    tracked = replace(tracked, admission=admission)
    if cause := _cause_to_give_back(draft, tracked, admission, blocker):
        _give_back(draft, tracked, cause)
    elif blocker:
        wait(draft, tracked, blocker)
    else:
        explain(
            draft, tracked, Verdict(Reason.DRAINING, f"Waiting for {listed(pending)} to drain.")
        )


def _cause_to_give_back(
    draft: Draft, tracked: TrackedEvent, admission: Admission, blocker: Verdict | None
) -> Verdict | None:
    timings = draft.rules.timings
    if tracked.approval or tracked.event.last_moment(timings.give_back_margin_s) <= draft.now:
        return None
    if failing := [
        each.member.name
        for each in draft.reporters_of(tracked).values()
        if each.report.admission == admission.number
        and each.report.failures >= FAILURES_BEFORE_GIVING_BACK
        and each.report.drain != Drain.DONE
    ]:
        message = f"The drain failed {FAILURES_BEFORE_GIVING_BACK} times on {listed(failing)}."
        return Verdict(Reason.DRAINS_FAILED, message)
    blocked_s = draft.now - (admission.blocked_since or draft.now)
    return blocker if blocked_s >= timings.blocked_drain_s else None


def _give_back(draft: Draft, tracked: TrackedEvent, cause: Verdict) -> None:
    verdict = Verdict(cause.reason, f"It gives its slots back. {cause.message}")
    delay_s = draft.rules.timings.first_retry_s * 2 ** min(tracked.give_backs, MAX_RETRY_DOUBLINGS)
    tracked = replace(
        withdraw(draft, tracked, verdict),
        give_backs=tracked.give_backs + 1,
        given_back_for=cause.reason,
        retry_at=draft.now + delay_s,
    )
    explain(draft, tracked, Verdict(Reason.BACKING_OFF, verdict.message))
