"""Drains that fail, hang, or start at the last moment with no slot."""

from collections.abc import Iterator
from itertools import accumulate

from forewarn_contract.alerts import AlertKind, AlertSeverity
from forewarn_contract.attention import has_drain_failed
from forewarn_contract.reasons import Cause, Reason
from forewarn_control.core.alerts.breaches import breach_by
from forewarn_control.core.alerts.members import incident_clears_at, is_told
from forewarn_control.core.alerts.trouble import Trouble, Why
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import lead_needed_s
from forewarn_control.core.state.rows import Member
from forewarn_protocol.clock import format_duration
from forewarn_protocol.events import Event
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain, EventReport, Phase


def drain_troubles(draft: Draft, budget: Budget) -> Iterator[Trouble]:
    for member in draft.present_members():
        for report in member.picture.events:
            trouble = _failed(draft, member, report) or _slow(draft, member, report)
            if trouble and is_told(draft, member, trouble):
                yield trouble
    yield from _forced(draft, budget)


def is_due_soon(draft: Draft, event: Event) -> bool:
    """Whether trouble with the event cannot wait for the morning. Own work is never due."""
    soon = draft.now + draft.rules.timings.distant_event_s
    return not event.is_maintenance and event.last_moment(0) <= soon


def _failed(draft: Draft, member: Member, report: EventReport) -> Trouble | None:
    # A first failure may pass by itself, while there is time for a whole retry.
    margin_s = member.picture.agent.drain_lead_s + draft.rules.timings.settling_s
    is_late = report.event.started or draft.now >= report.event.last_moment(margin_s)
    if has_drain_failed(report.drain, report.failures) and (report.failures > 1 or is_late):
        cause = f"The agent on {member.name} has tried the drain {report.failures} times."
        if report.failures <= 1:
            cause = (
                f"The agent on {member.name} tried the drain once, and may have no time to retry."
            )
        why = Why(cause, output=member.failed_drain)
        return Trouble(AlertKind.DRAIN_FAILED, [member.name], why, report.event)
    return None


def _slow(draft: Draft, member: Member, report: EventReport) -> Trouble | None:
    """Own work has no deadline, so its drain is left to fail at the hook's time limit."""
    event, agent = report.event, member.picture.agent
    is_running = member.picture.phase == Phase.DRAINING and report.drain != Drain.NONE
    if not is_running or report.drain == Drain.DONE or event.is_maintenance:
        return None
    # `drain_failed` is open all through the retries of such a drain.
    if (tracked := draft.events.get(event.key)) and tracked.given_back_for == Reason.DRAINS_FAILED:
        return None
    settling_s = draft.rules.timings.settling_s
    usual_s = lead_needed_s(draft, draft.recent_drain_s)
    allowed_s = max(agent.drain_lead_s, usual_s)
    # A drain that starts near its last moment would reach the deadline before it had run for
    # `drain_lead_s`, so the alert comes sooner.
    if event.last_moment(settling_s) <= draft.now:
        wait_s = agent.traffic.wait_s if agent.traffic else 0
        allowed_s = min(allowed_s, max(wait_s + settling_s, usual_s))
    if draft.now - member.phase_since <= allowed_s:
        return None
    why = Why(f"{member.name} began to drain more than {format_duration(allowed_s)} ago.")
    return Trouble(AlertKind.DRAIN_SLOW, [member.name], why, event, is_due_soon(draft, event))


def _forced(draft: Draft, budget: Budget) -> Iterator[Trouble]:
    kind = AlertKind.DRAIN_FORCED
    known = draft.before.alerts.get(kind)
    going = [
        (member, report.event)
        for member in draft.present_members()
        for report in member.picture.events
        if report.forced and (known or not member.silent)
    ]
    lately = [
        (member, clears_at)
        for member in draft.members.values()
        if member.incidents and (clears_at := incident_clears_at(draft, member, kind))
    ]
    if not (going or lately):
        return
    # A late call is no proof that its VM is out.
    out = (vm_id for vm_id, cause in budget.unavailable.items() if cause != Cause.LATE)
    breach = breach_by(draft, budget, out) if going else None
    if known and known.severity == AlertSeverity.ERROR:
        # As its VMs come back, the alert goes on telling of the worst moment.
        breach = (breach if len(going) >= known.count else None) or known.facts.cause
    breach = breach or breach_by(draft, budget, _most_drained_at_once(draft))
    why = Why(breach or "The group stayed within its limits.")
    for member, forced in going:
        yield Trouble(kind, [member.name], why, forced, is_error=bool(breach))
    for member, clears_at in lately:
        is_over = member.vm_id not in budget.unavailable
        event, ends = member.incident_event, clears_at if is_over else None
        yield Trouble(kind, [member.name], why, event, bool(breach), ends)


def _most_drained_at_once(draft: Draft) -> list[str]:
    """Read from the VMs' journals, the only record of drains while the control plane was down."""
    since = draft.now - draft.rules.timings.incident_s
    spans = {
        member.vm_id: span
        for member in draft.members.values()
        if member.incidents.get(AlertKind.DRAIN_FORCED, 0) > since and (span := _last_drain(member))
    }
    edges = sorted(edge for start, end in spans.values() for edge in ((start, 1), (end, -1)))
    counts = accumulate(change for _, change in edges)
    _, worst_at = max(zip(counts, (time for time, _ in edges), strict=True), default=(0, 0))
    return [vm_id for vm_id, (start, end) in spans.items() if start <= worst_at < end]


def _last_drain(member: Member) -> tuple[float, float] | None:
    ended_at = member.last_heard
    for step in reversed(member.past_steps):
        if step.step == Step.DRAIN_STARTED:
            return step.time, ended_at
        if step.step == Step.RECOVERED:
            ended_at = step.time
    return None
