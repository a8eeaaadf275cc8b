"""The report on a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from forewarn_cli.output import styled
from forewarn_cli.report.tables import (
    GROUP_HEADINGS,
    Row,
    Table,
    caveat,
    figures,
    period_in_words,
    tables,
)
from forewarn_cli.screens.screen import BAD, FAINT, INDENT, WARN, Cell, Screen
from forewarn_cli.screens.words import short_ids
from forewarn_contract.interruptions.report import Report


def print_tables(report: Report, subject: str) -> None:
    screen = Screen()
    write_report(screen, report, subject)
    screen.show()


def write_report(screen: Screen, report: Report, subject: str) -> None:
    screen.heading(f"{subject}, {period_in_words(report)}")
    screen.table((), zip(GROUP_HEADINGS[1:], figures(report.total), strict=True))
    if doubt := caveat(report):
        screen.say(styled(doubt, WARN), indent=INDENT)
    ids = short_ids(screen, (each.event_id for each in report.events))
    for table in tables(report):
        write_table(screen, table, ids)


def write_table(screen: Screen, table: Table, ids: Mapping[str, str]) -> None:
    screen.heading(table.title)
    if table.rows:
        lines = (line for row in table.rows for line in _lines(row, ids))
        screen.table([each.upper() for each in table.headings], lines)
    else:
        screen.say(table.if_empty, indent=INDENT)


def _lines(row: Row, ids: Mapping[str, str]) -> Iterator[Sequence[Cell]]:
    yield [styled(ids.get(cell, cell), BAD if row.is_bad else "") for cell in row.cells]
    yield from ([styled(f"- {note}", FAINT)] for note in row.notes)
