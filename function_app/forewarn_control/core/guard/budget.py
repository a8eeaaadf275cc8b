"""Which of a group's VMs are out (rule 1), and which are really down (rule 4)."""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Final

from forewarn_contract.reasons import Cause, Standing
from forewarn_control.core.guard.limits import (
    Tally,
    any_has_zone,
    limits_of,
    with_built_in_limit,
    zones_of,
)
from forewarn_control.core.members.membership import Silence
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.durations import turn_s
from forewarn_control.core.state.rows import RECOVERING, Member, TrackedEvent
from forewarn_protocol.events import Handling
from forewarn_protocol.sync import Drain, Phase

# In a group with this many slots one unnoticed death matters less, so its roll call is slower.
LARGE_GROUP_SLOTS: Final = 5


class Budget:
    """All keys are `vm_id`s. A VM that is not yet a member counts only while it has a slot."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.silence = Silence(draft)
        self.vms = dict(draft.members)
        self.members = {
            vm_id: each for vm_id, each in self.vms.items() if each.standing is Standing.MEMBER
        }
        # Why each VM is out, and for which events.
        self.unavailable: dict[str, str] = {}
        self.out_for: dict[str, list[TrackedEvent]] = {}
        # The VMs that an event takes out whether or not they have a slot, because the event has
        # started, is approved or has reached its last moment.
        self.struck: set[str] = set()
        # VMs that are going down before they have joined the group, with the events that take
        # them down. These VMs use no budget, but may vote in their cluster.
        self.joiners_going: dict[str, list[TrackedEvent]] = {
            vm_id: []
            for vm_id, each in self.vms.items()
            if each.picture.shutting_down and each.standing is Standing.JOINING
        }
        self._find_unavailable()
        self.zone_of = zones_of(self.vms.values(), self.members.values())
        self.has_zones = any_has_zone(self.members.values())
        self.zone_noun = "zone" if self.has_zones else "fault domain"
        self.policy = with_built_in_limit(draft.rules.policy, self.members.values())
        self.limits = tuple(limits_of(self.policy, len(self.members), self.zone_noun))
        self.slots = self.policy.slots(len(self.members))
        self.out = self.tally(self.unavailable)
        # Like `out`, but without the VMs that drained at their last moment and are still running.
        # The event of such a VM is checked against this count, so that these VMs go down in turn.
        self.down = self.tally(self.unavailable.keys() - set(self._forced_but_up()))

    @property
    def available(self) -> int:
        return self.out.count().left

    @property
    def is_large(self) -> bool:
        return self.slots >= LARGE_GROUP_SLOTS

    @cached_property
    def going_unasked(self) -> list[str]:
        """The VMs that are going down with no go-ahead, through an event or a shutdown."""
        stopping = (vm for vm in self.unavailable if self.vms[vm].picture.shutting_down)
        return [
            vm_id
            for vm_id in {*self.struck, *self.joiners_going, *stopping}
            if not any(each.is_approved for each in self.out_for.get(vm_id, ()))
        ]

    @cached_property
    def under_way(self) -> set[str]:
        """The keys of the events that have taken slots, or that a VM has begun to drain for."""
        return {
            key
            for key, tracked in self.draft.events.items()
            if tracked.holders
            or any(e.report.drain != Drain.NONE for e in self.draft.reporters_of(tracked).values())
        }

    def tally(self, out: Iterable[str] = ()) -> Tally:
        return Tally(self.members, self.zone_of, out)

    def take(self, tracked: TrackedEvent) -> None:
        """Count the VMs of an event that has just got its slots or its go-ahead."""
        for vm_id in tracked.holders:
            self.unavailable.setdefault(vm_id, Cause.HOLDS_SLOT)
            others = [each for each in self.out_for.get(vm_id, ()) if each.key != tracked.key]
            self.out_for[vm_id] = [*others, tracked]
        self.under_way.add(tracked.key)
        self.out.add(tracked.holders)
        if not self.draft.is_forced(tracked):
            self.down.add(tracked.holders)

    def names(self, vm_ids: Iterable[str]) -> Iterator[str]:
        return (self.vms[vm_id].name for vm_id in vm_ids)

    def is_sick(self, vm_id: str) -> bool:
        """Whether the VM is broken, so that restarting it takes nothing from the service."""
        member, draft = self.vms[vm_id], self.draft
        if member.picture.phase in RECOVERING:
            return draft.now - member.phase_since >= draft.rules.timings.settling_s
        return not member.is_well or member.picture.phase == Phase.STRANDED

    def _find_unavailable(self) -> None:
        events = self.draft.events.values()
        for tracked in events:
            holders = (vm_id for vm_id in tracked.holders if vm_id in self.vms)
            self.unavailable.update(dict.fromkeys(holders, Cause.HOLDS_SLOT))
            for vm_id in self._struck_by(tracked):
                if vm_id in self.members:
                    self.struck.add(vm_id)
                    self.out_for.setdefault(vm_id, []).append(tracked)
                else:
                    self.joiners_going.setdefault(vm_id, []).append(tracked)
        self.unavailable.update(dict.fromkeys(sorted(self.struck), Cause.HIT))
        for vm_id, member in self.members.items():
            if cause := self._own_cause(member):
                self.unavailable[vm_id] = cause
        for tracked in events:
            for vm_id in {*tracked.parties, *tracked.holders} & self.unavailable.keys():
                member = self.vms[vm_id]
                is_over = member.report_of(tracked.key) is None
                if vm_id in tracked.holders or (is_over and member.picture.phase in RECOVERING):
                    self.out_for.setdefault(vm_id, []).append(tracked)

    def _own_cause(self, member: Member) -> str | None:
        picture = member.picture
        if self.silence.of(member):
            return Cause.SILENT
        if picture.shutting_down:
            return Cause.SHUTTING_DOWN
        if picture.phase != Phase.SERVING:
            return picture.phase
        if not member.is_well:
            return Cause.NOT_READY if picture.healthy else Cause.UNHEALTHY
        return Cause.LATE if self.silence.is_late(member) else None

    def _struck_by(self, tracked: TrackedEvent) -> Iterator[str]:
        """The VMs that the event has taken out, whether or not they have said so yet."""
        draft, event = self.draft, tracked.event
        handling = draft.handling(event)
        ridden_out = handling in (Handling.RIDE_OUT, Handling.DRAIN_IF_ROOM)
        mere_notice = event.is_advisory or (handling is Handling.UNKNOWN and not event.started)
        if ridden_out or mere_notice or not draft.reporters_of(tracked):
            return
        under_way = event.started or handling is Handling.DRAIN_NOW or tracked.approval is not None
        for member in draft.named_by(tracked).values():
            if not member or member.has_rejoined(tracked.key):
                continue
            # If the VM has called since the event appeared, and does not report the event, then the
            # event is over for that VM.
            if member.report_of(tracked.key) is None and member.last_heard > tracked.first_seen:
                continue
            agent = member.picture.agent
            lead_s = 0 if agent.observe else agent.drain_lead_s
            if under_way or draft.now >= event.last_moment(lead_s):
                yield member.vm_id

    def _forced_but_up(self) -> Collection[str]:
        """The VMs that do not count as down, though they drained at their last moment.

        If these VMs counted against each other, none would get the go-ahead, and Azure would take
        them all down together. When there is too little time for each to recover, a VM that has
        booted after its event does not count as down either.
        """
        draft = self.draft
        forced = [vm_id for vm_id in self.out_for if self.is_only_forced(vm_id)]
        up = [vm_id for vm_id in forced if self.vms[vm_id].is_well]
        rounds = math.ceil(len(forced) / max(1, self.slots))
        is_time_short = rounds > 1 and any(
            draft.now + rounds * turn_s(draft, each.event) > (each.event.not_before or 0)
            for vm_id in forced
            for each in self.out_for[vm_id]
        )
        return [*up, *filter(self._has_booted, self.out_for)] if is_time_short else up

    def is_only_forced(self, vm_id: str) -> bool:
        """Whether the VM is out only for a drain at its last moment, and so is still running."""
        member, events = self.vms[vm_id], self.out_for.get(vm_id)
        if not (events and self._is_up(member) and all(map(self.draft.is_forced, events))):
            return False
        # A VM that Azure has removed from the event has no turn to wait for. It counts as down
        # until it has recovered.
        is_named = all(member.report_of(each.key) for each in events)
        return is_named or member.picture.phase == Phase.SERVING

    def _is_up(self, member: Member) -> bool:
        return not (self.silence.is_late(member) or member.silent or member.picture.shutting_down)

    def _has_booted(self, vm_id: str) -> bool:
        member = self.vms[vm_id]
        reports = [member.report_of(each.key) for each in self.out_for[vm_id]]
        return self._is_up(member) and all(each and each.booted for each in reports)
