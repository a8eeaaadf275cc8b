"""The trouble that an event can be in while it waits for its slots or its go-ahead."""

from collections.abc import Iterator

from forewarn_contract.alerts import AlertKind
from forewarn_contract.reasons import Reason
from forewarn_contract.stages import Stage
from forewarn_control.core.guard.exceptions import head_start_at
from forewarn_control.core.queue.entries import Entry
from forewarn_control.core.queue.estimates import Estimates
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.durations import is_turn_known
from forewarn_control.core.state.rows import TrackedEvent
from forewarn_control.core.state.stages import stage_of
from forewarn_protocol.sync import Drain


def queue_troubles(
    outlook: Outlook, estimates: Estimates, tracked: TrackedEvent
) -> Iterator[AlertKind]:
    draft, entry = outlook.draft, outlook.entries.get(tracked.key)
    if entry is None or (stage := stage_of(draft, tracked)) in (Stage.RIDDEN_OUT, Stage.APPROVED):
        return
    # One agent that only observes must not hide that the event's other VMs will drain with no slot.
    agents = (each.member.picture.agent for each in draft.reporters_of(tracked).values())
    if stage is not Stage.ADMITTED and not all(each.observe for each in agents):
        yield from _of_waiting(outlook, estimates, entry)
    elif _sits_past_a_limit(outlook, entry):
        yield AlertKind.QUEUE_TOO_LONG
    # The alert stays open through each retry, or a person would be paged again every hour.
    has_drained = all(e.report.drain == Drain.DONE for e in draft.reporters_of(tracked).values())
    if tracked.given_back_for == Reason.DRAINS_FAILED and not has_drained:
        yield AlertKind.DRAIN_FAILED


def _sits_past_a_limit(outlook: Outlook, entry: Entry) -> bool:
    """Whether a peer failed during the drain, too near the deadline to give the slots back."""
    draft, admission = outlook.draft, outlook.draft.events[entry.key].admission
    is_near = entry.deadline - draft.now <= draft.rules.timings.give_back_margin_s
    is_blocked = admission is not None and admission.blocked_since is not None
    return is_blocked and is_near and entry.key in outlook.hopeless


def _of_waiting(outlook: Outlook, estimates: Estimates, entry: Entry) -> Iterator[AlertKind]:
    draft, timings, misfit = outlook.draft, outlook.draft.rules.timings, entry.misfit
    tracked, obstacles = draft.events[entry.key], (*entry.facts, *entry.gates, *entry.preferences)
    unmet = {each.verdict.reason for each in obstacles}
    is_left_alone = not unmet.isdisjoint({Reason.NOTHING_TO_DRAIN, Reason.APPROVAL_NEVER})
    if misfit and misfit.reason is Reason.NEVER_FITS and not (is_left_alone and entry.optional):
        yield AlertKind.NEVER_FITS
    # An agent's restart hides its report for a moment, and must not page again.
    waits = [each.verdict for each in obstacles if each.verdict.reason is not Reason.NOT_REPORTED]
    if (first := next(iter(waits), misfit)) and first.reason is Reason.NEEDS_CONSENT:
        yield AlertKind.NEEDS_PERSON
    if misfit:
        return
    # A distant forecast may yet change, so it alerts only if a strict hold, a strict blackout or
    # `approval` makes it certain.
    is_sure = entry.key in outlook.hopeless or is_turn_known(draft, tracked.event)
    is_kept_back = any(each.until >= entry.last_chance for each in obstacles)
    ahead_s = timings.distant_event_s if is_sure or is_kept_back else timings.doubtful_warning_s
    is_gated = any(each.until >= entry.last_chance for each in entry.gates)
    breaks_at = estimates.breaks.get(entry.key)
    if breaks_at and (is_gated or breaks_at - draft.now <= ahead_s):
        yield AlertKind.QUEUE_TOO_LONG
    if head_start_at(draft, tracked) - draft.now <= ahead_s and estimates.is_lead_too_short(entry):
        yield AlertKind.LEAD_TOO_SHORT
