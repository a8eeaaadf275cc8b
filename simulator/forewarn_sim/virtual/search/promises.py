"""What must hold at each move, judged on what the VMs really do."""

from collections.abc import Collection

from forewarn_sim.virtual.checker import Promise
from forewarn_sim.virtual.search.plane import Grant
from forewarn_sim.virtual.search.states import EVERY_EVENT, NAMES, Scenario, Stage, State, Vote
from forewarn_sim.virtual.search.tokens import DUE


class Broken(Exception):
    def __init__(self, promise: Promise, finding: str) -> None:
        super().__init__(finding)
        self.promise = promise


def judge_going_down(state: State, key: str, places: Collection[int]) -> None:
    """Azure has taken an approval, or a task has begun or asked for its reboot."""
    if undrained := [at for at in places if key not in state.vms[at].agent.body.drained_for]:
        raise Broken(Promise.BARRIER, f"{key[:8]} went ahead with {_listed(undrained)} undrained")


def judge_leaving(scenario: Scenario, state: State) -> None:
    """A VM has just left the traffic early."""
    early = [at for at, vm in enumerate(state.vms) if vm.agent.body.left_early]
    if len(early) > scenario.most_out:
        raise Broken(Promise.BUDGET, f"{_listed(early)} have all left the traffic early")


def judge_grant(scenario: Scenario, state: State, grant: Grant) -> None:
    """The guard has just given an event its slots or its go-ahead."""
    event = grant.event
    if event.not_before == DUE and not grant.is_release:
        # Its VMs drain whether or not it has slots.
        return
    named = {NAMES.index(name) for name in event.resources}
    out = named | {at for at in range(len(NAMES)) if _counts_as_out(state, at, grant)}
    if len(out) > scenario.most_out:
        deed = "its go-ahead" if grant.is_release else "its slots"
        raise Broken(Promise.BUDGET, f"{event.key[:8]} got {deed}, which leaves {_listed(out)} out")
    if scenario.is_cluster and grant.is_release:
        _judge_quorum(state, event.key, named)


def is_at_rest(state: State) -> bool:
    """Every event is over, every VM serves, and every slot has come back."""
    rows = state.plane.state
    return (
        all(each.stage is Stage.GONE for each in state.events)
        and all(vm.dead_for is None and not vm.agent.body.out for vm in state.vms)
        and not rows.events
        and (rows.roll is None or rows.roll.outcome is not None)
    )


def _counts_as_out(state: State, at: int, grant: Grant) -> bool:
    vm = state.vms[at]
    if vm.dead_for and not vm.dead_for.isdisjoint({grant.event.key, EVERY_EVENT}):
        return True
    forced = NAMES[at] in state.plane.known_forced
    if grant.event.not_before == DUE and forced:
        # VMs that drained at their last moment still go down in turns. Each counts as out from its
        # own go-ahead until it has booted.
        return _is_going(state, at, grant.event.key)
    return vm.agent.body.left_early or bool(vm.agent.body.out and forced)


def _is_going(state: State, at: int, but_for: str) -> bool:
    """The VM has a go-ahead for an event other than `but_for`, and has yet to boot."""
    return any(
        at in (each.vms if each.stage is Stage.SCHEDULED else each.to_boot)
        for each in state.events
        if each.key != but_for and each.key in state.plane.released
    )


def _judge_quorum(state: State, key: str, named: Collection[int]) -> None:
    # A yes may be 15 s old, so it cannot be blamed for a vote that has only just changed.
    if any(vm.vote in (Vote.JUST_LOST, Vote.JUST_BACK) for vm in state.vms):
        return
    voting = {at for at, vm in enumerate(state.vms) if vm.vote is Vote.COUNTS}
    staying = {at for at in voting if at not in named and not _is_going(state, at, key)}
    if len(staying) < 2 <= len(voting) and voting.intersection(named):
        finding = f"{key[:8]} got a go-ahead, which leaves {_listed(staying) or 'nobody'} to vote"
        raise Broken(Promise.SERVICE, finding)


def _listed(places: Collection[int]) -> str:
    return ", ".join(NAMES[at] for at in sorted(places))
