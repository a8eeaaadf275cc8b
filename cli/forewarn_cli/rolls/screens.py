"""A roll's plan, and how a roll stands."""

from collections.abc import Sequence
from itertools import groupby
from typing import Final

from rich.text import Text

from forewarn_cli.output import styled
from forewarn_cli.screens.screen import BAD, FAINT, GOOD, INDENT, STRONG, WARN, Cell, Screen
from forewarn_cli.screens.words import more, roughly
from forewarn_contract.rolls import RollPlan, RollState, RollView, TurnState, TurnView, VmOutcome
from forewarn_contract.wording import counted

TURNS_SHOWN: Final = 12
_STYLES: Final[dict[str, str]] = {
    "done": GOOD,
    "failed": BAD,
    "halted": BAD,
    "skipped": WARN,
    "paused": WARN,
}
# What needs a person comes first, and then what is under way.
_LAST: Final[dict[str, int]] = {
    TurnState.FAILED: -1,
    TurnState.CALLED: 1,
    TurnState.SKIPPED: 2,
    TurnState.PENDING: 3,
}


def write_plans(screen: Screen, plans: Sequence[RollPlan], *, with_order: bool) -> None:
    for plan in plans:
        basis = "from recent turns" if plan.turn_is_known else "assumed"
        screen.gap()
        screen.say(
            styled(f"{plan.group}:", STRONG),
            f"{counted(len(plan.turns), 'VM')}, the first alone and then {plan.at_once} at a time.",
            f"About {roughly(plan.expected_s)}, at {roughly(plan.turn_s)} a turn ({basis}).",
        )
        if with_order:
            rows = [["first", plan.turns[0].vm]] if plan.turns else []
            place = "fault domain" if plan.by_fault_domain else "zone"
            for zone, turns in groupby(plan.turns[1:], key=lambda each: each.zone):
                rows.append([f"{place} {zone}" if zone else "then", " ".join(t.vm for t in turns)])
            screen.table((), rows)
        for warning in plan.warnings:
            screen.say(styled("Warning:", WARN), warning, indent=INDENT)
    if len(plans) > 1:
        screen.gap()
        screen.say(
            "The groups go one after another. In all, about "
            f"{roughly(sum(each.expected_s for each in plans))}."
        )


def state_cell(turn: TurnView) -> Text:
    if turn.state == TurnState.CALLED:
        return styled("draining" if turn.is_out else "waiting")
    if turn.outcome in (VmOutcome.LEFT, VmOutcome.JOINED_LATER):
        return styled(turn.outcome.in_words)
    if turn.state == TurnState.FAILED and turn.is_out:
        return styled("failed, still drained", BAD)
    return styled(turn.state, _STYLES.get(turn.state, ""))


def write_abandoned(screen: Screen, rolls: Sequence[RollView]) -> None:
    if names := [turn.vm for roll in rolls for turn in roll.turns if turn.is_abandoned]:
        screen.say(
            styled("Warning:", WARN),
            f"The last command for {', '.join(names)} was cut short. Azure may still be doing "
            "what the command asked.",
        )


def write_headline(screen: Screen, roll: RollView, lead: Cell, indent: int = 0) -> None:
    rest = roll.total - roll.done - roll.failed - roll.skipped - roll.left
    others = {
        "failed": roll.failed,
        "skipped": roll.skipped,
        "not reached": rest if roll.ended_at else 0,
        "left": roll.left,
        "joined later": roll.joined_later,
    }
    is_short = roll.state == RollState.DONE and not roll.has_succeeded
    screen.say(
        lead,
        styled(roll.state, BAD if is_short else _STYLES.get(roll.state, "")).append(","),
        f"{roll.done} of {roll.total} done"
        + "".join(f", {count} {kind}" for kind, count in others.items() if count),
        f"({f'task {roll.task}' if roll.task else 'a command'}, by {roll.actor}: {roll.reason})",
        indent=indent,
    )


def write_rolls(screen: Screen, rolls: Sequence[RollView]) -> None:
    if not rolls:
        screen.say("No roll is under way, or ended in the last week.")
    for roll in rolls:
        screen.gap()
        write_headline(screen, roll, styled(f"{roll.group}:", STRONG))
        if roll.state in (RollState.PAUSED, RollState.QUEUED):
            screen.say(roll.note, indent=INDENT)
        _write_turns(screen, roll)
        _write_remedies(screen, roll)
    if screen.has_left_out:
        screen.say(styled("To see the rest, run `forewarn roll status --all`.", FAINT))


def _write_turns(screen: Screen, roll: RollView) -> None:
    turns = [each for each in roll.turns if each.state != TurnState.DONE]
    shown, rest = screen.first(sorted(turns, key=lambda t: _LAST.get(t.state, 0)), TURNS_SHOWN)
    is_over = roll.state == RollState.CANCELLED
    rows: list[list[Cell]] = [
        [t.vm, "not reached" if is_over and t.state == TurnState.PENDING else state_cell(t), t.note]
        for t in shown
    ]
    if rest:
        rows.append([styled(more([each.state for each in rest]), FAINT)])
    if rows:
        screen.table(("VM", "TURN", "NOTE"), rows)


def _write_remedies(screen: Screen, roll: RollView) -> None:
    failed = [
        each for each in roll.turns if each.state == TurnState.FAILED and not each.is_returned
    ]
    has_stopped = roll.state in (RollState.HALTED, RollState.PAUSED)
    if has_stopped or (failed and roll.state == RollState.DONE):
        screen.say("To try again:" if failed else "To go on:", indent=INDENT)
        command = () if roll.task else ("--", "COMMAND")
        screen.command("roll", "resume", roll.group, *command, indent=2 * INDENT)
    for turn in [each for each in failed if each.is_out][:1]:
        screen.say("To put a failed VM back into service without trying again:", indent=INDENT)
        screen.command("undrain", turn.vm, "--group", roll.group, indent=2 * INDENT)
