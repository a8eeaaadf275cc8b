"""Other things happen while `enroll` runs: a second operator, a roll, a scale-in."""

import itertools
import time
from contextlib import nullcontext
from functools import partial

import pytest

from forewarn_cli.estate import enrolling
from forewarn_cli.estate.commands import enroll
from forewarn_cli.estate.reports import Reports
from forewarn_cli.failures import Failure
from tests.estate.test_no_harm import start_roll
from tests.estate.test_no_restart import on_first
from tests.estate.test_self_upgrading import ROLLING, policy_of
from tests.rigs.http.estate import config_in


@pytest.fixture(autouse=True)
def unthrottled(estate):
    estate.arm.clock = itertools.count(time.time(), 5).__next__


@pytest.fixture
def second_operator(estate, config, monkeypatch):
    """Enrols with a config of their own, in the middle of the first operator's command."""
    # That sets a signal handler, which only the main thread may do.
    monkeypatch.setattr(enrolling, "_mendable", nullcontext)
    target, _, folder = config("drain_lead_s = 100")
    fakes = {"url": estate.control.url, "arm_url": estate.arm.url}
    fakes["subscription"] = estate.arm.subscription_id
    return lambda *_: enroll([target], config=folder, yes=True, wait="5s", **fakes)


def test_a_plan_that_waited_at_its_question_drops_no_config(estate, second_operator, monkeypatch):
    _, (vm,) = estate.scale_set(1)
    estate.enroll()
    monkeypatch.setattr(enrolling, "ask", second_operator)
    said = estate.cli("enroll", "web", "--driver", "etcd", "--wait", "5s", code=None).stderr
    assert config_in(estate.packages[vm]).get("drain_lead_s") == 100, said
    assert "Someone else" in said


def test_a_run_that_fails_takes_back_only_its_own_agent(estate, second_operator, monkeypatch):
    _, vms = estate.scale_set(2)
    await_new_agent = Reports.await_new_agent

    def overtaken(*_, **__):
        monkeypatch.setattr(Reports, "await_new_agent", await_new_agent)
        second_operator()
        raise Failure("Gave up.")

    monkeypatch.setattr(Reports, "await_new_agent", overtaken)
    said = estate.enroll(code=1).stderr
    assert estate.members == [vm.name for vm in vms]
    assert "Someone else" in said


def test_a_roll_that_starts_after_the_plan_does_not_leave_it_in_manual(estate, config, flexible):
    scale_set, _ = estate.scale_set(2, flexible=flexible, **ROLLING)
    estate.enroll(*config())
    estate.arm.jobs.before = lambda operation: operation == "put_version" and start_roll(estate)
    said = estate.enroll(*config("drain_lead_s = 9"), "--wait", "0s", code=1).stderr
    assert "has a roll under way" in said
    assert policy_of(scale_set) == ROLLING
    assert [action for _, action in estate.commands] == ["install"] * 2


def test_a_scale_in_does_not_leave_it_in_manual(estate, flexible):
    scale_set, _ = estate.scale_set(3, flexible=flexible, **ROLLING)
    calls = itertools.count()

    def scale_in(operation, request):
        if operation == "upgrade_instances" and next(calls) == 1:
            estate.arm.delete(
                next(vm for vm in scale_set.instances.values() if not vm.latest_model)
            )

    estate.arm.before = scale_in
    estate.enroll("web", "--observe", "--wait", "5s", code=None)
    assert policy_of(scale_set) == ROLLING


def test_a_vm_that_is_still_starting_does_not_leave_it_in_manual(estate, flexible):
    scale_set, _ = estate.scale_set(1, flexible=flexible, **ROLLING)
    add = partial(estate.arm.add_instance, scale_set, power="starting")
    on_first(estate, "upgrade_instances", add)
    estate.enroll("web", "--observe", "--wait", "5s")
    assert policy_of(scale_set) == ROLLING


def test_a_set_that_loses_its_tag_is_not_left_in_manual_in_silence(estate):
    scale_set, _ = estate.scale_set(1, **ROLLING)
    on_first(estate, "upgrade_instances", lambda: setattr(scale_set, "tags", {}))
    said = estate.enroll(code=1).stderr
    assert "still has the Manual upgrade policy" in said
    assert '"mode":"Rolling"' in said
