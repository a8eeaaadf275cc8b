"""The shipped lifecycle as a set of states, each of which never changes."""

import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cached_property
from typing import Any, Final, NamedTuple

from forewarn_agent import lifecycle as told
from forewarn_agent.lifecycle import Hook, Lifecycle, Now, Settings, syncing
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.picture import picture_of
from forewarn_agent.lifecycle.state import Timings
from forewarn_protocol.events import Event
from forewarn_protocol.peers import MAX_YES_AGE_S
from forewarn_protocol.sync import AgentFacts, Mark, Picture, SyncAnswer, VmFacts
from forewarn_sim.virtual.search import tokens
from forewarn_sim.virtual.search.tokens import MINUTE_S, NOW, Renaming

# What cannot change a later step here: constants, the journal, counters, and when to call.
_LEFT_OUT: Final = frozenset(
    {"settings", "vm", "policy", "now", "wake_at", "actions", "entries", "moves", "stages", "link"}
    | {"journal", "journal_seq", "untimed", "last_true_time", "hook_failures"}
    | {"last_run_id", "boot_id", "epoch", "recovered", "attempts", "refusals"}
)
_AT_BOOT: Final = Now(NOW, 0.0)
_NEVER_OFFLINE: Final = Timings(offline_after_s=float("inf"))


@dataclass(frozen=True, eq=False)
class Report:
    picture: Picture
    version_seen: int


@dataclass(frozen=True, eq=False)
class Answer:
    body: SyncAnswer


class Body(NamedTuple):
    """What the agent has really done to its VM."""

    out: bool = False
    # It left the traffic with no event due or started, so by Forewarn's choice.
    left_early: bool = False
    drained_for: frozenset[str] = frozenset()
    runs_task: bool = False


class Step(NamedTuple):
    agent: "Agent"
    # What the agent asks of the world beyond its VM.
    actions: tuple[told.SendApproval | told.RunTask | told.Reboot, ...] = ()


@dataclass(eq=False)
class Agent:
    body: Body
    report: Report
    hooks: tuple[told.RunHook, ...]
    feed: tuple[Event, ...]
    _pickled: bytes
    _known: "Agents"
    _steps: dict[Hashable, Step] = field(default_factory=dict)

    @cached_property
    def asking(self) -> told.RunHook | None:
        return next((each for each in self.hooks if each.hook == Hook.CAN_SPARE), None)

    def polls(self, events: tuple[Event, ...]) -> Step:
        return self._step(events, lambda run: run.tell(told.Polled(told.Feed(events))))

    def hears(self, answer: Answer) -> Step:
        return self._step(answer, lambda run: run.hear(answer.body))

    def finishes(self, hook: told.RunHook, *, ok: bool = True) -> Step:
        return self._step(("hook", hook.run_id, ok), lambda run: run.finish(hook, ok=ok))

    def is_told(self, observation: told.Tick | told.ApprovalFinished | told.TaskFinished) -> Step:
        return self._step(observation, lambda run: run.tell(observation))

    def waits_a_minute(self) -> Step:
        return self._step("minute", lambda run: run.tell(told.Tick(), MINUTE_S))

    def boots(self, events: tuple[Event, ...]) -> Step:
        return self._step(("boot", events), lambda run: run.boot(events))

    def with_numbers(self, renaming: Renaming) -> "Agent":
        return self._step(renaming, lambda run: run.rename(renaming)).agent

    def _step(self, cause: Hashable, act: Callable[["_Run"], None]) -> Step:
        if (step := self._steps.get(cause)) is None:
            run = _Run(pickle.loads(self._pickled), self.body, list(self.hooks))
            act(run)
            step = self._steps[cause] = Step(self._known.of(run), tuple(run.actions))
        return step


class Agents:
    """Every state that one VM's agent has been found in."""

    def __init__(self, vm: VmFacts, facts: AgentFacts) -> None:
        self.known: dict[Hashable, Agent] = {}
        self._reports: dict[Hashable, Report] = {}
        lifecycle = Lifecycle(Settings(facts, _NEVER_OFFLINE), vm, "first", None, _AT_BOOT)
        run = _Run(lifecycle, Body(), [])
        run.tell(told.Polled(told.Feed()))
        self.first = self.of(run)

    def of(self, run: "_Run") -> Agent:
        context = run.context
        context.saved.journal, context.saved.untimed, context.live.link.call = (), (), None
        picture, seen = _as_reported(context), context.saved.version_seen
        report = self._reports.setdefault((picture, seen), Report(picture, seen))
        key = run.body, report, _gist(context, context.now.mono)
        if key not in self.known:
            feed = context.live.feed.events if context.live.feed else ()
            pickled = pickle.dumps(run.lifecycle)
            self.known[key] = Agent(run.body, report, tuple(run.hooks), feed, pickled, self)
        return self.known[key]


