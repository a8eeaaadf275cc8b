"""Answering the control plane's question: can the service spare this VM?

The reply is kept fresh for as long as the question stands, and a go-ahead needs a fresh yes.
"""

from typing import Final

from forewarn_agent.lifecycle import drains, hooks, journal, needs
from forewarn_agent.lifecycle.codec import clean_text
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Hook, HookFinished
from forewarn_agent.lifecycle.state import LONG_AGO, Replied, Run, Sending, Tracked
from forewarn_protocol.peers import MAX_YES_AGE_S, Asked, Question, Reply
from forewarn_protocol.sync import Drain

# Measured from the start of one run to the start of the next, so that a slow hook does not make its
# yes older.
REFRESH_YES_S: Final = 5.0
# The wait after a no doubles up to these, in units of `retry_s`. It starts short, because a
# healthy cluster may say no for a few seconds while it takes a peer back.
MAX_UNITS_SERVING: Final = 30
MAX_UNITS_DRAINED: Final = 5
# How long the news of a finished drain waits for the reply, so that one call carries both.
SHARE_CALL_S: Final = 1.0
MAX_WHY_CHARS: Final = 500


def advance(context: Context) -> None:
    for tracked in context.saved.events.values():
        question = _question_to_answer(context, tracked)
        if question is None:
            _forget(context, tracked)
        elif not _runs_for(context, tracked) and _is_time_to_ask(context, tracked, question):
            _ask(context, tracked, question)


def allows_release(context: Context, tracked: Tracked) -> bool:
    """Whether the VM may go down now. An answer that came late must not use a stale yes."""
    question = tracked.question
    if question is None or not context.has_hook(Hook.CAN_SPARE):
        return True
    replied = context.live.replies.get(tracked.event.key)
    return (
        replied is not None
        and replied.reply.yes
        and replied.reply.number == question.number
        and replied.reply.when == Asked.BEFORE_RELEASE
        and context.now.mono - replied.ended_at <= MAX_YES_AGE_S
        and needs.drain_of(context, tracked) == Drain.DONE
    )


def on_go_ahead_used(tracked: Tracked) -> None:
    """Stop running `can_spare` for this own work, until a question with a new number comes."""
    tracked.used_question = tracked.question.number if tracked.question else None


def on_leading_again(context: Context) -> None:
    """A drained VM that has been made leader would say no for ever, so it drains again."""
    for tracked in context.listed:
        question = _question_to_answer(context, tracked)
        if question and question.when == Asked.BEFORE_RELEASE and tracked.sending == Sending.NONE:
            drains.invalidate(context, tracked)


def reply_to(context: Context, tracked: Tracked) -> Reply | None:
    replied = context.live.replies.get(tracked.event.key)
    return replied.reply if replied else None


def is_about_to_reply_or_wake(context: Context) -> bool:
    return any(
        run.question
        and run.question.when == Asked.BEFORE_RELEASE
        and run.event
        and run.event.key not in context.live.replies
        and not run.void
        and not context.reached_or_wake(run.started_at + SHARE_CALL_S)
        for run in context.live.runs.values()
    )


def on_finished(context: Context, run: Run, result: HookFinished) -> None:
    """For `can_spare`, and for the `health` check that may come before it."""
    tracked = context.saved.events.get(run.event.key) if run.event else None
    if run.void or tracked is None or run.question is None:
        return
    if run.hook == Hook.CAN_SPARE:
        _reply(context, tracked, run, run.question, "" if result.ok else why_not(result))
        return
    # A check that hangs, or cannot be started, does not show that the service has stopped.
    has_stopped = not (result.ok or result.timed_out or result.never_ran)
    if has_stopped and not context.settings.drivers_are_asked:
        _reply(context, tracked, run, run.question, "")
    else:
        _start_hook(context, tracked, run.question, run.started_at, only_drivers=has_stopped)


def why_not(result: HookFinished) -> str:
    lines = result.output.strip().splitlines()
    if result.timed_out or not lines:
        return clean_text(f"The can_spare hook {result.problem}.", MAX_WHY_CHARS)
    return clean_text(lines[-1].strip(), MAX_WHY_CHARS)


def _question_to_answer(context: Context, tracked: Tracked) -> Question | None:
    question, event = tracked.question, tracked.event
    if question is None or not context.has_hook(Hook.CAN_SPARE):
        return None
    if not tracked.listed or event.started:
        return None
    is_at_work = event.is_maintenance and tracked.committed
    if is_at_work and (not event.is_ordered or question.number == tracked.used_question):
        return None
    if question.when == Asked.BEFORE_RELEASE and needs.drain_of(context, tracked) != Drain.DONE:
        return None
    return question


def _is_time_to_ask(context: Context, tracked: Tracked, question: Question) -> bool:
    # A reply is dated by the control plane's clock, which is unknown just after a boot.
    if context.saved.clock_anchor is None or not context.polled_or_wake():
        return False
    resend = context.live.approval_waits.get(tracked.event.key)
    if tracked.sending != Sending.NONE and resend and not context.reached_or_wake(resend.at):
        return False
    replied = context.live.replies.get(tracked.event.key)
    if replied is None or _gist(replied.question) != _gist(question):
        return True
    return context.reached_or_wake(replied.ask_again_at)


def _gist(question: Question) -> tuple[int, str, set[str]]:
    return question.number, question.when, {peer.name for peer in question.going}


def _ask(context: Context, tracked: Tracked, question: Question) -> None:
    """A ready-made check needs a running service, so `health` first says whether there is one."""
    may_have_stopped = context.saved.drain_ran and context.has_hook(Hook.HEALTH)
    if context.settings.facts.has_own_can_spare and may_have_stopped:
        hooks.launch(context, Run(Hook.HEALTH, tracked.event, context.now.mono, question=question))
    else:
        _start_hook(context, tracked, question, context.now.mono, only_drivers=False)


def _start_hook(
    context: Context, tracked: Tracked, question: Question, since: float, *, only_drivers: bool
) -> None:
    run = Run(Hook.CAN_SPARE, tracked.event, since, question=question)
    told = {**hooks.environment_for(context, tracked.event), **hooks.asking(question)}
    hooks.launch(context, run, told, only_drivers=only_drivers)


def _reply(context: Context, tracked: Tracked, run: Run, question: Question, why: str) -> None:
    now, retry_s = context.now.mono, context.settings.timings.retry_s
    last, refusals = context.live.replies.get(tracked.event.key), 0
    if why:
        refusals = 1 + (last.refusals if last and _gist(last.question) == _gist(question) else 0)
        most = MAX_UNITS_DRAINED if question.when == Asked.BEFORE_RELEASE else MAX_UNITS_SERVING
        again_at = now + min(2 ** min(refusals, most), most) * retry_s
    else:
        again_at = max(run.started_at + REFRESH_YES_S, now + min(retry_s, 1))
    at = journal.within_limits(context.fleet_time)
    reply = Reply(number=question.number, when=question.when, yes=not why, why=why, at=at)
    context.live.replies[tracked.event.key] = Replied(question, reply, now, again_at, refusals)
    context.live.link.quiet_until = LONG_AGO


def _forget(context: Context, tracked: Tracked) -> None:
    context.live.replies.pop(tracked.event.key, None)
    for run in _runs_for(context, tracked):
        run.void = True


def _runs_for(context: Context, tracked: Tracked) -> list[Run]:
    return [
        run
        for run in context.live.runs.values()
        if run.question and not run.void and run.event and run.event.key == tracked.event.key
    ]
