"""Everything that can happen next.

A lost call or answer needs no move of its own, since no VM is obliged to report or to hear.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Final, NamedTuple

from forewarn_agent import lifecycle as told
from forewarn_agent.lifecycle import Hook
from forewarn_contract.policy.document import GroupPolicy
from forewarn_contract.rolls import RollState, StartRequest
from forewarn_control.core.rolls import commands
from forewarn_control.core.state.draft import Draft
from forewarn_protocol.events import Event, EventStatus, EventType
from forewarn_protocol.sync import AgentFacts, VmFacts
from forewarn_sim.virtual.search import promises, tokens
from forewarn_sim.virtual.search.agents import Agents, Answer, Step
from forewarn_sim.virtual.search.plane import Pass, Planes
from forewarn_sim.virtual.search.states import (
    EVERY_EVENT,
    NAMES,
    Mishap,
    Reboot,
    Scenario,
    Stage,
    State,
    Vm,
    Vote,
)
from forewarn_sim.virtual.search.tokens import Renaming

TASK: Final = "patch"
PLACES: Final = range(len(NAMES))
_A_MINUTE_ON: Final = {Vote.JUST_LOST: Vote.LONG_LOST, Vote.JUST_BACK: Vote.COUNTS}


class Move(NamedTuple):
    words: str
    # Raises `Broken`.
    make: Callable[[], State]
    is_mishap: bool = False


class Moves:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        floor, most = len(NAMES) - scenario.most_out, scenario.most_out
        policy = (
            GroupPolicy(min_available=floor)
            if scenario.has_floor
            else GroupPolicy(max_unavailable=most)
        )
        self.planes = Planes(policy)
        self.agents = [Agents(_vm_facts(name), _agent_facts(scenario)) for name in NAMES]
        self._older = cache(self._renamed_answer)

    def first(self) -> State:
        """Every VM has joined, and has had an answer."""
        scenario, vms = self.scenario, tuple(Vm(each.first) for each in self.agents)
        keys = tokens.AZURES_EVENTS[: len(scenario.events)]
        state = State(self.planes.first, vms, tuple(map(Reboot, keys)), scenario.most_mishaps)
        for at in (*PLACES, *PLACES):
            report = state.vms[at].agent.report
            state = self._after_pass(state, state.plane.takes(report)[0])
            if answer := state.plane.answer_to(report):
                state = self._hear(state, at, answer)
        if scenario.has_roll:
            state = self._after_pass(state, state.plane.is_amended(_start_roll)[0])
        return state

    def out_of(self, state: State) -> Iterator[Move]:
        yield from self._passes(state, "a pass runs", state.plane.decides())
        for at in PLACES:
            yield from self._of_vm(state, at)
        for event, named in zip(state.events, self.scenario.events, strict=True):
            yield from self._of_azure(state, event, named)
        roll = state.plane.state.roll
        if roll and roll.state is RollState.HALTED:
            yield from self._passes(state, "`roll resume`", state.plane.is_amended(_resume_roll))
        if self.scenario.minutes_pass:
            yield Move("a minute passes", partial(self._wait_a_minute, state))
        if state.mishaps_left:
            spent = state._replace(mishaps_left=state.mishaps_left - 1)
            yield from (Move(words, make, True) for words, make, _ in self._mishaps(spent))

    def last_resorts(self, state: State) -> Iterator[Move]:
        """Moves that only time brings about: an agent retries, or the queue takes slots back."""
        yield Move("a minute passes", partial(self._wait_a_minute, state))
        yield from self._giving_back(state)

    def _giving_back(self, state: State) -> Iterator[Move]:
        for each in state.plane.gives_back():
            words = f"the queue takes back the slots of {each.tried}"
            yield Move(words, partial(self._after_pass, state, each))

    def _passes(self, state: State, words: str, passes: Sequence[Pass]) -> Iterator[Move]:
        for each in passes:
            tried = f"{words}, and the queue tries {each.tried}" if each.tried else words
            yield Move(tried, partial(self._after_pass, state, each))

    def _of_vm(self, state: State, at: int) -> Iterator[Move]:
        vm, name = state.vms[at], NAMES[at]
        agent = vm.agent
        if vm.dead_for is not None:
            yield Move(f"{name} boots", partial(self._boot, state, at))
            return
        if vm.vote in (Vote.JUST_LOST, Vote.LONG_LOST):
            mended = vm._replace(vote=Vote.JUST_BACK)
            yield Move(f"{name} rejoins its cluster", partial(state.with_vm, at, mended))
        # An agent has one call open at a time, so it has given up on a late answer if it calls.
        calling = state.with_vm(at, vm._replace(late_answer=None)) if vm.late_answer else state
        answer = state.plane.answer_to(agent.report)
        if answer is None:
            yield from self._passes(calling, f"{name} reports", state.plane.takes(agent.report))
        if vm.late_answer:
            yield Move(
                f"{name} hears the delayed answer", partial(self._hear, calling, at, vm.late_answer)
            )
        if answer:
            yield Move(f"{name} hears an answer", partial(self._hear, calling, at, answer))
        if agent.feed != _feed(state.events, at):
            yield Move(f"{name} polls", partial(self._poll, state, [at]))
        for hook in agent.hooks:
            step = agent.finishes(hook)
            yield Move(f"{name}'s {hook.hook} ends", partial(self._after_step, state, at, step))
        if agent.body.runs_task and (work := agent.report.picture.work):
            is_first = work.attempt == 1
            step = agent.is_told(told.TaskFinished("failed" * is_first, needs_reboot=not is_first))
            words = f"{name}'s task {'fails' if is_first else 'asks for a reboot'}"
            yield Move(words, partial(self._after_step, state, at, step))

    def _of_azure(self, state: State, event: Reboot, named: tuple[int, ...]) -> Iterator[Move]:
        if event.stage is Stage.UNANNOUNCED:
            yield Move(f"Azure announces {event.key}", partial(self._announce, state, event, named))
        elif event.stage is Stage.SCHEDULED and event.is_due:
            yield Move(f"{event.key} starts at its deadline", partial(self._start, state, event))
        elif event.stage is Stage.STARTED and not event.to_boot:
            ended = state.with_event(Reboot(event.key, Stage.GONE))
            yield Move(f"{event.key} ends", partial(self._poll, ended, event.vms))
        for at in event.to_boot[:1]:
            struck = state.with_event(event._replace(to_boot=event.to_boot[1:]))
            yield Move(f"{event.key} reboots {NAMES[at]}", partial(self._boot, struck, at))

    def _mishaps(self, state: State) -> Iterator[Move]:
        mishaps = self.scenario.mishaps
        unlucky = state.events[: self.scenario.unlucky_events]
        for event in (each for each in unlucky if each.stage is Stage.SCHEDULED):
            yield from self._mishaps_of_event(state, event)
        if Mishap.GIVING_BACK in mishaps:
            yield from self._giving_back(state)
        for at in self.scenario.victims:
            vm, name = state.vms[at], NAMES[at]
            if vm.dead_for is not None:
                continue
            becomes = partial(partial, state.with_vm, at)
            if Mishap.DEATH in mishaps:
                yield Move(f"{name} dies", partial(self._die, state, at))
            if Mishap.CUT in mishaps and vm.vote is Vote.COUNTS:
                yield Move(f"{name} is cut off", becomes(vm._replace(vote=Vote.JUST_LOST)))
            answer = Mishap.LATE_ANSWER in mishaps and state.plane.answer_to(vm.agent.report)
            if answer and not vm.late_answer and vm.agent.hears(answer) != Step(vm.agent):
                yield Move(f"{name}'s answer is delayed", becomes(vm._replace(late_answer=answer)))

    def _mishaps_of_event(self, state: State, event: Reboot) -> Iterator[Move]:
        """VMs see a change only when they next poll."""
        scenario, key = self.scenario, event.key
        if Mishap.CANCELLATION in scenario.mishaps:
            yield Move(f"Azure cancels {key}", partial(state.with_event, Reboot(key, Stage.GONE)))
        if Mishap.LAST_MOMENT in scenario.mishaps and not event.is_due:
            yield Move(f"the last moment of {key} comes", partial(self._fall_due, state, event))
        if Mishap.CHANGED_TERMS in scenario.mishaps:
            for named in sorted({scenario.events[0], *scenario.changes_to} - {event.vms}):
                words = f"Azure makes {key} name {', '.join(NAMES[at] for at in named)}"
                yield Move(words, partial(state.with_event, event._replace(vms=named)))

    def _after_pass(self, state: State, made: Pass) -> State:
        state = State(made.plane, state.vms, state.events, state.mishaps_left)
        if made.gone_stale:
            state = state._replace(vms=tuple(map(self._renamed, state.vms, made.gone_stale)))
        for grant in made.granted:
            promises.judge_grant(self.scenario, state, grant)
        return state

    def _renamed(self, vm: Vm, renaming: Renaming) -> Vm:
        answer = vm.late_answer and self._older(vm.late_answer, renaming)
        return Vm(vm.agent.with_numbers(renaming), vm.dead_for, answer, vm.vote)

    def _renamed_answer(self, answer: Answer, renaming: Renaming) -> Answer:
        return self.planes.the_answer(tokens.renamed(answer.body, renaming))

    def _after_step(self, state: State, at: int, step: Step) -> State:
        vm, agent = state.vms[at], step.agent
        state = state.with_vm(at, Vm(agent, None, vm.late_answer, vm.vote))
        if agent.body.left_early and not vm.agent.body.out:
            promises.judge_leaving(self.scenario, state)
        for action in step.actions:
            if isinstance(action, told.SendApproval):
                state = self._approve(state, at, action)
            elif work := agent.report.picture.work:
                promises.judge_going_down(state, work.event_id, [at])
                state = self._boot(state, at) if isinstance(action, told.Reboot) else state
        agent = state.vms[at].agent
        if hook := agent.asking:
            return self._after_step(state, at, agent.finishes(hook, ok=_can_spare(state, at, hook)))
        if agent.hooks and not self.scenario.hooks_take_time:
            return self._after_step(state, at, agent.finishes(agent.hooks[0]))
        return state

    def _hear(self, state: State, at: int, answer: Answer) -> State:
        return self._after_step(state, at, state.vms[at].agent.hears(answer))

    def _poll(self, state: State, places: Sequence[int]) -> State:
        for at in (at for at in places if state.vms[at].dead_for is None):
            state = self._after_step(state, at, state.vms[at].agent.polls(_feed(state.events, at)))
        return state

    def _die(self, state: State, at: int) -> State:
        vm, plane = state.vms[at], state.plane.with_dead(state.plane.dead | {NAMES[at]})
        return state._replace(plane=plane).with_vm(at, Vm(vm.agent, frozenset(), vote=vm.vote))

    def _boot(self, state: State, at: int) -> State:
        vm = state.vms[at]
        if vm.dead_for is not None:
            state = state._replace(plane=state.plane.with_dead(state.plane.dead - {NAMES[at]}))
        state = state.with_vm(at, Vm(vm.agent, vote=vm.vote))
        return self._after_step(state, at, vm.agent.boots(_feed(state.events, at)))

    def _approve(self, state: State, at: int, order: told.SendApproval) -> State:
        holds = order.holds_for(told.Feed(_feed(state.events, at)))
        finished = state.vms[at].agent.is_told(told.ApprovalFinished(order.event_id, holds))
        state = self._after_step(state, at, finished)
        if not holds:
            return state
        event = next(each for each in state.events if each.key == order.event_id)
        promises.judge_going_down(state, event.key, event.vms)
        return self._start(state, event)

    def _announce(self, state: State, event: Reboot, named: tuple[int, ...]) -> State:
        is_due = self.scenario.is_short_notice
        state = state.with_event(Reboot(event.key, Stage.SCHEDULED, named, is_due))
        vms = (
            vm if vm.dead_for is None else vm._replace(dead_for=vm.dead_for | {event.key})
            for vm in state.vms
        )
        return self._poll(state._replace(vms=tuple(vms)), named)

    def _start(self, state: State, event: Reboot) -> State:
        started = event._replace(stage=Stage.STARTED, to_boot=event.vms)
        return self._poll(state.with_event(started), event.vms)

    def _fall_due(self, state: State, event: Reboot) -> State:
        """The clock stands still, so the deadline moves instead, wherever it is written."""
        renaming = frozenset({(tokens.far_off(event.key), tokens.DUE)})
        vms = tuple(self._renamed(vm, renaming) for vm in state.vms)
        state = state._replace(plane=state.plane.with_numbers(renaming), vms=vms)
        state = state.with_event(event._replace(is_due=True))
        for at in (at for at in PLACES if state.vms[at].dead_for is None):
            state = self._after_step(state, at, state.vms[at].agent.is_told(told.Tick()))
        return state

    def _wait_a_minute(self, state: State) -> State:
        vms = (
            Vm(
                vm.agent,
                None if vm.dead_for is None else frozenset({EVERY_EVENT}),
                vote=_A_MINUTE_ON.get(vm.vote, vm.vote),
            )
            for vm in state.vms
        )
        state = state._replace(plane=state.plane.a_minute_later(), vms=tuple(vms))
        for at in (at for at in PLACES if state.vms[at].dead_for is None):
            state = self._after_step(state, at, state.vms[at].agent.waits_a_minute())
        return state


@cache
def _feed(events: tuple[Reboot, ...], at: int) -> tuple[Event, ...]:
    def shown(event: Reboot) -> Event:
        names = tuple(NAMES[each] for each in event.vms)
        started = Event(
            id=event.key, type=EventType.REBOOT, status=EventStatus.STARTED, resources=names
        )
        if event.stage is Stage.STARTED:
            return started
        not_before = tokens.DUE if event.is_due else tokens.far_off(event.key)
        return replace(started, status=EventStatus.SCHEDULED, not_before=not_before)

    return tuple(shown(each) for each in events if at in each.vms)


def _can_spare(state: State, at: int, hook: told.RunHook) -> bool:
    """As a driver would answer. A VM that is about to reboot still shows as a voter."""
    votes = (Vote.COUNTS, Vote.JUST_BACK)
    voting = {name for name, vm in zip(NAMES, state.vms, strict=True) if vm.vote in votes}
    staying = voting - {NAMES[at], *hook.environment["FOREWARN_GOING"].split(",")}
    return NAMES[at] not in voting or len(voting) < 2 or len(staying) >= 2


def _vm_facts(name: str) -> VmFacts:
    return VmFacts(vm_id=name, name=name, resource_group="rg", resource_id=f"/{name}")


def _agent_facts(scenario: Scenario) -> AgentFacts:
    hooks = (Hook.DRAIN, Hook.RECOVER, *[Hook.CAN_SPARE] * scenario.is_cluster)
    return AgentFacts(version="search", drain_lead_s=120, hooks=hooks, tasks=(TASK,))


def _start_roll(draft: Draft) -> None:
    """Starts a roll that covers only the first VM."""
    request = StartRequest(
        id="the-roll", group=draft.before.name, reason="Patch", task=TASK, soak_s=0, max_failures=0
    )
    commands.start(draft, request=request, actor="operator", after="")
    draft.tickets = {key: each for key, each in draft.tickets.items() if each.vm_id == NAMES[0]}


def _resume_roll(draft: Draft) -> None:
    commands.resume(draft, actor="operator", runner=None)
