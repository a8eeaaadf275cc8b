"""What a team's operator may not do even in their own groups: override an Operator's decision.

Each check runs inside the pass that makes the change, so it judges the very rows that are changed.
"""

from collections.abc import Callable, Iterator, Sequence

from forewarn_contract.answers import OwnGroup
from forewarn_contract.refusals import Forbidden, NotFound
from forewarn_contract.rolls import UNDER_WAY, StartRequest, TurnState
from forewarn_contract.wording import listed
from forewarn_control.core.decide import Amendment
from forewarn_control.core.guard.conditions import is_platform
from forewarn_control.core.rolls.calling import drain_of
from forewarn_control.core.rolls.commands import is_resumable
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import GroupState
from forewarn_control.core.state.tickets import Roll, Ticket, ticket_key
from forewarn_control.identity.teams import Team
from forewarn_control.services.passes import run_pass
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.queries.status import drafts
from forewarn_control.storage.rows.fleet import load_fleet
from forewarn_control.storage.rows.groups import groups_matching
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import ORDERED_SOURCES, EventSource

# Why a team may not make a change. Empty if it may.
Objection = Callable[[Draft], str]


def amend_as(
    team: Team | None, plane: ControlPlane, group: str, amendment: Amendment, objection: Objection
) -> GroupState:
    """Run a pass that makes the change, for an Operator or within a team's rights."""
    if team is None:
        return run_pass(plane, group, amendment)
    team.require(group)

    def checked(draft: Draft) -> None:
        refuse_for(objection(draft))
        amendment(draft)

    return run_pass(plane, group, checked)


def own_groups(plane: ControlPlane, team: Team, match: str) -> list[str]:
    """The team's groups that a name or glob matches now. It refuses if there are none."""
    found = [state.name for state in groups_matching(plane.store, match.strip())]
    if own := sorted(filter(team.operates, found)):
        return own
    if found:
        raise team.refusal(listed(found))
    raise NotFound(
        "no_such_group", f"No group matches {match}. `forewarn status --all` lists them."
    )


def refuse_for(objection: str) -> None:
    if objection:
        raise Forbidden("needs_operator", f"{objection} This needs the app role Operator.")


def against_forcing(draft: Draft) -> str:
    group = draft.before.name
    for hold in draft.rules.holds:
        if not hold.by_team:
            return f"{hold.actor}, an Operator, has held {group} until {iso_time(hold.until)}."
    if any(each.strict and each.covers(draft.now) for each in draft.rules.policy.blackouts):
        return f"A strict blackout is on for {group}."
    return ""


def _operators_tickets(draft: Draft, vm_id: str) -> Iterator[Ticket]:
    keys = (ticket_key(vm_id, source) for source in ORDERED_SOURCES)
    return (each for key in keys if (each := draft.tickets.get(key)) and not each.by_team)


def against_touching(draft: Draft, vm_id: str) -> str:
    for ticket in _operators_tickets(draft, vm_id):
        if ticket.is_active or ticket.state in UNDER_WAY:
            work = "drain" if ticket.source == EventSource.DRAIN else "roll"
            return f"{ticket.vm_name} is part of an Operator's {work}."
    return ""


def _against_excusing(draft: Draft, vm_id: str) -> str:
    """Forgetting a VM, or returning it after a failure, would let it off its turn."""
    roll = draft.roll
    for ticket in _operators_tickets(draft, vm_id):
        is_due = ticket.state is TurnState.PENDING or ticket.can_be_retried
        if is_due and roll and roll.id == ticket.owner and is_resumable(roll):
            return f"An Operator's roll has yet to finish with {ticket.vm_name}."
    return ""


def against_undraining(draft: Draft, vm_id: str) -> str:
    drain = drain_of(draft, vm_id)
    # `undrain` then ends only the team's share of the drain, and leaves any Operator's.
    if drain and drain.is_active and any(each.by_team for each in drain.drainers):
        return ""
    return against_touching(draft, vm_id) or _against_excusing(draft, vm_id)


def against_forcing_event(draft: Draft, event_key: str) -> str:
    tracked = draft.events.get(event_key)
    if tracked is None:
        return ""
    for name, vm in draft.named_by(tracked).items():
        # Azure takes one approval for all the VMs of an event.
        if vm is None or vm.group != draft.before.name:
            return f"The event also names {name}, which is not in {draft.before.name}."
        if objection := against_touching(draft, vm.vm_id):
            return objection
    # No hold or blackout keeps back a delete, or a restart that a user asked for.
    return against_forcing(draft) if is_platform(tracked.event) else ""


def against_forcing_vm(draft: Draft, vm_id: str) -> str:
    """Another VM of the set approves any event that names a hung VM, even an unreported event."""
    vm = draft.members[vm_id]
    events = (key for key, each in draft.events.items() if vm in draft.named_by(each).values())
    objections = (against_forcing_event(draft, key) for key in events)
    return (
        against_forcing(draft)
        or against_touching(draft, vm_id)
        or next(filter(None, objections), "")
    )


def against_forgetting(draft: Draft, vm_id: str, *, force: bool) -> str:
    """A smaller group has fewer slots, which would make a hold give way sooner."""
    forced = against_forcing(draft) or _against_excusing(draft, vm_id)
    return against_touching(draft, vm_id) or (forced if force else "")


def against_rolling(draft: Draft, request: StartRequest) -> str:
    """A new roll takes over the VMs that the last one left out."""
    if request.despite_hold and (objection := against_forcing(draft)):
        return objection
    left_out = (each.vm_id for each in draft.tickets.values() if each.kept_out)
    return next(filter(None, (against_touching(draft, vm_id) for vm_id in left_out)), "")


def against_steering(draft: Draft) -> str:
    return _not_the_teams(draft.roll) if draft.roll else ""


def _not_the_teams(roll: Roll) -> str:
    return "" if roll.by_team else f"{roll.actor}, an Operator, started the roll of {roll.group}."


def own_rolls(team: Team, rolls: Sequence[Roll]) -> list[Roll]:
    """Those that the team may steer. It refuses if there are none."""
    in_own_groups = [roll for roll in rolls if team.operates(roll.group)]
    if not in_own_groups:
        raise team.refusal(listed(roll.group for roll in rolls))
    own = [roll for roll in in_own_groups if not _not_the_teams(roll)]
    if not own:
        refuse_for(_not_the_teams(in_own_groups[0]))
    return own


def rights_of(plane: ControlPlane, team: Team) -> Iterator[OwnGroup]:
    """By the checks that would refuse, so that a screen offers only what will be allowed."""
    for draft in drafts(plane, load_fleet(plane.store), "*"):
        if team.operates(draft.before.name):
            yield OwnGroup(
                name=draft.before.name,
                may_force=[key for key in draft.events if not against_forcing_event(draft, key)],
                reserved_vms=[
                    vm.name for vm in draft.members.values() if against_undraining(draft, vm.vm_id)
                ],
                may_steer_roll=not against_steering(draft),
            )
