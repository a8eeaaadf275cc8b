from forewarn_protocol.sync import Phase
from tests.rigs.plane.world import World


def test_a_shutdown_is_in_history_and_uses_the_budget_and_pages_nobody():
    world = World()
    vm, other, _ = world.scale_set(3)
    shutdown = world.event("Shutdown", vm, due_in=120, source="Local")
    vm.sync(phase=Phase.DRAINING, shutting_down=True)
    steps = [("seen", "scheduled"), ("drain_started", "shutdown"), ("drain_failed", "flag_file")]
    steps += [("drain_failed", "hook_failed"), ("started", "hit_undrained")]
    for step, reason in steps:
        vm.note(shutdown, step, reason)
    vm.alive = False
    world.wait(600)
    assert [each.cause for each in world.group().unavailable] == ["silent"]
    assert other.report(world.maintenance(other)).reason == "budget_full"
    vm.sync(phase=Phase.SERVING, shutting_down=False)
    world.sweep()
    told = [(each.step, each.reason) for each in world.history() if each.event_type == "Shutdown"]
    assert sorted(told) == sorted(steps)
    assert "alert_opened" not in {each.step for each in world.history()}
