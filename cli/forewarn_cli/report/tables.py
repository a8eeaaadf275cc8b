"""The report in words, which the terminal and the page lay out alike."""

from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from forewarn_cli.screens.words import in_natural_order, utc
from forewarn_contract.interruptions.report import Deed, EventLine, Outcome, Report
from forewarn_contract.interruptions.rolls import RollLine
from forewarn_contract.interruptions.summary import GroupTally
from forewarn_contract.wording import counted
from forewarn_protocol.clock import format_duration

UNKNOWN: Final = "unknown"
WHEN: Final = "%Y-%m-%d %H:%M"
GROUP_HEADINGS: Final = (
    "Group",
    "Interruptions",
    "Found drained",
    "VM-minutes out",
    "Minutes past a limit",
    "Lowest availability",
)
EVENT_HEADINGS: Final = ("Seen", "Event", "Type", "Group", "Wait", "Drain", "Outcome", "VMs")
ROLL_HEADINGS: Final = (
    "Began",
    "Group",
    "Outcome",
    "Took",
    "Done",
    "Failed",
    "Skipped",
    "Not reached",
    "Who and why",
)


class Row(NamedTuple):
    cells: tuple[str, ...]
    is_bad: bool = False
    # Lines under the row.
    notes: tuple[str, ...] = ()


class Table(NamedTuple):
    title: str
    headings: tuple[str, ...]
    rows: list[Row]
    if_empty: str


def period_in_words(report: Report) -> str:
    return f"{utc(report.since, WHEN)} to {utc(report.until, WHEN)} UTC"


def percent(part: int, whole: int) -> str:
    """Rounded down, so that only a perfect record shows as 100%."""
    return f"{1000 * part // whole / 10:g}%"


def minutes(value: float) -> str:
    return "<0.1" if 0 < value < 0.05 else f"{value:,.1f}".removesuffix(".0")


def figures(tally: GroupTally) -> tuple[str, ...]:
    service, low = tally.service, tally.service.lowest
    past_limit = lowest = UNKNOWN
    if low and service.minutes_past_limit is not None:
        past_limit = minutes(service.minutes_past_limit)
        lowest = f"{percent(low.available, low.members)} ({low.available} of {low.members})"
        if low.available < low.members:
            lowest += f"{'' if tally.name else f' in {low.group}'} at {utc(low.time, WHEN)}"
        if service.minutes_unknown:
            past_limit += " or more"
            lowest += f"; {minutes(service.minutes_unknown)} minutes unknown"
    drained = percent(tally.drained, tally.interruptions) if tally.interruptions else "-"
    return f"{tally.interruptions:,}", drained, minutes(tally.vm_minutes_out), past_limit, lowest


def caveat(report: Report) -> str:
    if report.total.service.lowest and not report.total.service.minutes_unknown:
        return ""
    return (
        "Availability is unknown for time that history no longer holds, "
        "or when the control plane was down or out of reach."
    )


def tables(report: Report) -> Iterator[Table]:
    groups = [
        Row((each.name, *figures(each)), bool(each.undrained or each.service.minutes_past_limit))
        for each in report.groups
    ]
    yield Table("Groups", GROUP_HEADINGS, groups, "History holds no group for this period.")
    if report.rolls:
        yield rolls_table(report.rolls)
    yield Table("Events", EVENT_HEADINGS, list(map(_event_row, report.events)), "No event.")
    yield deeds_table("Holds and other changes", report.stepped_in)


def rolls_table(rolls: Iterable[RollLine], *, with_notes: bool = True) -> Table:
    rows = [row if with_notes else row._replace(notes=()) for row in map(_roll_row, rolls)]
    return Table("Rolls", ROLL_HEADINGS, rows, "")


def deeds_table(title: str, deeds: Iterable[Deed]) -> Table:
    rows = [Row((utc(each.time, WHEN), each.step, each.message)) for each in deeds]
    return Table(title, ("Time", "Step", "Who and why"), rows, "None.")


def _roll_row(roll: RollLine) -> Row:
    took = format_duration(round(roll.until - roll.time)) if roll.until else "-"
    counts = (str(len(each)) for each in (roll.done, roll.failed, roll.skipped, roll.not_reached))
    cells = (utc(roll.time, WHEN), roll.group, roll.outcome, took, *counts, roll.message)
    return Row(
        cells, bool(roll.failed or roll.skipped or (roll.until and roll.not_reached)), roll.notes
    )


def _event_row(event: EventLine) -> Row:
    """Its times are those of its slowest VM."""
    vms, failures = event.vms, sum(vm.failed_drains for vm in event.vms)
    drain_s = max(vm.drain_s for vm in vms)
    names = (
        vm.vm if vm.outcome is event.outcome else f"{vm.vm} ({vm.outcome.replace('_', ' ')})"
        for vm in vms
    )
    notes = (
        "The last moment came with no slot, so the VM drained anyway." * any(v.forced for v in vms),
        f"The drain failed {counted(failures, 'time')}." * bool(failures),
        *(f"{vm.vm}: {note}" for vm in vms for note in vm.notes),
        *(f"{utc(each.time, WHEN)} {each.message}" for each in event.stepped_in),
    )
    cells = (
        utc(event.first_seen, WHEN),
        event.event_id,
        event.type,
        event.group,
        format_duration(round(max(vm.wait_s for vm in vms))),
        format_duration(round(drain_s)) if drain_s else "-",
        event.outcome.replace("_", " "),
        ", ".join(in_natural_order(names)),
    )
    return Row(
        cells, event.outcome in (Outcome.UNDRAINED, Outcome.FAILED), tuple(filter(None, notes))
    )
