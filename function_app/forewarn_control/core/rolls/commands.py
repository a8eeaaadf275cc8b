"""What an operator can do to a roll. Each is safe to repeat, since a commit may be retried."""

from dataclasses import replace

from forewarn_contract.reasons import Reason, Verdict
from forewarn_contract.refusals import Clash
from forewarn_contract.rolls import (
    ENDED_BY_SIGNAL,
    OVER,
    CommandResult,
    RollState,
    StartRequest,
    TurnState,
    WorkRequest,
)
from forewarn_contract.wording import counted
from forewarn_control.core.rolls.calling import why_unable
from forewarn_control.core.rolls.moves import (
    DESPITE_NO,
    fail,
    give_no_retry,
    move,
    move_roll,
    plan_turn,
    record,
    skip,
    tickets_of,
)
from forewarn_control.core.rolls.plans import plan_roll
from forewarn_control.core.rolls.progress import work_is_done
from forewarn_control.core.rolls.steering import (
    fail_unreported,
    is_runner_lost,
    summary_of,
)
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.tickets import Roll, Ticket
from forewarn_protocol.steps import Step


def start(
    draft: Draft, request: StartRequest, actor: str, after: str, *, by_team: bool = False
) -> None:
    if draft.roll and draft.roll.id == request.id:
        return
    plan = plan_roll(draft, request)
    draft.roll = Roll(
        id=request.id,
        group=draft.before.name,
        task=request.task or "",
        reason=request.reason,
        actor=actor,
        by_team=by_team,
        started_at=draft.now,
        soak_s=request.soak_s,
        max_failures=request.max_failures,
        total=len(plan.tickets) + len(plan.unable),
        after=after,
        state=RollState.QUEUED if after else RollState.RUNNING,
        note=f"The roll starts here once {after} is done." if after else "",
        runner=request.runner or "",
        runner_heard_at=draft.now,
    )
    work = f"the task {request.task}" if request.task else "a command"
    despite = ", despite any hold" * request.despite_hold + DESPITE_NO * request.despite_no
    deed = f"{actor} began to roll {work} over {counted(draft.roll.total, 'VM')}{despite}"
    message = f"{deed}: {request.reason}"
    draft.record((Roll, ""), Step.ROLL_STARTED, Reason.BY_OPERATOR, message, actor=actor)
    for ticket in plan.tickets:
        plan_turn(draft, replace(ticket, by_team=by_team))
    for ticket in plan.unable:
        problem = why_unable(draft.members[ticket.vm_id], "")
        skip(draft, replace(ticket, by_team=by_team), f"{ticket.vm_name} {problem}.")


def leave_queue(draft: Draft, roll_id: str, *, has_finished: bool) -> None:
    """The same roll is over in the group before this one, or is no longer there."""
    roll = draft.roll
    if roll is None or (roll.id, roll.state) != (roll_id, RollState.QUEUED):
        return
    if has_finished:
        state, message = RollState.RUNNING, "The roll has finished in the previous group."
    else:
        state, message = RollState.PAUSED, f"The roll was not seen to finish in {roll.after}."
    roll = replace(roll, after="", runner_heard_at=draft.now)
    move_roll(draft, roll, state, Verdict(Reason.QUEUED, message))


def pause(draft: Draft, actor: str) -> None:
    roll = draft.roll
    if roll and (roll.state in (RollState.RUNNING, RollState.QUEUED) or roll.unattended):
        move_roll(draft, roll, RollState.PAUSED, _by(f"{actor} paused the roll."), actor)


def cancel(draft: Draft, actor: str) -> None:
    """Work that has begun is left to end: a patch that is cut short does the most harm."""
    roll = draft.roll
    if roll and roll.state not in OVER:
        for ticket in tickets_of(draft, roll):
            awaits_turn = ticket.state in (TurnState.PENDING, TurnState.CALLED)
            if awaits_turn and (ticket.kept_out or ticket.has_failed):
                give_no_retry(draft, ticket)
        message = f"{actor} cancelled the roll: {summary_of(tickets_of(draft, roll), roll.total)}."
        move_roll(draft, roll, RollState.CANCELLED, _by(message), actor)


def is_resumable(roll: Roll) -> bool:
    has_failures = roll.outcome is not None and roll.outcome.failed > 0
    return roll.state not in OVER or (roll.state is RollState.DONE and has_failures)


