"""`forewarn simulate`."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer
from rich.table import Table

from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.options import AsJson
from forewarn_cli.output import print_json, stderr, stdout, styled
from forewarn_protocol.clock import format_duration, iso_time

if TYPE_CHECKING:
    from forewarn_sim.virtual.comparison.results import Result
    from forewarn_sim.virtual.runs import Report

TIMELINE_LINES: Final = 60
# Fixed, so that the output is the same in every terminal.
TABLE_COLUMNS: Final = 100


def simulate(
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The first seed.")] = 1,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="How many seeds to run.")] = 1,
    small: Annotated[
        bool,
        typer.Option(
            "--small", help="Simulate one small group for each seed, in place of the mixed fleet."
        ),
    ] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use this policy, in place of a random one.")
    ] = None,
    hostile: Annotated[
        bool,
        typer.Option(
            "--hostile", help="Replace the queue with random choices, to test the guard alone."
        ),
    ] = False,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Print everything that happened.")
    ] = False,
    compare: Annotated[
        bool, typer.Option("--compare", help="Measure Forewarn beside three other strategies.")
    ] = False,
    chart: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="With --compare, also draw the results in this SVG file."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a fleet with random faults, and check every promise.

    It drives the real agent and control plane, and calls nothing outside this process. The same
    seed always gives the same output. If a promise breaks, it prints the seed and a timeline, and
    exits 1.

    Examples:
      forewarn simulate --seed 7 --policy policy.toml
      forewarn simulate --small --seeds 100
      forewarn simulate --compare
    """
    from forewarn_cli.policy_file import read_policy

    if compare and (seeds > 1 or small or policy or hostile or timeline):
        raise UsageError(
            "--compare has its own fleets and policies. Give it only --seed or --chart."
        )
    if chart and not compare:
        raise UsageError("--chart draws the comparison. Add --compare.")
    if chart and (chart.is_dir() or not chart.parent.is_dir()):
        raise UsageError(
            f"{chart}: cannot be written. Give --chart a file in a folder that exists."
        )
    began = time.monotonic()
    if compare:
        held = _compare(seed, chart, as_json=as_json)
    else:
        text = read_policy(policy) if policy else None
        reports = _run(range(seed, seed + seeds), text, small=small, hostile=hostile)
        held = reports[-1].violation is None
        if as_json:
            print_json([_as_json(each, timeline=timeline) for each in reports])
        else:
            _print_runs(reports, policy, timeline=timeline)
    stderr().print(f"Took {time.monotonic() - began:.1f} s.")
    raise typer.Exit(0 if held else 1)


def _run(seeds: range, policy: str | None, *, small: bool, hostile: bool) -> list["Report"]:
    """Up to the first seed that breaks a promise."""
    from forewarn_sim.virtual.runs import run_seed

    reports = []
    with stderr().status("") as progress:
        for seed in seeds:
            progress.update(f"Seed {seed}")
            try:
                reports.append(run_seed(seed, small=small, policy=policy, hostile=hostile))
            except Exception:
                stderr().print(f"Seed {seed} raised an error.")
                raise
            if reports[-1].violation:
                break
    return reports


def _as_json(report: "Report", *, timeline: bool) -> dict[str, object]:
    shown = report.timeline if timeline or report.violation else []
    return {**asdict(report), "timeline": shown}


def _total(tallies: Iterable[Mapping[str, int]]) -> str:
    total: Counter[str] = sum(map(Counter, tallies), Counter())
    return ", ".join(f"{name} {count:,}" for name, count in sorted(total.items()))


def _print_runs(reports: Sequence["Report"], policy: Path | None, *, timeline: bool) -> None:
    first, last = reports[0], reports[-1]
    seeds = f"Seed {first.seed}" if first is last else f"Seeds {first.seed} to {last.seed}"
    lived = format_duration(sum(each.virtual_s for each in reports))
    lines = [
        *(line for each in reports if timeline for line in each.timeline),
        f"{seeds}: {lived} of virtual time, {sum(each.calls for each in reports):,} calls.",
        f"VMs: {_total(each.groups for each in reports)}",
        f"Events: {_total(each.events for each in reports)}",
        f"Faults and commands: {_total(each.faults for each in reports)}",
        f"History: {_total(each.steps for each in reports)}",
        f"Digest of seed {last.seed}: {last.digest}",
        "",
    ]
    if violation := last.violation:
        options = " --small" * last.small + " --hostile" * last.hostile
        options += f" --policy {policy}" if policy else ""
        lines += [] if timeline else [*last.timeline[-TIMELINE_LINES:], ""]
        broke = f"{violation.promise} broke in seed {last.seed} at {iso_time(violation.time)}"
        verdict = styled(f"{broke}: {violation.message}", "bold red")
        verdict.append(f"\nReplay it: forewarn simulate --seed {last.seed}{options} --timeline")
    else:
        promises = "Every promise but Warning" if last.hostile else "Every promise"
        verdict = styled(f"{promises} held, and everything recovered.", "bold green")
    stdout().print("\n".join(lines), soft_wrap=True)
    stdout().print(verdict, soft_wrap=True)


def _compare(first_seed: int, chart_file: Path | None, *, as_json: bool) -> bool:
    """False if a limit was overrun further than under the last-moment strategy."""
    from forewarn_sim.virtual.comparison.chart import chart
    from forewarn_sim.virtual.comparison.measures import PromiseBroken
    from forewarn_sim.virtual.comparison.results import compare_all, targets_of

    results = []
    try:
        for result in compare_all(first_seed):
            results.append(result)
            stderr().print(f"Played {result.trace}.")
    except PromiseBroken as error:
        raise Failure(str(error)) from error
    targets = [target for result in results for target in targets_of(result)]
    if as_json:
        print_json({"results": [*map(asdict, results)], "targets": [*map(asdict, targets)]})
    else:
        for result in results:
            _print_result(result)
    if chart_file:
        chart_file.write_text(chart(results), encoding="utf-8")
    return not any(result.overran for result in results)


def _print_result(result: "Result") -> None:
    from forewarn_sim.virtual.comparison.results import TITLES, figure, targets_of

    table = Table(f"{result.trace}: mean of {result.seeds} seeds", box=None, pad_edge=False)
    for heading in (*result.means, "Seeds lost"):
        table.add_column(heading, justify="right")
    for key, title in TITLES.items():
        figures = (figure(means[key]) for means in result.means.values())
        table.add_row(title, *figures, str(result.seeds_lost[key]))
    console = stdout()
    console.width = TABLE_COLUMNS
    console.print(table)
    for target in targets_of(result):
        console.print(
            f"Target {'met' if target.met else 'MISSED'}: {target.measure} is {target.ratio:g} "
            f"of {target.rival}'s, and may be {target.at_most:g}."
        )
    worse = "; ".join(result.overran)
    console.print(
        f"Target MISSED: a limit was overrun further than under Last moment in {worse}."
        if worse
        else "Target met: no limit was overrun further than under Last moment, hold or no hold."
    )
    console.print()
