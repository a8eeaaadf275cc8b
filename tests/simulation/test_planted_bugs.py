"""The checker can fail: each bug is patched into the shipped code, and the same trials catch it."""

import math
from dataclasses import replace
from itertools import chain

import pytest

from forewarn_agent.lifecycle import needs, recovery
from forewarn_agent.lifecycle.context import Context
from forewarn_contract.reasons import Cause
from forewarn_control.core import (
    admission,
    approval,
    blockers,
    conditions,
    decide,
    reports,
    tracking,
)
from forewarn_control.core.budget import Budget
from forewarn_control.services import passes
from forewarn_protocol.events import Event
from forewarn_protocol.sync import Drain
from forewarn_sim.virtual.checker import Promise
from forewarn_sim.virtual.clock import HOUR, MINUTE
from forewarn_sim.virtual.faults import Fault
from forewarn_sim.virtual.people import Operator
from forewarn_sim.virtual.runs import run_seed
from tests.rigs.simulation import Scene

MOST_SEEDS = 100


def approves_without_waiting_for_the_drains(patch):
    patch(approval, "undrained", lambda *_: [])


def reports_a_running_drain_as_done(patch):
    patch(needs, "drain_of", lambda _, t: Drain.DONE if t.drain == Drain.RUNNING else t.drain)


def finds_room_for_everything(patch):
    patch(blockers, "limits_on", lambda *_: ())


def forgets_the_slots_given_in_this_pass(patch):
    patch(Budget, "take", lambda *_: None)


def overlook(patch, cause):
    real = Budget.own_cause
    patch(Budget, "own_cause", lambda *args: None if real(*args) == cause else real(*args))


def counts_a_silent_vm_as_available(patch):
    overlook(patch, Cause.SILENT)


def counts_an_unhealthy_vm_as_available(patch):
    overlook(patch, Cause.UNHEALTHY)


def waits_for_a_slot_past_the_last_moment(patch):
    real = needs.cause_to_drain
    patch(needs, "cause_to_drain", lambda *a: None if real(*a) is needs.FORCED else real(*a))


def trusts_a_slow_clock(patch):
    patch(Context, "deadline_time", property(lambda context: context.now.wall))


def recovers_while_the_event_is_under_way(patch):
    real = needs.keeps_drained
    patch(needs, "keeps_drained", lambda context, t: not t.event.started and real(context, t))


def never_recovers_after_a_boot(patch):
    real = recovery.may_recover
    patch(
        recovery, "may_recover", lambda context: context.saved.boot_id == "boot-1" and real(context)
    )


def never_returns_a_slot(patch):
    real = tracking.release_slots
    patch(tracking, "release_slots", lambda draft, ticket: ticket.holders or real(draft, ticket))


def stores_a_repeated_journal_again(patch):
    patch(reports, "unseen_entries", lambda _, request: request.journal)


def drops_part_of_a_journal(patch):
    real = reports.unseen_entries
    patch(reports, "unseen_entries", lambda *args: real(*args)[-1:])


def announces_a_decision_whose_commit_failed(patch):
    real = passes.commit_pass

    def commit(plane, snapshot, outcome, *rest):
        try:
            return real(plane, snapshot, outcome, *rest)
        except Exception:
            return outcome.state

    patch(passes, "commit_pass", commit)


def matches_names_by_prefix(patch):
    def names(event, name):
        return any(each.lower().startswith(name.lower()) for each in event.resources)

    patch(Event, "names", names)


def ignores_holds_and_windows(patch):
    patch(conditions, "policy_conditions", lambda *_: ())


def takes_an_approval_back(patch):
    real = admission.withdraw_changed

    def withdraw(draft):
        for tracked in list(draft.events.values()):
            if tracked.approval and not tracked.event.started:
                draft.update(replace(tracked, admission=None, approval=None, retry_at=math.inf))
        real(draft)

    patch(decide, "withdraw_changed", withdraw)


BUGS = {
    takes_an_approval_back: Promise.RECORD,
    approves_without_waiting_for_the_drains: Promise.BARRIER,
    reports_a_running_drain_as_done: Promise.BARRIER,
    finds_room_for_everything: Promise.BUDGET,
    forgets_the_slots_given_in_this_pass: Promise.BUDGET,
    counts_a_silent_vm_as_available: Promise.BUDGET,
    counts_an_unhealthy_vm_as_available: Promise.BUDGET,
    waits_for_a_slot_past_the_last_moment: Promise.DEADLINE,
    trusts_a_slow_clock: Promise.DEADLINE,
    recovers_while_the_event_is_under_way: Promise.RECOVERY,
    never_recovers_after_a_boot: Promise.RECOVERY,
    never_returns_a_slot: Promise.RECOVERY,
    stores_a_repeated_journal_again: Promise.RECORD,
    drops_part_of_a_journal: Promise.RECORD,
    announces_a_decision_whose_commit_failed: Promise.RECORD,
    matches_names_by_prefix: Promise.BYSTANDER,
    ignores_holds_and_windows: Promise.POLICY,
}


def a_hold_ends_on_two_reboots(world):
    Operator(world).hold("prod/web", MINUTE)
    world.run_for(5)
    for vm in world.vms[:2]:
        world.cloud.announce("Reboot", vm)


def a_peer_has_hung(world):
    world.vms[1].pause(2 * HOUR)
    world.run_for(20 * MINUTE)
    world.cloud.announce("Reboot", world.vms[0])


def a_peer_is_sick(world):
    world.vms[1].failing_hooks.add("health")
    world.run_for(2 * MINUTE)
    world.cloud.announce("Reboot", world.vms[0])


def a_clock_is_slow_and_no_slot_comes(world):
    world.agents[world.vms[0]].set_skew(-600)
    Operator(world).hold("prod/web", HOUR)
    world.run_for(5)
    world.cloud.announce("Reboot", world.vms[0])


def storage_is_unreliable(world):
    world.dice.rates[Fault.STORAGE_ERROR] = 0.2
    for vm in world.vms:
        world.cloud.announce("Reboot", vm, notice_s=HOUR, started_for_s=15)


# Plain cases that random seeds meet seldom.
STORIES = [
    a_hold_ends_on_two_reboots,
    a_peer_has_hung,
    a_peer_is_sick,
    a_clock_is_slow_and_no_slot_comes,
    storage_is_unreliable,
]


def violation_in(story):
    with Scene(3, "", hooks=("drain", "recover", "health")) as world:
        story(world)
        world.run_for(15 * MINUTE)
        return world.checker.violation


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.__name__)
def test_the_shipped_code_keeps_every_promise_when(story):
    assert violation_in(story) is None


@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: plant.__name__)
def test_the_checker_catches_code_that(plant, monkeypatch):
    plant(monkeypatch.setattr)
    seeds = (run_seed(seed, small=True).violation for seed in range(MOST_SEEDS))
    violations = chain(map(violation_in, STORIES), seeds)
    assert BUGS[plant] in (each.promise for each in violations if each)


def test_every_promise_has_a_planted_bug():
    assert set(BUGS.values()) == set(Promise)
