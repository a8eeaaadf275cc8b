"""The report as JSON and as CSV."""

from collections.abc import Iterator
from typing import Any, Final

from pydantic import TypeAdapter

from forewarn_cli.output import print_json
from forewarn_cli.report.tables import UNKNOWN
from forewarn_cli.screens.exports import export_csv
from forewarn_contract.interruptions.report import Report
from forewarn_contract.rolls import VmOutcome

# `row` gives a row's kind, which decides the other columns that it fills: `group`, `stepped_in`,
# `roll`, or one for each VM of an
# `event` and for each `turn` in a roll.
COLUMNS: Final = (
    *("row", "group", "time", "until", "interruptions", "drained", "drained_share"),
    *("vm_minutes_out", "lowest_availability", "lowest_at", "minutes_past_limit"),
    *("minutes_unknown", "event_id", "type", "vm", "outcome", "struck_at", "wait_s", "drain_s"),
    *("out_s", "forced", "failed_drains", "notes", "actor", "message"),
)


def document_of(report: Report) -> Any:
    return TypeAdapter(Report).dump_python(report, mode="json")


def print_report_json(report: Report) -> None:
    print_json(document_of(report))


def print_csv(report: Report) -> None:
    export_csv(csv_rows(report), COLUMNS)


def csv_rows(report: Report) -> Iterator[dict[str, object]]:
    document = document_of(report)
    for group in document["groups"]:
        service, low, struck = group["service"], group["service"]["lowest"], group["interruptions"]
        yield group | {
            "row": "group",
            "group": group["name"],
            "time": document["since"],
            "until": document["until"],
            "drained_share": _share(group["drained"], struck) if struck else None,
            "vm_minutes_out": round(group["vm_minutes_out"], 2),
            "lowest_availability": _share(low["available"], low["members"]) if low else UNKNOWN,
            "lowest_at": low and low["time"],
            "minutes_past_limit": round(service["minutes_past_limit"], 3) if low else UNKNOWN,
            "minutes_unknown": round(service["minutes_unknown"], 2),
        }
    for event in document["events"]:
        deeds = event["stepped_in"]
        shared = {
            "row": "event",
            "time": event["first_seen"],
            "actor": ", ".join(dict.fromkeys(each["actor"] for each in deeds)),
            "message": "\n".join(each["message"] for each in deeds),
        }
        yield from (event | vm | shared | {"notes": "\n".join(vm["notes"])} for vm in event["vms"])
    for roll in document["rolls"]:
        yield roll | {"row": "roll", "notes": "\n".join(roll["notes"])}
        for outcome in VmOutcome:
            turn = {"row": "turn", "group": roll["group"], "time": roll["time"], "outcome": outcome}
            yield from (turn | {"vm": vm} for vm in roll[outcome])
    yield from (deed | {"row": "stepped_in"} for deed in document["stepped_in"])


def _share(part: int, whole: int) -> float:
    """Rounded down, so that only a perfect record is 1."""
    return 10_000 * part // whole / 10_000
