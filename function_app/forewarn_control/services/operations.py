"""An operator's `approve` and `forget`: find what they name, and amend its group in a pass."""

from collections.abc import Iterator
from functools import partial
from typing import Final

from forewarn_contract.answers import Done
from forewarn_contract.reasons import Standing
from forewarn_contract.refusals import BadInput, Clash, NotFound
from forewarn_contract.wording import listed
from forewarn_control.core import overrides
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import GroupState, Member
from forewarn_control.identity.teams import Team
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.queries.lookup import one_event_id
from forewarn_control.services.teams import (
    against_forcing_event,
    against_forcing_vm,
    against_forgetting,
    amend_as,
)
from forewarn_control.storage.rows.groups import find_events, load_group, load_groups
from forewarn_protocol.events import Terms

# An approval cannot be taken back, so a slip of the finger must not match an event.
MIN_TYPED_ID_CHARS: Final = 4


def approve_event(
    plane: ControlPlane,
    event: str,
    actor: str,
    *,
    force: bool,
    reason: str = "",
    terms: Terms | None = None,
    team: Team | None = None,
) -> Done:
    """`terms` are the event's type and VMs as the operator saw them, or else as now stored."""
    found = list(find_events(plane.store, event))
    key = one_event_id(event, (tracked.key for _, tracked in found))
    if key is None:
        message = f"No open event has the id {event}. `forewarn status` lists them."
        raise NotFound("no_such_event", message)
    if len(event) < min(len(key), MIN_TYPED_ID_CHARS):
        message = f"Type at least {MIN_TYPED_ID_CHARS} characters of the event's id."
        raise BadInput("ambiguous_event", message)
    approve = partial(_approve_as_shown, key=key, actor=actor, force=force, reason=reason)
    shown = {group: terms or each.event.terms for group, each in found if each.key == key}
    if team:
        for group in shown:
            team.require(group)

    def objection(draft: Draft) -> str:
        # Consent passes no hold, blackout or drain: the event still waits for each.
        return against_forcing_event(draft, key) if force else ""

    states = [
        amend_as(team, plane, group, partial(approve, shown=each), objection)
        for group, each in shown.items()
    ]
    tracked = states[0].events[key]
    what = f"the {tracked.event.type} of {listed(tracked.event.resources)}"
    if force:
        outcome = (
            f"Approved {what}. An agent on one of the event's VMs tells Azure after its next call."
        )
    else:
        outcome = f"Consent is recorded for {what}. {tracked.message}"
    return Done(group=states[0].name, event_id=key, message=outcome)


def _approve_as_shown(
    draft: Draft, key: str, shown: Terms, actor: str, *, force: bool, reason: str
) -> None:
    """The pass takes in newer reports than `status` could have shown."""
    if key in draft.events and (event := draft.events[key].event).terms != shown:
        message = (
            f"The event has just changed. It is now a {event.type} of {listed(event.resources)}."
        )
        raise Clash("event_changed", f"{message} Look again, then approve.")
    overrides.approve(draft, key, actor, force=force, reason=reason)


def approve_for_vm(
    plane: ControlPlane,
    vm: str,
    group: str | None,
    actor: str,
    reason: str = "",
    team: Team | None = None,
) -> Done:
    member = find_vm(plane, vm, group)
    amendment = partial(
        overrides.approve_for_vm,
        vm_id=member.vm_id,
        actor=actor,
        asked_at=plane.clock(),
        reason=reason,
    )
    objection = partial(against_forcing_vm, vm_id=member.vm_id)
    state = amend_as(team, plane, member.group, amendment, objection)
    if member.vm_id in state.relays:
        message = (
            f"Another VM of the same set approves for {member.name} at its next heartbeat, "
            "if that VM's feed shows the event."
        )
    else:
        message = (
            f"Approved. No other VM of the same set can tell Azure, so {member.name}'s own agent "
            "must."
        )
    return Done(group=member.group, message=" ".join([message, *_fate_of_events(state, member)]))


def _fate_of_events(state: GroupState, vm: Member) -> Iterator[str]:
    forced, left = [], []
    for tracked in state.events.values():
        event = tracked.event
        is_over = event.started or not any(
            m.report_of(tracked.key) for m in state.present_members()
        )
        if is_over or tracked.scope != vm.scope or not event.names(vm.name):
            continue
        if tracked.is_approved:
            forced.append(f"the {event.type} {tracked.key}")
        elif len(event.terms.vms) > 1:
            left.append(f"the {event.type} {tracked.key}")
    if forced:
        yield f"Forced {listed(forced)}."
    if left:
        yield f"Did not approve {listed(left)}, whose other VMs have not drained."


def forget_vm(
    plane: ControlPlane,
    vm: str,
    group: str | None,
    actor: str,
    *,
    force: bool = False,
    reason: str = "",
    team: Team | None = None,
) -> Done:
    member = find_vm(plane, vm, group)
    forget = partial(overrides.forget, vm_id=member.vm_id, actor=actor, force=force, reason=reason)
    objection = partial(against_forgetting, vm_id=member.vm_id, force=force)
    amend_as(team, plane, member.group, forget, objection)
    message = f"{member.name} has left {member.group}. It rejoins if it reports healthy again."
    return Done(group=member.group, message=message)


def find_vm(plane: ControlPlane, vm: str, group: str | None) -> Member:
    wanted = vm.strip().lower()
    states = [load_group(plane.store, group.lower()).state] if group else load_groups(plane.store)
    found = [
        member
        for state in states
        for member in state.members.values()
        if member.standing is not Standing.LEFT and wanted in (member.name.lower(), member.vm_id)
    ]
    if not found:
        raise NotFound("no_such_vm", f"No VM is called {vm}. Give its name in Azure, or its vmId.")
    if len(found) > 1:
        choices = listed(f"{member.vm_id} in {member.group}" for member in found)
        raise BadInput(
            "ambiguous_vm", f"Several VMs are called {vm}. Give the vmId of one: {choices}."
        )
    return found[0]
