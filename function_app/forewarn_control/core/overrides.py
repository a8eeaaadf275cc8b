"""What an operator can do to a group. Each is safe to repeat, since a commit may be retried."""

from collections.abc import Collection
from dataclasses import replace

from forewarn_contract.reasons import Reason, Standing, Verdict
from forewarn_contract.refusals import Clash
from forewarn_contract.rolls import AT_WORK
from forewarn_contract.wording import listed, with_reason
from forewarn_control.core.guard import guard
from forewarn_control.core.members.membership import Silence, leave
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Member, RelayOrder, TrackedEvent
from forewarn_control.core.state.stages import needs_no_slot
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain


def _why_not_approvable(draft: Draft, tracked: TrackedEvent, *, force: bool) -> str | None:
    if force and tracked.event.is_maintenance:
        return (
            "--force does not apply to your own work. To end the work, run `forewarn undrain`, "
            "`forewarn roll cancel` or `forewarn-agent maintenance end`, according to how it began."
        )
    verdict = needs_no_slot(draft, tracked)
    if verdict is None or (force and _is_pending_ride_out(draft, tracked)):
        return None
    return f"There is nothing to approve. {verdict.message}"


def _is_pending_ride_out(draft: Draft, tracked: TrackedEvent) -> bool:
    verdict = needs_no_slot(draft, tracked)
    return verdict is not None and verdict.reason is Reason.RIDDEN_OUT and not tracked.event.started


def _refuse_if_none_would_send(vms: Collection[Member]) -> None:
    if all(each.picture.agent.observe for each in vms):
        message = (
            f"The agent only observes on {listed(each.name for each in vms)}, so it would not tell "
            "Azure. Set `observe = false` there and restart it, then approve."
        )
        raise Clash(Reason.OBSERVING, message)


def approve(draft: Draft, event_key: str, actor: str, *, force: bool, reason: str = "") -> None:
    tracked = draft.events.get(event_key)
    if tracked is None:
        raise Clash("not_approvable", "There is nothing to approve. The event is over.")
    if objection := _why_not_approvable(draft, tracked, force=force):
        raise Clash("not_approvable", objection)
    if force:
        _refuse_if_none_would_send([each.member for each in draft.reporters_of(tracked).values()])
        _force(draft, tracked, actor, reason)
    elif not tracked.consent_by or tracked.retry_at is not None:
        message = with_reason(f"{actor} agreed to bring the event forward", reason)
        verdict = Verdict(Reason.BY_OPERATOR, message)
        draft.record_for_each_vm(tracked, Step.CONSENTED, verdict, actor)
        draft.update(replace(tracked, consent_by=actor, retry_at=None))


def _is_forced(tracked: TrackedEvent) -> bool:
    return tracked.approval is not None and tracked.approval.forced and tracked.is_approved


def _force(draft: Draft, tracked: TrackedEvent, actor: str, reason: str) -> None:
    if _is_forced(tracked):
        return
    message = with_reason(f"{actor} forced the approval, without waiting for a drain", reason)
    guard.force(draft, tracked, Verdict(Reason.FORCED_BY_OPERATOR, message), actor)


def neighbours_of(draft: Draft, vm: Member) -> list[Member]:
    """The set's other VMs, which may see this VM's events in their feeds and can approve them."""
    return [
        other
        for other in draft.present_members()
        if other.scope == vm.scope and other.vm_id != vm.vm_id and not other.picture.agent.observe
    ]


def _is_covered_by_naming(draft: Draft, tracked: TrackedEvent, vm: Member) -> bool:
    """Whether `approve --vm` covers the event. It must not take another VM down undrained."""
    if _is_forced(tracked):
        return True
    reporters = draft.reporters_of(tracked)
    drained = {name for name, each in reporters.items() if each.report.drain == Drain.DONE}
    return set(tracked.event.terms.vms) <= {vm.name.lower(), *drained}


def approve_for_vm(draft: Draft, vm_id: str, actor: str, asked_at: float, reason: str = "") -> None:
    """Force the known events of the VM, and have another VM of its set send the approval."""
    vm = draft.members[vm_id]
    # Another VM approves only for a hung VM: the order ends when the hung VM next calls.
    if not (neighbours_of(draft, vm) and Silence(draft).of(vm)):
        _refuse_if_none_would_send([vm])
    known = [
        tracked
        for tracked in draft.events.values()
        if vm in draft.named_by(tracked).values()
        and not _why_not_approvable(draft, tracked, force=True)
        and _is_covered_by_naming(draft, tracked, vm)
    ]
    for tracked in known:
        _force(draft, tracked, actor, reason)
    if not neighbours_of(draft, vm):
        if known:
            return
        message = (
            f"No other agent shares a feed with {vm.name}, so only its own agent can approve its "
            "events."
        )
        raise Clash("no_neighbour", message)
    if vm_id in draft.relays and draft.relays[vm_id].at >= asked_at:
        return
    draft.relays[vm_id] = RelayOrder(
        vm_id=vm_id,
        vm_name=vm.name,
        scope=vm.scope,
        events={tracked.key: tracked.event.terms for tracked in known},
        at=draft.now,
        until=draft.now
        + draft.rules.timings.relay_s
        + max(each.policy.heartbeat_s for each in neighbours_of(draft, vm)),
    )
    deed = (
        f"{actor} asked another VM of the same set to approve for {vm.name}, without waiting for a "
        "drain"
    )
    draft.record(
        (RelayOrder, vm_id),
        Step.CONSENTED,
        Reason.FORCED_BY_OPERATOR,
        with_reason(deed, reason),
        vm=vm.name,
        vm_id=vm_id,
        actor=actor,
    )


def expire_relays(draft: Draft) -> None:
    """An order must not outlive the hang, or it would approve the VM's next event undrained."""
    for vm_id, order in list(draft.relays.items()):
        vm = draft.members.get(vm_id)
        is_back = vm is not None and vm.last_heard > order.at
        is_gone = vm is None or vm.standing is Standing.LEFT
        if is_back or is_gone or draft.now >= order.until:
            del draft.relays[vm_id]


def forget(draft: Draft, vm_id: str, actor: str, *, force: bool, reason: str = "") -> None:
    member = draft.members[vm_id]
    if member.standing is not Standing.LEFT:
        if not Silence(draft).of(member):
            _refuse_to_forget_living(draft, member, force=force)
        message = with_reason(f"{actor} dropped {member.name} from the group", reason)
        leave(draft, member, Verdict(Reason.BY_OPERATOR, message), actor)


def _refuse_to_forget_living(draft: Draft, member: Member, *, force: bool) -> None:
    ticket = draft.active_ticket_of(member.vm_id)
    if ticket and ticket.state in AT_WORK:
        message = (
            f"{member.name} is drained for work, and forgetting it would put it back into "
            "service. Let its turn in the roll end, or `forewarn undrain` it, first."
        )
        raise Clash("vm_is_alive", message)
    if not force:
        message = (
            f"{member.name} is not silent, so this would only hide it from the budget. "
            "Mend it, run `forewarn-agent retire` on it, or add --force."
        )
        raise Clash("vm_is_alive", message)
