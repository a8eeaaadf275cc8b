"""What the agent tells the control plane, kept within the protocol's limits."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Final, TypeVar

from forewarn_agent.lifecycle import (
    bracing,
    flag,
    journal,
    needs,
    neighbours,
    recovery,
    sparing,
    turns,
)
from forewarn_agent.lifecycle.codec import clean_text, encode
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Hook
from forewarn_agent.lifecycle.state import Tracked
from forewarn_protocol.limits import MAX_EVENTS_PER_PICTURE, MAX_REQUEST_BYTES
from forewarn_protocol.sync import EventReport, Mark, Picture, SyncRequest

T = TypeVar("T")

# The rest of a request: its marks, a failing check, and the facts of the VM and the agent.
ENVELOPE_BYTES: Final = 56 * 1024
# Room that the events must leave for the journal. It is more than the largest entry.
MIN_JOURNAL_BYTES: Final = 48 * 1024


def picture_of(context: Context) -> Picture:
    saved, facts = context.saved, context.settings.facts
    # If some must be left out, those that keep the VM drained or fall due first stay in.
    listed = [each for each in context.listed if not each.event.is_shutdown]
    listed.sort(key=lambda each: (not each.owes_recovery, not each.due))
    return Picture(
        vm=saved.vm,
        agent=replace(facts, drivers=saved.drivers) if saved.drivers else facts,
        phase=recovery.phase_of(context),
        healthy=recovery.is_healthy(context.settings, saved.health) and not flag.trouble(context),
        ready=saved.ready and not bracing.is_stuck(context),
        leader=saved.leader,
        recovered=saved.recovered,
        clock_skew_s=saved.clock_skew_s,
        feed_ok=context.feed_ok_or_wake(),
        shutting_down=context.is_going_down,
        retiring=saved.retiring,
        outsiders=saved.outsiders,
        work=turns.report(context),
        events=tuple(_report(context, each) for each in listed[:MAX_EVENTS_PER_PICTURE]),
    )


def failing_check(context: Context) -> str:
    """How the check that keeps the VM from counting as available last failed, if one does."""
    failures, is_sick = context.live.hook_failures, recovery.is_sick(context)
    hooks = [
        *[Hook.RECOVER, Hook.HEALTH, Hook.READY] * is_sick,
        *[Hook.UNBRACE] * bracing.is_stuck(context),
    ]
    return next(filter(None, map(failures.get, hooks)), clean_text(flag.trouble(context)))


def request_for(context: Context, mark: Mark, picture: Picture, max_entries: int) -> SyncRequest:
    saved, roll_calls = context.saved, neighbours.roll_calls_to_answer(context)
    room_bytes = MAX_REQUEST_BYTES - ENVELOPE_BYTES - len(encode(roll_calls))
    events, event_bytes = _within(picture.events, room_bytes - MIN_JOURNAL_BYTES)
    # A VM that is going down may never make another call.
    sendable = saved.journal if picture.shutting_down else journal.timed(context)
    entries, _ = _within(sendable[:max_entries], room_bytes - event_bytes)
    return SyncRequest(
        mark=mark,
        picture=replace(picture, events=events),
        version_seen=saved.version_seen,
        journal=entries,
        neighbours_events=roll_calls,
        failing_check=failing_check(context),
        stopped_in=context.boot_name if recovery.is_stopped_for_good(context) else "",
        sent_at=None if saved.clock_anchor is None else journal.within_limits(context.fleet_time),
    )


def _report(context: Context, tracked: Tracked) -> EventReport:
    return EventReport(
        event=tracked.event,
        drain=needs.drain_of(context, tracked),
        admission=tracked.admission if tracked.terms == tracked.event.terms else None,
        failures=tracked.failures,
        forced=tracked.forced,
        sick=tracked.sick,
        self_approved=tracked.self_approved,
        booted=tracked.booted,
        alone=tracked.alone,
        despite_no=tracked.despite_no,
        reply=sparing.reply_to(context, tracked),
    )


def _within(items: Iterable[T], max_bytes: int) -> tuple[tuple[T, ...], int]:
    """The leading items that fit, and their size."""
    kept, used_bytes = [], 0
    for item in items:
        size_bytes = len(encode(item)) + len(",")
        if used_bytes + size_bytes > max_bytes:
            break
        kept.append(item)
        used_bytes += size_bytes
    return tuple(kept), used_bytes
