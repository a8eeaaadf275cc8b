"""What the stored history shows once the story is over."""

import math
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from forewarn_cli.local.demo.acts import Act
from forewarn_cli.local.demo.narrator import hanging
from forewarn_cli.local.demo.trails import Trail, span, trails_of, turns_in
from forewarn_cli.output import styled
from forewarn_contract.interruptions.episodes import episodes_of
from forewarn_contract.interruptions.period import Period
from forewarn_contract.interruptions.summary import Tally, tally
from forewarn_contract.records import Record
from forewarn_contract.wording import counted, listed
from forewarn_protocol.steps import Step
from forewarn_sim.azure.feed import FeedEvent


def summarise(
    console: Console,
    played: list[tuple[Act, list[FeedEvent]]],
    records: list[Record],
    *,
    may_differ: bool,
) -> bool:
    """Returns whether the whole story happened."""
    rows = []
    for act, events in played:
        trails = turns_in(records) if act.is_roll else trails_of(events, records)
        rows.append((act.name, act.finding(trails), _instead(trails)))
    survivors = [event for _, events in played for event in events if not event.ends_vm]
    rows.append(("Recovery", *_recovery(trails_of(survivors, records))))

    console.print()
    console.print(styled(f"Summary, from the {len(records)} records of stored history", "bold"))
    miss = Text("differs", "yellow") if may_differ else Text("MISSING", "bold red")
    happened = all(finding for _, finding, _ in rows)
    for name, finding, instead in rows:
        mark = Text("ok".ljust(0 if happened else len(miss)), "bold green") if finding else miss
        head = Text.assemble("    ", mark, f"  {name:<13}  ")
        console.print(hanging(console, head, styled(finding or instead)), soft_wrap=True)
    console.print()
    total = _tally(records)
    verdict = (
        f"{total.drained} of {counted(total.interruptions, 'interruption')} found the VM drained."
    )
    console.print(styled(verdict, "bold"), soft_wrap=not console.is_terminal)
    return happened


def _instead(trails: list[Trail]) -> str:
    """The record that best explains why an act went another way."""
    if trails and all(
        each.has(Step.APPROVED, Step.RECOVERED) and not each.has(Step.WAITING) for each in trails
    ):
        return "the VMs drained and were approved, with no wait"
    for step in (Step.DRAIN_FAILED, Step.WAITING, Step.RECOVER_FAILED, Step.STARTED):
        if record := next(filter(None, (each.last(step) for each in trails)), None):
            return f"{record.vm}: {record.message}"
    return "history does not show it"


def _recovery(trails: list[Trail]) -> tuple[str | None, str]:
    drained = [each for each in trails if each.has(Step.DRAIN_STARTED)]
    if not drained:
        return None, "no VM was drained"
    if still_out := [each.vm for each in drained if not each.has(Step.RECOVERED)]:
        return None, f"{listed(still_out)} did not come back"
    out = _tally(record for each in drained for record in each.records)
    took_s = 60 * out.vm_minutes_out / len(drained)
    vms = counted(len({each.vm for each in drained}), "VM")
    return f"{vms} came back into service, after {span(took_s)} on average", ""


def _tally(records: Iterable[Record]) -> Tally:
    return tally("", episodes_of(records, 0, ()), Period(0, math.inf))
