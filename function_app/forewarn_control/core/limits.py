"""The limits on how many of a group's VMs may be out. A new limit is one more in `limits_on`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.wording import counted
from forewarn_control.core.budget import is_platform
from forewarn_control.core.draft import Draft
from forewarn_control.core.state import TrackedEvent


class Tally(NamedTuple):
    """The group as it would be with an event's VMs out."""

    out: int
    left: int


class Limit(NamedTuple):
    allows: Callable[[Tally], bool]
    # Why an event waits, without the full stop.
    full: Verdict
    # Why it would wait even if every other member were well.
    never: Callable[[Tally], Verdict]


def limits_on(draft: Draft, tracked: TrackedEvent, size: int) -> Iterator[Limit]:
    most, floor = draft.rules.policy.most_unavailable(size), draft.rules.policy.min_available
    if most is not None:
        yield Limit(
            lambda tally: tally.out <= most,
            Verdict(Reason.BUDGET_FULL, f"The budget of {counted(most, 'VM')} is in use"),
            lambda tally: Verdict(
                Reason.NEVER_FITS,
                f"It names {tally.out} VMs, and max_unavailable allows {most} of {size}.",
            ),
        )
    if floor is not None:
        yield Limit(
            lambda tally: tally.left >= floor,
            Verdict(Reason.BELOW_MIN_AVAILABLE, f"Fewer than {floor} would stay available"),
            lambda tally: Verdict(
                Reason.NEVER_FITS,
                f"It would leave {tally.left} of {size} members, and min_available is {floor}.",
            ),
        )
    if is_platform(tracked.event) and not (tracked.consent_by or draft.rules.window_is_open):
        yield Limit(
            lambda tally: tally.left > 0,
            Verdict(Reason.LAST_SERVING, "No member would be left serving"),
            lambda _: Verdict(
                Reason.NEEDS_CONSENT,
                "It would leave no member serving, so it waits for `forewarn approve`.",
            ),
        )
