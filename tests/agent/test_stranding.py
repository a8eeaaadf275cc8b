"""A `drain` hook with no hook that would start or check the service again."""

from dataclasses import replace

import pytest

from forewarn_agent.lifecycle import BeginMaintenance, EndMaintenance, Retire
from tests.rigs.lifecycle import Story, event, started

REBOOT, FREEZE = event(), event("Freeze", "F1")
ENDINGS = {
    "cancelled": lambda vm: vm.poll(),
    "given back": lambda vm: vm.decide(REBOOT, admission=None),
    "only a pause": lambda vm: (vm.poll(started(REBOOT)), vm.poll()),
}


def drained():
    vm = Story(hooks=("drain",))
    vm.drain_for(REBOOT)
    return vm


@pytest.mark.parametrize("wait_s", [None, 10])
def test_a_freeze_takes_the_traffic_away_but_runs_no_hook(wait_s):
    vm = Story(hooks=("drain",), wait_s=wait_s)
    vm.poll(FREEZE)
    vm.admit(FREEZE)
    vm.wait(10)
    assert (vm.phase, vm.traffic.drained) == ("drained", True)
    vm.poll()
    assert (vm.phase, vm.ran) == ("serving", [])


def test_a_freeze_that_becomes_a_reboot_runs_it():
    vm, reboot = Story(hooks=("drain",)), replace(FREEZE, type="Reboot")
    vm.poll(FREEZE)
    vm.admit(FREEZE)
    vm.poll(reboot)
    vm.admit(reboot, admission=2)
    assert vm.busy == ["drain"]


@pytest.mark.parametrize("other", ["recover", "health", "ready"])
def test_any_hook_that_starts_or_checks_the_service_lifts_both_rules(other):
    vm = Story(hooks=("drain", other))
    vm.drain_for(FREEZE)
    vm.poll()
    assert vm.phase in ("recovering", "rejoining")


@pytest.mark.parametrize("remedy", [Story.boot, lambda vm: vm.tell(EndMaintenance())])
@pytest.mark.parametrize("ending", ENDINGS)
def test_with_no_boot_after_its_drain_it_is_out_until_one_or_a_persons_word(ending, remedy):
    vm = drained()
    ENDINGS[ending](vm)
    vm.restart()
    vm.wait(600)
    assert (vm.picture.phase, vm.traffic.drained) == ("stranded", True)
    remedy(vm)
    assert (vm.picture.phase, vm.traffic.drained) == ("serving", False)


def test_retiring_is_no_word_that_the_service_runs():
    vm = drained()
    vm.poll()
    vm.tell(Retire())
    vm.restart()
    assert (vm.picture.phase, vm.traffic.drained) == ("stranded", True)
    vm.tell(EndMaintenance())
    assert (vm.picture.phase, vm.agent.status().retired) == ("serving", True)


def test_a_drain_that_failed_may_have_stopped_the_service_too_and_a_repair_is_sick():
    vm = Story(hooks=("drain",))
    vm.poll(REBOOT)
    vm.admit(REBOOT)
    vm.finish("drain", ok=False)
    vm.poll()
    vm.poll(event(id="REPAIR", source="User"))
    assert (vm.picture.phase, vm.picture.events[0].sick) == ("stranded", True)


def test_a_word_said_while_the_event_stands_is_not_kept_for_later():
    vm = drained()
    vm.tell(EndMaintenance())
    vm.poll()
    assert vm.phase == "stranded"


def test_adding_a_recover_hook_mends_it():
    vm = drained()
    vm.poll()
    vm.settings = Story().settings
    vm.restart()
    assert vm.busy == ["recover"]


def drained_for_maintenance():
    vm = Story(hooks=("drain",))
    vm.tell(BeginMaintenance("M1", "", wait_s=60))
    own = vm.picture.events[0].event
    vm.admit(own)
    return vm, own


def test_a_request_that_is_withdrawn_is_not_a_persons_word():
    vm, _ = drained_for_maintenance()
    vm.tell(EndMaintenance("M1"))
    vm.finish("drain")
    vm.tell(EndMaintenance("M1"))
    assert vm.phase == "stranded"


@pytest.mark.parametrize("begins_again", [False, True])
def test_own_maintenance_does_not_stop_the_service_after_its_boot_unless_asked(begins_again):
    vm, own = drained_for_maintenance()
    vm.finish("drain")
    vm.approve(own)
    vm.boot()
    assert (vm.phase, vm.busy) == ("drained", [])
    if begins_again:
        vm.tell(BeginMaintenance("M2", "", wait_s=60))
        vm.finish("drain")
    vm.tell(EndMaintenance())
    assert vm.phase == "serving"


@pytest.mark.parametrize("is_corrupt", [False, True])
@pytest.mark.parametrize("boots", [0, 1])
def test_losing_its_state_is_not_a_boot_or_a_persons_word(boots, is_corrupt):
    vm = drained()
    vm.poll()
    vm.disk, vm.boots = None, vm.boots + boots
    vm.restart(state_was_corrupt=is_corrupt)
    vm.wait(600)
    assert vm.picture.phase == ("serving" if boots else "stranded")
    vm.tell(EndMaintenance())
    vm.wait(600)
    assert vm.picture.phase == "serving"
