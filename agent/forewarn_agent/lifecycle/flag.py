"""The flag file, which another thread sets, since its disk may stop answering."""

from typing import Final

from forewarn_agent.lifecycle import journal
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import FlagChecked, SetTraffic
from forewarn_agent.lifecycle.state import LONG_AGO, VmStage
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import Drain

# After this long, the hooks run without waiting for the flag file.
ANSWER_WAIT_S: Final = 5.0


def show(context: Context, traffic: SetTraffic) -> None:
    live = context.live
    if traffic == live.traffic:
        return
    is_change = live.traffic is None or traffic.drained != live.traffic.drained
    if is_change and context.settings.has_flag_file:
        live.flag_asked_at = context.now.mono
        context.wake_by(live.flag_asked_at + ANSWER_WAIT_S)
    live.traffic = traffic
    context.actions.insert(0, traffic)


def on_checked(context: Context, result: FlagChecked) -> None:
    live, traffic = context.live, context.settings.facts.traffic
    context.saved.has_foreign_flag = result.is_foreign
    if live.traffic is None or result.drained != live.traffic.drained:
        return
    if result.drained and not result.problem and traffic:
        if live.flag_problem:
            live.flag_noticed_at = context.now.mono + traffic.wait_s
        elif live.flag_asked_at is not None:
            live.left_traffic_at = context.now.mono
    elif not result.drained:
        live.flag_noticed_at = LONG_AGO
    _settle(context, result.problem)


def time_out(context: Context) -> None:
    asked_at = context.live.flag_asked_at
    if asked_at is not None and context.reached_or_wake(asked_at + ANSWER_WAIT_S):
        _settle(context, f"its disk has not answered in {ANSWER_WAIT_S:g} s")


def is_pending(context: Context) -> bool:
    """Whether the file has yet to show the VM's stage, as far as anything has been heard."""
    live, is_out = context.live, context.saved.stage not in VmStage.IN_TRAFFIC
    is_asked = live.traffic is not None and live.traffic.drained == is_out
    return context.settings.has_flag_file and (not is_asked or live.flag_asked_at is not None)


def trouble(context: Context) -> str:
    """Why the flag file does not show what the agent wants it to show, or an empty string."""
    if context.live.flag_problem:
        return f"The flag file cannot be changed: {context.live.flag_problem}."
    if context.saved.has_foreign_flag and context.saved.stage in VmStage.IN_TRAFFIC:
        return (
            "The agent did not make the flag file, so the VM is out of service until you remove "
            "that file."
        )
    return ""


def _settle(context: Context, problem: str) -> None:
    """The hooks still run without the flag file, but the drain does not count until it is set."""
    is_news = problem != context.live.flag_problem
    context.live.flag_problem, context.live.flag_asked_at = problem, None
    for tracked in context.listed:
        if problem and is_news and tracked.drain != Drain.NONE:
            journal.record(context, Step.DRAIN_FAILED, "flag_file", trouble(context), tracked.event)
