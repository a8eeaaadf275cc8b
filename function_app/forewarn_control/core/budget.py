"""Which VMs are unavailable, and whether an event fits."""

from collections.abc import Collection, Iterator

from forewarn_contract.reasons import Cause, Reason, Standing, Verdict
from forewarn_contract.wording import listed
from forewarn_control.core.draft import Draft
from forewarn_control.core.membership import Silence
from forewarn_control.core.state import Member, TrackedEvent
from forewarn_protocol.events import Event, EventSource, EventType, Handling
from forewarn_protocol.sync import Phase


def is_platform(event: Event) -> bool:
    """Whether bringing it forward is our choice. A source that we do not know counts as Azure."""
    by_the_team = event.source == EventSource.USER or event.is_maintenance
    return not by_the_team and event.type != EventType.TERMINATE


class Budget:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._policy = draft.rules.policy
        self.silence = Silence(draft)
        self.members = {
            vm_id: member
            for vm_id, member in draft.members.items()
            if member.standing is Standing.MEMBER
        }
        # By `vm_id`. A VM that is not yet a member counts only while it holds a slot.
        self.unavailable: dict[str, str] = {}
        self.struck: set[str] = set()
        for tracked in draft.events.values():
            holders = (vm_id for vm_id in tracked.holders if vm_id in draft.members)
            self.unavailable.update(dict.fromkeys(holders, Cause.HOLDS_SLOT))
            self.struck.update(self._struck_by(tracked))
        self.unavailable.update(dict.fromkeys(sorted(self.struck), Cause.HIT))
        for vm_id, member in self.members.items():
            if cause := self.own_cause(member):
                self.unavailable[vm_id] = cause
        self._available = self.members.keys() - self.unavailable.keys()
        ailments = (Cause.SILENT, Cause.UNHEALTHY)
        self._ailing = {vm_id for vm_id, cause in self.unavailable.items() if cause in ailments}

    @property
    def available(self) -> int:
        return len(self._available)

    def take(self, vm_ids: Collection[str]) -> None:
        for vm_id in vm_ids:
            self.unavailable.setdefault(vm_id, Cause.HOLDS_SLOT)
        self._available.difference_update(vm_ids)

    def unavailable_names(self) -> list[str]:
        return sorted(self._draft.members[vm_id].name for vm_id in self.unavailable)

    def waits_on_the_ailing(self, tracked: TrackedEvent) -> bool:
        """Whether silent and unhealthy VMs would keep it out even if every slot came back."""
        return len(self._ailing | self._draft.reporter_ids(tracked)) > self._policy.slots(
            len(self.members)
        )

    def unconfirmed(self, since: float) -> Iterator[Verdict]:
        """Why the floor cannot be trusted yet: too few of those counted on were heard from."""
        counted_on = [self.members[vm_id] for vm_id in self._available]
        unheard = [member.name for member in counted_on if member.last_heard <= since]
        if len(counted_on) - len(unheard) < (self._policy.min_available or 0):
            message = f"Drained; waiting for a fresh heartbeat from {listed(unheard)}."
            yield Verdict(Reason.AWAITING_HEARTBEATS, message)

    def own_cause(self, member: Member) -> str | None:
        picture = member.picture
        if self.silence.of(member):
            return Cause.SILENT
        if picture.phase != Phase.SERVING:
            return picture.phase
        if picture.shutting_down:
            return Cause.SHUTTING_DOWN
        return None if picture.healthy else Cause.UNHEALTHY

    def _struck_by(self, tracked: TrackedEvent) -> Iterator[str]:
        """The members that the event has taken out, whether or not they have said so yet."""
        draft, event = self._draft, tracked.event
        handling = draft.handling(event)
        ridden_out = handling in (Handling.RIDE_OUT, Handling.DRAIN_IF_ROOM)
        mere_notice = handling is Handling.UNKNOWN and not event.started
        if ridden_out or mere_notice or not draft.reporters_of(tracked):
            return
        under_way = event.started or handling is Handling.DRAIN_NOW or tracked.approval is not None
        for member in draft.named_by(tracked).values():
            if member is None or member.vm_id not in self.members:
                continue
            # A VM that has been heard from since, and does not show the event, is past it.
            if member.report_of(tracked.key) is None and member.last_heard > tracked.first_seen:
                continue
            agent = member.picture.agent
            lead_s = 0 if agent.observe else agent.drain_lead_s
            if under_way or draft.now >= event.last_moment(lead_s):
                yield member.vm_id
