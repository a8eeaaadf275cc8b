"""Running a pass: claim the group, read it once, decide, and commit on the group row's ETag."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Final

from forewarn_contract.refusals import Refusal, Unavailable
from forewarn_control.core.decide import Amendment, Decided, decide
from forewarn_control.core.state.rows import GroupRow, GroupState
from forewarn_control.services.plane import ControlPlane, retrying
from forewarn_control.services.storage_failures import note_failure
from forewarn_control.storage.batches import batches
from forewarn_control.storage.model import Conflict
from forewarn_control.storage.rows.fleet import load_fleet
from forewarn_control.storage.rows.groups import GROUP, Snapshot, load_group, partition_of
from forewarn_control.storage.rows.kinds import Stored
from forewarn_control.storage.rows.outbox import packed

# With no news, a pass seldom decides anything, so such passes are spaced further apart.
SPACINGS_WITHOUT_NEWS: Final = 10
# A pass with this spacing reads enough rows to be worth saving.
COSTLY_PASS_S: Final = 1
# How long a caller pauses between looks at a reserved group, and how long in all.
PAUSE_S: Final = (0.02, 0.2)
PATIENCE_S: Final = 45.0


def try_pass(
    plane: ControlPlane, group: str, group_row: Stored[GroupRow] | None
) -> GroupState | None:
    """Run a pass, unless one is under way or too recent, or another caller gets there first."""
    if group_row and not _is_due(plane, group_row.value):
        return None
    began_at = plane.clock()
    with suppress(Conflict):
        return _run(plane, _claim(plane, group, group_row, reserved_until=0), None)
    if plane.clock() - began_at > plane.timings.pass_claim_s:
        note_failure(
            plane, group, "Storage was too slow for the control plane to save its decisions."
        )
    return None


def run_pass(
    plane: ControlPlane, group: str, amendment: Amendment | None = None, *, at_once: bool = False
) -> GroupState:
    """Run a pass now. An agent's pass that is under way loses its claim, and commits no more.

    Callers of this function take turns, or each would keep undoing the other's work. With
    `at_once`, the first try waits for nobody.
    """
    turns = _Turns(plane, group, at_once)
    return retrying(lambda: _run(plane, turns.claim(), amendment))


class _Turns:
    """One caller's claims on a group. Safety rests on the ETag, so any wait may be cut short."""

    def __init__(self, plane: ControlPlane, group: str, at_once: bool) -> None:
        self._plane, self._group, self._at_once = plane, group, at_once
        self._patience_s = PATIENCE_S
        # A claim can commit and still be reported as a conflict.
        self._own_reservation = 0.0

    def claim(self) -> Stored[GroupRow]:
        plane, waited_s = self._plane, 0.0
        while True:
            found = GROUP.get(plane.store, partition_of(self._group))
            # Once a claim's time is up, its holder has died, or other callers keep getting in
            # first.
            is_overdue = waited_s >= plane.timings.pass_claim_s
            if self._at_once or is_overdue or not (found and self._is_taken(found.value)):
                self._own_reservation = plane.clock() + plane.timings.pass_claim_s
                with suppress(Conflict):
                    claim = _claim(plane, self._group, found, self._own_reservation)
                    self._at_once = False
                    return claim
            if self._patience_s <= 0:
                raise Unavailable("busy", f"Other callers kept {self._group} busy. Try again.")
            pause_s = plane.random.uniform(*PAUSE_S)
            plane.sleep(pause_s)
            waited_s, self._patience_s = waited_s + pause_s, self._patience_s - pause_s

    def _is_taken(self, group_row: GroupRow) -> bool:
        until = group_row.reserved_until
        return self._plane.clock() < until and until != self._own_reservation


def is_stale(plane: ControlPlane, group_row: GroupRow) -> bool:
    """Whether the last pass is old enough that a VM which is only waiting should run another."""
    fresh_s = min(
        SPACINGS_WITHOUT_NEWS * spacing_s(plane, group_row), plane.timings.waiting_call_s / 2
    )
    return not 0 <= plane.clock() - group_row.pass_started_at < fresh_s


def is_kept_up(plane: ControlPlane, group_row: GroupRow) -> bool:
    """Whether a large group's own calls are running passes about as often as they may."""
    apart_s = spacing_s(plane, group_row)
    return apart_s >= COSTLY_PASS_S and 0 <= plane.clock() - group_row.pass_started_at < 2 * apart_s


def spacing_s(plane: ControlPlane, group_row: GroupRow) -> float:
    """The least time between two passes of this group."""
    return group_row.rows / plane.timings.pass_rows_per_s


def _is_due(plane: ControlPlane, group_row: GroupRow) -> bool:
    wait_s = group_row.next_pass_at - plane.clock()
    # A longer wait than any pass can set comes from an instance whose clock is wrong.
    return not 0 < wait_s <= 2 * (plane.timings.pass_claim_s + spacing_s(plane, group_row))


def _put_group_row(
    plane: ControlPlane, group_row: GroupRow, etag: str | None, wait_s: float
) -> Stored[GroupRow]:
    group_row = replace(group_row, next_pass_at=plane.clock() + wait_s)
    etags = plane.commit(partition_of(group_row.group), [GROUP.put("", group_row, etag)])
    return Stored(group_row, etags[GROUP.key()])


def _claim(
    plane: ControlPlane, group: str, found: Stored[GroupRow] | None, reserved_until: float
) -> Stored[GroupRow]:
    group_row, etag = (found.value, found.etag) if found else (GroupRow(group=group), None)
    wait_s = plane.timings.pass_claim_s + spacing_s(plane, group_row)
    return _put_group_row(plane, replace(group_row, reserved_until=reserved_until), etag, wait_s)


def _run(plane: ControlPlane, claim: Stored[GroupRow], amendment: Amendment | None) -> GroupState:
    group, started_at = claim.value.group, plane.clock()
    fleet = load_fleet(plane.store)
    snapshot = load_group(plane.store, group).with_group_row(claim.value)
    try:
        rules = fleet.rules_for(group, plane.clock(), plane.timings)
        outcome = decide(snapshot.state, rules, amendment, plane.queue)
        return commit_pass(plane, snapshot, outcome, claim.etag, started_at)
    except (Conflict, Refusal):
        # If the claim is still ours, the next caller need not wait for it to run out.
        with suppress(Conflict):
            _put_group_row(plane, replace(claim.value, reserved_until=0), claim.etag, 0)
        raise


def commit_pass(
    plane: ControlPlane, snapshot: Snapshot, outcome: Decided, etag: str, started_at: float
) -> GroupState:
    now, group_row = plane.clock(), outcome.state.group_row
    units = (
        [snapshot.write_for(change), *plane.outbox.writes(change.records, now)]
        for change in outcome.changes
    )
    # Each transaction is conditional on the one before, so two passes never interleave.
    transactions = batches(chain([plane.outbox.writes(outcome.records, now)], units))
    *earlier, last = [*map(packed, transactions)] or [[]]
    partition = partition_of(group_row.group)
    for batch in earlier:
        until = plane.clock() + plane.timings.pass_claim_s
        reserved_until = until if group_row.reserved_until else 0
        claimed = replace(group_row, next_pass_at=until, reserved_until=reserved_until)
        etag = plane.commit(partition, [GROUP.put("", claimed, etag), *batch])[GROUP.key()]
    next_pass_at = plane.clock() + spacing_s(plane, group_row)
    group_row = replace(
        group_row, pass_started_at=started_at, next_pass_at=next_pass_at, reserved_until=0
    )
    plane.commit(partition, [GROUP.put("", group_row, etag), *last])
    return replace(outcome.state, group_row=group_row)
