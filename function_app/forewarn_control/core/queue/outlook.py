"""A group's queue in one pass: its order, which events are urgent, and what keeps each back."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import Final

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.stages import Stage
from forewarn_control.core.guard.exceptions import needs_head_start
from forewarn_control.core.guard.guard import Guard, limits_passed
from forewarn_control.core.guard.limits import broken
from forewarn_control.core.queue import absences
from forewarn_control.core.queue.entries import Entry, entries_of
from forewarn_control.core.state.durations import cautious_turn_s
from forewarn_control.core.state.stages import is_too_late, stage_of, standing_admission

_TOO_LATE: Final = Verdict(Reason.TOO_LATE, "No slot came in time, so the Freeze is ridden out.")
_LEAVES_ROOM: Final = Verdict(
    Reason.SLOT_KEPT_FREE,
    "This event can wait, so it leaves room for another VM that must drain soon.",
)


class Outlook:
    def __init__(self, guard: Guard) -> None:
        self.guard, self.draft, self.budget = guard, guard.draft, guard.budget
        # By key, in the order of the queue.
        self.entries = {each.key: each for each in entries_of(guard)}
        self.lasting = absences.lasting(self.budget) if self.entries else []
        self.turns = self.budget.tally(absences.in_their_turns(self.budget) if self.entries else ())
        gone = self.budget.tally(self.lasting)
        # The events that would not fit even if every turn under way were over.
        self.hopeless = {
            key
            for key, each in self.entries.items()
            if broken(each.limits, gone.count(each.vm_ids))
        }
        # The events that can wait no longer, so that the pace, windows, and holds and blackouts
        # that are not strict give way for them.
        self.pressed: set[str] = set()
        # When each event must start, so that every waiting event can have its turn.
        self.latest_starts: dict[str, float] = {}
        self._forced: dict[float, list[Entry]] = {}
        self._press()

    def in_rounds(
        self, entries: Iterable[Entry], out: Iterable[str]
    ) -> Iterator[tuple[int, Entry]]:
        """Each entry's round, from 1. A round is as many events as fit together.

        The first round shares the budget with the VMs in `out`.
        """
        tally, number = self.budget.tally(out), 1
        for entry in entries:
            if broken(entry.limits, tally.count(entry.vm_ids)):
                tally, number = self.budget.tally(self.lasting), number + 1
            tally.add(entry.vm_ids)
            yield number, entry

    def _press(self) -> None:
        """Rule 7: find the events that can wait no longer.

        An event in round n needs n - 1 turns to end before its last moment. From n - 1 turns before
        that moment, nothing that can give way keeps back that event or the events ahead of it.
        """
        due = [e for e in self.entries.values() if not (e.optional or e.key in self.hopeless)]
        due.sort(key=lambda each: (each.rank[0], each.last_chance))
        waiting = {vm_id for each in due for vm_id in each.vm_ids}
        out = {*self.lasting, *(self.budget.unavailable.keys() - waiting)}
        turn_s, pressed_from = cautious_turn_s(self.draft), math.inf
        for number, entry in reversed(list(self.in_rounds(due, out))):
            if number > 1:
                pressed_from = min(pressed_from, entry.last_chance - (number - 1) * turn_s)
            self.latest_starts[entry.key] = pressed_from + (number - 1) * turn_s
            if pressed_from <= self.draft.now:
                self.pressed.add(entry.key)

    @cached_property
    def queue(self) -> tuple[str, ...]:
        """The events that wait only for room or the roll call, in order. Worked out once a pass."""
        draft, waiting = self.draft, (Stage.WAITING, Stage.UNSLOTTED)
        return tuple(
            key
            for key, entry in self.entries.items()
            if stage_of(draft, draft.events[key]) in waiting and not any(self._obstacles(entry))
        )

    def gives_way(self, entry: Entry) -> bool:
        """Whether the pace, windows and ordinary holds and blackouts give way for the event.

        If they gave way when the event got its slots, they also give way for its go-ahead.
        """
        admission = standing_admission(self.draft, self.draft.events[entry.key])
        return entry.key in self.pressed or bool(admission and admission.gave_way)

    def blockers(self, entry: Entry) -> Iterator[Verdict]:
        """Why the event gets no slots or, if it has them, no go-ahead. The main reason is first."""
        tracked = self.draft.events[entry.key]
        if standing_admission(self.draft, tracked):
            yield from (each.verdict for each in entry.preferences if not self.gives_way(entry))
            yield from self.guard.against_releasing(tracked)
            return
        obstacles = list(self._obstacles(entry))
        yield from obstacles
        if entry.misfit:
            return
        lack = list(self.guard.lack_of_room(tracked))
        if lack and lack[0].reason is not Reason.AWAITING_HEARTBEATS:
            yield from lack
            return
        yield from self._leaving_room(entry)
        if not (self.gives_way(entry) or needs_head_start(self.draft, tracked)):
            yield from self.paces_passed(entry)
        # No roll call is held for an event that something else keeps back.
        yield from () if obstacles else lack

    def _obstacles(self, entry: Entry) -> Iterator[Verdict]:
        tracked = self.draft.events[entry.key]
        is_too_old = any(each.verdict.reason is Reason.AGENT_TOO_OLD for each in entry.facts)
        if entry.misfit and entry.misfit.reason is Reason.ONLY_MEMBER and not is_too_old:
            yield entry.misfit
            return
        if is_too_late(self.draft, tracked):
            yield _TOO_LATE
        yield from (each.verdict for each in entry.facts)
        if not needs_head_start(self.draft, tracked):
            yield from (each.verdict for each in entry.gates)
            yield from (each.verdict for each in entry.preferences if not self.gives_way(entry))
        if entry.misfit:
            yield entry.misfit

    def paces_passed(self, entry: Entry) -> Iterator[Verdict]:
        if self._takes_room(entry):
            yield from limits_passed(self.budget, entry.paces, self.turns, entry.vm_ids)

    def _takes_room(self, entry: Entry) -> bool:
        return bool(entry.limits) and not entry.vm_ids <= self.budget.unavailable.keys()

    def _forced_by(self, time: float) -> list[Entry]:
        """The events that must drain by `time` and that count against the limits, in order."""
        if time not in self._forced:
            bound = (each for each in self.entries.values() if each.limits and not each.optional)
            self._forced[time] = [each for each in bound if each.last_chance <= time]
        return self._forced[time]

    def _leaving_room(self, entry: Entry) -> Iterator[Verdict]:
        """An event that can wait leaves room for events that cannot."""
        budget, draft = self.budget, self.draft
        if not self._takes_room(entry):
            return
        if kept := next(limits_passed(budget, entry.reserve, budget.out, entry.vm_ids), None):
            yield kept
            return
        soon = draft.now + max(entry.turn_s, cautious_turn_s(draft))
        if not entry.optional and entry.last_chance <= soon:
            return
        urgent = [
            vm_id
            for other in takewhile(lambda each: each.rank < entry.rank, self._forced_by(soon))
            if entry.optional or other.deadline + other.turn_s < entry.last_chance
            for vm_id in other.vm_ids
            if vm_id not in budget.unavailable
        ]
        together = [*entry.vm_ids, *urgent]
        is_paced = not self.gives_way(entry) and broken(entry.paces, self.turns.count(together))
        if urgent and (is_paced or broken(entry.limits, budget.out.count(together))):
            yield _LEAVES_ROOM
