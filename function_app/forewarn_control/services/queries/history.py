"""Searching history, a page at a time."""

from collections.abc import Iterable
from typing import Final

from forewarn_contract.answers import HistoryPage
from forewarn_contract.policy.document import matches
from forewarn_contract.records import Record, position, position_at
from forewarn_contract.requests import HistoryQuery
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.queries.explain import MAX_RECORDS_OF_AN_EVENT
from forewarn_control.storage.model import Store
from forewarn_control.storage.rows.fleet import load_fleet
from forewarn_control.storage.rows.history import (
    ALL_INDEXED,
    records_between,
    records_of_event,
    records_of_vm,
)
from forewarn_protocol.limits import MAX_TIME
from forewarn_protocol.steps import Step

# A narrow search of a long period ends each page here, so that no request runs for long.
MAX_SCANNED_PER_PAGE: Final = 20_000


def _selects(query: HistoryQuery, record: Record) -> bool:
    exact = ((query.type, record.event_type), (query.reason, record.reason))
    return (
        all(wanted is None or wanted.lower() == value.lower() for wanted, value in exact)
        and _has_step(record, query.step)
        and (query.event is None or record.event_id.startswith(query.event.upper()))
        and (query.group is None or _in_group(record, query.group))
        and (query.vm is None or _of_vm(record, query.vm))
        and (query.actor is None or matches(query.actor, record.actor.lower()))
        and (query.text is None or _mentions(record, query.text))
    )


def _has_step(record: Record, wanted: str | None) -> bool:
    if wanted is None:
        # Counts are for reports, and would double the length of a story.
        return record.step != Step.COUNTED
    return record.step in wanted.lower().replace(" ", "").split(",")


def _in_group(record: Record, wanted: str) -> bool:
    # A hold's own group may be a glob, and belongs in the history of each group that it covers.
    # So does a gap in the counts.
    is_gap = record.step == Step.COUNTED and record.availability is None
    is_wide = is_gap or record.step in (Step.HELD, Step.RELEASED)
    covers = is_wide and matches(record.group, wanted.lower())
    return covers or (bool(record.group) and matches(wanted, record.group))


def _of_vm(record: Record, wanted: str) -> bool:
    return bool(record.vm) and (
        matches(wanted, record.vm.lower()) or wanted.lower() == record.vm_id
    )


def _mentions(record: Record, text: str) -> bool:
    fields = (value for name, value in vars(record).items() if name != "id")
    whole = " ".join(value for value in fields if isinstance(value, str)).lower()
    return all(word in whole for word in text.lower().split())


def search_history(plane: ControlPlane, query: HistoryQuery) -> HistoryPage:
    since, until = (
        min(max(moment.timestamp(), 0), MAX_TIME) if moment else default
        for moment, default in ((query.since, 0), (query.until, MAX_TIME))
    )
    first, last = max(position_at(since), query.cursor or ""), position_at(until) + "|~"
    found: list[Record] = []
    for scanned, record in enumerate(_candidates(plane.store, query, first, last)):
        if len(found) == query.limit or scanned == MAX_SCANNED_PER_PAGE:
            return HistoryPage(records=tuple(found), next=position(record))
        if _selects(query, record):
            found.append(record)
    return HistoryPage(records=tuple(found), next=None)


def _candidates(store: Store, query: HistoryQuery, first: str, last: str) -> Iterable[Record]:
    if query.event:
        of_event = records_of_event(store, query.event, MAX_RECORDS_OF_AN_EVENT)
        # A short start of an id can match more than that, and then only the days hold them all.
        if len(of_event) < MAX_RECORDS_OF_AN_EVENT:
            return (each for each in of_event if first <= position(each) <= last)
    if query.vm and not any(character in query.vm for character in "*?["):
        uptime = load_fleet(store).uptime
        if uptime and uptime.indexed_to == ALL_INDEXED:
            return records_of_vm(store, query.vm, first, last)
    return records_between(store, first, last)
