"""Leaders, Freezes and typed reboots, and that the checker can fail on each."""

from dataclasses import replace

import pytest

from forewarn_agent.lifecycle import bracing, shutdown
from forewarn_sim.virtual.checker import Promise
from forewarn_sim.virtual.clock import HOUR, MINUTE
from forewarn_sim.virtual.people import PatchRun
from tests.rigs.simulation import Scene, lone_vms, scale_set

HOOKS = ("drain", "recover", "brace", "unbrace", "leader")


def cluster_of(world):
    return world.clusters[world.vms[0].spec.group]


def freeze_all(world):
    for turn, vm in enumerate(world.vms):
        notice_s = 5 * MINUTE + 40 * turn
        world.cloud.announce("Freeze", vm, duration_s=9, notice_s=notice_s, started_for_s=20)


def type_reboot(world):
    world.agents[world.vms[0]].type_reboot()


@pytest.mark.parametrize("kind", ["Reboot", "own maintenance"])
def test_a_wave_that_begins_with_the_leader_moves_the_lead_once(scene, kind):
    world = scene(3, hooks=HOOKS, drain_s=5, boot_s=20)
    assert cluster_of(world).leader is world.vms[0]
    for vm in world.vms:
        if kind == "Reboot":
            world.reboot(vm, started_for_s=60)
        else:
            PatchRun(world, vm, wait_s=HOUR)
        world.run_for(10)
    world.run_for(20 * MINUTE)
    assert [each.vm for each in world.records("recovered")] == ["web_1", "web_2", "web_0"]
    assert (cluster_of(world).handovers, world.alerts) == (1, [])


@pytest.mark.parametrize(
    ("vms", "hooks", "outage_s", "stalls"),
    [
        (3, HOOKS, 0, 0),
        (3, HOOKS, 10 * MINUTE, 0),
        (lone_vms(3, "db"), HOOKS, 0, 0),
        (3, ("leader",), 0, 1),
    ],
)
def test_no_leader_is_caught_by_a_wave_of_freezes(scene, vms, hooks, outage_s, stalls):
    world = scene(vms, hooks=hooks)
    if outage_s:
        world.control.go_down(outage_s)
    freeze_all(world)
    world.run_for(12 * MINUTE)
    assert (cluster_of(world).stalls, world.reasons("drain_started")) == (stalls, [])


@pytest.mark.parametrize("drain_s", [5, 500])
def test_a_typed_reboot_drains_and_pages_nobody(scene, drain_s):
    world = scene(3, drain_s=drain_s)
    type_reboot(world)
    world.run_for(20 * MINUTE)
    assert world.reasons("started") == ["hit_drained" if drain_s == 5 else "hit_undrained"]
    assert (world.vms[0].boots, len(world.records("recovered")), world.alerts) == (2, 1, [])


def test_a_vm_from_an_image_captured_at_a_shutdown_serves_with_no_recovery(scene):
    world = scene(3, drain_s=5)
    type_reboot(world)
    world.run_for(20)
    copy = world.operator.clone(world.vms[0], replace(world.vms[0].spec, vm=scale_set(4)[3]))
    world.run_for(3)
    assert (copy.serving, world.agents[copy].status().phase) == (True, "serving")


@pytest.mark.parametrize(
    ("module", "name", "bug", "story", "promise"),
    [
        (bracing, "_brace", lambda *_: None, freeze_all, Promise.DEADLINE),
        (bracing, "_unbrace", lambda *_: None, freeze_all, Promise.RECOVERY),
        (shutdown, "_has_begun", lambda _: True, type_reboot, Promise.DEADLINE),
    ],
)
def test_the_checker_catches_a_hook_that_is_left_out(
    monkeypatch, module, name, bug, story, promise
):
    monkeypatch.setattr(module, name, bug)
    monkeypatch.setattr("forewarn_sim.virtual.world.SETTLES_WITHIN_S", MINUTE)
    with Scene(3, hooks=HOOKS) as world:
        story(world)
        world.finish()
        assert world.checker.violation.promise is promise
