"""What is happening now."""

import math
from collections.abc import Iterator

from forewarn_contract.alerts import EVERY_GROUP
from forewarn_contract.answers import (
    AlertView,
    EventView,
    EventVm,
    GroupView,
    HoldPlaced,
    HoldView,
    MemberView,
    MoveView,
    Status,
    UnavailableVm,
)
from forewarn_contract.policy.document import matches
from forewarn_contract.reasons import Standing
from forewarn_contract.stages import Stage
from forewarn_control.core.alerts.life import alert_view
from forewarn_control.core.guard.conditions import is_platform
from forewarn_control.core.guard.guard import Guard
from forewarn_control.core.members.membership import UNNOTICED_SWEEPS, Silence
from forewarn_control.core.queue.estimates import Estimates
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.rows import Hold, TrackedEvent
from forewarn_control.core.state.stages import stage_of
from forewarn_control.services.alerting.dispatch import undelivered
from forewarn_control.services.moves import moves_of
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.protection.alerts import stuck_alerts
from forewarn_control.services.queries.leases import lease_views
from forewarn_control.services.queries.rolls import open_roll_view
from forewarn_control.services.storage_failures import storage_alerts
from forewarn_control.storage.rows.fleet import Fleet, load_fleet
from forewarn_control.storage.rows.groups import groups_matching
from forewarn_protocol.sync import Drain


def drafts(plane: ControlPlane, fleet: Fleet, match: str) -> Iterator[Draft]:
    """The groups that match, each with the rules that apply to it now."""
    now = plane.clock()
    for state in groups_matching(plane.store, match):
        yield Draft(state, fleet.rules_for(state.name, now, plane.timings))


def fleet_status(plane: ControlPlane, match: str = "*") -> Status:
    fleet, now = load_fleet(plane.store), plane.clock()
    alerts: list[AlertView] = []
    groups: list[GroupView] = []
    for draft in drafts(plane, fleet, match):
        alerts += (alert_view(draft.before.name, a) for a in draft.alerts.values())
        if draft.present_members():
            groups.append(group_view(draft))
    alerts += (alert_view(each.group, each.alert) for each in stuck_alerts(plane, match))
    alerts += [alert_view(EVERY_GROUP, fleet.damage.alert)] if fleet.damage else []
    alerts += undelivered(plane)
    alerts += storage_alerts(plane)
    last_sweep = fleet.uptime.last_sweep if fleet.uptime else None
    return Status(
        time=now,
        policy_version=fleet.current.version,
        last_sweep=last_sweep,
        sweep_is_late=now - (last_sweep or 0) > UNNOTICED_SWEEPS * plane.timings.sweep_s,
        alerts=tuple(sorted(alerts, key=lambda alert: alert.opened_at)),
        holds=tuple(
            HoldView(**vars(hold))
            for hold in fleet.holds_on(now)
            if matches(match, hold.match) or any(matches(hold.match, g.name) for g in groups)
        ),
        leases=lease_views(plane, match),
        groups=tuple(groups),
    )


def group_view(draft: Draft) -> GroupView:
    outlook = Outlook(Guard(draft))
    estimates = Estimates(outlook)
    budget, policy = outlook.budget, outlook.budget.policy
    present, size = draft.present_members(), len(budget.members)
    unavailable = (
        UnavailableVm(
            name=vm.name,
            vm_id=vm.vm_id,
            cause=cause,
            last_heard=vm.last_heard,
            failing_check=vm.failing_check,
        )
        for vm_id, cause in budget.unavailable.items()
        if (vm := budget.vms[vm_id])
    )
    return GroupView(
        name=draft.before.name,
        members=size,
        available=budget.available,
        joining=sum(member.standing is Standing.JOINING for member in present),
        observing=sum(member.picture.agent.observe for member in present),
        slots=policy.slots(size),
        max_unavailable=policy.most_unavailable(size),
        min_available=policy.min_available,
        max_unavailable_zones=policy.max_unavailable_zones,
        breaks_at=min(estimates.breaks.values(), default=None),
        held=bool(draft.rules.holds),
        next_window=draft.rules.next_window,
        leaders=tuple(
            sorted(vm.name for vm in present if vm.picture.leader and not budget.silence.of(vm))
        ),
        unavailable=tuple(sorted(unavailable, key=lambda vm: vm.name)),
        events=event_views(outlook, estimates),
        moves=tuple(_move_views(draft)),
        outsiders=tuple(sorted({name for vm in present for name in vm.picture.outsiders})),
        roll=open_roll_view(draft),
    )


