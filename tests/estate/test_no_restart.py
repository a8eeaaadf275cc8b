"""No VM is restarted, and none is taken out of service. The `estate` fixture checks the first."""

from dataclasses import replace

import pytest

from forewarn_cli.estate.arm import Arm
from forewarn_protocol.sync import Phase
from tests.rigs.http.cli import flat
from tests.rigs.http.estate import config_in


def new_image(scale_set):
    """The team changes its model, and has yet to roll that out."""
    scale_set.image, scale_set.revision = "2.0.0", scale_set.revision + 1
    for vm in scale_set.instances.values():
        vm.latest_model = False


def on_first(estate, operation, action):
    """Do it just before ARM serves the first such call."""

    def before(name, request):
        if name == operation:
            estate.arm.before = lambda *_: None
            action()

    estate.arm.before = before


@pytest.mark.parametrize("mode", ["Manual", "Automatic", "Rolling"])
def test_the_fake_restarts_vms_for_a_tool_that_takes_no_care(estate, mode):
    scale_set, (vm,) = estate.scale_set(1, upgrade_mode=mode)
    arm = Arm([], None, estate.arm.url)
    (target,) = arm.targets(["prod/web"])
    if mode == "Manual":
        new_image(scale_set)
        arm.apply_model(target.owner.compute_id, target.vms)
    else:
        profile = {"applicationProfile": {"galleryApplications": []}}
        arm.patch(target.owner, {"properties": {"virtualMachineProfile": profile}})
    assert vm.restarts == 1
    vm.restarts = 0


def test_a_policy_that_changes_under_the_write_is_refused_too(estate):
    scale_set, _ = estate.scale_set(1)
    change = {"upgrade_mode": "Automatic", "revision": 2}
    on_first(estate, "patch_scale_set", lambda: vars(scale_set).update(change))
    assert "the Automatic upgrade policy" in estate.enroll(code=1).stderr
    assert scale_set.applications == ()


def test_instances_that_cannot_safely_take_the_model_are_left_by_name(estate):
    scale_set, (behind,) = estate.scale_set(1)
    new_image(scale_set)
    protected = estate.arm.add_instance(scale_set, protect_from_scale_set_actions=True)
    stopped = estate.arm.add_instance(scale_set, power="deallocated")
    estate.arm.add_instance(scale_set, protect_from_scale_in=True)
    for _ in range(2):
        result = estate.enroll(code=1)
        for line in ("web_0: behind the set's model", "web_1: protected", "web_2: not running"):
            assert line in flat(result.stdout)
        assert "except for web_0, web_1 and web_2" in result.stderr
        assert (estate.members, behind.image) == (["web_3"], "1.0.0")

    stopped.power = "running"
    for vm in (behind, protected, stopped):
        # The team's own `az vmss update-instances`.
        estate.arm.writes._upgrade(vm)
        vm.restarts = 0
    assert "the agents on 4 VMs are reporting" in estate.enroll().stdout


def test_a_vm_whose_last_change_failed_is_left_unless_only_an_extension_did(estate):
    group = estate.arm.add_availability_set("prod", "web")
    for name, failure in {"a": "AllocationFailed", "b": "VMExtensionProvisioningError"}.items():
        estate.arm.add_vm("prod", name, availability_set=group, failure=failure)
    assert "a: failed its last change (AllocationFailed)" in estate.enroll(code=1).stdout
    assert estate.members == ["b"]


def test_a_flexible_sets_vms_never_take_its_model(estate):
    scale_set, vms = estate.scale_set(2, flexible=True)
    new_image(scale_set)
    estate.enroll()
    assert (len(estate.members), {vm.image for vm in vms}) == (2, {"1.0.0"})


def test_a_model_that_changes_before_or_during_the_rollout_is_not_applied(estate):
    first, _ = estate.scale_set(2, "api")
    on_first(estate, "patch_scale_set", lambda: new_image(first))
    estate.enroll("api", "--observe", "--wait", "0s", code=1)
    assert estate.members == []

    second, _ = estate.scale_set(3)
    install = estate.arm.writes.run_in_guest
    estate.arm.writes.run_in_guest = lambda *given: new_image(second) or install(*given)
    assert "Someone else has changed the model" in estate.enroll(code=1).stderr
    assert "behind the set's model" in flat(estate.enroll(code=1).stdout)
    assert estate.members == ["web_0"]


