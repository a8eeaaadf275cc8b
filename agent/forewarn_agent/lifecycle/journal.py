"""The steps that the control plane has yet to acknowledge. They are saved with the state."""

from dataclasses import replace
from typing import Final

from forewarn_agent.lifecycle.codec import clean_text
from forewarn_agent.lifecycle.context import Context
from forewarn_protocol.events import Event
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
        time=min(max(context.fleet_time, 0), MAX_TIME),
        step=step,
        reason=reason,
        message=clean_text(message),
        event_id=event.id if event else "",
        event_type=event.type if event else "",
        not_before=event.not_before if event else None,
        policy_version=context.policy.version,
        relayed_for=relayed_for,
    )
    context.entries.append(entry)
    journal = (*context.saved.journal, entry)
    if len(journal) > MAX_JOURNAL_ENTRIES:
        gap = _gap(journal[1], "journal_full", "The journal was full, so earlier steps are lost.")
        journal = (gap, *journal[2:])
    context.saved.journal = journal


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
