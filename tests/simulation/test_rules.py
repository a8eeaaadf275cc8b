"""Rules that seeds meet too seldom to rely on, with the real agent and the checker watching."""

from forewarn_sim.virtual.clock import DAY, MINUTE, START
from forewarn_sim.virtual.people import Operator


def test_a_distant_reboot_waits_for_the_window_and_then_for_the_blackout_to_end(scene):
    world = scene(
        2,
        'windows = [{ days = ["wed"], from = "13:10", to = "14:00", zone = "Europe/Berlin" }]\n'
        "blackouts = [{ from = 2027-03-10T12:08:00Z, to = 2027-03-10T12:15:00Z }]",
    )
    reboot = world.cloud.announce("Reboot", world.vms[0], notice_s=DAY, started_for_s=60)

    world.run_for(20 * MINUTE)

    assert world.reasons("waiting") == ["outside_window", "blackout"]
    assert reboot.event.approved_at > START + 15 * MINUTE


def test_manual_approval_waits_for_a_person(scene):
    world = scene(2, 'approval = "manual"')
    reboot = world.cloud.announce("Reboot", world.vms[0], started_for_s=60)
    world.run_for(5 * MINUTE)
    assert world.vms[0].serving

    Operator(world).approve(reboot)
    world.run_for(2 * MINUTE)

    assert reboot.event.approved_at


def test_a_neighbour_approves_for_a_hung_vm(scene):
    world = scene(2)
    world.vms[0].pause(DAY)
    restart = world.cloud.announce("Reboot", world.vms[0], source="User", started_for_s=60)

    Operator(world).approve_for(world.vms[0])
    world.run_for(6 * MINUTE)

    assert restart.event.approved_at
    assert world.reasons("approval_sent", world.vms[1]) == ["relayed"]


def test_a_failing_drain_gives_its_slot_to_the_next_event(scene):
    world = scene(3, "max_unavailable = 1")
    broken, other, _ = world.vms
    broken.failing_hooks.add("drain")
    world.cloud.announce("Redeploy", broken, notice_s=5 * DAY)
    world.run_for(5)
    reboot = world.cloud.announce("Reboot", other, started_for_s=60)

    world.run_for(4 * MINUTE)

    assert world.reasons("given_back") == ["drains_failed"]
    assert broken.serving
    assert reboot.event.approved_at


def test_an_offline_agent_approves_its_own_terminate(scene):
    world = scene(3)
    world.control.go_down(10 * MINUTE)

    deletion = world.cloud.announce("Terminate", world.vms[0], started_for_s=60)
    world.run_for(2 * MINUTE)

    assert deletion.event.approved_at
    assert not deletion.hit_undrained


def test_an_observer_never_drains(scene):
    world = scene(2, observe=True)
    reboot = world.cloud.announce("Reboot", world.vms[0], notice_s=300, started_for_s=60)

    world.run_for(6 * MINUTE)

    assert (reboot.event.approved_at, reboot.hit_undrained) == (None, 1)
    assert world.reasons("drain_started") == []
