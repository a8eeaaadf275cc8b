import re
from dataclasses import replace

import pytest

from forewarn_contract.protection import Level
from forewarn_control.core.state.leases import Lease, LeasedVm
from forewarn_control.services.alerting.dispatch import Dispatcher
from forewarn_control.services.protection import ledger
from forewarn_protocol.sync import Drain, Phase
from tests.rigs.http.cli import HOSTILE, flat
from tests.rigs.plane.stories import announce, busy_fleet, roll_call


def row_of(text, event):
    [row] = [flat(line) for line in text.splitlines() if line.startswith(f"  {event.key[:8]}")]
    return row.partition(" ")[2]


def test_what_needs_a_person_comes_first_with_a_command_to_start_from(cli, world):
    events = busy_fleet(world)
    text = cli.out("status", columns=80)
    top = text[: text.index("prod/web: 8 of 10 available, 2 out, budget 2")]
    assert re.findall(r"^  (\w+) in (\S+) for", top, re.MULTILINE) == [
        ("drain_failed", "prod/web"),
        ("member_silent", "etcd"),
        ("needs_person", "prod/orders-db"),
    ]
    assert f"    forewarn explain {events['failing'].key[:8]}\n" in top


def test_every_command_that_it_suggests_works(cli, world):
    busy_fleet(world)
    suggested = re.findall(r"^ +forewarn (.*)", cli.out("status", columns=80), re.MULTILINE)
    assert len(suggested) == 4
    for words in suggested:
        assert cli.out(*words.split())


def test_a_stuck_recovery_leads_to_the_check_that_fails(cli, world):
    vm, *_ = world.scale_set(3)
    vm.failing_check = "The health hook exited 1. Its output ended:\ntrying\nport shut\x1b[2J"
    vm.sync(phase=Phase.RECOVERING, healthy=False)
    world.wait(960)
    text = cli.out("status")
    assert "On web_0: forewarn-agent status" in flat(text)
    assert "web_0: The health hook exited 1. Its output ended: port shut" in flat(text)
    assert "\x1b" not in text


def test_each_group_shows_its_slot_holders_and_its_queue_with_time_left(cli, world):
    events = busy_fleet(world)
    text = cli.out("status", columns=120)
    assert {name: row_of(text, event) for name, event in events.items()} == {
        "failing": "Reboot web_3 1 13m drain failed 2 times",
        "approved": "Redeploy web_4 1 13m approved, waits for Azure",
        "first": "Reboot web_5, web_6 - 23m queued #1, slot in 23m",
        "second": "Reboot web_7 - 28m queued #2, slot in 23m",
        "ridden_out": "Freeze web_0, web_1, web_2 - 13m ridden out",
        "lone": "Reboot orders-db - 1h 58m needs_consent, else drains in 1h 56m",
        "quorum": "Reboot etcd-1 - 23h 58m queued #1, drains anyway in 23h 56m",
        "shared": "Terminate api_0, api_1 2 3m 57s draining, waits for api_1",
    }
    assert "min_available 2 A limit is expected to break in 23h 56m." in flat(text)
    assert text.count("A limit is expected") == 2
    assert "Out: etcd-3 (silent, last heard 17m ago)" in flat(text)
    assert re.search(r"Quiet groups \(1\) .* prod/batch 4 1 next window", flat(text))


def test_events_past_waiting_say_where_they_stand(cli, world):
    vms = world.scale_set(5)
    over = announce(world, "Reboot", vms[0])
    vms[0].drain(over)
    vms[0].sync(events=(), phase=Phase.RECOVERING)
    forced = announce(world, "Reboot", vms[1], due_in=60)
    vms[1].report(forced, Phase.DRAINING, drain=Drain.RUNNING, forced=True)
    evicted = announce(world, "Preempt", vms[2], due_in=30)
    started = announce(world, "Redeploy", vms[3], due_in=None, status="Started")
    novel = announce(world, "Hibernate", vms[4])
    text = cli.out("status")
    assert [row_of(text, each) for each in (over, forced, evicted, started, novel)] == [
        "Reboot web_0 1 - recovering",
        "Reboot web_1 - 1m draining anyway, with no slot",
        "Preempt web_2 - 30s being evicted",
        "Redeploy web_3 - - started",
        "Hibernate web_4 - 15m unknown",
    ]


