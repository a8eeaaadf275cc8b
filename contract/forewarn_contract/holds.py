"""What placing or lifting a hold does to the holds that are already on."""

from collections.abc import Iterable
from dataclasses import dataclass

from forewarn_contract.answers import HoldView, Identity
from forewarn_contract.policy.document import matches
from forewarn_contract.policy.likeness import covers


@dataclass(frozen=True, kw_only=True)
class HoldsTouched:
    # The holds that a new hold on the same name or glob would replace.
    replaced: tuple[HoldView, ...]
    # The holds that `forewarn release` would lift, and those that it would leave on.
    lifted: tuple[HoldView, ...]
    remaining: tuple[HoldView, ...]


def holds_touched(typed: str, holds: Iterable[HoldView], me: Identity) -> HoldsTouched:
    """An Operator's hold and a team's stand side by side, and a team touches only its own."""
    match, on = typed.strip().lower(), tuple(holds)
    of_teams = [hold for hold in on if hold.by_team and matches(match, hold.match)]
    if "Operator" in me.roles:
        replaced = [hold for hold in on if not hold.by_team and hold.match == match]
        lifted = [hold for hold in on if hold in of_teams or covers(match, hold.match)]
    else:
        own = {group.name for group in me.groups}
        replaced = lifted = [hold for hold in of_teams if hold.match in own]
    return HoldsTouched(
        replaced=tuple(replaced),
        lifted=tuple(lifted),
        remaining=tuple(hold for hold in on if hold not in lifted),
    )
