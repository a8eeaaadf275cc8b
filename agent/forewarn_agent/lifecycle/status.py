"""The agent's own account of where it stands, for `forewarn-agent status`."""

from collections import Counter
from dataclasses import dataclass, field

from forewarn_agent.lifecycle import bracing, flag, maintenance, needs, recovery, sparing, survey
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.picture import failing_check
from forewarn_agent.lifecycle.stages import Stage, stage_of
from forewarn_agent.lifecycle.state import Outage, Tracked, VmStage
from forewarn_protocol.clock import iso_time
from forewarn_protocol.events import Handling
from forewarn_protocol.sync import Drain


@dataclass(frozen=True, kw_only=True)
class EventStanding:
    id: str
    type: str
    status: str
    source: str
    not_before: str | None
    drain: str
    admission: int | None
    forced: bool
    reason: str
    message: str
    # For own work, the reason that was given for it.
    description: str = ""
    # Why `can_spare` last said no, if it did.
    refusal: str = ""
    # Why the last try at sending its approval failed, if it did.
    approval_problem: str = ""


@dataclass(frozen=True, kw_only=True)
class Contact:
    ok: bool
    failing_since: str | None
    problem: str


@dataclass(frozen=True, kw_only=True)
class MaintenanceStanding:
    id: str
    # The VM has drained and had its go-ahead, and stays so until `maintenance end`.
    granted: bool
    # Each person who asked for it, with their reason.
    asked_by: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Status:
    vm: str
    vm_id: str
    group: str
    version: str
    observe: bool
    phase: str
    # What the phase is waiting for, if anything.
    waiting_for: str
    healthy: bool
    retiring: bool
    retired: bool
    events: tuple[EventStanding, ...]
    feed: Contact
    control_plane: Contact
    journal_entries: int
    maintenance: MaintenanceStanding | None
    maintenance_refusal: str
    leader: bool = False
    braced: bool = False
    failing_check: str = ""
    # 0 if the control plane has not said.
    group_size: int = 0
    # Every name and address of the group's VMs, if the agent knows all of the VMs.
    group_hosts: tuple[str, ...] = ()
    # How many of those VMs report each driver.
    driver_counts: dict[str, int] = field(default_factory=dict)
    outsiders: tuple[str, ...] = ()
    # How far the VM's clock is ahead of the control plane's, to the nearest minute.
    clock_skew_s: int = 0


def status_of(context: Context) -> Status:
    saved, live = context.saved, context.live
    own = maintenance.current(context)
    hosts = survey.group_hosts(context)
    drivers = [*saved.drivers, *(driver for peer in saved.peers for driver in peer.drivers)]
    return Status(
        vm=saved.vm.name,
        vm_id=saved.vm.vm_id,
        group=saved.group,
        version=context.settings.facts.version,
        observe=context.settings.facts.observe,
        phase=recovery.phase_of(context),
        waiting_for=_waiting_for(context),
        healthy=recovery.is_healthy(context.settings, saved.health) and not flag.trouble(context),
        retiring=saved.retiring,
        retired=saved.retired,
        events=tuple(_standing(context, each) for each in context.listed),
        feed=_contact(context, live.feed is not None, live.feed_outage),
        control_plane=_contact(context, live.link.answered_at is not None, live.link.outage),
        journal_entries=len(saved.journal),
        maintenance=_maintenance(context, own) if own else None,
        maintenance_refusal=maintenance.refusal(context) or maintenance.last_refusal(context),
        leader=saved.leader,
        braced=any(each.braced for each in context.listed),
        failing_check=failing_check(context),
        group_size=saved.group_size,
        group_hosts=hosts,
        driver_counts=dict(Counter(drivers)) if hosts else {},
        outsiders=saved.outsiders,
        clock_skew_s=saved.clock_skew_s,
    )


def _maintenance(context: Context, own: Tracked) -> MaintenanceStanding:
    drained = needs.drain_of(context, own) == Drain.DONE
    return MaintenanceStanding(
        id=own.event.id,
        granted=drained and stage_of(own) is Stage.APPROVED,
        asked_by=tuple(map(str, own.askers)),
    )


def _contact(context: Context, has_answered: bool, outage: Outage | None) -> Contact:
    if outage is None:
        problem = "" if has_answered else "no reply yet"
        return Contact(ok=has_answered, failing_since=None, problem=problem)
    since = iso_time(context.now.wall - (context.now.mono - outage.since))
    return Contact(ok=False, failing_since=since, problem=outage.problem)


def _waiting_for(context: Context) -> str:
    saved = context.saved
    if saved.is_unconfirmed:
        return "IMDS to say which VM this is"
    if saved.stage in VmStage.IN_TRAFFIC and flag.trouble(context):
        return "the flag file to be removed"
    if recovery.is_stranded(context):
        return "a boot, or for you to start the service and run `forewarn-agent maintenance end`"
    if saved.stage == VmStage.SERVING and bracing.is_stuck(context):
        return "the unbrace hook to succeed"
    if saved.stage == VmStage.SERVING and not saved.ready:
        is_healthy = recovery.is_healthy(context.settings, saved.health)
        return f"the {'ready' if is_healthy else 'health'} hook to pass"
    if saved.stage == VmStage.OUT:
        events = saved.events.values()
        keeping = [each for each in events if needs.keeps_drained(context, each)]
        if keeping and not any(each.listed for each in keeping):
            return "a boot or the end of the grace period, since Azure was to remove this VM"
    return {
        VmStage.RECOVERING: "the recover hook to succeed",
        VmStage.WARMING: "the health hook to pass",
        VmStage.REJOINING: "the ready hook to pass",
    }.get(saved.stage, "")


def _standing(context: Context, tracked: Tracked) -> EventStanding:
    event = tracked.event
    reason, message = _reason(context, tracked)
    reply = sparing.reply_to(context, tracked)
    return EventStanding(
        id=event.id,
        type=event.type,
        status=event.status,
        source=event.source,
        not_before=None if event.not_before is None else iso_time(event.not_before),
        drain=needs.drain_of(context, tracked),
        admission=tracked.admission,
        forced=tracked.forced,
        reason=reason,
        message=message,
        description=event.description,
        refusal=reply.why if reply else "",
        approval_problem=context.live.approval_problems.get(event.key, ""),
    )


def _reason(context: Context, tracked: Tracked) -> tuple[str, str]:
    cause = needs.cause_to_drain(context, tracked)
    if context.handling(tracked.event) is Handling.UNKNOWN:
        return (
            "unknown_event",
            "The event's type or status is unknown, so the agent only reports it.",
        )
    if context.settings.facts.observe:
        return "observing", "The agent only observes."
    if stage_of(tracked) is Stage.STARTED:
        return "started", "The event is under way."
    if cause and cause not in (needs.ADMITTED, needs.COMMITTED):
        return cause
    if tracked.ridden_out and not cause:
        return "ridden_out", "The Freeze is ridden out, with no drain."
    if tracked.reason:
        return tracked.reason, tracked.message
    return "undecided", "The control plane has not answered yet."
