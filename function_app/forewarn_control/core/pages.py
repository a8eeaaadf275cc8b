"""Grouping alerts into pages, so that a wave over 400 lone VMs is not 400 messages. Pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Final

from forewarn_contract.policy.document import AlertRoute
from forewarn_contract.records import Record
from forewarn_protocol.steps import Step

# So many pages of one kind go at once. While that many are recent, the next waits and gathers.
PROMPT_PAGES: Final = 3
RECENT_S: Final = 1800
GATHER_S: Final = 300
# A row holds the names twice, and escaping can make a character twelve.
MAX_NAME_CHARS_PER_PAGE: Final = 14_000
MAX_LINES_PER_PAGE: Final = 10


@dataclass(frozen=True, kw_only=True)
class Page:
    """One kind of alert in one or more groups, for one receiver. It opens and resolves once."""

    id: str
    format: str
    # The name of the app setting.
    secret: str
    kind: str
    opened_at: float
    send_at: float
    # Each group with the time at which its alert opened, which makes a repeated record harmless.
    groups: Mapping[str, float] = field(default_factory=dict)
    resolved_groups: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    announced: bool = False
    # When its resolution was sent, or we gave up.
    finished_at: float | None = None
    failures: int = 0
    problem: str = ""

    @property
    def receiver(self) -> tuple[str, str]:
        return self.format, self.secret

    @property
    def is_resolved(self) -> bool:
        return len(self.resolved_groups) == len(self.groups)

    @property
    def has_news(self) -> bool:
        return self.finished_at is None and (self.is_resolved or not self.announced)


def take_in(
    pages: Mapping[str, Page], records: Iterable[Record], routes: Iterable[AlertRoute], now: float
) -> dict[str, Page]:
    """The pages, by id, after these `alert_opened` and `alert_resolved` records."""
    updated, routes = dict(pages), list(routes)
    for record in records:
        if record.step == Step.ALERT_OPENED:
            chosen = {(r.format, r.secret) for r in routes if r.applies_to(record.group)}
            changed = [_opened(updated.values(), record, each, now) for each in sorted(chosen)]
        else:
            # By the pages and not the routes, so that a change of policy leaves no page open.
            changed = [_resolved(page, record) for page in updated.values()]
        updated.update((page.id, page) for page in changed if page)
    return updated


def _opened(
    pages: Iterable[Page], record: Record, receiver: tuple[str, str], now: float
) -> Page | None:
    alike = [page for page in pages if page.receiver == receiver and page.kind == record.reason]
    if any(page.groups.get(record.group, 0) >= record.time for page in alike):
        return None
    unsent = (
        page
        for page in alike
        if page.has_news and not page.announced
        if sum(map(len, page.groups)) < MAX_NAME_CHARS_PER_PAGE
    )
    page = next(unsent, None) or _new_page(alike, record, receiver, now)
    line = () if record.group in page.groups else (f"{record.group}: {record.message}",)
    return replace(
        page,
        groups={**page.groups, record.group: record.time},
        resolved_groups=tuple(group for group in page.resolved_groups if group != record.group),
        lines=(*page.lines, *line)[:MAX_LINES_PER_PAGE],
    )


def _new_page(alike: list[Page], record: Record, receiver: tuple[str, str], now: float) -> Page:
    recent = [page.opened_at for page in alike if now - page.opened_at < RECENT_S]
    return Page(
        id=f"{record.id}-{'-'.join(receiver)}",
        format=receiver[0],
        secret=receiver[1],
        kind=record.reason,
        opened_at=now,
        send_at=now + GATHER_S if len(recent) >= PROMPT_PAGES else now,
    )


def _resolved(page: Page, record: Record) -> Page | None:
    is_open = record.group in page.groups and record.group not in page.resolved_groups
    if page.kind == record.reason and is_open and page.groups[record.group] <= record.time:
        return replace(page, resolved_groups=(*page.resolved_groups, record.group))
    return None
