"""What placing or releasing a hold does to those that are on."""

from collections.abc import Iterable
from dataclasses import dataclass

from forewarn_contract.answers import HoldView
from forewarn_contract.policy.likeness import covers


@dataclass(frozen=True, kw_only=True)
class HoldsTouched:
    # By a new hold on the same name or glob.
    replaced: tuple[HoldView, ...]
    # By a release of it, and those that the release leaves on.
    lifted: tuple[HoldView, ...]
    remaining: tuple[HoldView, ...]


def holds_touched(typed: str, holds: Iterable[HoldView]) -> HoldsTouched:
    match, on = typed.strip().lower(), tuple(holds)
    return HoldsTouched(
        replaced=tuple(hold for hold in on if hold.match == match),
        lifted=tuple(hold for hold in on if covers(match, hold.match)),
        remaining=tuple(hold for hold in on if not covers(match, hold.match)),
    )