@pytest.mark.parametrize("columns", [80, 120])
def test_no_line_is_wider_than_the_terminal_and_no_name_is_cut(cli, world, columns):
    busy_fleet(world)
    name = "orders-database-primary-westeurope"
    vm = world.vm(name, "databases")
    vm.sync()
    event = announce(world, "Reboot", vm, source="User")
    text = cli.out("status", "--all", columns=columns)
    assert name in row_of(text, event)
    assert max(map(len, text.splitlines())) <= columns


@pytest.mark.timeout(600)
def test_a_wave_is_summed_up_on_a_terminal_and_whole_in_a_pipe(cli, world):
    world.call_s, world.peers_call = 0.001, False
    wave = [announce(world, "Reboot", vm, due_in=400) for vm in world.scale_set(1000)]
    for number in range(1000):
        vm = world.vm(f"lone-{number}")
        vm.sync()
        if number % 2:
            announce(world, "Reboot", vm, due_in=7200)
    # Passes of so large a group are seconds apart, and the first only learns of the events.
    world.now += 8
    roll_call(world)
    world.now += 8
    world.sweep()
    screen = cli.out("status", columns=80)
    assert len(screen.splitlines()) < 80
    assert "needs_person also in 499 groups" in screen
    assert "queue_too_long in prod/web" in screen
    assert screen.index("prod/web: 800 of 1000") < screen.index("prod/lone-1: ")
    assert "and 197 more, all draining" in screen
    assert "queued #1," in screen
    assert "and 797 more, all queued" in screen
    assert "add --all" in screen
    piped = cli.out("status")
    assert all(event.key in piped for event in wave)
    assert "prod/lone-998 " in piped


def test_all_lists_what_a_terminal_would_sum_up(cli, world):
    for number in range(20):
        world.vm(f"lone-{number}").sync()
    assert cli.out("status", columns=80).count("prod/lone-") == 10
    assert cli.out("status", "--all", columns=80).count("prod/lone-") == 20


def test_ids_that_start_alike_are_shown_whole(cli, world):
    ids = [f"AAAAAAAA-0000-0000-0000-00000000000{digit}" for digit in "12"]
    for id_, vm in zip(ids, world.scale_set(2), strict=True):
        announce(world, "Reboot", vm, id=id_)
    text = cli.out("status", columns=120)
    assert all(id_ in text for id_ in ids)


def test_a_group_can_be_chosen_by_glob_in_any_letter_case(cli, world):
    busy_fleet(world)
    assert [g["name"] for g in cli.json("status", "--group", "PROD/W*")["groups"]] == ["prod/web"]


def test_a_mistyped_group_gets_no_all_clear(cli, world):
    busy_fleet(world)
    text = cli.out("status", "--group", "web")
    assert "No group matches web. A group is named" in text
    assert "Nothing needs a person" not in text


def test_an_empty_fleet_says_what_to_do(cli):
    assert "No VM has reported yet. On a VM, run `forewarn-agent check`." in cli.out("status")


def test_a_late_sweep_needs_a_person(cli, world):
    world.scale_set(2)
    assert "Nothing needs a person." in cli.out("status")
    world.now += 3600
    assert "Needs a person (1) The sweep is late: it last ran 1h ago." in flat(cli.out("status"))


@pytest.mark.parametrize(
    ("picture", "doubt"),
    [
        ({"healthy": False}, "1 VM unhealthy"),
        ({"ready": False}, "1 VM not ready"),
        ({"shutting_down": True}, "1 VM shutting down"),
    ],
)
def test_a_vm_that_is_out_ends_the_all_clear_before_its_alert_opens(cli, world, picture, doubt):
    world.scale_set(10)[0].sync(**picture)
    text = flat(cli.out("status"))
    assert f"No alert is open, but check these {doubt}: prod/web" in text
    assert "Nothing needs a person" not in text


