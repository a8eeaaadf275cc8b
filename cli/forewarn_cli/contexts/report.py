"""`forewarn report --all-contexts`: each context's totals, and then its own report."""

from collections.abc import Iterator
from typing import Final

from forewarn_cli.client.control import ControlClient
from forewarn_cli.client.past import NoSuchGroup, read_past
from forewarn_cli.contexts.across import Planes, Replies
from forewarn_cli.failures import UsageError
from forewarn_cli.report.exports import COLUMNS, csv_rows, document_of
from forewarn_cli.report.page import print_html_of_several
from forewarn_cli.report.screen import write_report, write_table
from forewarn_cli.report.tables import GROUP_HEADINGS, Row, Table, figures
from forewarn_cli.screens.exports import export_csv
from forewarn_cli.screens.screen import Screen
from forewarn_cli.screens.status import NAMING_HINT
from forewarn_contract.interruptions.period import Period
from forewarn_contract.interruptions.report import Report, report_of

# None where no group matches.
Reports = Replies[Report | None]

NO_GROUP: Final = "No group matches here."


def report_everywhere(
    period: Period, group: str | None, *, as_json: bool, as_csv: bool, as_html: bool
) -> None:
    def read(client: ControlClient) -> Report | None:
        try:
            return report_of(*read_past(client, period, group))
        except NoSuchGroup:
            return None

    def write(screen: Screen, report: Report | None) -> None:
        if report:
            write_report(screen, report, subject)
        else:
            screen.say(NO_GROUP)

    replies, subject = Planes.saved().ask(read), group or "All groups"
    found = {name: report for name, report in replies.answers.items() if report}
    if not (found or replies.failures):
        raise UsageError(f"No group matches {group} in any context. {NAMING_HINT}")
    if as_json:
        replies.print_json(lambda report: report and document_of(report))
    elif as_csv:
        export_csv(_csv_rows(replies), ("context", *COLUMNS))
    elif as_html:
        print_html_of_several(_totals(replies), found, subject)
    else:
        screen = Screen()
        write_table(screen, _totals(replies), {})
        replies.write(screen, write)
        screen.show()
    replies.check("The report leaves those contexts out.")


def _totals(replies: Reports) -> Table:
    def row(name: str) -> Row:
        width = len(GROUP_HEADINGS) - 1
        if name in replies.failures:
            return Row((name, *[replies.state(name)] * width), True, (str(replies.failures[name]),))
        if not (report := replies.answers[name]):
            return Row((name, *"-" * width), notes=(NO_GROUP,))
        total = report.total
        is_bad = bool(total.undrained or total.service.minutes_past_limit)
        return Row((name, *figures(total)), is_bad)

    return Table("Contexts", ("Context", *GROUP_HEADINGS[1:]), list(map(row, replies.names)), "")


def _csv_rows(replies: Reports) -> Iterator[dict[str, object]]:
    for name, report in replies.answers.items():
        yield from (row | {"context": name} for row in (csv_rows(report) if report else ()))
    for name, failure in replies.failures.items():
        yield {"context": name, "row": replies.state(name), "message": str(failure)}
