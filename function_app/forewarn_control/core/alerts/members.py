"""The trouble that one VM can be in."""

from collections.abc import Iterator
from typing import Final

from forewarn_contract.alerts import AlertKind, Situation
from forewarn_contract.reasons import Standing
from forewarn_contract.stages import Stage
from forewarn_control.core.alerts.trouble import Trouble, Why
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.queue.absences import stays_out
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import RECOVERING, Member
from forewarn_control.core.state.stages import stage_of
from forewarn_protocol.clock import format_duration, iso_time
from forewarn_protocol.events import EventSource
from forewarn_protocol.sync import Phase

# These are reported once, by a journal or a pass, and may be over before any picture shows them.
_INCIDENTS: Final = {
    AlertKind.DRAIN_FAILED: "The agent tried more than once.",
    AlertKind.HIT_UNDRAINED: "The drain was too slow, kept failing, or never began.",
    AlertKind.MEMBER_DROPPED: "Azure could not say whether the VM still exists.",
    AlertKind.UNKNOWN_EVENT: "The feed held an entry that the agent could not read.",
}


def member_troubles(draft: Draft, budget: Budget) -> Iterator[Trouble]:
    for member in draft.members.values():
        for kind, cause in _INCIDENTS.items() if member.incidents else ():
            if clears_at := incident_clears_at(draft, member, kind):
                yield _incident(member, kind, cause, clears_at)
        if member.standing is Standing.LEFT:
            continue
        if member.silent and _is_missed(draft, budget, member):
            yield Trouble(AlertKind.MEMBER_SILENT, [member.name], _why_silent(member))
        yield from (t for t in _of_picture(draft, budget, member) if is_told(draft, member, t))


def _incident(member: Member, kind: AlertKind, cause: str, clears_at: float) -> Trouble:
    event = None if kind is AlertKind.MEMBER_DROPPED else member.incident_event
    if kind is not AlertKind.DRAIN_FAILED:
        return Trouble(kind, [member.name], Why(cause), event, clears_at=clears_at)
    report = member.report_of(event.key) if event and member.standing is not Standing.LEFT else None
    why = Why(cause, output=member.failed_drain)
    # While the event is still to come, so is the next try.
    is_over = report is None or report.event.started
    return Trouble(kind, [member.name], why, event, clears_at=clears_at if is_over else None)


def incident_clears_at(draft: Draft, member: Member, kind: AlertKind) -> float | None:
    clears_at = member.incidents.get(kind, 0) + draft.rules.timings.incident_s
    return clears_at if draft.now < clears_at else None


def is_told(draft: Draft, member: Member, trouble: Trouble) -> bool:
    """A silent VM's last report opens no new alert, but keeps an open alert from resolving."""
    return not member.silent or trouble.kind in draft.before.alerts


def why_out(draft: Draft, member: Member) -> Why:
    """What keeps the VM out, by what a person would have to undo first."""
    name, picture = member.name, member.picture
    if ticket := draft.active_ticket_of(member.vm_id):
        if ticket.source == EventSource.DRAIN:
            return Why(f"Someone drained {name} by hand.", Situation.DRAINED, vm=name)
        if ticket.kept_out:
            cause = f"{name} failed in a roll, and stays drained."
            return Why(cause, Situation.KEPT_OUT, ticket.note, name)
        return Why(f"A roll is working on {name}.", Situation.IN_ROLL, vm=name)
    if member.silent:
        return _why_silent(member)
    if picture.phase == Phase.STRANDED:
        cause = f"{name} is still drained, because it did not reboot and has no `recover` hook."
        return Why(cause, Situation.STRANDED, vm=name)
    if member.is_unfit:
        check = "`recover`, `health` or `ready`"
        if picture.phase not in RECOVERING:
            check = "`ready`" if picture.healthy else "`health`"
        return Why(
            f"The {check} hook fails on {name}.", Situation.UNWELL, member.failing_check, name
        )
    if _has_not_heard_of_undrain(draft, member):
        return Why(f"{name} may return to service, but its agent has not heard that yet.", vm=name)
    if any(each.event.is_maintenance for each in picture.events):
        cause = (
            f"`forewarn-agent maintenance begin` was run on {name}, but `maintenance end` was not."
        )
        return Why(cause, Situation.IN_MAINTENANCE, vm=name)
    state = "shutting down" if picture.shutting_down else picture.phase
    return Why(f"{name} is {state}, and has not come back to service.", vm=name)


def _has_not_heard_of_undrain(draft: Draft, member: Member) -> bool:
    is_drained_to_order = any(each.event.is_ordered for each in member.picture.events)
    return is_drained_to_order and not draft.active_ticket_of(member.vm_id)


def _why_silent(member: Member) -> Why:
    last_words = ", as it shut down" if member.picture.shutting_down else ""
    cause = f"{member.name} last called at {iso_time(int(member.last_heard))}{last_words}."
    return Why(cause, Situation.SILENT, vm=member.name)


def _is_missed(draft: Draft, budget: Budget, member: Member) -> bool:
    """A reboot may take a while, so a VM that said it was going gets longer."""
    going = (each.approval or each.started_at for each in budget.out_for.get(member.vm_id, ()))
    is_rebooting = member.picture.shutting_down or any(going)
    is_expected = is_rebooting and draft.now - member.last_heard < draft.rules.timings.stays_out_s
    return member.vm_id in budget.unavailable and not is_expected


def _of_picture(draft: Draft, budget: Budget, member: Member) -> Iterator[Trouble]:
    picture, names, timings = member.picture, [member.name], draft.rules.timings
    if (not member.silent or member.out_since) and (kind := _staying_out(draft, budget, member)):
        yield Trouble(kind, names, why_out(draft, member))
    since = member.feed_failing_since
    if since and draft.now - since >= timings.feed_failing_s:
        cause = f"Every poll on {member.name} has failed since {iso_time(int(since))}."
        yield Trouble(AlertKind.FEED_FAILING, names, Why(cause))
    if skew_s := picture.clock_skew_s:
        way = "ahead of" if skew_s > 0 else "behind"
        cause = f"{member.name} is {format_duration(abs(skew_s))} {way} the true time."
        yield Trouble(AlertKind.CLOCK_WRONG, names, Why(cause))


def _staying_out(draft: Draft, budget: Budget, member: Member) -> AlertKind | None:
    vm_id, stays_out_s = member.vm_id, draft.rules.timings.stays_out_s
    if member.picture.phase in RECOVERING and draft.now - member.phase_since >= stays_out_s:
        return AlertKind.RECOVERY_STUCK
    # `undrain` does not resolve the alert by itself, since the VM may never hear of it.
    known = draft.before.alerts.get(AlertKind.STAYS_OUT)
    if known and member.name in known.vms and _has_not_heard_of_undrain(draft, member):
        return AlertKind.STAYS_OUT
    if vm_id not in budget.unavailable or not stays_out(budget, vm_id):
        return None
    # A VM that a person keeps out, and an approved event that overruns, have alerts of their own.
    ticket, events = draft.active_ticket_of(vm_id), budget.out_for.get(vm_id, ())
    is_approved = any(stage_of(draft, each) is Stage.APPROVED for each in events)
    return None if is_approved or (ticket and ticket.is_parked) else AlertKind.STAYS_OUT
