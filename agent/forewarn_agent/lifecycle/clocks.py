"""The true time, which is the control plane's, and what to do until it is known."""

from typing import Final

from forewarn_agent.lifecycle import journal
from forewarn_agent.lifecycle.context import CLOCK_TOLERANCE_S, Context
from forewarn_protocol.events import Event
from forewarn_protocol.limits import MAX_TIME

MINUTE_S: Final = 60
# A reported skew stands until the clock is this far past the point at which it would change.
SKEW_HYSTERESIS_S: Final = 5.0
# How long after a boot a deadline waits for the first answer, unless the call fails sooner.
FIRST_ANSWER_WAIT_S: Final = 5.0


def on_boot(context: Context) -> None:
    saved = context.saved
    saved.clock_anchor, saved.first_run_at = None, context.now.mono
    saved.untimed = (None,) * len(saved.untimed)


def on_answer(context: Context, their_time: float, sent_at: float) -> None:
    """Estimate the control plane's clock.

    It read that clock at some moment during the call, so an earlier estimate is kept if it falls
    within that span.
    """
    now, saved = context.now, context.saved
    least, most = their_time - now.mono, their_time - sent_at
    for anchor in (saved.clock_anchor, now.wall - now.mono):
        if anchor is not None and least - CLOCK_TOLERANCE_S <= anchor <= most + CLOCK_TOLERANCE_S:
            break
    else:
        anchor = (least + most) / 2
    saved.clock_anchor = anchor
    journal.give_true_times(context, anchor)


def measure_skew(context: Context) -> None:
    saved = context.saved
    if saved.clock_anchor is None:
        return
    skew_s = min(max(context.now.wall - context.fleet_time, -MAX_TIME), MAX_TIME)
    if abs(skew_s) < MINUTE_S - (SKEW_HYSTERESIS_S if saved.clock_skew_s else 0):
        saved.clock_skew_s = 0
    elif abs(skew_s - saved.clock_skew_s) > MINUTE_S / 2 + SKEW_HYSTERESIS_S:
        saved.clock_skew_s = round(skew_s / MINUTE_S) * MINUTE_S


def awaits_time_or_wake(context: Context, event: Event) -> bool:
    """Whether to wait for the control plane to give the true time.

    If the VM's own clock is fast, trusting it would start a drain too early, with no slot.
    """
    saved = context.saved
    if saved.clock_anchor is not None or event.not_before is None or context.live.link.outage:
        return False
    wait_s = min(FIRST_ANSWER_WAIT_S, context.settings.facts.drain_lead_s / 4)
    return not context.reached_or_wake(saved.first_run_at + wait_s)
