"""`forewarn history` and `explain`."""

import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer

from forewarn_cli.failures import UsageError
from forewarn_cli.options import AllContexts, AsJson, Audience, EventId, Url
from forewarn_cli.output import print_json, stderr
from forewarn_cli.screens.exports import CSV_COLUMNS, export_csv, export_json
from forewarn_cli.screens.pager import paged_screen
from forewarn_cli.times import read_time
from forewarn_protocol.clock import iso_time
from forewarn_protocol.steps import Step

if TYPE_CHECKING:
    from forewarn_cli.client.control import ControlClient

Page = list[dict[str, Any]]

DEFAULT_SPAN_S: Final = 7 * 86400
PAGE_RECORDS: Final = 1000
STEPS: Final = tuple(value for name, value in vars(Step).items() if name.isupper())

NoPager = Annotated[bool, typer.Option("--no-pager", help="Do not use $PAGER on a terminal.")]


def _filter(metavar: str, text: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Filters", **options)


def history(
    since: Annotated[
        str | None,
        _filter("TIME", "Start this long ago, such as 2h, or at a UTC date or time. Default: 7d."),
    ] = None,
    until: Annotated[
        str | None, _filter("TIME", "End at this time. A day or month is included whole.")
    ] = None,
    group: Annotated[str | None, _filter("GLOB", "Only these groups.", "--group", "-g")] = None,
    vm: Annotated[str | None, _filter("GLOB", "Only these VMs, by name or vmId.")] = None,
    event: Annotated[str | None, _filter("ID", "Only this event, however old it is.")] = None,
    event_type: Annotated[
        str | None, _filter("TYPE", "Only this type of event, such as Reboot.", "--type")
    ] = None,
    step: Annotated[
        list[str] | None,
        _filter(
            "STEPS",
            "Only these steps, such as approved,drain_failed.",
            autocompletion=lambda: list(STEPS),
        ),
    ] = None,
    reason: Annotated[
        str | None, _filter("CODE", "Only this reason code, such as forced_by_operator.")
    ] = None,
    actor: Annotated[
        str | None, _filter("GLOB", "Only what these people did, such as 'ops*'.")
    ] = None,
    text: Annotated[str | None, _filter("WORDS", "Only records that contain this text.")] = None,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=1, metavar="N", help="Only the latest N records."),
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    no_pager: NoPager = False,
    url: Url = None,
    audience: Audience = None,
    all_contexts: AllContexts = False,
) -> None:
    """Show what happened, oldest first.

    Examples:
      forewarn history --vm web_3 --since 2h
      forewarn history --step drain_failed --limit 5
      forewarn history --since 2027-03 --type Reboot --reason forced_by_operator
      forewarn history --since 90d --csv > quarter.csv
    """
    from forewarn_cli.client.control import ControlClient

    if as_json and as_csv:
        raise UsageError("Choose one of --json and --csv.")
    query = {
        **_period(since, until, of_one_event=event is not None),
        "group": group,
        "vm": vm,
        "event": event,
        "type": event_type,
        "step": _steps(step or []),
        "reason": reason,
        "actor": actor,
        "text": text,
    }

    def put_out(pages: Iterable[Page], missing: Page) -> None:
        if limit:
            pages = [list(deque(chain.from_iterable(pages), maxlen=min(limit, sys.maxsize)))]
        pages = chain(pages, [missing])
        if as_json:
            export_json(chain.from_iterable(pages))
        elif as_csv:
            export_csv(chain.from_iterable(pages), ("context",) * all_contexts + CSV_COLUMNS)
        elif not _show(pages, paged=not no_pager):
            stderr().print(_nothing_found(query), soft_wrap=True)

    if not all_contexts:
        put_out(_pages(ControlClient(url, audience), query), [])
        return
    from forewarn_cli.contexts.history import merged

    with merged(lambda client: _pages(client, query)) as (records, missing):
        put_out(iter(lambda: list(islice(records, PAGE_RECORDS)), []), missing)


def _steps(given: list[str]) -> str | None:
    """A misspelt step would silently leave records out of an export."""
    steps = ",".join(given).lower().replace(",", " ").split()
    if unknown := [step for step in steps if step not in STEPS]:
        raise UsageError(f"--step: {unknown[0]!r} is not a step. Use any of {', '.join(STEPS)}.")
    return ",".join(steps) or None


def _period(since: str | None, until: str | None, *, of_one_event: bool) -> dict[str, str | None]:
    now = time.time()
    end = None if until is None else read_time(until, "--until", now, end=True)
    if since is not None:
        start = read_time(since, "--since", now)
    else:
        start = 0 if of_one_event else max(0, min(now, end or now) - DEFAULT_SPAN_S)
    if end is not None and start > end:
        raise UsageError(f"--since ({iso_time(start)}) is after --until ({iso_time(end)}).")
    return {
        "since": iso_time(start, "microseconds") if start else None,
        "until": None if end is None else iso_time(end, "microseconds"),
    }


def _pages(client: "ControlClient", query: Mapping[str, str | None]) -> Iterator[Page]:
    from forewarn_cli.client.control import Unreadable

    cursor = None
    while True:
        match client.get("history", **query, limit=PAGE_RECORDS, cursor=cursor):
            case {"records": list(records), "next": str() | None as following}:
                yield records
            case _:
                raise Unreadable
        if (cursor := following) is None:
            return


def _show(pages: Iterable[Page], *, paged: bool) -> bool:
    """Whether there was anything to show."""
    from forewarn_cli.client.control import parsed
    from forewarn_cli.screens.history import Row, write_history

    # Signing in, and its failures, come before the pager takes the terminal.
    filled = filter(None, pages)
    if (first := next(filled, None)) is None:
        return False
    with paged_screen(wanted=paged) as screen:
        write_history(screen, (parsed(list[Row], page) for page in chain([first], filled)))
    return True


def _nothing_found(query: Mapping[str, str | None]) -> str:
    period = (
        f" since {query['since'][:16]}Z. Use --since to look further back" if query["since"] else ""
    )
    naming = " A group is named resource-group/name." if query["group"] else ""
    return f"No records match{period}.{naming}"


def explain(
    event: EventId,
    as_json: AsJson = False,
    no_pager: NoPager = False,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Show what has happened to an event, and what it waits for now.

    Examples:
      forewarn explain 3F2A9C1E
      forewarn explain 3F2A9C1E --json | jq '.blockers'
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_cli.screens.explain import write_explanation
    from forewarn_contract.answers import Explanation

    document = ControlClient(url, audience).get("explain", event=event.strip())
    if as_json:
        print_json(document)
        return
    explanation = parsed(Explanation, document)
    with paged_screen(wanted=not no_pager) as screen:
        write_explanation(screen, explanation)
        screen.show()
