"""The steps that the control plane has yet to acknowledge. They are saved with the state."""

from dataclasses import replace
from typing import Final

from forewarn_agent.lifecycle.codec import clean_text
from forewarn_agent.lifecycle.context import CLOCK_TOLERANCE_S, Context
from forewarn_protocol.events import Event, EventSource
from forewarn_protocol.limits import MAX_TIME
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import JournalEntry, Mark

MAX_JOURNAL_ENTRIES: Final = 500


def record(
    context: Context,
    step: str,
    reason: str,
    message: str,
    event: Event | None = None,
    relayed_for: str = "",
) -> None:
    entry = JournalEntry(
        mark=_next_mark(context),
        time=within_limits(context.fleet_time),
        step=step,
        reason=reason,
        message=clean_text(message),
        event_id=event.id if event else "",
        event_type=event.type if event else "",
        not_before=event.not_before if event else None,
        policy_version=context.policy.version,
        relayed_for=relayed_for,
        change=event.description if event and event.source == EventSource.ROLL else "",
    )
    context.entries.append(entry)
    journal = (*context.saved.journal, entry)
    if len(journal) > MAX_JOURNAL_ENTRIES:
        gap = _gap(journal[1], "journal_full", "The journal was full, so earlier steps are lost.")
        journal = (gap, *journal[2:])
    context.saved.journal = journal
    if context.saved.clock_anchor is None:
        context.saved.untimed = (*context.saved.untimed, context.now.mono)[-len(journal) :]
    else:
        context.saved.last_true_time = entry.time


def within_limits(time: float) -> float:
    return min(max(time, 0), MAX_TIME)


def timed(context: Context) -> tuple[JournalEntry, ...]:
    """The entries that are fit to send. The rest wait for an answer to give the true time."""
    saved = context.saved
    return saved.journal[: len(saved.journal) - len(saved.untimed)]


def give_true_times(context: Context, anchor: float) -> None:
    saved, entries = context.saved, list(timed(context))
    for entry, mono in zip(saved.journal[len(entries) :], saved.untimed, strict=False):
        if mono is None:
            # That boot never learnt the true time. Keep the entry's own time, adjusted only so that
            # the entries stay in order.
            time = min(max(entry.time, saved.last_true_time), anchor + saved.first_run_at)
        else:
            is_right = abs(anchor + mono - entry.time) <= CLOCK_TOLERANCE_S
            time = entry.time if is_right else anchor + mono
        saved.last_true_time = within_limits(time)
        entries.append(replace(entry, time=saved.last_true_time))
    saved.journal, saved.untimed = tuple(entries), ()


def acknowledge(context: Context, mark: Mark) -> bool:
    """Drop the entries up to `mark`, and say whether there were any."""
    before = context.saved.journal
    context.saved.journal = tuple(entry for entry in before if entry.mark > mark)
    return len(context.saved.journal) < len(before)


def abandon(context: Context, refused: JournalEntry) -> None:
    """Give up on an entry that the control plane will not take, so that the rest can follow."""
    message = f"The control plane refused a `{refused.step}` step, so it is lost."
    gaps = () if refused.step == Step.JOURNAL_GAP else (_gap(refused, "refused", message),)
    context.entries.extend(gaps)
    context.saved.journal = tuple(
        kept for entry in context.saved.journal for kept in (gaps if entry == refused else (entry,))
    )


def move_to_epoch(context: Context, epoch: int) -> None:
    old, context.saved.epoch = context.saved.epoch, epoch
    if context.saved.recovered.epoch == old:
        context.saved.recovered = Mark(epoch, context.saved.recovered.seq)
    context.saved.journal = tuple(
        replace(entry, mark=Mark(epoch, entry.mark.seq)) if entry.mark.epoch == old else entry
        for entry in context.saved.journal
    )


def _next_mark(context: Context) -> Mark:
    context.live.journal_seq += 1
    return Mark(context.saved.epoch, context.live.journal_seq)


def _gap(last_lost: JournalEntry, reason: str, message: str) -> JournalEntry:
    return JournalEntry(
        mark=last_lost.mark,
        time=last_lost.time,
        step=Step.JOURNAL_GAP,
        reason=reason,
        message=message,
        policy_version=last_lost.policy_version,
    )
