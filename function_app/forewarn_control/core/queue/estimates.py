"""When each waiting event should start, and whether a limit will break. The guard ignores this."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from forewarn_contract.attention import has_drain_failed
from forewarn_contract.stages import Stage
from forewarn_control.core.guard.exceptions import head_start_at
from forewarn_control.core.guard.limits import broken
from forewarn_control.core.members.membership import UNNOTICED_SWEEPS
from forewarn_control.core.queue.absences import back_at
from forewarn_control.core.queue.entries import Entry
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.stages import stage_of


class _Change(NamedTuple):
    time: float
    # At the same instant, VMs that come back sort before VMs that go out.
    goes_out: bool
    vm_ids: frozenset[str]
    # The event's key, if this change is a drain at the last moment with no slot.
    forced: str = ""


class Estimates:
    """Events are named by their keys."""

    def __init__(self, outlook: Outlook) -> None:
        self._outlook, self._draft = outlook, outlook.draft
        self._waiting = [each for each in outlook.entries.values() if self._is_waiting(each)]
        # When each event should get its slots, or its go-ahead if its VMs drained without slots.
        self.starts: dict[str, float] = {}
        # When each event's drain at the last moment will break a limit.
        self.breaks: dict[str, float] = {}
        # The events for which a hold, blackout or window gives way, now or later.
        self.gives_way: set[str] = set()
        if self._waiting:
            self._returns = dict(self._expected_returns())
            self._estimate_starts()
            self._find_breaks()

    def starts_at(self, key: str) -> float:
        return self.starts.get(key, math.inf)

    def _is_waiting(self, entry: Entry) -> bool:
        tracked = self._draft.events[entry.key]
        stage = stage_of(self._draft, tracked)
        return stage in (Stage.WAITING, Stage.UNSLOTTED) or self._draft.is_forced(tracked)

    def _expected_returns(self) -> Iterator[tuple[str, float]]:
        budget, now = self._outlook.budget, self._draft.now
        # Never expect a VM back sooner than this, so that the alert still comes in time if the VM
        # does not return.
        soonest_s = UNNOTICED_SWEEPS * self._draft.rules.timings.sweep_s
        for vm_id in budget.unavailable:
            if vm_id in budget.down or not budget.is_only_forced(vm_id):
                ends = (self._sits_until(each.key) for each in budget.out_for.get(vm_id, ()))
                # A VM that is five minutes overdue is expected to need five minutes more.
                yield vm_id, now + max(abs(max([back_at(budget, vm_id), *ends]) - now), soonest_s)

    def _sits_until(self, key: str) -> float:
        """When the turn ends, if something will keep its drained VMs waiting. Otherwise 0."""
        entry, draft = self._outlook.entries.get(key), self._draft
        if not entry or entry.deadline - draft.now > draft.rules.timings.give_back_margin_s:
            return 0
        free_at = self._free_at(entry)
        return min(free_at, entry.deadline) + entry.turn_s if free_at > draft.now else 0

    def _free_at(self, entry: Entry) -> float:
        """When every obstacle to the event, apart from the limits, should have cleared."""
        outlook, draft = self._outlook, self._draft
        reports = (each.report for each in draft.reporters_of(draft.events[entry.key]).values())
        if entry.misfit or any(has_drain_failed(each.drain, each.failures) for each in reports):
            return math.inf
        preferred_at = max((each.until for each in entry.preferences), default=0)
        latest = draft.now if outlook.gives_way(entry) else outlook.latest_starts.get(entry.key)
        if latest and latest < preferred_at and (latest < entry.last_chance or latest == draft.now):
            self.gives_way.add(entry.key)
            preferred_at = latest
        return max(draft.now, preferred_at, *(each.until for each in (*entry.facts, *entry.gates)))

    def _estimate_starts(self) -> None:
        """When the turns under way should end, plus one usual turn for each full round ahead."""
        outlook, now = self._outlook, self._draft.now
        queue, returns = [], dict(self._returns)
        for entry in self._waiting:
            free_at = math.inf if entry.key in outlook.hopeless else self._free_at(entry)
            if free_at <= now:
                queue.append(entry)
            elif free_at < entry.last_chance:
                self.starts[entry.key] = free_at
            elif not entry.optional and entry.last_chance <= now:
                returns |= dict.fromkeys(entry.vm_ids, entry.deadline + entry.turn_s)
        rounds = list(outlook.in_rounds(queue, returns))
        fit_now = [entry for number, entry in rounds if number == 1]
        returns |= {vm_id: now + entry.turn_s for entry in fit_now for vm_id in entry.vm_ids}
        ends = sorted(each for each in returns.values() if each < math.inf) or [now]
        latest = now
        for number, in_round in groupby(rounds, lambda each: each[0]):
            # How many of the turns under way must end before the event has its slots.
            needed = len(returns) - outlook.budget.slots
            for _, entry in in_round:
                needed += len(entry.vm_ids)
                freed_at = ends[needed - 1] if 0 < needed <= len(ends) else ends[-1]
                if number > 1:
                    latest = max(latest, freed_at + (number - 2) * entry.turn_s)
                start = latest if entry.limits else now
                if start < (entry.last_chance if entry.optional else entry.deadline):
                    self.starts[entry.key] = start

    def _find_breaks(self) -> None:
        budget, changes = self._outlook.budget, list(self._changes())
        if not any(each.forced for each in changes):
            return
        tally = budget.tally(self._returns)
        for time, at_once in groupby(sorted(changes, key=lambda c: c[:2]), lambda c: c.time):
            forced = []
            for change in at_once:
                (tally.add if change.goes_out else tally.remove)(change.vm_ids)
                forced += [change.forced] if change.forced else []
            if forced and broken(budget.limits, tally.count()):
                self.breaks |= dict.fromkeys(forced, time)

    def _changes(self) -> Iterator[_Change]:
        draft = self._draft
        for vm_id, time in self._returns.items():
            yield _Change(time, False, frozenset([vm_id]))
        for entry in self._waiting:
            start, tracked = self.starts_at(entry.key), draft.events[entry.key]
            if start < entry.last_chance:
                yield _Change(start, True, entry.vm_ids)
            elif entry.optional:
                continue
            else:
                forced_at = max(draft.now, entry.last_chance)
                yield _Change(forced_at, True, entry.vm_ids, entry.key if entry.limits else "")
            # A deleted VM never comes back, but nor does it count once it has gone.
            turn_s = draft.rules.timings.close_started_s if tracked.event.ends_vm else entry.turn_s
            yield _Change(max(draft.now, min(start, entry.deadline)) + turn_s, False, entry.vm_ids)

    def is_lead_too_short(self, entry: Entry) -> bool:
        """Whether the event's drain needs a head start, but will get no slots by then."""
        tracked, now = self._draft.events[entry.key], self._draft.now
        needed_at = max(head_start_at(self._draft, tracked), now)
        if needed_at == math.inf or entry.key in self._outlook.hopeless or entry.facts:
            return needed_at < math.inf
        if not (entry.gates or entry.preferences):
            return self.starts_at(entry.key) > needed_at
        out = (vm_id for vm_id, time in self._returns.items() if time > needed_at)
        return broken(entry.limits, self._outlook.budget.tally(out).count(entry.vm_ids)) is not None
