"""Grouping alerts into pages, so that a wave over 400 lone VMs is not 400 messages. Pure."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Final
from uuid import NAMESPACE_URL, uuid5

from forewarn_contract.alerts import severity_of
from forewarn_contract.policy.document import AlertRoute
from forewarn_contract.records import CONTROL_PLANE, Record
from forewarn_control.core.state.rows import Alert
from forewarn_protocol.steps import Step

# This many pages of one kind are sent at once. After that many recent pages, the next page waits,
# and gathers more alerts.
PROMPT_PAGES: Final = 3
RECENT_S: Final = 1800
GATHER_S: Final = 300
# A row holds the names twice, and escaping can make a character twelve.
MAX_NAME_CHARS_PER_PAGE: Final = 14_000
MAX_LINES_PER_PAGE: Final = 10
# The kind of a page that tells of routine events. It never resolves.
NOTICE: Final = "notice"

# A format, and the name of the app setting.
Receiver = tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The open alerts that a sweep found, by group and kind."""

    alerts: Mapping[tuple[str, str], Alert]
    # Whether the sweep read that group.
    covers: Callable[[str], bool]
    # It shows every alert that opened before this time and has not resolved.
    as_of: float


@dataclass(frozen=True, kw_only=True)
class Page:
    """One kind of alert in one or more groups, for one receiver. It opens and resolves once."""

    id: str
    format: str
    # The name of the app setting.
    secret: str
    kind: str
    # Empty in a notice, and in what 0.2.0 stored.
    severity: str = ""
    opened_at: float
    send_at: float
    # Each group with the time at which its alert opened, which makes a repeated record harmless.
    groups: Mapping[str, float] = field(default_factory=dict)
    resolved_groups: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    # Of a notice: each event's first `seen` record.
    events: tuple[Record, ...] = ()
    announced: bool = False
    # When its resolution was sent, or we gave up.
    finished_at: float | None = None
    failures: int = 0
    problem: str = ""

    @property
    def receiver(self) -> Receiver:
        return self.format, self.secret

    @property
    def open_groups(self) -> Iterable[str]:
        return () if self.kind == NOTICE else sorted(self.groups.keys() - self.resolved_groups)

    @property
    def is_resolved(self) -> bool:
        return len(self.resolved_groups) == len(self.groups)

    @property
    def has_news(self) -> bool:
        return self.finished_at is None and (self.is_resolved or not self.announced)


def take_in(
    pages: Mapping[str, Page], records: Iterable[Record], routes: Iterable[AlertRoute], now: float
) -> dict[str, Page]:
    """The pages, by id, after these records of alerts."""
    updated, routes = dict(pages), list(routes)
    for record in records:
        if record.step == Step.ALERT_RESOLVED:
            # By the pages and not the routes, so that a change of policy leaves no page open.
            changed = [_resolved(page, record) for page in updated.values()]
        else:
            chosen = _receivers(routes, record.reason, record.group, record.severity)
            changed = [_opened(updated.values(), record, each, now) for each in chosen]
        updated.update((page.id, page) for page in changed if page)
    return updated


def _receivers(
    routes: Iterable[AlertRoute], kind: str, group: str, severity: str
) -> list[Receiver]:
    taking = (each for each in routes if each.takes(kind, group, severity))
    return sorted({(each.format, each.secret) for each in taking})


def missed(pages: Iterable[Page], survey: Survey, routes: Sequence[AlertRoute]) -> Iterator[Record]:
    """The records that would bring the pages into line with the alerts that are open.

    A route may be new, or a record or a page may have been set aside.
    """
    record = partial(Record, actor=CONTROL_PLANE, policy_version=0)
    paged = set()
    for page in pages:
        for group in page.open_groups:
            paged.add((group, page.kind, page.receiver))
            if (group, page.kind) not in survey.alerts and survey.covers(group):
                step, time = Step.ALERT_RESOLVED, survey.as_of
                yield record(time=time, group=group, step=step, reason=page.kind, message="")
    for (group, kind), alert in survey.alerts.items():
        receivers = _receivers(routes, kind, group, alert.severity)
        if any((group, kind, each) not in paged for each in receivers):
            yield record(
                id=uuid5(NAMESPACE_URL, f"{group} {kind} {alert.opened_at}").hex,
                time=alert.opened_at,
                group=group,
                step=Step.ALERT_OPENED,
                reason=kind,
                message=alert.message,
                severity=alert.severity,
            )


def _opened(pages: Iterable[Page], record: Record, receiver: Receiver, now: float) -> Page | None:
    """An alert that grew gets a new page, since a pager does not notify twice for one page."""
    group = record.group
    alike = [page for page in pages if page.receiver == receiver and page.kind == record.reason]
    for page in (page for page in alike if group in page.groups):
        is_repeat = record.step == Step.ALERT_OPENED and group not in page.resolved_groups
        if is_repeat or page.groups[group] >= record.time:
            return None
    severity = severity_of(record.reason, record.severity)
    # An error never waits behind warnings, and never makes another group's warning look grave.
    alike = [page for page in alike if severity_of(page.kind, page.severity) == severity]
    unsent = (
        page
        for page in alike
        if page.has_news and not page.announced
        if sum(map(len, page.groups)) < MAX_NAME_CHARS_PER_PAGE
    )
    page = next(unsent, None) or _new_page(alike, record, receiver, now)
    others = (line for line in page.lines if not line.startswith(f"{group}: "))
    return replace(
        page,
        groups={**page.groups, group: record.time},
        resolved_groups=tuple(each for each in page.resolved_groups if each != group),
        lines=(*others, f"{group}: {record.message}")[:MAX_LINES_PER_PAGE],
    )


def _new_page(alike: list[Page], record: Record, receiver: Receiver, now: float) -> Page:
    recent = [page.opened_at for page in alike if now - page.opened_at < RECENT_S]
    return Page(
        id=f"{record.id}-{'-'.join(receiver)}",
        format=receiver[0],
        secret=receiver[1],
        kind=record.reason,
        severity=record.severity,
        opened_at=now,
        send_at=now + GATHER_S if len(recent) >= PROMPT_PAGES else now,
    )


def _resolved(page: Page, record: Record) -> Page | None:
    is_open = record.group in page.groups and record.group not in page.resolved_groups
    if page.kind == record.reason and is_open and page.groups[record.group] <= record.time:
        return replace(page, resolved_groups=(*page.resolved_groups, record.group))
    return None
