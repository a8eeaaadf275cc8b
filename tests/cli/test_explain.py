import re

import pytest

from tests.rigs.http.cli import flat
from tests.rigs.plane.stories import announce, busy_fleet


def test_it_names_the_vms_and_events_that_use_the_budget(cli, world):
    events = busy_fleet(world)
    text = flat(cli.out("explain", events["second"].key[:8].lower(), columns=80))
    assert f"Reboot {events['second'].key} in prod/web State queued #2" in text
    assert f"web_3 is out (draining), and has a slot for the Reboot {events['failing'].key}" in text
    assert "1 event ahead in the queue" in text
    assert re.search(r"Slot expected [-\d]+ [:\d]+ UTC, in 23m", text)


def test_it_shows_a_failed_hooks_output_line_by_line(cli, world):
    event = busy_fleet(world)["failing"]
    text = cli.out("explain", event.key, columns=80)
    assert "Mend the drain on web_3." in text
    assert "nginx: timed out" in [line.strip() for line in text.splitlines()]


def test_it_lists_every_rule_in_the_way_with_its_remedy(cli, world):
    world.apply('[defaults]\napproval = "manual"')
    event = announce(world, "Reboot", world.scale_set(5)[0])
    cli("hold", "prod/web", "--for", "1h", "--reason", "Release")
    blockers = cli.json("explain", event.key)["blockers"]
    assert [each["reason"] for each in blockers] == ["needs_consent", "held"]
    text = cli.out("explain", event.key)
    assert f"    forewarn approve {event.key}\n" in text
    assert "    forewarn release prod/web\n" in text


@pytest.mark.parametrize(
    ("keys", "reason", "advice"),
    [
        ("max_unavailable_zones = 1", "zones_full", "out in other zones or fault domains."),
        ("max_unavailable = 2", "other_zone", "once the VMs of the other zone or fault domain are"),
        ("min_available = 1", "paced", "To go faster, set max_unavailable."),
    ],
)
def test_each_limit_and_preference_has_its_next_step(cli, world, keys, reason, advice):
    world.apply(f"[defaults]\n{keys}")
    vms = [world.vm(f"web_{zone}", "web", zone=zone) for zone in "123"]
    for vm in vms:
        vm.sync()
    _, second = (announce(world, "Reboot", vm, due_in=86400) for vm in vms[:2])
    blockers, _, steps = flat(cli.out("explain", second.key)).partition("What you can do")
    assert reason in blockers
    assert advice in steps


def test_the_story_joins_vms_that_move_together_and_shows_the_slow_one(cli, world):
    vms = world.scale_set(15)[:3]
    event = announce(world, "Reboot", *vms)
    for vm, pause_s in zip(vms, (0, 0, 8), strict=True):
        world.now += pause_s
        vm.note(event, "drained")
        vm.drain(event)
    for vm in vms:
        vm.recover()
    head, _, story = cli.out("explain", event.key).partition("What happened")
    assert "It is over." in head
    assert [line.split()[1:3] for line in story.splitlines() if line.startswith("  ")] == [
        ["admitted", "web_0,web_1,web_2"],
        ["drained", "web_0,web_1"],
        ["drained", "web_2"],
        ["approved", "web_0,web_1,web_2"],
    ]


def test_an_unknown_or_ambiguous_id_says_what_to_type(cli, world):
    for number, vm in enumerate(world.scale_set(2)):
        announce(world, "Reboot", vm, id=f"ABC-{number}")
    assert "`forewarn status`" in cli.error("explain", "nope", "--json")
    assert "Type more of it" in cli.error("explain", "abc", code=2)
