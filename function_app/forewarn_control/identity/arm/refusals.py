"""Any identity in the tenant can get a token, so a refusal must cost ARM little."""

from collections.abc import Callable
from typing import Final

from forewarn_contract.refusals import Forbidden, Unavailable
from forewarn_control.identity.arm.claim import Claim
from forewarn_control.identity.arm.limits import Allowance, Memo

REMEMBERED_S: Final = 60
# Look-ups that end in refusal: for one identity, and for all those never yet admitted.
BURST_PER_IDENTITY: Final = 10
INTERVAL_PER_IDENTITY_S: Final = 30
BURST_FOR_STRANGERS: Final = 30
INTERVAL_FOR_STRANGERS_S: Final = 5


class Refusals:
    """Kept in memory alone, since a refusal stores nothing."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._recent: Memo[bool] = Memo(clock)
        self._each = Allowance(BURST_PER_IDENTITY, INTERVAL_PER_IDENTITY_S, clock)
        self._strangers = Allowance(BURST_FOR_STRANGERS, INTERVAL_FOR_STRANGERS_S, clock)
        self._admitted: set[str] = set()

    def note_admitted(self, principal_id: str) -> None:
        self._admitted.add(principal_id)

    def check_recent(self, principal_id: str, claim: Claim) -> None:
        if self._recent.get((principal_id, claim)):
            raise _not_attached(principal_id, claim)

    def check_allowance(self, principal_id: str) -> None:
        stranger = principal_id not in self._admitted
        if not self._each.left(principal_id) or (stranger and not self._strangers.left()):
            raise Unavailable(
                "too_many_refusals",
                "The control plane has refused many callers, so it has paused its look-ups in "
                "ARM. Try again shortly.",
            )

    def charge(self, principal_id: str) -> None:
        self._each.spend(principal_id)
        if principal_id not in self._admitted:
            self._strangers.spend()

    def refuse(self, principal_id: str, claim: Claim) -> Forbidden:
        self.charge(principal_id)
        self._recent.put((principal_id, claim), True, REMEMBERED_S)
        return _not_attached(principal_id, claim)


def _not_attached(principal_id: str, claim: Claim) -> Forbidden:
    # One answer for every cause, so that a stranger cannot learn which VMs exist.
    within = f" in the scale set {claim.scale_set.name}" if claim.scale_set else ""
    return Forbidden(
        "identity_not_attached",
        f"ARM shows no VM {claim.name}{within} with the vmId {claim.vm_id} and the identity "
        f"{principal_id}. Check identity_client_id, and that the identity is attached.",
    )
