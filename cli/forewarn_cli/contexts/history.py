"""`forewarn history --all-contexts`: one list, in the order of time."""

import heapq
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from tempfile import TemporaryFile
from typing import Any

from forewarn_cli.client.control import ControlClient
from forewarn_cli.contexts.across import Planes, Replies
from forewarn_cli.screens.history import NOT_READ
from forewarn_contract.records import CONTROL_PLANE
from forewarn_protocol.clock import iso_time

Row = dict[str, Any]


@contextmanager
def merged(
    pages_of: Callable[[ControlClient], Iterable[list[Row]]],
) -> Iterator[tuple[Iterator[Row], list[Row]]]:
    """The records, and a row for each context whose records are missing."""
    planes = Planes.saved()
    with ExitStack() as cleanup:
        # A context gives all or nothing, and its records may not fit in memory.
        spools = {name: cleanup.enter_context(TemporaryFile("w+")) for name in planes.clients}

        def fetch(name: str, client: ControlClient) -> Iterator[Row]:
            for record in chain.from_iterable(pages_of(client)):
                print(json.dumps({"context": name, **record}), file=spools[name])
            spools[name].seek(0)
            return map(json.loads, spools[name])

        replies = planes.ask_each(fetch)
        # Times are in UTC and of one length, so they sort as text.
        records = heapq.merge(*replies.answers.values(), key=lambda record: record["time"])
        yield iter(records), [_gap(replies, name) for name in replies.failures]
    replies.check("The records of those contexts are missing.")


def _gap(replies: Replies[Any], name: str) -> Row:
    return {
        "context": name,
        "time": iso_time(time.time(), "microseconds"),
        "step": replies.state(name),
        "reason": NOT_READ,
        "actor": CONTROL_PLANE,
        "policy_version": 0,
        "message": f"Its records are missing. {replies.failures[name]}",
    }
