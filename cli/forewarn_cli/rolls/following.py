"""Following a roll to its end, with a line for each thing that happens."""

import time
from collections.abc import Sequence
from typing import Final

import typer

from forewarn_cli.client.control import ControlClient, Refused, Unreachable, parsed
from forewarn_cli.failures import Failure
from forewarn_cli.output import stderr, styled
from forewarn_cli.rolls.runner import Runner
from forewarn_cli.rolls.screens import state_cell, write_rolls
from forewarn_cli.rolls.stopping import Stop
from forewarn_cli.screens.screen import FAINT, Screen
from forewarn_cli.screens.words import utc
from forewarn_contract.rolls import RollState, RollView, TurnState, TurnView

SOONEST_LOOK_S: Final = 0.3
# Each look reads a row for each VM.
ROWS_PER_S: Final = 100
SLOWEST_LOOK_S: Final = 10


def follow(
    client: ControlClient, roll_id: str, groups: Sequence[str], runner: Runner | None, stop: Stop
) -> None:
    """Returns only if every VM that is still in these groups is done."""
    has_succeeded = True
    for group in groups:
        roll = None
        try:
            roll = _Watch(client, roll_id, group, runner, stop).until_it_stops()
        except KeyboardInterrupt:
            if runner:
                runner.end_commands()
            raise
        finally:
            if runner and not (roll and roll.has_succeeded):
                runner.leave(group)
        screen = Screen()
        write_rolls(screen, [roll])
        screen.show()
        if roll.state != RollState.DONE:
            raise typer.Exit(1)
        has_succeeded &= roll.has_succeeded
    if not has_succeeded:
        raise typer.Exit(1)


def require_success_elsewhere(client: ControlClient, followed: Sequence[RollView]) -> None:
    """A glob's roll that was resumed may have left VMs undone in its earlier groups."""
    ids, groups = {each.id for each in followed}, {each.group for each in followed}
    rolls = parsed(list[RollView], client.get("rolls"))
    ended = (each for each in rolls if each.id in ids and each.ended_at)
    if short := [each for each in ended if not (each.has_succeeded or each.group in groups)]:
        write_rolls(screen := Screen(), short)
        screen.show()
        raise typer.Exit(1)


class _Watch:
    def __init__(
        self, client: ControlClient, roll_id: str, group: str, runner: Runner | None, stop: Stop
    ) -> None:
        self._client, self._id, self._group, self._runner = client, roll_id, group, runner
        self._stop, self._has_paused = stop, False
        self._shown: dict[str, str] = {}
        self._last_note = ""

    def until_it_stops(self) -> RollView:
        wait_s = SOONEST_LOOK_S
        while True:
            try:
                if self._stop.is_asked and not self._has_paused:
                    self._on_stop()
                roll = self._look()
                is_paused = self._has_paused and roll.state == RollState.PAUSED
                has_stopped = roll.ended_at or is_paused or roll.state == RollState.HALTED
                if has_stopped and not self._is_busy:
                    return roll
                # A stop that came during the look must pause the roll before more VMs are taken on.
                if self._runner and self._stop.is_asked == self._has_paused:
                    self._runner.tend(roll)
                wait_s = min(max(SOONEST_LOOK_S, roll.total / ROWS_PER_S), SLOWEST_LOOK_S)
            except Unreachable as failure:
                if self._stop.is_asked and not self._is_busy:
                    raise
                self._note(f"Still trying. {failure}")
            self._stop.sleep(wait_s)

    @property
    def _is_busy(self) -> bool:
        return self._runner is not None and self._runner.is_busy

    def _on_stop(self) -> None:
        if self._runner is None:
            message = f"Detached. The roll goes on: see `forewarn roll status {self._group}`."
            stderr().print(message, soft_wrap=True)
            raise typer.Exit(130)
        self._note(
            "Pausing, once the running commands have ended. Press Ctrl-C again to end them now."
        )
        try:
            self._client.post("rolls/pause", {"group": self._group, "id": self._id})
        except Refused as refusal:
            # The roll may have just ended.
            if refusal.reason != "no_such_roll":
                raise
        self._has_paused = True

    def _look(self) -> RollView:
        rolls = parsed(list[RollView], self._client.get("rolls", group=self._group))
        roll = next((r for r in rolls if (r.id, r.group) == (self._id, self._group)), None)
        if roll is None:
            raise Failure(f"The roll of {self._group} has gone, or another has taken its place.")
        screen = Screen()
        for turn in sorted(roll.turns, key=lambda t: (t.state == TurnState.CALLED, t.since)):
            self._write_news(screen, roll, turn)
        screen.show()
        if roll.state in (RollState.PAUSED, RollState.QUEUED):
            self._note(f"{roll.group} is {roll.state}. {roll.note}")
        elif not any(each.is_out or each.state == TurnState.SOAKING for each in roll.turns):
            for turn in [each for each in roll.turns if each.state == TurnState.CALLED][:1]:
                self._note(f"{turn.vm} is next. {turn.note}")
        return roll

    def _write_news(self, screen: Screen, roll: RollView, turn: TurnView) -> None:
        state = state_cell(turn)
        if turn.state == TurnState.PENDING or (turn.state == TurnState.CALLED and not turn.is_out):
            return
        note = "" if turn.state == TurnState.CALLED else turn.note
        if self._shown.get(turn.vm_id) != (news := f"{state.plain} {note}"):
            self._shown[turn.vm_id] = news
            # After a resume, a turn that ended long ago must not look as if it had just run again.
            at = turn.since if turn.state == TurnState.DONE else time.time()
            progress = f"{utc(at, '%H:%M:%S')} [{roll.done}/{roll.total}]"
            screen.say(styled(progress, FAINT), turn.vm, state, note)

    def _note(self, text: str) -> None:
        if text != self._last_note:
            self._last_note = text
            stderr().print(styled(text, FAINT), soft_wrap=True)
