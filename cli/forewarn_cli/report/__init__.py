"""`forewarn report`. The contract works the report out, and each module here is a form of it."""

import math
import time
from typing import Annotated, Final

import typer

from forewarn_cli.failures import UsageError
from forewarn_cli.options import AllContexts, AsJson, Audience, Url
from forewarn_cli.times import read_month, read_time

DEFAULT_SPAN_S: Final = 30 * 86400


def report(
    change: Annotated[
        str | None,
        typer.Option(
            metavar="REASON",
            help="Show every VM's outcome in the rolls that were started with this --reason.",
        ),
    ] = None,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="One calendar month, in UTC.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Start this long ago, such as 7d, or at a UTC date or time. Default: 30d.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="End at this time. A day is included whole.")
    ] = None,
    group: Annotated[
        str | None, typer.Option("--group", "-g", metavar="GLOB", help="Only these groups.")
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    as_html: Annotated[
        bool, typer.Option("--html", help="Print one HTML page, with charts.")
    ] = False,
    url: Url = None,
    audience: Audience = None,
    all_contexts: AllContexts = False,
) -> None:
    """Show what a period's events did to each group, and who intervened.

    With --change it shows the evidence for one change instead, however long ago that was.

    Examples:
      forewarn report --since 7d --group 'prod/*'
      forewarn report --change CHG123 --csv > CHG123.csv
      forewarn report --month 2027-03 --html > march.html
    """
    from forewarn_cli.client.control import ControlClient
    from forewarn_cli.client.evidence import read_evidence
    from forewarn_cli.client.past import read_past
    from forewarn_cli.contexts.report import report_everywhere
    from forewarn_cli.report.change import print_evidence
    from forewarn_cli.report.exports import print_csv, print_report_json
    from forewarn_cli.report.page import print_html
    from forewarn_cli.report.screen import print_tables
    from forewarn_contract.interruptions.period import Period
    from forewarn_contract.interruptions.report import report_of

    if as_json + as_csv + as_html > 1:
        raise UsageError("Choose one of --json, --csv and --html.")
    period = Period(*_edges(month, since, until))
    if change is not None:
        if all_contexts:
            raise UsageError("--change reads one control plane. Run it once for each --context.")
        begun = period if month or since else Period(0, period.end)
        evidence = read_evidence(ControlClient(url, audience), change.strip(), begun, group)
        print_evidence(evidence, as_json=as_json, as_csv=as_csv, as_html=as_html)
        return
    if all_contexts:
        report_everywhere(period, group, as_json=as_json, as_csv=as_csv, as_html=as_html)
        return
    client = ControlClient(url, audience)
    found = report_of(*read_past(client, period, group))
    if as_json:
        print_report_json(found)
    elif as_csv:
        print_csv(found)
    else:
        (print_html if as_html else print_tables)(found, f"{group or 'All groups'} at {client.url}")


def _edges(month: str | None, since: str | None, until: str | None) -> tuple[float, float]:
    if month is not None:
        if since is not None or until is not None:
            raise UsageError("Give either --month, or --since and --until.")
        return read_month(month, "--month")
    now = time.time()
    end = math.inf if until is None else round(read_time(until, "--until", now, end=True), 3)
    if since is None:
        return max(0, min(now, end) - DEFAULT_SPAN_S), end
    return read_time(since, "--since", now), end
