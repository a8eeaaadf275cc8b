"""Which VMs are unavailable, and whether an event fits."""

from collections.abc import Collection, Iterable, Iterator

from forewarn_contract.reasons import Cause, Reason, Standing, Verdict
from forewarn_contract.wording import counted, listed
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
            if cause := self._own_cause(member):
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

    def never_fits(self, tracked: TrackedEvent) -> Verdict | None:
        """Why the event would not fit even if every other member were well."""
        vm_ids = self._draft.reporter_ids(tracked)
        size = len(self.members)
        most, floor = self._policy.most_unavailable(size), self._policy.min_available
        left = size - sum(vm_id in self.members for vm_id in vm_ids)
        if most is not None and len(vm_ids) > most:
            message = f"It names {len(vm_ids)} VMs, and max_unavailable allows {most} of {size}."
            return Verdict(Reason.NEVER_FITS, message)
        if floor is not None and left < floor:
            message = f"It would leave {left} of {size} members, and min_available is {floor}."
            return Verdict(Reason.NEVER_FITS, message)
        if left == 0 and self._must_leave_one(tracked):
            message = "It would leave no member serving, so it waits for `forewarn approve`."
            return Verdict(Reason.NEEDS_CONSENT, message)
        return None

    def no_room(self, tracked: TrackedEvent, beside: Iterable[TrackedEvent] = ()) -> Verdict | None:
        """Why the event does not fit now, or would not if those others went ahead too."""
        vm_ids = self._draft.reporter_ids(tracked).union(*map(self._draft.reporter_ids, beside))
        most = self._policy.most_unavailable(len(self.members))
        floor = self._policy.min_available
        out = len(self.unavailable) + len(vm_ids - self.unavailable.keys())
        left = len(self._available) - len(vm_ids & self._available)
        if most is not None and out > most:
            reason, limit = Reason.BUDGET_FULL, f"The budget of {counted(most, 'VM')} is in use"
        elif floor is not None and left < floor:
            reason, limit = Reason.BELOW_MIN_AVAILABLE, f"Fewer than {floor} would stay available"
        elif left == 0 and self._must_leave_one(tracked):
            reason, limit = Reason.LAST_SERVING, "No member would be left serving"
        else:
            return None
        others = (self._draft.members[each].name for each in self.unavailable.keys() - vm_ids)
        return Verdict(reason, f"{limit}; unavailable: {listed(others) or 'its own VMs'}.")

    def waits_on_the_ailing(self, tracked: TrackedEvent) -> bool:
        """Whether silent and unhealthy VMs would keep it out even if every slot came back."""
        return len(self._ailing | self._draft.reporter_ids(tracked)) > self._policy.slots(
            len(self.members)
        )

    def unconfirmed(self, since: float) -> Verdict | None:
        """Why the floor cannot be trusted yet: too few of those counted on were heard from."""
        floor = self._policy.min_available
        if floor is None:
            return None
        counted_on = [self.members[vm_id] for vm_id in self._available]
        unheard = [member.name for member in counted_on if member.last_heard <= since]
        if len(counted_on) - len(unheard) >= floor:
            return None
        message = f"Drained; waiting for a fresh heartbeat from {listed(unheard)}."
        return Verdict(Reason.AWAITING_HEARTBEATS, message)

    def _must_leave_one(self, tracked: TrackedEvent) -> bool:
        agreed = bool(tracked.consent_by) or self._draft.rules.window_is_open
        return is_platform(tracked.event) and not agreed

    def _own_cause(self, member: Member) -> str | None:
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
