"""Playing the acts, and skipping the waits in which nothing would happen."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Final

from rich.console import Console
from rich.live import Live
from rich.text import Text

from forewarn_cli.failures import Failure
from forewarn_cli.local.demo.acts import ACTS, Act, Cue
from forewarn_cli.local.demo.board import board
from forewarn_cli.local.demo.narrator import Narrator, hanging
from forewarn_cli.local.demo.setup import LEADER
from forewarn_cli.local.demo.trails import Trail, trails_of
from forewarn_cli.local.demo.world import World
from forewarn_cli.output import styled
from forewarn_contract.alerts import AlertKind
from forewarn_protocol.events import EventType
from forewarn_protocol.steps import Step
from forewarn_sim.azure.feed import DOCUMENTED_NOTICE_S, FeedEvent
from forewarn_sim.fleet import Power

TICK_S: Final = 0.15
HEADING_READ_S: Final = 1.5
# How long the demo waits with no new step. Its own story is slow only on a very busy machine.
PATIENCE_S: Final = 60
# The user's hooks may never end. Once they have shown that, they are not waited for again.
LEAST_HOOK_PATIENCE_S: Final = 20
SPENT_PATIENCE_S: Final = 4
# An event that still waits after this much quiet is not about to get a slot.
QUIET_S: Final = 2
# A Terminate's deadline cannot be moved, so one that may be kept waiting gets little notice.
TERMINATE_WAIT_S: Final = 8

_RESTS_FOR_POLICY: Final = (Step.WAITING, Step.DRAIN_FAILED, Step.GIVEN_BACK, Step.RECOVER_FAILED)
_MOVES_ON: Final = (Step.SEEN, Step.ADMITTED, Step.DRAIN_STARTED, Step.APPROVED, Step.GONE)


class Story:
    def __init__(self, world: World, narrator: Narrator, console: Console) -> None:
        self._world = world
        self._narrator = narrator
        self._console = console
        self._footer = Live(console=console, transient=True, auto_refresh=False)
        self._acts = [
            act
            for act in ACTS
            if (world.setup.braces(LEADER) or not act.needs_brace)
            and (world.setup.rolls or not act.is_roll)
        ]
        self._is_users = bool(world.setup.files)
        self._drain_patience_s: float = PATIENCE_S
        self._service_patience_s: float = PATIENCE_S
        if (setup := world.setup).hooks is not None:
            # A drain gets the time that it would have on Azure from its last moment.
            allowed_s = min(setup.drain_lead_s, setup.hook_timeout_s + (setup.traffic_wait_s or 0))
            self._drain_patience_s = max(allowed_s, LEAST_HOOK_PATIENCE_S)
            self._service_patience_s = LEAST_HOOK_PATIENCE_S

    def wait_for_members(self) -> None:
        def counts() -> tuple[int, int]:
            groups = self._world.control.status().groups
            return sum(each.members for each in groups), sum(each.joining for each in groups)

        size = len(self._world.machines)
        if not self._wait(lambda: sum(counts()) == size, PATIENCE_S):
            raise Failure("The agents did not reach the control plane in time.")
        if not self._wait(lambda: counts() == (size, 0), self._service_patience_s):
            self._service_patience_s = SPENT_PATIENCE_S
            self._console.print("The health hook does not pass, so some VMs join no group.")

    def play(self) -> list[tuple[Act, list[FeedEvent]]]:
        self._narrator.began_at = time.time()
        with self._footer if self._console.is_interactive else nullcontext():
            return [
                (act, self._play(number, act)) for number, act in enumerate(self._acts, start=1)
            ]

    def _play(self, number: int, act: Act) -> list[FeedEvent]:
        self._console.print()
        self._console.print(styled(f"{number}/{len(self._acts)} {act.name}", "bold"))
        point = hanging(self._console, Text("    "), styled(act.point, "italic"))
        self._console.print(point, soft_wrap=True)
        self._update_footer()
        if self._console.is_terminal:
            time.sleep(HEADING_READ_S)
        if act.is_roll:
            self._world.start_roll()
            self._wait(self._has_roll_halted, PATIENCE_S)
            self._narrator.follow(hold_back_s=0)
            return []
        events = [self._announce(cue) for cue in act.cues]
        self._see_through(events)
        return events

    def _has_roll_halted(self) -> bool:
        self._narrator.follow()
        self._update_footer()
        return any(each.reason == AlertKind.ROLL_HALTED for each in self._narrator.records)

    def _update_footer(self) -> None:
        if self._footer.is_started:
            rows = board(self._world.control).split()
            for row in rows:
                # A row that wrapped would not be wiped at the next refresh.
                row.truncate(self._console.width - 1, overflow="ellipsis")
            self._footer.update(Text("\n").join([Text(), *rows]), refresh=True)

    def _announce(self, cue: Cue) -> FeedEvent:
        details = dict(cue.details)
        if cue.type == EventType.TERMINATE and self._is_users:
            wanted_s = self._world.setup.drain_lead_s + TERMINATE_WAIT_S
            details["notice_s"] = min(wanted_s, DOCUMENTED_NOTICE_S[EventType.TERMINATE])
        return self._world.announce(cue.type, *cue.vms, **details)

    def _wait(self, is_done: Callable[[], bool], patience_s: float) -> bool:
        deadline = time.monotonic() + patience_s
        while not is_done():
            self._world.check_alive()
            if time.monotonic() > deadline:
                return False
            time.sleep(TICK_S)
        return True

    def _see_through(self, events: list[FeedEvent]) -> None:
        progress, since = None, time.monotonic()
        while True:
            self._world.check_alive()
            self._narrator.follow()
            self._update_footer()
            trails = trails_of(events, self._narrator.records)
            feed = self._world.fleet.events
            listed = [feed[event.id] for event in events if event.id in feed]
            # A hook that fails again is no progress.
            latest = ([{record.step for record in each.records} for each in trails], listed)
            if latest != progress:
                progress, since = latest, time.monotonic()
            quiet_s = time.monotonic() - since
            if not listed and all(self._is_over(each, quiet_s) for each in trails):
                break
            if not listed and quiet_s > self._service_patience_s:
                self._service_patience_s = SPENT_PATIENCE_S
                stuck = [each.vm for each in trails if not self._is_over(each, quiet_s)]
                self._narrator.aside(stuck, "not back in service; moving on")
                break
            self._skip_ahead(listed, trails, quiet_s)
            time.sleep(TICK_S)
        self._narrator.follow(hold_back_s=0)

    def _is_over(self, trail: Trail, quiet_s: float) -> bool:
        if self._world.machines[trail.vm].power is Power.ENDED:
            # A VM that went before it saw the start is closed only at the deadline.
            return trail.has(Step.CLOSED) or not trail.has(Step.STARTED)
        if trail.has(Step.RECOVER_FAILED) and quiet_s > QUIET_S:
            return True
        last = trail.last(Step.DRAIN_STARTED, Step.RECOVERED)
        return trail.has(Step.GONE) and (last is None or last.step == Step.RECOVERED)

    def _skip_ahead(self, listed: list[FeedEvent], trails: list[Trail], quiet_s: float) -> None:
        if any(event.started_at for event in listed):
            return
        ids = {event.id: event for event in listed}
        is_stuck = quiet_s > self._drain_patience_s
        if is_stuck:
            self._drain_patience_s = SPENT_PATIENCE_S
        at_rest = (
            self._rests(each, ids[each.event_id], quiet_s)
            if each.event_id in ids
            else self._is_over(each, quiet_s)
            for each in trails
        )
        if is_stuck or all(at_rest):
            for event in listed:
                self._skip(event, [each for each in trails if each.event_id == event.id])

    def _skip(self, event: FeedEvent, trails: list[Trail]) -> None:
        has_acted = all(each.last(Step.RIDDEN_OUT, Step.DRAIN_STARTED) for each in trails)
        has_acted &= not any(map(self._has_yet_to_brace, trails))
        if not has_acted and self._world.is_before_last_moment(event):
            if event.type != EventType.TERMINATE:
                self._narrator.aside(event.resources, "skipping ahead to the last moment")
                self._world.skip_to_last_moment(event)
        elif event.not_before > time.time() + 1:
            self._narrator.aside(event.resources, "skipping ahead to the deadline")
            self._world.skip_to_deadline(event)

    def _has_yet_to_brace(self, trail: Trail) -> bool:
        is_to = trail.has(Step.RIDDEN_OUT) and self._world.setup.braces(trail.vm)
        return is_to and not trail.last(Step.BRACED, Step.BRACE_FAILED)

    def _rests(self, trail: Trail, event: FeedEvent, quiet_s: float) -> bool:
        """Whether nothing more will happen to this VM until time passes."""
        last = trail.last(Step.RIDDEN_OUT, Step.DRAINED, *_RESTS_FOR_POLICY, *_MOVES_ON)
        if last is None:
            return False
        if self._has_yet_to_brace(trail):
            return self._world.is_before_last_moment(event)
        if last.step == Step.RIDDEN_OUT or last.event_type == EventType.PREEMPT:
            return last.step not in _MOVES_ON
        is_forced = last.step == Step.DRAINED and not trail.has(Step.ADMITTED)
        is_kept = trail.has(Step.DRAIN_FAILED) or last.step in _RESTS_FOR_POLICY
        return self._is_users and quiet_s > QUIET_S and (is_forced or is_kept)