def _move_views(draft: Draft) -> Iterator[MoveView]:
    for move in moves_of(draft):
        waits = (
            f"It waits for {move.waits_for}."
            if move.waits_for
            else "It changes group within a minute."
        )
        yield MoveView(name=move.scope.rpartition("/")[2], to=move.to, message=waits)


def event_views(outlook: Outlook, estimates: Estimates) -> tuple[EventView, ...]:
    draft = outlook.draft
    positions = {key: number for number, key in enumerate(outlook.queue, 1)}
    views = (
        _event_view(draft, estimates, each, positions.get(each.key))
        for each in draft.events.values()
    )
    return tuple(
        sorted(
            views,
            key=lambda view: (
                view.stage in (Stage.RIDDEN_OUT, Stage.UNKNOWN),
                view.stage is Stage.WAITING and (view.queue_position or math.inf),
                view.not_before or math.inf,
                view.id,
            ),
        )
    )


def _event_view(
    draft: Draft, estimates: Estimates, tracked: TrackedEvent, queue_position: int | None
) -> EventView:
    event, vms = tracked.event, tuple(_event_vms(draft, tracked))
    has_deadline = event.not_before is not None and not event.is_maintenance
    return EventView(
        id=tracked.key,
        group=draft.before.name,
        type=event.type,
        status=event.status,
        source=event.source,
        description=event.description,
        duration_s=event.duration_s,
        first_seen=tracked.first_seen,
        not_before=event.not_before,
        last_moment=max(0, draft.last_moment(tracked)) if has_deadline else None,
        stage=stage_of(draft, tracked),
        reason=tracked.reason,
        message=tracked.message,
        admission=tracked.admission.number if tracked.admission else None,
        queue_position=queue_position,
        expected_at=None if tracked.admission else estimates.starts.get(tracked.key),
        gives_way=tracked.key in estimates.gives_way,
        vms=vms,
    )


def _event_vms(draft: Draft, tracked: TrackedEvent) -> Iterator[EventVm]:
    for name, member in draft.named_by(tracked).items():
        report = member.report_of(tracked.key) if member else None
        yield EventVm(
            name=member.name if member else name,
            vm_id=member.vm_id if member else "",
            reported=report is not None,
            holds_slot=member is not None and member.vm_id in tracked.holders,
            drain=report.drain if report else Drain.NONE,
            failures=report.failures if report else 0,
            forced=report is not None and report.forced,
        )


def hold_effect(plane: ControlPlane, hold: Hold) -> HoldPlaced:
    groups: list[str] = []
    unstoppable: list[EventView] = []
    for draft in drafts(plane, load_fleet(plane.store), hold.match):
        groups.append(draft.before.name)
        views = (view for view in group_view(draft).events if view.stage is not Stage.RECOVERING)
        unstoppable += (
            view for view in views if view.gives_way or _goes_ahead(draft.events[view.id], hold)
        )
    return HoldPlaced(
        hold=HoldView(**vars(hold)), groups=tuple(groups), unstoppable=tuple(unstoppable)
    )


def _goes_ahead(tracked: TrackedEvent, hold: Hold) -> bool:
    event = tracked.event
    if event.is_maintenance:
        return tracked.approval is not None
    falls_due = (event.not_before or 0) <= hold.until
    return falls_due or tracked.approval is not None or not is_platform(event)


def list_members(plane: ControlPlane, match: str = "*") -> Iterator[MemberView]:
    for draft in drafts(plane, load_fleet(plane.store), match):
        silence = Silence(draft)
        for member in draft.members.values():
            if member.standing is not Standing.LEFT:
                yield MemberView(
                    group=member.group,
                    standing=member.standing,
                    vm=member.picture.vm,
                    agent=member.picture.agent,
                    phase=member.picture.phase,
                    healthy=member.picture.healthy,
                    leader=member.picture.leader,
                    outsiders=member.picture.outsiders,
                    feed_ok=member.picture.feed_ok,
                    silent=silence.of(member),
                    last_heard=member.last_heard,
                )
