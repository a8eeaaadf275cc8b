"""One step of the lifecycle: the state, the time, and what the step has decided so far.

A method named `..._or_wake` also sets the timer, for when its answer will change.
"""

from dataclasses import dataclass, field
from typing import Final

from forewarn_agent.lifecycle.codec import clean_text
from forewarn_agent.lifecycle.messages import Action, Hook, Now
from forewarn_agent.lifecycle.stages import Move, Stage, stages_in
from forewarn_agent.lifecycle.state import Live, Outage, Run, Saved, Settings, Tracked
from forewarn_protocol.events import AgentPolicy, Event, Handling, handling_of
from forewarn_protocol.sync import JournalEntry

# Clocks that differ by less than this agree.
CLOCK_TOLERANCE_S: Final = 1.0
# So that rounding cannot ask for a tick at the time that it already is.
TIMER_SLACK_S: Final = 1e-4
# After a start, saved events may be out of date. They are acted on if no poll ends this soon.
FIRST_POLL_WAIT_S: Final = 2.0
MAX_BOOT_NAME_CHARS: Final = 64

_DEFAULT_POLICY: Final = AgentPolicy()


@dataclass
class Context:
    settings: Settings
    saved: Saved
    live: Live
    now: Now
    actions: list[Action] = field(default_factory=list)
    entries: list[JournalEntry] = field(default_factory=list)
    wake_at: float = float("inf")
    # By `Event.key`, as last noted.
    stages: dict[str, Stage] = field(default_factory=dict)
    moves: list[Move] = field(default_factory=list)

    def note_moves(self) -> None:
        before, self.stages = self.stages, stages_in(self.saved)
        for key, stage in self.stages.items():
            if stage is not (old := before.get(key, Stage.WAITING)):
                self.moves.append(Move(key, old, stage))

    def wake_by(self, mono: float) -> None:
        self.wake_at = min(self.wake_at, mono)

    def reached_or_wake(self, mono: float) -> bool:
        if mono <= self.now.mono + TIMER_SLACK_S:
            return True
        self.wake_by(mono)
        return False

    @property
    def fleet_time(self) -> float:
        """The time by the control plane's clock, as near as the agent can tell."""
        if self.saved.clock_anchor is None:
            return self.now.wall
        estimate = self.saved.clock_anchor + self.now.mono
        return estimate if abs(estimate - self.now.wall) > CLOCK_TOLERANCE_S else self.now.wall

    @property
    def deadline_time(self) -> float:
        """The true time.

        Until it is known, use the later of the two guesses, since draining late is worse than
        draining early.
        """
        if self.saved.clock_anchor is None:
            return self.now.wall - min(self.saved.clock_skew_s, 0)
        return self.fleet_time

    def spread_next_call(self) -> None:
        """A whole set sees an event in the same second, and should not all call in it."""
        link = self.live.link
        if link.quiet_until < self.now.mono:
            link.quiet_until = self.now.mono + self.now.jitter * link.spread_s

    def polled_or_wake(self) -> bool:
        """Whether this run has had its chance to look at the feed."""
        live = self.live
        has_polled = live.feed is not None or live.feed_outage is not None
        return has_polled or self.reached_or_wake(live.started_at + FIRST_POLL_WAIT_S)

    def offline_or_wake(self) -> bool:
        return self._lasting_or_wake(self.live.link.outage)

    def feed_ok_or_wake(self) -> bool:
        return self.live.feed is not None and not self._lasting_or_wake(self.live.feed_outage)

    @property
    def is_going_down(self) -> bool:
        live = self.live
        has_begun = live.shutdown_waits_until is not None or live.shutdown_let_go_at is not None
        return live.shutting_down or has_begun

    @property
    def boot_name(self) -> str:
        """The boot's id, as a call can carry it."""
        return clean_text(self.saved.boot_id.strip(), MAX_BOOT_NAME_CHARS)

    @property
    def policy(self) -> AgentPolicy:
        return self.saved.policy or _DEFAULT_POLICY

    @property
    def has_floor(self) -> bool:
        """Whether a Terminate could leave the service too few VMs, and so must wait for a slot."""
        return self.policy.min_available is not None or self.has_hook(Hook.CAN_SPARE)

    @property
    def listed(self) -> list[Tracked]:
        return [each for each in self.saved.events.values() if each.gone_at is None]

    def handling(self, event: Event) -> Handling:
        return handling_of(event, self.policy)

    def has_hook(self, hook: str) -> bool:
        return hook in self.settings.facts.hooks

    def running(self, hook: str, event: Event | None = None) -> list[Run]:
        """The runs of a hook, for one event or for any."""
        return [
            run
            for run in self.live.runs.values()
            if run.hook == hook and (event is None or (run.event and run.event.key == event.key))
        ]

    def _lasting_or_wake(self, outage: Outage | None) -> bool:
        after_s = self.settings.timings.offline_after_s
        return outage is not None and self.reached_or_wake(outage.since + after_s)