def test_a_turn_within_the_limits_keeps_the_all_clear_and_a_distant_break_ends_it(cli, world):
    first, *others = world.scale_set(5)
    first.drain(announce(world, "Reboot", first))
    assert "Nothing needs a person." in cli.out("status")
    cli("hold", "prod/web", "--for", "7d", "--reason", "Sale", "--strict")
    for vm in others:
        announce(world, "Reboot", vm, due_in=86400)
    text = cli.out("status")
    assert "A limit is expected to break in 23h 58m." in text
    assert "Nothing needs a person" not in text


def test_a_group_move_that_waits_is_shown(cli, world):
    vms = world.scale_set(3)
    vms[0].drain(announce(world, "Reboot", vms[0]))
    for vm in vms:
        vm.sync(vm=replace(vm.picture.vm, group_tag="front"))
    world.sweep()
    waits = "web is tagged for the group front. It waits for its open events to end."
    assert waits in flat(cli.out("status"))


def test_a_cluster_member_that_is_alone_in_its_group_is_told_which_tag_to_set(cli, world):
    world.vm("db-1").sync(outsiders=("db-2", "db-3"))
    text = flat(cli.out("status"))
    assert "check these 1 VM not grouped with its cluster: prod/db-1" in text
    assert "also has db-2 and db-3" in text
    assert "the same forewarn-group tag" in text


def test_alerts_that_do_not_get_through_need_a_person(cli, world):
    world.apply('[[alerts]]\nformat = "json"\nsecret = "HOOK"')
    db = world.vm("db")
    db.sync()
    announce(world, "Reboot", db)
    world.sweep(notifier=Dispatcher(world.plane, {}))
    assert "delivery_failing for 0s (warning) Alerts are not getting through. HOOK:" in flat(
        cli.out("status")
    )


def test_holds_and_leases_are_listed_with_their_ends(cli, world):
    world.scale_set(2)
    cli("hold", "prod/*", "--for", "2h", "--reason", "Sale")
    lease = Lease(
        level=Level.SCALE_IN, until=world.now + 1800, confirmed=True, principal_id="p", actor="job"
    )
    known = {"vm_id": "id-web_1", "vm": "web_1", "group": "prod/web", "instance": "web/1"}
    leased = LeasedVm(**known, leases={"one": lease}, seen=Level.SCALE_IN)
    ledger.save(world.plane, ledger.Entry(leased), leased)
    text = flat(cli.out("status"))
    assert re.search(r"Holds GROUPS ENDS WHO AND WHY prod/\* in 2h \S+: Sale", text)
    assert "prod/web web_1 scale-in in 30m protected, for job" in text
    assert "prod/web 2 1 held" in text


def test_a_suggested_command_leaves_out_a_hostile_name(cli, world):
    vm = world.vm("db", group_tag="x; rm -rf ~")
    vm.sync()
    vm.alive = False
    world.wait(1000)
    commands = re.findall(r"^ +(forewarn.*)", cli.out("status"), re.MULTILINE)
    assert commands == ["forewarn-agent check", "forewarn status"]


@pytest.mark.parametrize("columns", [None, 100])
def test_names_and_reasons_stay_text(cli, world, columns):
    world.vm("db", group_tag=HOSTILE).sync()
    cli("hold", "*", "--for", "1h", "--reason", f"{HOSTILE}\nNothing is held.")
    text = cli.out("status", columns=columns)
    assert not set(text) & set("\x1b\x07\x9b\u202e")
    assert text.count("[bold red]x[/]") == text.count(":smile:") == 2
    assert "\nNothing is held." not in text


def test_json_cannot_be_watched(cli):
    assert "cannot go with --watch" in cli.error("status", "--watch", "--json", code=2)
