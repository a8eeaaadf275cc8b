"""The evidence for a change, in words and as rows of CSV."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from pydantic import TypeAdapter

from forewarn_cli.output import print_json
from forewarn_cli.report.page import print_html_of_tables
from forewarn_cli.report.screen import write_table
from forewarn_cli.report.tables import WHEN, Row, Table, deeds_table, rolls_table
from forewarn_cli.screens.exports import export_csv
from forewarn_cli.screens.screen import Screen
from forewarn_cli.screens.words import utc
from forewarn_contract.interruptions.evidence import Evidence, VmEvidence
from forewarn_contract.interruptions.rolls import Attempt, AttemptOutcome
from forewarn_contract.rolls import UNFINISHED, VmOutcome
from forewarn_contract.wording import counted

TO_THE_SECOND: Final = f"{WHEN}:%S"
VM_HEADINGS: Final = ("VM", "Group", "Outcome", "Rebooted", "Started by", "Who intervened")
COLUMNS: Final = (
    *("change", "group", "vm", "vm_id", "outcome", "why", "started_by", "stepped_in"),
    *("attempts", "rebooted", "last_line", "packages"),
)


def document_of(evidence: Evidence) -> Any:
    return TypeAdapter(Evidence).dump_python(evidence, mode="json")


def print_evidence(evidence: Evidence, *, as_json: bool, as_csv: bool, as_html: bool) -> None:
    title = f"Change {evidence.change}"
    if as_json:
        print_json(document_of(evidence))
    elif as_csv:
        export_csv((_csv_row(evidence.change, each) for each in evidence.vms), COLUMNS)
    elif as_html:
        print_html_of_tables(title, summary_of(evidence), tables(evidence))
    else:
        screen = Screen()
        screen.heading(f"{title}: {summary_of(evidence)}")
        for table in tables(evidence):
            write_table(screen, table, {})
        screen.show()


def summary_of(evidence: Evidence) -> str:
    worst_first = sorted(evidence.vms, key=lambda each: list(VmOutcome).index(each.outcome))
    counts = Counter(map(_outcome_in_words, worst_first))
    done = f"{counts.pop(VmOutcome.DONE, 0)} of {counted(len(evidence.vms), 'VM')} done"
    return ", ".join([done, *(f"{count} {words}" for words, count in counts.items())])


def _outcome_in_words(vm: VmEvidence) -> str:
    is_under_way = vm.attempts and vm.attempts[-1].outcome is AttemptOutcome.UNDER_WAY
    return "under way" if is_under_way else vm.outcome.in_words


def tables(evidence: Evidence) -> Iterator[Table]:
    """Times are in UTC."""
    yield rolls_table(evidence.rolls, with_notes=False)
    yield Table("VMs", VM_HEADINGS, list(map(_vm_row, evidence.vms)), "No VM had its turn.")
    yield deeds_table("Interventions", evidence.stepped_in)
    packages = [
        Row((vm.vm, vm.group, each.name, each.old or "-", each.new or "-"))
        for vm in evidence.vms
        for each in vm.packages
    ]
    if packages:
        yield Table("Packages", ("VM", "Group", "Package", "Old", "New"), packages, "")


def _vm_row(vm: VmEvidence) -> Row:
    cells = (
        vm.vm,
        vm.group,
        _outcome_in_words(vm),
        "yes" if vm.rebooted else "no",
        ", ".join(vm.started_by),
        ", ".join(dict.fromkeys(each.actor for each in vm.stepped_in)) or "-",
    )
    is_explained = any(each.problem == vm.why for each in vm.attempts)
    notes = (
        *_attempts(vm),
        "" if is_explained else vm.why,
        vm.last_line and f"Last line: {vm.last_line}",
    )
    return Row(cells, vm.outcome in UNFINISHED, tuple(filter(None, notes)))


def _attempts(vm: VmEvidence) -> list[str]:
    return [f"Attempt {number}, {_told(each)}" for number, each in enumerate(vm.attempts, 1)]


def _told(attempt: Attempt) -> str:
    times = (utc(each, TO_THE_SECOND) for each in (attempt.started_at, attempt.ended_at) if each)
    outcome = attempt.outcome.replace("_", " ")
    return f"{' to '.join(times)} UTC: {outcome}. {attempt.problem}".strip()


def _csv_row(change: str, vm: VmEvidence) -> dict[str, object]:
    return vars(vm) | {
        "change": change,
        "started_by": ", ".join(vm.started_by),
        "stepped_in": "\n".join(f"{utc(d.time, TO_THE_SECOND)} {d.message}" for d in vm.stepped_in),
        "attempts": "\n".join(_attempts(vm)),
        "packages": "\n".join(map(str, vm.packages)),
    }
