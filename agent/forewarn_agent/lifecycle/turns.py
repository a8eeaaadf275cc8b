"""Own work that the control plane orders, and the task that it may name."""

from dataclasses import replace
from typing import Final

from forewarn_agent.lifecycle import drains, hooks, journal, needs, sparing, tracking
from forewarn_agent.lifecycle.codec import clean_text
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Reboot, RunTask, StopTask, TaskFinished
from forewarn_agent.lifecycle.state import Tracked
from forewarn_protocol.events import Event
from forewarn_protocol.limits import MAX_TEXT_CHARS
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import MAX_OUTPUT_CHARS, Drain
from forewarn_protocol.work import PackageChange, Work, WorkOrder, WorkReport

MAX_FAILED_DRAINS: Final = 3
# So that a list of packages cannot push the task's other steps out of the journal.
MAX_PACKAGES_LISTED: Final = 3000


def on_order(context: Context, order: WorkOrder | None) -> None:
    saved = context.saved
    is_valid = order and order.event.is_ordered and not context.settings.facts.observe
    context.live.orders = (order,) if order and is_valid else ()
    for each in context.live.orders:
        known = saved.events.get(each.event.key)
        if not (known and known.listed) and not _is_done(context, each.event):
            tracking.begin(context, each.event)
        elif known and known.event.is_ordered:
            # A failed VM keeps its event for the next roll, and a second person may share a drain.
            known.event = replace(known.event, description=each.event.description)


def on_restart(context: Context, *, has_booted: bool) -> None:
    work = context.saved.work
    if work.state == Work.RUNNING:
        cause = "a boot" if has_booted else "a stop of the agent"
        _fail(context, "cut_short", f"The task was cut short by {cause}.")
    elif work.state in (Work.AWAITS_REBOOT, Work.REBOOTING) and has_booted:
        _succeed(context, "rebooted", "The VM has rebooted after its task.")


def on_finished(context: Context, result: TaskFinished) -> None:
    was_stopped, context.live.task_is_stopping = context.live.task_is_stopping, False
    if result.note:
        note = result.note[: hooks.MAX_NOTE_CHARS]
        journal.record(context, Step.NOTED, "task", note, _its_event(context))
    _record_packages(context, result.packages)
    if result.problem or was_stopped:
        # Whatever it exits with, it may have left its work undone.
        stopped = "was asked to stop for an event of Azure's" if was_stopped else ""
        how = " and ".join(filter(None, [stopped, result.problem]))
        _fail(context, "stopped" if was_stopped else "failed", f"The task {how}.", result.output)
    elif result.needs_reboot:
        _enter(context, Work.AWAITS_REBOOT)
        # A package's own scripts may have started the service that the drain had stopped.
        if tracked := context.saved.events.get(context.saved.work.event_id):
            drains.invalidate(context, tracked)
    else:
        _succeed(context, "succeeded", "The task succeeded.")


