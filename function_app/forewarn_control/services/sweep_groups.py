"""The sweep's round of the groups. It keeps to its time, and does first what matters most."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Final

from forewarn_contract.reasons import Standing
from forewarn_control.core.decide import Amendment, Decided, decide
from forewarn_control.core.members.membership import drop_absent, in_doubt
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import GroupState, Member, Presence
from forewarn_control.core.state.rules import Rules
from forewarn_control.services.members import archive
from forewarn_control.services.moves import has_move_to_make, move_out
from forewarn_control.services.passes import commit_pass, is_kept_up, run_pass
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.queued_rolls import begin_if_next, is_queued
from forewarn_control.storage.model import Conflict, Delete, Row
from forewarn_control.storage.rows.fleet import Fleet
from forewarn_control.storage.rows.groups import (
    GROUP,
    MEMBER,
    OLD_LINKS,
    Snapshot,
    partition_of,
    rows_by_group,
    snapshot_of,
)
from forewarn_control.storage.rows.kinds import Stored

READING_S: Final = 10
WRITING_S: Final = 12


@dataclass
class _Group:
    snapshot: Snapshot
    doubted: list[Member]
    # What a pass would do with the rows in hand. Most groups are idle, and need none.
    trial: Decided
    has_move_to_make: bool
    amendment: Amendment | None = None

    @property
    def needs_pass(self) -> bool:
        before = self.snapshot.state.group_row
        return bool(self.trial.changes) or self.trial.state.group_row != before


@dataclass
class Round:
    plane: ControlPlane
    fleet: Fleet
    isolating: Callable[[str], AbstractContextManager[None]]
    unreadable: list[Row]
    # Each group that was read, as it was left, by partition.
    states: dict[str, GroupState] = field(default_factory=dict)
    # Where the next round starts, if this one could not read to the end.
    resume_at: str = ""
    has_changed_alerts: bool = False
    is_behind: bool = False
    _start: str = ""
    _read_to_end: bool = False
    _failed: set[str] = field(default_factory=set)

    def run(self, start: str) -> None:
        self._start = start
        groups = list(self._read())
        # Shuffled, so that a sweep that runs out of time does not skip the same groups each time.
        Random(self.plane.clock()).shuffle(groups)
        self._ask_arm([each for each in groups if each.doubted])
        ends_at = self.plane.clock() + WRITING_S
        # Groups with changes, such as an alert, go before groups that only need the new policy.
        # Groups with news from ARM go first, or ARM would have to be asked again.
        due = sorted(
            (each for each in groups if each.needs_pass),
            key=lambda each: (not each.trial.changes, not each.amendment),
        )
        work: list[tuple[_Group, Callable[[], None]]] = [
            *((each, partial(self._decide, each)) for each in due),
            *(
                (each, partial(self._move_out, each, ends_at))
                for each in groups
                if each.has_move_to_make
            ),
            *(
                (each, partial(self._begin_roll, each))
                for each in groups
                if is_queued(each.snapshot.state.roll)
            ),
            *((each, task) for each in groups for task in _tidying(self.plane, each.snapshot)),
        ]
        for group, task in work:
            if self.plane.clock() > ends_at:
                self.is_behind = True
                return
            with self.isolating(group.snapshot.state.name):
                task()

    def covers(self, group: str) -> bool:
        """Whether `states` is sure to hold the group, if there is one."""
        partition = partition_of(group)
        is_reached = self._read_to_end or partition < self.resume_at
        return self._start <= partition and is_reached and partition not in self._failed

    def _rules(self, state: GroupState) -> Rules:
        return self.fleet.rules_for(state.name, self.plane.clock(), self.plane.timings)

    def _read(self) -> Iterator[_Group]:
        ends_at = self.plane.clock() + READING_S
        for number, rows in enumerate(rows_by_group(self.plane.store, self._start)):
            partition, group = rows[0].partition, None
            if number and self.plane.clock() > ends_at:
                self.resume_at, self.is_behind = partition, True
                return
            self._failed.add(partition)
            with self.isolating(partition):
                group = self._tried(rows)
            if group:
                self._failed.remove(partition)
                self.states[partition] = group.snapshot.state
                yield group
        self._read_to_end = True

    def _tried(self, rows: list[Row]) -> _Group | None:
        known_bad = len(self.unreadable)
        snapshot = snapshot_of(rows, self.unreadable)
        if snapshot is None or len(self.unreadable) > known_bad:
            return None
        state, rules = snapshot.state, self._rules(snapshot.state)
        trial = decide(state, rules, queue=self.plane.queue)
        doubted = in_doubt(Draft(state, rules))
        return _Group(snapshot, doubted, trial, has_move_to_make(trial.state, rules))

    def _ask_arm(self, groups: list[_Group]) -> None:
        """Ask in one go, so that every group has its share. VMs with an alert pending go first."""
        members = sorted((vm for each in groups for vm in each.doubted), key=lambda vm: vm.silent)
        found = self.plane.directory.presence([vm.picture.vm for vm in members]) if members else {}
        presence: Mapping[str, Presence] = {vm_id.lower(): each for vm_id, each in found.items()}
        for group in groups:
            if any(vm.vm_id in presence for vm in group.doubted):
                state = group.snapshot.state
                with self.isolating(state.name):
                    group.amendment = partial(drop_absent, presence=presence)
                    rules = self._rules(state)
                    group.trial = decide(state, rules, group.amendment, self.plane.queue)

    def _decide(self, group: _Group) -> None:
        name, group_row = group.snapshot.state.name, group.snapshot.state.group_row
        if not group.amendment and is_kept_up(self.plane, group_row):
            return
        state = self._commit_trial(group) or run_pass(self.plane, name, group.amendment)
        self.has_changed_alerts |= state.alerts != group.snapshot.state.alerts
        self.states[partition_of(name)] = state

    def _move_out(self, group: _Group, stop_at: float) -> None:
        move_out(self.plane, group.snapshot.state.name, stop_at)

    def _begin_roll(self, group: _Group) -> None:
        begin_if_next(self.plane, group.snapshot.state.roll)

    def _commit_trial(self, group: _Group) -> GroupState | None:
        """Commit the trial pass, in one storage call and not four.

        This is safe only with no events, since stale rows then cannot lead to a slot or a go-ahead.
        """
        snapshot, before = group.snapshot, group.snapshot.state
        policy, etag = before.group_row.policy, snapshot.etags.get(GROUP.key())
        has_newer_policy = policy and policy.version > self.fleet.current.version
        is_reserved = self.plane.clock() < before.group_row.reserved_until
        has_events = before.events or group.trial.state.events
        if etag and not (has_events or has_newer_policy or is_reserved):
            with suppress(Conflict):
                started_at = before.group_row.pass_started_at
                return commit_pass(self.plane, snapshot, group.trial, etag, started_at)
        return None


def _tidying(plane: ControlPlane, snapshot: Snapshot) -> Iterator[Callable[[], None]]:
    state, etags, old_s = snapshot.state, snapshot.etags, plane.timings.archive_left_s
    for member in state.members.values():
        quiet_s = plane.clock() - max([member.last_heard, *member.incidents.values()])
        if member.standing is Standing.LEFT and quiet_s > old_s:
            yield partial(_archive, plane, Stored(member, etags[MEMBER.key(member.vm_id)]))
    for key in etags:
        if key.startswith(OLD_LINKS):
            yield partial(_delete, plane, snapshot, key)
    if list(etags) == [GROUP.key()] and not state.group_row.moves:
        yield partial(_delete, plane, snapshot, GROUP.key())


def _archive(plane: ControlPlane, stored: Stored[Member]) -> None:
    with suppress(Conflict):
        archive(plane, stored)


def _delete(plane: ControlPlane, snapshot: Snapshot, key: str) -> None:
    with suppress(Conflict):
        plane.commit(partition_of(snapshot.state.name), [Delete(key, snapshot.etags[key])])
