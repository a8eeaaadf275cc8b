"""`kill -9` at every stage: the VM recovers, the slot returns, and history is whole."""

import pytest

from forewarn_sim.azure.imds import Route
from tests.rigs.processes.site import calls, hold, is_out_of_traffic, release, wait_for_call
from tests.rigs.processes.waiting import eventually

PHASES = ["waiting", "draining", "drained", "approving", "started", "recovering", "rejoining"]


def live_through_a_reboot(site, at_phase):
    """Takes a VM through a shared Reboot, and calls `at_phase` while it is held in each phase."""
    vm, partner, blocker = site.boot(3, "two", hooks=["ready"])
    wait_for_call(vm, "ready", "done")
    for gate in ("drain", "recover", "ready"):
        hold(vm, gate)
    hold(partner, "drain")
    for machine in (vm, partner):
        machine.endpoint.fail(Route.APPROVE)

    blocking = site.schedule("Reboot", blocker, ignores_approval=True)
    site.wait_for("admitted", blocker, blocking)
    event = site.schedule("Reboot", vm, partner)
    site.wait_for("waiting", vm, event)
    at_phase("waiting", vm)

    site.cancel(blocking)
    wait_for_call(vm, "drain")
    at_phase("draining", vm)

    release(vm, "drain")
    site.wait_for("drained", vm, event)
    at_phase("drained", vm)
    assert is_out_of_traffic(vm) and not vm.endpoint.requests(Route.APPROVE)

    release(partner, "drain")
    eventually(lambda: vm.endpoint.requests(Route.APPROVE), "it tries to approve")
    at_phase("approving", vm)

    vm.endpoint.heal()
    for machine in (vm, partner):
        site.wait_until_rebooted(machine, event)
        site.wait_for("started", machine, event)
    at_phase("started", vm)
    assert is_out_of_traffic(vm) and calls(vm, "recover") == []

    site.finish(event)
    wait_for_call(vm, "recover")
    at_phase("recovering", vm)
    assert is_out_of_traffic(vm)

    release(vm, "recover")
    wait_for_call(vm, "ready", number=2)
    at_phase("rejoining", vm)
    assert vm.name in site.budget()[1]

    release(vm, "ready")
    site.wait_until_all_available()
    assert not is_out_of_traffic(vm)
    site.check_whole_history(vm, event)
    site.check_whole_history(partner, event)
    return vm


@pytest.mark.parametrize("fatal_phase", PHASES)
def test_an_agent_killed_with_its_hooks_carries_on(site, fatal_phase):
    def kill(phase, vm):
        if phase == fatal_phase:
            vm.agent.kill()
            vm.agent.start()
            site.settle(vm)

    vm = live_through_a_reboot(site, kill)
    assert len(calls(vm, "drain", "done")) == len(calls(vm, "recover", "done")) == 1


def test_an_agent_killed_alone_in_every_phase_never_overlaps_its_orphaned_hooks(site):
    def crash(phase, vm):
        vm.agent.crash()
        vm.agent.start()
        site.settle(vm)

    vm = live_through_a_reboot(site, crash)
    # An orphan left running would have passed its gate beside the hook's second run.
    assert len(calls(vm, "drain", "done")) == len(calls(vm, "recover", "done")) == 1


def test_a_control_plane_killed_in_every_phase_carries_on(site):
    def kill(phase, vm):
        site.control.kill()
        site.control.start()

    vm = live_through_a_reboot(site, kill)
    assert len(calls(vm, "drain")) == len(calls(vm, "recover")) == 1


def test_an_event_that_ends_while_the_agent_is_down_is_recovered_from(site):
    vm, _ = site.boot(2)
    event = site.schedule("Reboot", vm, ignores_approval=True)
    site.wait_for("approval_sent", vm, event)
    vm.agent.kill()
    site.cancel(event)
    vm.agent.start()
    site.wait_for("recovered", vm, event)
    site.wait_until_all_available()
    assert not is_out_of_traffic(vm) and len(calls(vm, "drain")) == 1


def test_a_vm_that_loses_its_state_while_drained_recovers(site):
    vm, _ = site.boot(2)
    event = site.schedule("Reboot", vm, ignores_approval=True)
    site.wait_for("approval_sent", vm, event)
    vm.power_off()
    (vm.state_dir / "state.json").unlink()
    site.cancel(event)
    vm.boot()
    wait_for_call(vm, "recover", "done")
    site.wait_until_all_available()
    assert not is_out_of_traffic(vm)


def test_stopping_an_agent_drains_and_recovers_nothing(site):
    drained, serving = site.boot(2)
    event = site.schedule("Reboot", drained, ignores_approval=True)
    site.wait_for("approval_sent", drained, event)
    for machine in (drained, serving):
        machine.agent.stop()
    assert is_out_of_traffic(drained) and not is_out_of_traffic(serving)
    for machine in (drained, serving):
        machine.agent.start()
    site.settle(drained, serving)
    assert len(calls(drained, "drain")) == 1
    assert calls(drained, "recover") == calls(serving, "drain") == []


def test_a_vm_that_boots_with_its_event_still_scheduled_drains_again(site):
    vm, _ = site.boot(2)
    event = site.schedule("Redeploy", vm, ignores_approval=True)
    site.wait_for("approval_sent", vm, event)
    vm.power_off()
    vm.boot()
    wait_for_call(vm, "drain", "done", number=2)
    assert is_out_of_traffic(vm) and calls(vm, "recover") == []
