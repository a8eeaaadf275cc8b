"""The timer's work: everything that must happen although no agent calls."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from typing import Final, Protocol

from pydantic import TypeAdapter

from forewarn_contract.reasons import Standing
from forewarn_contract.records import Record, position
from forewarn_control.core.decide import decide
from forewarn_control.core.draft import Draft
from forewarn_control.core.membership import drop_absent, in_doubt
from forewarn_control.core.state import GroupState, Member
from forewarn_control.services.holds import expire_holds
from forewarn_control.services.members import archive
from forewarn_control.services.passes import run_pass
from forewarn_control.services.plane import ControlPlane
from forewarn_control.storage.batches import delete_rows
from forewarn_control.storage.model import Conflict, Delete, Expect, Put, Row, Table
from forewarn_control.storage.rows.fleet import FLEET, UPTIME, UPTIME_KEY, Fleet, Uptime, load_fleet
from forewarn_control.storage.rows.groups import (
    GROUP,
    LINK,
    MEMBER,
    Snapshot,
    load_group,
    partition_of,
    rows_by_group,
    snapshot_of,
    with_linked,
)
from forewarn_control.storage.rows.history import file_records, prune
from forewarn_control.storage.rows.kinds import Stored
from forewarn_control.storage.rows.outbox import outbox_rows, records_in

OUTBOX_ROWS_PER_ROUND: Final = 1000
OUTBOX_ROUNDS_PER_SWEEP: Final = 20
PRUNED_PER_SWEEP: Final = 500

log = logging.getLogger("forewarn.sweep")
history_log = logging.getLogger("forewarn.history")
_RECORD: Final = TypeAdapter(Record)


class Notifier(Protocol):
    def enqueue(self, records: Sequence[Record]) -> None:
        """Durably take in records that are about to leave the outbox. They may come again."""

    def deliver(self) -> None:
        """Send what is due. It runs last, so that a dead receiver delays nothing else."""


@dataclass
class Summary:
    groups: int = 0
    members: int = 0
    silent: int = 0
    alerts: int = 0
    # Parts that failed, and that the next sweep takes up again.
    failures: int = 0

    def count(self, state: GroupState) -> None:
        members = [each for each in state.members.values() if each.standing is Standing.MEMBER]
        self.groups += bool(members)
        self.members += len(members)
        self.silent += sum(member.silent for member in members)
        self.alerts += len(state.alerts)

    @contextmanager
    def isolating(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.failures += 1
            log.exception("The sweep failed at %s, and goes on with the rest.", part)


def sweep(
    plane: ControlPlane,
    notifier: Notifier | None = None,
    chores: Iterable[Callable[[], object]] = (),
) -> Summary:
    summary = Summary()
    fleet = _note_uptime(plane)
    with summary.isolating("holds"):
        expire_holds(plane, fleet)
    with summary.isolating("the list of groups"):
        _sweep_groups(plane, fleet, summary)
    for chore in chores:
        with summary.isolating("a chore"):
            chore()
    with summary.isolating("history"):
        _empty_outbox(plane, notifier)
    with summary.isolating("retention"):
        prune(plane.store, plane.clock() - plane.history_days * 86400, PRUNED_PER_SWEEP)
    if notifier:
        with summary.isolating("alerts"):
            notifier.deliver()
    log.info(json.dumps({"sweep": "failed" if summary.failures else "done", **asdict(summary)}))
    return summary


def _note_uptime(plane: ControlPlane) -> Fleet:
    fleet, now = load_fleet(plane.store), plane.clock()
    uptime = Uptime(up_since=fleet.up_since(now, plane.timings), last_sweep=now)
    plane.commit(FLEET, [Put(UPTIME_KEY, UPTIME.encode(uptime), Expect.ANYTHING)])
    return fleet


def _sweep_groups(plane: ControlPlane, fleet: Fleet, summary: Summary) -> None:
    for rows in rows_by_group(plane.store):
        with summary.isolating(rows[0].partition):
            if snapshot := snapshot_of(rows):
                summary.count(_sweep_group(plane, fleet, with_linked(plane.store, snapshot)))


def _sweep_group(plane: ControlPlane, fleet: Fleet, snapshot: Snapshot) -> GroupState:
    state = snapshot.state
    rules = fleet.rules_for(state.name, plane.clock(), plane.timings)
    doubted = [member.picture.vm for member in in_doubt(Draft(state, rules))]
    found = plane.directory.presence(doubted) if doubted else {}
    presence = {vm_id.lower(): answer for vm_id, answer in found.items()}
    amendment = partial(drop_absent, presence=presence) if presence else None
    # Most groups are idle, and a trial on the rows in hand spares them the writes of a pass.
    trial = decide(state, rules, amendment)
    if trial.changes or trial.state.group_row != state.group_row:
        run_pass(plane, state.name, amendment)
        snapshot = load_group(plane.store, state.name)
    with suppress(Conflict):
        _tidy(plane, snapshot)
    return snapshot.state


def _is_long_gone(plane: ControlPlane, member: Member) -> bool:
    last_news = max([member.last_heard, *member.incidents.values()])
    quiet_s = plane.clock() - last_news
    return member.standing is Standing.LEFT and quiet_s > plane.timings.archive_left_s


def _tidy(plane: ControlPlane, snapshot: Snapshot) -> None:
    for member in snapshot.state.members.values():
        if _is_long_gone(plane, member):
            archive(plane, Stored(member, snapshot.etags[MEMBER.key(member.vm_id)]))
    state = snapshot.state
    for link, other in zip(state.links, state.linked, strict=True):
        is_old = plane.clock() - link.at > plane.timings.archive_left_s
        if is_old and not state.counts_on(other):
            deletion = LINK.delete(link.group, snapshot.etags[LINK.key(link.group)])
            plane.commit(partition_of(state.name), [deletion])
    if list(snapshot.etags) == [GROUP.key()]:
        deletion = Delete(GROUP.key(), snapshot.etags[GROUP.key()])
        plane.commit(partition_of(snapshot.state.name), [deletion])


def _empty_outbox(plane: ControlPlane, notifier: Notifier | None) -> None:
    pending = outbox_rows(plane.store)
    for _ in range(OUTBOX_ROUNDS_PER_SWEEP):
        if not (rows := list(islice(pending, OUTBOX_ROWS_PER_ROUND))):
            return
        # A conflict means that another sweep has moved the same rows, or that this one did.
        with suppress(Conflict):
            _move(plane, rows, notifier)


def _move(plane: ControlPlane, rows: Sequence[Row], notifier: Notifier | None) -> None:
    records = sorted((record for row in rows for record in records_in(row)), key=position)
    file_records(plane.store, records)
    if notifier:
        notifier.enqueue(records)
    if history_log.isEnabledFor(logging.INFO):
        for record in records:
            history_log.info(_RECORD.dump_json(record).decode())
    delete_rows(plane.store, Table.LIVE, rows)
