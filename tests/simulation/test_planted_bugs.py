"""The checker can fail: each bug is patched into the shipped code, and ordinary seeds catch it."""

import pytest

from forewarn_agent.lifecycle import needs, recovery
from forewarn_agent.lifecycle.turn import Turn
from forewarn_contract.reasons import Cause
from forewarn_control.core import approval, conditions, reports, tracking
from forewarn_control.core.budget import Budget
from forewarn_control.services import passes
from forewarn_protocol.events import Event
from forewarn_protocol.sync import Drain
from forewarn_sim.virtual.checker import Promise
from forewarn_sim.virtual.runs import run_seed

MOST_SEEDS = 100


def approves_without_waiting_for_the_drains(patch):
    patch(approval, "undrained", lambda *_: [])


def reports_a_running_drain_as_done(patch):
    patch(needs, "drain_of", lambda _, t: Drain.DONE if t.drain == Drain.RUNNING else t.drain)


def finds_room_for_everything(patch):
    patch(Budget, "no_room", lambda *_: None)


def forgets_the_slots_given_in_this_pass(patch):
    patch(Budget, "take", lambda *_: None)


def overlook(patch, cause):
    real = Budget._own_cause
    patch(Budget, "_own_cause", lambda *args: None if real(*args) == cause else real(*args))


def counts_a_silent_vm_as_available(patch):
    overlook(patch, Cause.SILENT)


def counts_an_unhealthy_vm_as_available(patch):
    overlook(patch, Cause.UNHEALTHY)


def waits_for_a_slot_past_the_last_moment(patch):
    real = needs.cause_to_drain
    patch(needs, "cause_to_drain", lambda *a: None if real(*a) is needs.FORCED else real(*a))


def trusts_a_slow_clock(patch):
    patch(Turn, "deadline_time", property(lambda turn: turn.now.wall))


def recovers_while_the_event_is_under_way(patch):
    real = needs.keeps_drained
    patch(needs, "keeps_drained", lambda turn, t: not t.event.started and real(turn, t))


def never_recovers_after_a_boot(patch):
    real = recovery._may_recover
    patch(recovery, "_may_recover", lambda turn: turn.saved.boot_id == "boot-1" and real(turn))


def never_returns_a_slot(patch):
    real = tracking._release
    patch(tracking, "_release", lambda draft, ticket: ticket.holders or real(draft, ticket))


def stores_a_repeated_journal_again(patch):
    patch(reports, "_unseen", lambda _, request: request.journal)


def drops_part_of_a_journal(patch):
    real = reports._unseen
    patch(reports, "_unseen", lambda *args: real(*args)[-1:])


def announces_a_decision_whose_commit_failed(patch):
    real = passes._commit

    def commit(plane, snapshot, outcome, *rest):
        try:
            return real(plane, snapshot, outcome, *rest)
        except Exception:
            return outcome.state

    patch(passes, "_commit", commit)


def matches_names_by_prefix(patch):
    def names(event, name):
        return any(each.lower().startswith(name.lower()) for each in event.resources)

    patch(Event, "names", names)


def ignores_holds_and_windows(patch):
    patch(conditions, "_of_policy", lambda *_: ())


BUGS = {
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

# Rarer bugs: the search starts at a seed that is known to show each, to save time.
FIRST_SEEDS = {
    forgets_the_slots_given_in_this_pass: 12,
    counts_a_silent_vm_as_available: 40,
    counts_an_unhealthy_vm_as_available: 69,
    trusts_a_slow_clock: 17,
    announces_a_decision_whose_commit_failed: 10,
}


@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: plant.__name__)
def test_the_checker_catches_code_that(plant, monkeypatch):
    plant(monkeypatch.setattr)

    seeds = range(FIRST_SEEDS.get(plant, 0), MOST_SEEDS)
    violations = (run_seed(seed, small=True).violation for seed in seeds)

    assert BUGS[plant] in (each.promise for each in violations if each)


def test_every_promise_has_a_planted_bug():
    assert set(BUGS.values()) == set(Promise)