def resume(draft: Draft, actor: str, runner: str | None) -> None:
    roll = draft.roll
    if roll is None or not is_resumable(roll):
        return
    # Each VM that failed has been returned to service or has left, so the roll stays as it ended.
    if roll.state in OVER and not any(each.can_be_retried for each in tickets_of(draft, roll)):
        return
    if runner != roll.runner:
        roll = _with_runner(draft, roll, runner)
    if roll.state in (RollState.RUNNING, RollState.QUEUED):
        return
    failed = [each for each in tickets_of(draft, roll) if each.can_be_retried]
    for ticket in failed:
        move(draft, replace(ticket, has_failed=True), TurnState.PENDING, ticket.note)
    retry = f", to try {counted(len(failed), 'VM')} again" if failed else ""
    # After a failure, the first VM goes alone again, since the fix is untested.
    roll = replace(roll, proven=roll.proven and not failed, outcome=None)
    roll = move_roll(
        draft, roll, RollState.RUNNING, _by(f"{actor} resumed the roll{retry}."), actor
    )
    if roll.after:
        draft.roll = replace(
            roll, state=RollState.QUEUED, note=f"The roll starts here once {roll.after} is done."
        )


def needs_command(draft: Draft, roll: Roll) -> bool:
    """Whether resuming it takes a new command line, since none is there to do its work."""
    is_waiting = roll.state is RollState.PAUSED and not is_runner_lost(draft, roll)
    return not (roll.task or roll.after or is_waiting)


def _with_runner(draft: Draft, roll: Roll, runner: str | None) -> Roll:
    group, is_attended = draft.before.name, not (roll.after or is_runner_lost(draft, roll))
    if runner is None:
        if not needs_command(draft, roll):
            return roll
        message = (
            "The roll's command is not stored, so give it again: "
            f"`forewarn roll resume {group} -- COMMAND`."
        )
        raise Clash("needs_command", message)
    if roll.task:
        raise Clash("needs_no_command", f"The roll runs the task {roll.task}, so give no command.")
    is_at_work = any(each.state is TurnState.WORKING for each in tickets_of(draft, roll))
    if is_attended and (is_at_work or roll.state is RollState.RUNNING):
        message = (
            "Another `forewarn roll` process is running this roll's command. If that process has "
            "died, try again in two minutes."
        )
        raise Clash("roll_under_way", message)
    fail_unreported(draft, roll)
    draft.roll = replace(roll, runner=runner, runner_heard_at=draft.now)
    return draft.roll


def attend(draft: Draft, request: WorkRequest, actor: str) -> None:
    """Take the results of the command line, and give it each VM that is ready."""
    roll = draft.roll
    if roll is None or roll.runner != request.runner:
        message = (
            f"This process no longer runs the roll of {draft.before.name}. See `forewarn roll "
            "status`."
        )
        raise Clash("not_the_runner", message)
    draft.roll = roll = replace(roll, runner_heard_at=draft.now)
    if roll.unattended:
        roll = move_roll(
            draft,
            roll,
            RollState.RUNNING,
            _by("The `forewarn roll` process is calling again."),
            actor,
        )
    results = {(each.event_id, each.attempt): each for each in request.results}
    for ticket in tickets_of(draft, roll):
        result = results.get((ticket.event.key, ticket.attempt)) if ticket.event else None
        if result and ticket.is_job_of(request.runner):
            _take_result(draft, ticket, result)
    if request.leaving:
        fail_unreported(draft, roll)
        draft.roll = replace(roll, runner="")
        pause(draft, actor)
    draft.has_runner = not request.leaving


def _take_result(draft: Draft, ticket: Ticket, result: CommandResult) -> None:
    if result.note:
        record(draft, ticket, Step.NOTED, "command", result.note)
    if not result.problem:
        work_is_done(draft, ticket)
        return
    output = f"\nIts output ended:\n{result.output.strip()}" if result.output.strip() else ""
    verdict = Verdict(Reason.WORK_FAILED, f"The command {result.problem}.{output}")
    is_abandoned = result.problem.startswith(ENDED_BY_SIGNAL)
    fail(draft, replace(ticket, is_abandoned=is_abandoned), verdict, keep_out=True)


def _by(message: str) -> Verdict:
    return Verdict(Reason.BY_OPERATOR, message)
