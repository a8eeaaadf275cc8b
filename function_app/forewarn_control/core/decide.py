"""A pass: make every decision for one group, from one reading of its rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from forewarn_contract.records import Record
from forewarn_control.core.alerts.availability import recount
from forewarn_control.core.alerts.raising import update_alerts
from forewarn_control.core.guard.guard import Guard
from forewarn_control.core.guard.slots import return_slots, review_admissions
from forewarn_control.core.members.membership import Silence, drop_replaced, mark_silent
from forewarn_control.core.members.moves import forget_old_arrivals
from forewarn_control.core.members.tracking import track_events
from forewarn_control.core.overrides import expire_relays
from forewarn_control.core.peers import peers_of
from forewarn_control.core.queue import calls
from forewarn_control.core.queue.admitting import admit_in_order
from forewarn_control.core.queue.estimates import Estimates
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.queue.releasing import release_in_order
from forewarn_control.core.rolls.calling import order_work
from forewarn_control.core.rolls.orders import has_unseen_tickets, is_rolling
from forewarn_control.core.rolls.steering import steer_roll
from forewarn_control.core.state.draft import Change, Draft
from forewarn_control.core.state.rows import GroupState, TrackedEvent
from forewarn_control.core.state.rules import Rules
from forewarn_protocol.events import AgentPolicy

UNAVAILABLE_NAMES_KEPT: Final = 100

# A change that is applied before the pass decides: an operator's command, or news from ARM.
Amendment = Callable[[Draft], None]


@dataclass(frozen=True)
class Decided:
    state: GroupState
    changes: tuple[Change, ...]
    # The history that explains the group row.
    records: tuple[Record, ...]


def plain_queue(outlook: Outlook) -> None:
    admit_in_order(outlook)
    release_in_order(outlook)


def decide(
    state: GroupState,
    rules: Rules,
    amendment: Amendment | None = None,
    queue: Callable[[Outlook], None] = plain_queue,
) -> Decided:
    """`queue` chooses what to try with the guard. No choice can break the Barrier or the Budget."""
    draft = Draft(state, rules)
    drop_replaced(draft)
    mark_silent(draft, Silence(draft))
    track_events(draft)
    return_slots(draft)
    if amendment:
        amendment(draft)
        # A VM that the amendment dropped gives up its slots in this same pass.
        track_events(draft)
        return_slots(draft)
    expire_relays(draft)
    forget_old_arrivals(draft)
    steer_roll(draft)
    review_admissions(draft)
    guard = Guard(draft)
    guard.take_first_yeses()
    outlook = Outlook(guard)
    queue(outlook)
    guard.ask_service()
    order_work(draft, guard.released)
    estimates = Estimates(outlook)
    update_alerts(outlook, estimates)

    changes = tuple(draft.changes())
    # While VMs change group, the group has only some of its VMs, so a count would mislead.
    unchanged = draft.group_row.last_count, ()
    last_count, records = unchanged if draft.group_row.moves else recount(draft, outlook.budget)
    group_row = replace(
        draft.group_row,
        version=draft.version if changes else state.group_row.version,
        rows=len(draft.members) + len(draft.events) + len(draft.tickets),
        size=len(draft.present_members()),
        unavailable=tuple(_out_or_about_to_be(outlook)[:UNAVAILABLE_NAMES_KEPT]),
        peers=peers_of(draft, outlook.budget),
        policy=_policy_for_agents(outlook),
        last_count=last_count,
        has_relays=bool(draft.relays),
        has_tickets=has_unseen_tickets(draft),
        roll_call_s=guard.roll_call.every_s,
        roll_call_is_on=calls.needs_roll_call(outlook, estimates) or is_rolling(draft, estimates),
        has_long_queue=calls.has_long_queue(outlook),
    )
    versioned = {each.key: each.value for each in changes if isinstance(each.value, TrackedEvent)}
    after = replace(
        state,
        group_row=group_row,
        members=draft.members,
        events={**draft.events, **versioned},
        relays=draft.relays,
        alerts=draft.alerts,
        roll=draft.roll,
        tickets=draft.tickets,
    )
    return Decided(after, changes, records)


def _policy_for_agents(outlook: Outlook) -> AgentPolicy:
    draft, rules = outlook.draft, outlook.draft.rules
    policy = rules.policy.for_agents(rules.policy_version, calls.heartbeat_s(outlook.budget))
    # With any `min_available`, even 0, an agent that cannot reach the control plane does not
    # approve its own Terminate.
    return replace(policy, min_available=policy.min_available or 0) if draft.has_floor else policy


def _out_or_about_to_be(outlook: Outlook) -> list[str]:
    """The names for `FOREWARN_UNAVAILABLE`. Only VMs with events are sent them."""
    draft, budget = outlook.draft, outlook.budget
    soon = draft.now + draft.rules.timings.settling_s
    entries = outlook.entries.values()
    forced = (vm for e in entries if not e.optional and e.last_chance <= soon for vm in e.vm_ids)
    return sorted(budget.names({*budget.unavailable, *forced})) if draft.events else []
