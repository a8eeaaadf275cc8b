"""A pass: decide for everyone in a group, from one reading of its rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from forewarn_control.core.admission import admit_events, withdraw_changed
from forewarn_control.core.alerts import update_alerts
from forewarn_control.core.approval import approve_events
from forewarn_control.core.budget import Budget
from forewarn_control.core.draft import Change, Draft
from forewarn_control.core.membership import Silence, drop_replaced, mark_silent
from forewarn_control.core.overrides import expire_relays
from forewarn_control.core.rules import Rules
from forewarn_control.core.state import GroupState, TrackedEvent
from forewarn_control.core.tracking import track_events

UNAVAILABLE_NAMES_KEPT: Final = 100

# An operator's override or ARM's word, taken in before the pass decides.
Amendment = Callable[[Draft], None]


@dataclass(frozen=True)
class Decided:
    state: GroupState
    changes: tuple[Change, ...]


def decide(state: GroupState, rules: Rules, amendment: Amendment | None = None) -> Decided:
    draft = Draft(state, rules)
    drop_replaced(draft)
    mark_silent(draft, Silence(draft))
    track_events(draft)
    if amendment:
        amendment(draft)
        # A VM that the amendment dropped gives up its slots in this same pass.
        track_events(draft)
    expire_relays(draft)
    withdraw_changed(draft)
    budget = Budget(draft)
    admit_events(draft, budget)
    approve_events(draft, budget)
    update_alerts(draft, budget)

    changes = tuple(draft.changes())
    group_row = replace(
        draft.group_row,
        version=draft.version if changes else state.group_row.version,
        rows=len(draft.members) + len(draft.events),
        unavailable=tuple(budget.unavailable_names()[:UNAVAILABLE_NAMES_KEPT]),
    )
    versioned = {each.key: each.value for each in changes if isinstance(each.value, TrackedEvent)}
    after = GroupState(
        group_row=group_row,
        members=draft.members,
        events={**draft.events, **versioned},
        relays=draft.relays,
        alerts=draft.alerts,
    )
    return Decided(after, changes)