class _Run:
    """A copy of an agent, on its way from one state to the next."""

    def __init__(self, lifecycle: Lifecycle, body: Body, hooks: list[told.RunHook]) -> None:
        self.lifecycle, self.body, self.hooks = lifecycle, body, hooks
        self.actions: list[told.SendApproval | told.RunTask | told.Reboot] = []

    @property
    def context(self) -> Context:
        return self.lifecycle._context

    def tell(self, observation: told.Observation, after_s: float = 0) -> None:
        mono = self.context.now.mono + after_s
        if isinstance(observation, told.TaskFinished):
            self.body = self.body._replace(runs_task=False)
        for action in self.lifecycle.step(observation, Now(NOW + mono, mono)).actions:
            self._carry_out(action)

    def hear(self, answer: SyncAnswer) -> None:
        """The search chooses when calls are made, so it opens the call that this answers."""
        context = self.context
        syncing.call(context, picture_of(context))
        mark = Mark(context.saved.epoch, context.live.link.seq)
        dated = replace(answer, mark=mark, stored=mark, acknowledged=mark, time=context.now.wall)
        self.tell(told.SyncAnswered(dated))

    def finish(self, hook: told.RunHook, *, ok: bool) -> None:
        self.hooks.remove(hook)
        if hook.hook == Hook.DRAIN and ok:
            self.body = self.body._replace(drained_for=self.body.drained_for | {hook.event_id})
        self.tell(told.HookFinished(hook.run_id, ok))

    def boot(self, events: tuple[Event, ...]) -> None:
        settings, saved = self.context.settings, self.context.saved
        self.lifecycle = Lifecycle(settings, saved.vm, str(saved.epoch), saved, _AT_BOOT)
        self.hooks, self.body = [], self.body._replace(runs_task=False)
        self.tell(told.Polled(told.Feed(events)))

    def rename(self, renaming: Renaming) -> None:
        context = self.context
        context.saved, context.live = tokens.renamed((context.saved, context.live), renaming)

    def _carry_out(self, action: told.Action) -> None:
        match action:
            case told.SetTraffic(drained) if drained != self.body.out:
                feed = self.context.live.feed
                must = (
                    any(each.not_before in (None, tokens.DUE) for each in feed.events)
                    if feed
                    else True
                )
                self.body = Body(drained, drained and not must, runs_task=self.body.runs_task)
            case told.RunHook():
                self.hooks.append(action)
                if action.hook == Hook.RECOVER:
                    self.body = self.body._replace(drained_for=frozenset())
            case told.SendApproval() | told.RunTask() | told.Reboot():
                self.actions.append(action)
                if isinstance(action, told.RunTask):
                    self.body = self.body._replace(runs_task=True)


def _as_reported(context: Context) -> Picture:
    """The agent's picture, with each reply dated on the control plane's stopped clock."""
    picture, events = picture_of(context), []
    for report in picture.events:
        if reply := report.reply:
            is_fresh = context.now.wall - reply.at <= MAX_YES_AGE_S
            reply = replace(reply, at=tokens.RECENTLY if is_fresh else tokens.A_MINUTE_AGO)
        events.append(replace(report, reply=reply))
    return replace(picture, events=tuple(events), recovered=Mark())


def _gist(value: Any, now: float) -> Hashable:
    """A key that is equal for two agents that will act alike.

    A time is reduced to whether it is still in the future.
    """
    if isinstance(value, float):
        return value > now
    if isinstance(value, tuple | list):
        return tuple(_gist(each, now) for each in value)
    if isinstance(value, dict):
        # Running hooks are keyed by an ever-rising number, so that key is left out.
        return tuple((isinstance(k, int) or k, _gist(each, now)) for k, each in value.items())
    if is_dataclass(value) and not isinstance(value, Event):
        return tuple(
            _gist(each, now) for name, each in vars(value).items() if name not in _LEFT_OUT
        )
    hashable: Hashable = value
    return hashable
