"""The promise of `can_spare`: no go-ahead costs a cluster the quorum that it still had.

It is judged on the votes that the cluster really has, whatever the hook said or was told.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from forewarn_sim.virtual.checker.condition import NEVER, Leave
from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.exemptions import CLOCK_SLACK_S, YES_LASTS_S, Exemption


@dataclass
class Seat:
    voted_since: float = NEVER
    # None: it votes.
    lost_at: float | None = 0
    # The go-ahead that the member's VM had when the vote was lost, and the earliest time at which
    # `can_spare` may have said yes to it.
    release: Leave | None = None
    asked_at: float = 0


class Quorum:
    def __init__(self, names: list[str]) -> None:
        self._seats = {name: Seat() for name in names}
        self._held_since = NEVER

    def voting(self, name: str, vm: Conduct | None, now: float, *, votes: bool) -> Iterator[str]:
        """`vm` is None for a member that has no agent."""
        seat = self._seats[name]
        if votes and seat.lost_at is not None:
            self._seats[name] = Seat(voted_since=now, lost_at=None)
        elif not votes and seat.lost_at is None:
            seat.lost_at = now
            if vm and vm.release:
                seat.release = vm.release
                seat.asked_at = vm.release.read_at - YES_LASTS_S - CLOCK_SLACK_S - vm.worst_error_s
        if self._holds_without(sum(each.lost_at is not None for each in self._seats.values())):
            self._held_since = min(self._held_since, now)
        elif self._held_since < NEVER:
            yield from self._blame()
            self._held_since = NEVER

    def _holds_without(self, votes: int) -> bool:
        return len(self._seats) - votes > len(self._seats) // 2

    def _blame(self) -> Iterator[str]:
        """Blames the latest go-ahead, since it was decided when all the others were known."""
        released = {name: seat.release for name, seat in self._seats.items() if seat.release}
        if not released:
            return
        name = max(released, key=lambda name: released[name].read_at)
        release, seat = released[name], self._seats[name]
        if Exemption.FORCE.covers(release.forced) or Exemption.DESPITE_NO.covers(
            release.despite_no
        ):
            return
        known = [
            other
            for other, each in self._seats.items()
            if each.lost_at is not None and (each.release or each.lost_at < seat.asked_at)
        ]
        has_changed = max(seat.voted_since, self._held_since) > seat.asked_at
        if not Exemption.LATE_NEWS.covers(has_changed or self._holds_without(len(known))):
            yield f"{name} got a go-ahead, but the cluster has no quorum without {', '.join(known)}"