def test_if_azure_did_reimage_the_first_instance_the_rest_are_spared(estate):
    _, vms = estate.scale_set(3)
    install = estate.arm.writes.run_in_guest
    estate.arm.writes.run_in_guest = lambda vm, *rest: (
        setattr(vm, "image", "9.0.0") or install(vm, *rest)
    )
    assert "Azure gave web_0 a new image" in estate.enroll(code=1).stderr
    assert [vm.image for vm in vms] == ["9.0.0", "1.0.0", "1.0.0"]


def test_if_the_first_vm_did_restart_the_rest_are_spared(estate, flexible):
    estate.scale_set(3, flexible=flexible)
    install = estate.arm.writes.run_in_guest

    def restart_and_install(vm, *rest):
        code, agent = install(vm, *rest), estate.agents[vm]
        agent.sync(vm=replace(agent.picture.vm, booted_at=int(estate.world.now) + 1))
        return code

    estate.arm.writes.run_in_guest = restart_and_install
    assert "restarted while it was being changed" in estate.enroll(code=1).stderr
    assert len(estate.commands) == 1


def test_a_config_that_fails_its_health_check_reaches_one_vm(estate, flexible):
    estate.scale_set(flexible=flexible)
    estate.first_report = {"healthy": False}
    for _ in range(2):
        said = estate.enroll("web", "--observe", "--wait", "0s", code=1).stderr
        assert "`health` or `ready` fails" in said
        assert (len(dict(estate.commands)), estate.members) == (1, [])


def test_the_old_agents_report_does_not_vouch_for_a_new_config(estate, config, flexible):
    estate.scale_set(2, flexible=flexible)
    estate.enroll()
    estate.first_report = None
    assert "has not reported" in estate.enroll(*config(), "--wait", "0s", code=1).stderr
    assert [action for _, action in estate.commands] == ["install"] * 2 + ["update"] * 2
    assert {config_in(each).get("observe") for each in estate.packages.values()} == {True}


def test_an_instance_that_was_changed_by_itself_never_takes_the_model(estate):
    scale_set, _ = estate.scale_set(1)
    own = estate.arm.add_instance(scale_set, customised=True)
    own.size = "Standard_D8s_v5"
    assert "web_1: was changed separately from the set" in estate.enroll(code=1).stdout
    assert (estate.members, own.size) == (["web_0"], "Standard_D8s_v5")


def test_the_agent_is_not_taken_from_under_a_probe_or_a_drain(estate):
    balancer = estate.arm.add_load_balancer("prod", "front", probe_port=8099)
    _, vms = estate.scale_set(2, load_balancer=balancer)
    estate.enroll("web", "--driver", "web")
    writes = estate.writes
    assert "all traffic would stop" in estate.unenroll(code=1).stderr
    assert "all traffic would stop" in estate.enroll("web", "--driver", "none", code=1).stderr
    for agent in estate.agents.values():
        agent.alive = False
    estate.world.wait(600)
    assert all(each["silent"] for each in estate.control.get("/api/v1/members").json())
    assert "all traffic would stop" in estate.unenroll(code=1).stderr
    balancer.probe_port = 80
    estate.agents[vms[1]].sync(phase=Phase.DRAINED)
    assert "nothing would bring web_1 back" in estate.unenroll(code=1).stderr
    assert estate.writes == writes


def test_an_agent_from_an_image_is_left_alone(estate):
    _, (vm,) = estate.scale_set(1)
    estate.start_agent(vm)
    assert "did not install already runs on web_0" in estate.enroll(code=1).stderr
    estate.unenroll()
    assert (estate.writes, estate.members) == ([], ["web_0"])


def test_a_vm_that_keeps_its_agent_keeps_its_identity_and_package(estate, flexible):
    _, (stopped, _) = estate.scale_set(2, flexible=flexible)
    before = estate.snapshot()
    estate.enroll()
    stopped.power = "stopped"
    assert f"except for {stopped.name}" in estate.unenroll(code=1).stderr
    assert estate.members == [stopped.name]
    assert (len(stopped.identities), len(estate.arm.galleries.versions)) == (1, 1)
    stopped.power = "running"
    if not flexible:
        estate.arm.writes._upgrade(stopped)
    estate.unenroll()
    assert (estate.members, estate.snapshot()) == ([], before)
