"""Asking the service: which VMs run `can_spare`, which VMs it counts as gone, and its replies."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.wording import listed
from forewarn_control.core.guard.budget import Budget
from forewarn_control.core.members.journal import has_sent_approval
from forewarn_control.core.state.draft import Draft, Reporter
from forewarn_control.core.state.rows import RECOVERING, Member, No, TrackedEvent
from forewarn_control.core.state.stages import needs_no_slot, standing_admission
from forewarn_protocol.peers import MAX_YES_AGE_S, Asked, Peer, Question
from forewarn_protocol.sync import Phase


def asked_vms(draft: Draft, tracked: TrackedEvent, when: str) -> list[Reporter]:
    """The event's VMs that must say yes to `can_spare` at this point.

    The question before the drain is skipped for a VM that has stopped serving, or whose last moment
    has come.
    """
    if not draft.asks_service:
        return []
    ticket, event = draft.ticket_of(tracked), tracked.event
    # A `--force` covers the event only as it was then.
    was_forced = tracked.is_approved and tracked.approval is not None and tracked.approval.forced
    if was_forced or (ticket and ticket.despite_no):
        return []
    return [
        each
        for each in draft.reporters_of(tracked).values()
        if each.member.picture.agent.is_asked
        and not (event.is_maintenance and each.report.despite_no)
        and (when == Asked.BEFORE_RELEASE or _is_yet_to_drain(draft, tracked, each.member))
    ]


def _is_yet_to_drain(draft: Draft, tracked: TrackedEvent, member: Member) -> bool:
    return member.picture.phase == Phase.SERVING and not draft.is_forced(tracked)


def going_with(budget: Budget, tracked: TrackedEvent) -> set[Peer]:
    """The VMs that `can_spare` must count as gone.

    These are the event's own VMs, and every other VM that may go down before the cluster shows it.
    """
    named = budget.draft.vm_ids(tracked)
    candidates = (*budget.unavailable, *budget.joiners_going)
    others = (vm_id for vm_id in candidates if _is_going(budget, vm_id, tracked))
    return {budget.vms[vm_id].as_peer() for vm_id in named.union(others)}


def _is_going(budget: Budget, vm_id: str, tracked: TrackedEvent) -> bool:
    draft, member = budget.draft, budget.vms[vm_id]
    as_joiner = budget.joiners_going.get(vm_id, ())
    is_struck = vm_id in budget.struck or bool(as_joiner)
    for other in (*budget.out_for.get(vm_id, ()), *as_joiner):
        report = member.report_of(other.key)
        is_over = report.booted if report else not is_struck
        # If two events each counted the other's VMs as gone, neither would get a yes. So an event
        # does not count the VMs of an event that is waiting behind it.
        if draft.is_forced(other):
            waits_its_turn = draft.is_forced(tracked) or _was_released_late(draft, tracked)
        elif other.is_approved and tracked.is_approved and other.no:
            # The other event has its go-ahead, but a no has kept its agent from approving it.
            waits_its_turn = _is_later(other, tracked)
        else:
            waits_its_turn = not (other.approval or is_struck) and _is_later(other, tracked)
        if not (is_over or waits_its_turn):
            return True
    return member.picture.shutting_down


def _was_released_late(draft: Draft, tracked: TrackedEvent) -> bool:
    return tracked.approval is not None and tracked.approval.at >= draft.last_moment(tracked)


def _is_later(other: TrackedEvent, tracked: TrackedEvent) -> bool:
    theirs, ours = other.admission, tracked.admission
    return theirs is not None and ours is not None and theirs.number > ours.number


def missing_yeses(budget: Budget, tracked: TrackedEvent, when: str) -> Iterator[Verdict]:
    """Why the event lacks a yes. A yes lapses with age, or when another VM is about to go down."""
    draft, question = budget.draft, tracked.question
    if not (asked := asked_vms(draft, tracked, when)):
        return
    if tracked.no:
        yield tracked.no.verdict
        return
    stands = question is not None and _covers(question, when, going_with(budget, tracked))
    if silent := [
        each.member.name for each in asked if not (stands and _says_yes(draft, tracked, each))
    ]:
        yield asking(silent)


def asking(names: Iterable[str]) -> Verdict:
    return Verdict(Reason.ASKING, f"Asking whether the service can spare {listed(names)}.")


def _covers(question: Question, when: str, going: set[Peer]) -> bool:
    return question.when == when and going.issubset(question.going)


def _says_yes(draft: Draft, tracked: TrackedEvent, reporter: Reporter) -> bool:
    reply, question = reporter.report.reply, tracked.question
    if not (reply and question and reply.number == question.number and reply.yes):
        return False
    return draft.now - min(reply.at, reporter.member.known_alive_at) <= MAX_YES_AGE_S


def standing_no(draft: Draft, tracked: TrackedEvent) -> No | None:
    """A no stands until every VM says yes, though the question may change meanwhile."""
    question, known = tracked.question, tracked.no
    if question is None or _is_with_azure(draft, tracked):
        return None
    # A VM that has stopped serving is not asked before a drain, but may still withdraw its no.
    asked = asked_vms(draft, tracked, Asked.BEFORE_RELEASE if known else question.when)
    if known and any(_is_coming_back(draft, tracked, each) for each in asked):
        return known
    for each in asked:
        reply = each.report.reply
        if reply and reply.number == question.number and not reply.yes:
            no = No(vm=each.member.name, when=question.when, why=reply.why, since=draft.now)
            return replace(no, since=known.since, alone_since=known.alone_since) if known else no
    has_cleared = all(_says_yes(draft, tracked, each) for each in asked)
    return None if has_cleared or tracked.is_approved else known


def _is_with_azure(draft: Draft, tracked: TrackedEvent) -> bool:
    """Whether an agent has sent the approval. Until then, a new no still keeps the event back."""
    vms = (each.member for each in draft.reporters_of(tracked).values())
    return tracked.is_approved and any(has_sent_approval(vm, tracked.key) for vm in vms)


def _is_coming_back(draft: Draft, tracked: TrackedEvent, reporter: Reporter) -> bool:
    """Whether the VM is recovering after its event gave the slots back.

    The VM's reply means little until its service runs again.
    """
    member, report = reporter.member, reporter.report
    is_recent = draft.now - member.phase_since < draft.rules.timings.stays_out_s
    is_recovering = member.picture.phase in RECOVERING and is_recent
    is_from_before = report.reply is not None and report.reply.at < member.phase_since
    is_out = is_recovering or report.admission is not None
    return not tracked.admission and (is_out or is_from_before)


def ask(budget: Budget, tracked: TrackedEvent) -> TrackedEvent:
    """Bring the event's question up to date. A new number makes every earlier yes lapse."""
    draft, old = budget.draft, tracked.question
    when = _when_to_ask(draft, tracked)
    if when is None or not asked_vms(draft, tracked, Asked.BEFORE_RELEASE):
        return replace(tracked, question=None, no=None) if old or tracked.no else tracked
    if old and tracked.is_approved and not (tracked.no or _has_lapsed(budget, tracked, old)):
        return tracked
    going = going_with(budget, tracked)
    question = Question(
        number=old.number if old and _covers(old, when, going) else draft.version,
        when=when,
        going=tuple(sorted(going, key=lambda peer: (peer.name, peer.addresses))),
        group_size=draft.size,
        driver_counts=dict(draft.driver_counts),
    )
    no = tracked.no
    if no:
        is_alone = not any(
            draft.events[key].holders for key in budget.under_way if key != tracked.key
        )
        no = replace(no, alone_since=(no.alone_since or draft.now) if is_alone else None)
    return replace(tracked, question=question, no=no)


def _has_lapsed(budget: Budget, tracked: TrackedEvent, question: Question) -> bool:
    """Whether a VM has begun to go down with no go-ahead since the question was asked.

    The event's go-ahead may not have been used yet, so the service is then asked again. A VM that
    got a later go-ahead does not matter, because its own `can_spare` counted this event's VMs as
    gone.
    """
    unreleased = (
        budget.vms[vm_id].as_peer()
        for vm_id in budget.going_unasked
        if _is_going(budget, vm_id, tracked)
    )
    return not set(unreleased).issubset(question.going)


def _when_to_ask(draft: Draft, tracked: TrackedEvent) -> str | None:
    if needs_no_slot(draft, tracked):
        return None
    admission = standing_admission(draft, tracked)
    if admission and not admission.awaits_yes:
        return Asked.BEFORE_RELEASE if draft.has_use_for_release(tracked) else None
    is_refused = tracked.no is not None and not draft.is_forced(tracked)
    return Asked.BEFORE_DRAIN if admission or is_refused else None
