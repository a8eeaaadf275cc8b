"""Who has gone silent, and whose membership has ended."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Final

from forewarn_contract.alerts import AlertKind
from forewarn_contract.reasons import Reason, Standing, Verdict
from forewarn_contract.records import CONTROL_PLANE
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Member, Presence
from forewarn_control.core.state.tickets import is_in_hand
from forewarn_protocol.clock import format_duration
from forewarn_protocol.steps import Step

MISSED_HEARTBEATS: Final = 3
# A heartbeat this much later than agreed may mean that the control plane was down.
ON_TIME_FACTOR: Final = 1.5
# An outage shorter than this many sweeps can pass unnoticed.
UNNOTICED_SWEEPS: Final = 3
# A timer that is often late looks like one outage after another, and must not hide a death.
OUTAGES_EXCUSED: Final = 3
# How long an alert waits for ARM to say whether a silent VM was deleted.
SWEEPS_FOR_ARM: Final = 4
_ABSENT: Final = (Presence.DELETED, Presence.DEALLOCATED)


def is_on_time(member: Member, now: float) -> bool:
    return now - member.last_heard <= ON_TIME_FACTOR * member.policy.heartbeat_s


class Silence:
    """How long each VM has been quiet while the control plane was there to hear it."""

    def __init__(self, draft: Draft) -> None:
        self._now, self._late_call_s = draft.now, draft.rules.timings.late_call_s
        # A peer's unbroken heartbeats prove that we were up, even if the sweep has stopped.
        runs = (each.heard_since for each in draft.members.values() if is_on_time(each, draft.now))
        self._listening_since = max(draft.rules.restarted_at, min([draft.rules.up_since, *runs]))
        self._excused_since = draft.rules.excused_since

    def seconds(self, member: Member) -> float:
        since = self._listening_since if member.last_heard >= self._excused_since else 0
        return self._now - max(member.last_heard, since)

    def is_late(self, member: Member) -> bool:
        return self.seconds(member) > member.call_due_at - member.last_heard + self._late_call_s

    def of(self, member: Member) -> bool:
        return member.silent or self.seconds(member) > MISSED_HEARTBEATS * member.policy.heartbeat_s


def leave(draft: Draft, member: Member, verdict: Verdict, actor: str = CONTROL_PLANE) -> None:
    draft.put_member(replace(member, standing=Standing.LEFT))
    draft.record(
        (Member, member.vm_id),
        Step.LEFT,
        verdict.reason,
        verdict.message,
        vm=member.name,
        vm_id=member.vm_id,
        actor=actor,
    )


def with_incident(member: Member, kind: AlertKind, now: float) -> Member:
    return replace(member, incidents={**member.incidents, kind: now})


def mark_silent(draft: Draft, silence: Silence, looked_up: Container[str] = ()) -> None:
    """Mark VMs silent, which alerts, once no short outage or deletion could explain it."""
    sweep_s = draft.rules.timings.sweep_s
    for member in draft.present_members():
        sure_s = max(
            MISSED_HEARTBEATS * member.policy.heartbeat_s, (UNNOTICED_SWEEPS + 1) * sweep_s
        )
        wait_s = 0 if member.vm_id in looked_up else SWEEPS_FOR_ARM * sweep_s
        if not member.silent and silence.seconds(member) > sure_s + wait_s:
            draft.put_member(replace(member, silent=True))


def drop_replaced(draft: Draft) -> None:
    """Scale sets reuse instance ids, so a new VM under an old ARM id means the old one is gone."""
    members = draft.present_members()
    newest = {
        member.picture.vm.resource_id.lower(): member
        for member in sorted(members, key=lambda m: m.first_heard)
    }
    for member in members:
        if member.last_heard < newest[member.picture.vm.resource_id.lower()].first_heard:
            message = f"{member.name} was replaced by a new VM of the same name."
            leave(draft, member, Verdict(Reason.REPLACED, message))


def in_doubt(draft: Draft) -> list[Member]:
    """The VMs that are worth asking ARM about."""
    silence = Silence(draft)
    return [
        member
        for member in draft.present_members()
        if silence.of(member)
        or (member.picture.shutting_down and silence.seconds(member) > draft.rules.timings.sweep_s)
    ]


def drop_absent(draft: Draft, presence: Mapping[str, Presence]) -> None:
    silence, timings = Silence(draft), draft.rules.timings
    vms = draft.present_members()
    # If no VM is calling, the fault may be the control plane's, and dropping a VM would help
    # nobody.
    is_heard = any(
        is_on_time(each, draft.now) and draft.now - each.heard_since >= timings.stays_out_s
        for each in vms
    )
    is_any_left = any(presence.get(each.vm_id) not in _ABSENT for each in vms)
    for member in in_doubt(draft):
        found, vm = presence.get(member.vm_id), member.picture.vm
        # Outside a scale set, a deallocated VM is not a scale-in. Its cluster is one VM short until
        # it starts again.
        is_missed = is_any_left and not (vm.scale_set_id or vm.spot)
        # Work such as a resize deallocates its VM, which must keep its slot meanwhile.
        if found is Presence.DEALLOCATED and (is_missed or is_in_hand(draft.tickets, member.vm_id)):
            continue
        if found and found in _ABSENT:
            leave(draft, member, Verdict(Reason(found), f"Azure shows {member.name} as {found}."))
        elif found is Presence.UNKNOWN and is_heard:
            limit_s = timings.drop_silent_s
            if silence.seconds(member) > limit_s:
                message = f"{member.name} was dropped after {format_duration(limit_s)} of silence."
                dropped = with_incident(member, AlertKind.MEMBER_DROPPED, draft.now)
                leave(draft, dropped, Verdict(Reason.SILENT, message))
    # A deallocated VM's alert waits a little, in case its whole group is being stopped.
    looked_up = {each.vm_id for each in vms if presence.get(each.vm_id) not in (None, *_ABSENT)}
    mark_silent(draft, silence, looked_up)
