"""Reading a request's body within the limits, and a sync in spite of a bad journal entry."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from pydantic import TypeAdapter

from forewarn_contract.reasons import Reason
from forewarn_contract.refusals import BadInput
from forewarn_contract.web.bodies import validate
from forewarn_protocol.limits import (
    MAX_ENTRIES_PER_SYNC,
    MAX_NAME_CHARS,
    MAX_REQUEST_BYTES,
)
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import EventReport, JournalEntry, Mark, Picture, SyncRequest

# An event's row holds its names three times. Azure's largest event is little over half of this.
MAX_EVENT_CHARS: Final = 120_000

_SYNC: Final = TypeAdapter(SyncRequest)
_ENTRY: Final = TypeAdapter(JournalEntry)
_MARK: Final = TypeAdapter(Mark)
_REPORT: Final = TypeAdapter(EventReport)

log = logging.getLogger("forewarn.sync")


def parse_sync(document: object, now: float) -> SyncRequest:
    journal = document.get("journal", []) if isinstance(document, dict) else None
    if not isinstance(document, dict) or not isinstance(journal, list):
        return validate(_SYNC, document)
    if len(journal) > MAX_ENTRIES_PER_SYNC:
        raise BadInput("malformed", f"journal: more than {MAX_ENTRIES_PER_SYNC} entries")
    request = validate(_SYNC, {**document, "journal": []})
    names = (name for report in request.picture.events for name in report.event.resources)
    if any(len(name) > MAX_NAME_CHARS for name in names):
        message = f"picture.events: a name in resources is longer than {MAX_NAME_CHARS} characters"
        raise BadInput("malformed", message)
    entries = (_entry_or_gap(each, now) for each in journal)
    picture = replace(request.picture, events=tuple(_storable(request.picture)))
    return replace(request, picture=picture, journal=tuple(filter(None, entries)))


def _storable(picture: Picture) -> Iterator[EventReport]:
    """Refusing the call would make its VM silent. An event left out still drains in time."""
    # An agent escapes its text as the store does, so whatever it can send fits here.
    room = MAX_REQUEST_BYTES
    for report in picture.events:
        chars = len(_REPORT.dump_json(report, ensure_ascii=True))
        if chars <= min(room, MAX_EVENT_CHARS):
            room -= chars
            yield report
        else:
            log.warning("An event of VM %s is too large to store.", picture.vm.vm_id)


def _entry_or_gap(document: object, now: float) -> JournalEntry | None:
    """A refused entry is acknowledged all the same, and leaves a note in its place."""
    try:
        return validate(_ENTRY, document)
    except BadInput as refusal:
        message = f"The control plane refused a journal entry. {refusal.message}"
    try:
        mark = validate(_MARK, document.get("mark") if isinstance(document, dict) else None)
    except BadInput:
        return None
    return JournalEntry(
        mark=mark, time=now, step=Step.JOURNAL_GAP, reason=Reason.ENTRY_REJECTED, message=message
    )