def on_reboot_blocked(context: Context, by: str) -> None:
    """The work counts as running again, and any go-ahead for its reboot is void."""
    message = clean_text(f"The reboot waits for {by}.", MAX_OUTPUT_CHARS // 2)
    _enter(context, Work.RUNNING, message)
    orders = context.live.orders
    context.live.orders = orders and tuple(replace(each, may_reboot=False) for each in orders)
    journal.record(context, Step.REBOOT_BLOCKED, "inhibited", message, _its_event(context))


def let_go(context: Context) -> None:
    """End each event whose order has gone or whose task is done, unless work is running."""
    orders, work = context.live.orders, context.saved.work
    for tracked in context.listed:
        event = tracked.event
        is_at_work = work.event_id == event.key and work.state in (Work.RUNNING, Work.REBOOTING)
        if not event.is_ordered or is_at_work:
            continue
        if _is_done(context, event):
            tracking.end(context, tracked, "ended", "The VM's task is done.")
            needs.await_next_event(context)
        elif orders is not None and all(each.event.key != event.key for each in orders):
            reason = "ended" if tracked.committed else "withdrawn"
            tracking.end(
                context,
                tracked,
                reason,
                "The control plane no longer asks for the VM to be drained.",
            )
            needs.await_next_event(context)


def advance(context: Context) -> None:
    live, work = context.live, context.saved.work
    if work.state == Work.RUNNING:
        if not live.task_is_stopping and any(map(_is_last_moment, _azures_drains(context))):
            live.task_is_stopping = True
            context.actions.append(StopTask())
        return
    if work.state == Work.AWAITS_REBOOT:
        _await_reboot(context)
    if context.saved.work.state == Work.REBOOTING and not live.has_asked_to_reboot:
        live.has_asked_to_reboot = True
        context.actions.append(Reboot())
    for order in live.orders or ():
        if _may_start(context, order):
            _start(context, order)


def report(context: Context) -> WorkReport | None:
    has_order = any(each.event.is_ordered for each in context.listed)
    work = replace(context.saved.work, run=_this_run(context) if has_order else "")
    if work.state == Work.AWAITS_REBOOT and not _is_drained(context, work.event_id):
        # The VM asks for the reboot's go-ahead only once it has drained again.
        work = replace(work, state=Work.RUNNING)
    return None if work == WorkReport() else work


def _await_reboot(context: Context) -> None:
    work, orders = context.saved.work, context.live.orders
    if orders is None:
        return
    tracked, attempt = context.saved.events.get(work.event_id), (work.event_id, work.attempt)
    order = next((o for o in orders if o.task and (o.event.key, o.attempt) == attempt), None)
    if order is None or tracked is None:
        _fail(context, "called_off", "The task ran, but its turn ended before its reboot.")
    elif tracked.drain == Drain.FAILED and tracked.failures >= MAX_FAILED_DRAINS:
        _fail(context, "failed", "The task ran, but the drain before its reboot kept failing.")
    elif order.may_reboot and _may_go_down(context, tracked):
        sparing.on_go_ahead_used(tracked)
        _enter(context, Work.REBOOTING)


def _is_drained(context: Context, event_id: str) -> bool:
    tracked = context.saved.events.get(event_id)
    return tracked is not None and needs.drain_of(context, tracked) == Drain.DONE


def _may_go_down(context: Context, tracked: Tracked) -> bool:
    is_unasked = tracked.question is None or tracked.question.number == tracked.used_question
    is_spared = is_unasked or sparing.allows_release(context, tracked)
    return is_spared and _is_drained(context, tracked.event.key)


def _this_run(context: Context) -> str:
    return f"{context.boot_name}/{context.saved.epoch}"


def _is_done(context: Context, event: Event) -> bool:
    work = context.saved.work
    return work.event_id == event.key and work.state == Work.DONE


def _azures_drains(context: Context) -> list[Tracked]:
    return [
        each
        for each in context.listed
        if not each.event.is_maintenance
        and needs.takes_memory(context, each.event)
        and needs.cause_to_drain(context, each)
    ]


def _is_last_moment(tracked: Tracked) -> bool:
    return tracked.due or tracked.event.ends_vm


def _may_start(context: Context, order: WorkOrder) -> bool:
    work, tracked = context.saved.work, context.saved.events.get(order.event.key)
    has_begun = work.event_id == order.event.key and work.attempt >= order.attempt
    return (
        bool(order.task)
        and order.run == _this_run(context)
        and not has_begun
        and work.state not in (Work.AWAITS_REBOOT, Work.REBOOTING)
        and not context.is_going_down
        and tracked is not None
        and tracked.listed
        and tracked.committed
        and _may_go_down(context, tracked)
        and not _azures_drains(context)
    )


def _start(context: Context, order: WorkOrder) -> None:
    event, work = order.event, WorkReport(state=Work.RUNNING)
    context.saved.work = replace(work, event_id=event.key, attempt=order.attempt)
    sparing.on_go_ahead_used(context.saved.events[event.key])
    if order.task not in context.settings.facts.tasks:
        _fail(context, "failed", "This VM's config does not declare the task.")
        return
    journal.record(context, Step.TASK_STARTED, "ordered", f"The task {order.task} began.", event)
    context.actions.append(RunTask(order.task, hooks.environment_for(context, event)))


def _enter(context: Context, state: str, problem: str = "") -> None:
    context.saved.work = replace(context.saved.work, state=state, problem=problem)
    context.live.has_asked_to_reboot = False


def _record_packages(context: Context, changes: tuple[PackageChange, ...]) -> None:
    lines = list(map(str, changes[:MAX_PACKAGES_LISTED]))
    if rest := changes[MAX_PACKAGES_LISTED:]:
        lines.append(f"{len(rest)} more packages changed.")
    messages: list[str] = []
    for line in lines:
        if messages and len(messages[-1]) + len(line) < MAX_TEXT_CHARS:
            messages[-1] += f"\n{line}"
        else:
            messages.append(line)
    for message in messages:
        journal.record(context, Step.PACKAGES_CHANGED, "task", message, _its_event(context))


def _succeed(context: Context, reason: str, message: str) -> None:
    _enter(context, Work.DONE)
    journal.record(context, Step.TASK_DONE, reason, message, _its_event(context))


def _fail(context: Context, reason: str, problem: str, output: str = "") -> None:
    problem = clean_text(problem, MAX_OUTPUT_CHARS // 2)
    _enter(context, Work.FAILED, problem)
    tail = output.strip()[-MAX_OUTPUT_CHARS:]
    message = f"{problem} Its output ended:\n{tail}" if tail else problem
    journal.record(context, Step.TASK_FAILED, reason, message, _its_event(context))


def _its_event(context: Context) -> Event | None:
    tracked = context.saved.events.get(context.saved.work.event_id)
    return tracked.event if tracked else None
