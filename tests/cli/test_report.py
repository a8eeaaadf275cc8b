import csv
import io
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from forewarn_control.storage.model import Expect, Put
from forewarn_control.storage.rows.groups import GROUP, partition_of
from forewarn_control.storage.rows.history import file_records
from forewarn_protocol.clock import iso_time
from tests.rigs.http.cli import HOSTILE, flat
from tests.rigs.plane.records import script
from tests.rigs.plane.stories import announce, drain, reboot, strike_and_recover
from tests.rigs.plane.world import NOON, World

MARCH = ("--month", "2027-03")


@pytest.fixture
def world():
    return World("[defaults]\nmax_unavailable = 1\n")


def service(cli, since=NOON, until=None):
    edges = ["--since", iso_time(since), *(["--until", iso_time(until)] if until else [])]
    found = cli.json("report", *edges)["total"]["service"]
    low = found["lowest"]
    return (
        low and (low["available"], low["members"]),
        found["minutes_past_limit"],
        found["minutes_unknown"],
    )


def about(minutes):
    return pytest.approx(minutes, abs=0.2)


def test_a_total_outage_is_not_scored_as_a_success(cli, world):
    vms = world.scale_set(3)
    event = announce(world, "Reboot", *vms, noted=True)
    cli("approve", event.id, "--force", "--reason", "CHG-1234")
    for vm in vms:
        drain(vm, event, takes_s=0)
    started = replace(event, status="Started")
    for vm in vms:
        vm.note(started, "started", "hit_drained")
    world.wait(300)
    for vm in vms:
        strike_and_recover(vm, event, impact_s=0, recovery_s=0)
    world.wait(600)
    report = cli.json("report", *MARCH)
    [group], [line] = report["groups"], report["events"]
    assert (group["interruptions"], group["drained"]) == (3, 3)
    assert service(cli) == ((0, 3), about(5), 0)
    assert ([vm["vm"] for vm in line["vms"]], line["outcome"]) == ([v.name for v in vms], "drained")
    [deed] = line["stepped_in"]
    assert deed["message"].endswith("forced the approval, without waiting for a drain: CHG-1234")
    assert "prod/web 3 100% 15.1 5.1 0% (0 of 3) at 2027-03-10 12:00" in flat(
        cli.out("report", *MARCH)
    )


@pytest.mark.parametrize("ailment", ["healthy", "ready"])
def test_vms_that_ail_with_no_event_count_against_the_limits_of_the_time(cli, world, ailment):
    first, second, *_ = world.scale_set(4)
    for vm in (first, second):
        vm.sync(**{ailment: False})
    world.wait(240)
    world.apply("[defaults]\nmax_unavailable = 2\n")
    world.sweep()
    world.wait(600)
    for vm in (first, second):
        vm.sync(**{ailment: True})
    mended = world.now + 1
    world.scale_set(6)
    world.wait(120)
    assert service(cli) == ((2, 4), about(4), 0)
    assert service(cli, mended + 60) == ((6, 6), 0, 0)


def test_dead_vms_count_from_the_call_that_they_missed(cli, world):
    *dying, _ = world.scale_set(3)
    world.wait(120)
    for vm in dying:
        vm.alive = False
    missed = world.now + dying[0].answer.policy.heartbeat_s
    world.wait(900)
    assert service(cli) == ((1, 3), about((world.now - missed) / 60), 0)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("restarted", [False, True])
def test_vms_that_only_could_not_be_heard_are_not_taken_for_dead(cli, world, size, restarted):
    vms = world.scale_set(size)
    world.wait(120)
    for vm in vms:
        vm.sync()
        vm.alive = False
        world.wait(10)
    world.wait(1200)
    assert service(cli)[0] == (0, size)
    for vm in vms:
        vm.epoch += restarted
        vm.alive = True
        vm.sync()
        world.wait(10)
    world.wait(60)
    lowest, past_limit, unknown = service(cli)
    if restarted:
        assert (lowest, unknown) == ((0, size), 0)
    else:
        assert (lowest, past_limit) == ((size, size), 0)
        assert 15 < unknown < 21


def test_a_new_group_is_past_its_floor_only_once_it_has_reached_it(cli, world):
    world.apply("[defaults]\nmin_available = 3\n")
    for number in range(3):
        last = world.vm(f"web_{number}", "web")
        last.sync()
        world.wait(120)
    assert service(cli) == ((3, 3), 0, 0)
    last.sync(retiring=True)
    world.wait(120)
    assert service(cli)[1] == about(2)


def test_a_slow_call_and_a_scale_in_cost_no_availability(cli, world):
    slow, *leaving, _ = world.scale_set(4)
    world.wait(120)
    slow.alive = False
    world.wait(slow.answer.policy.heartbeat_s + 15)
    assert [vm.cause for vm in world.group().unavailable] == ["late"]
    slow.alive = True
    slow.sync()
    event = announce(world, "Terminate", *leaving, source="User", noted=True)
    for vm in leaving:
        drain(vm, event)
    assert service(cli, NOON + 60) == ((4, 4), 0, 0)
    assert service(cli, world.now - 10)[0] == (2, 2)


def test_a_routine_reboot_takes_out_one_vm_though_the_roll_call_is_answered_slowly(cli, world):
    for vm in world.scale_set(4):
        reboot(vm)
    assert service(cli) == ((3, 4), 0, 0)


def test_a_lost_step_is_not_dated_from_where_the_reading_began(cli, world):
    vm, _ = world.scale_set(2)
    vm.note(announce(world, "Reboot", vm), "drain_failed")
    world.wait(60)
    assert cli.json("report", *MARCH)["total"]["vm_minutes_out"] == about(1)


def test_a_vm_that_has_been_out_for_weeks_still_counts(cli, world, monkeypatch):
    monkeypatch.setattr("forewarn_control.services.sweep.UNNOTICED_SWEEPS", 10_000)
    sick, well = world.scale_set(2)
    sick.sync(healthy=False)
    for _ in range(20):
        world.now += 86400
        sick.sync(), well.sync(), world.sweep()
    assert service(cli, world.now - 86400) == ((1, 2), 0, 0)


def test_time_with_no_sweep_is_unknown(cli, world):
    world.scale_set(2)
    world.wait(120)
    stopped = world.now
    world.now += 3600
    assert service(cli) == ((2, 2), 0, about(60))
    world.wait(120)
    assert service(cli) == ((2, 2), 0, about(61))
    assert service(cli, stopped + 600, stopped + 1200) == (None, None, about(10))
    assert "0 or more" in cli.out("report", *MARCH, "--group", "prod/web")


def test_what_the_first_release_recorded_has_no_availability(cli, world):
    day = NOON - 3 * 86400
    steps = f"{day} seen, {day + 60} started:hit_undrained, {day + 180} gone"
    file_records(world.store, [replace(r, id=f"{n}") for n, r in enumerate(script(steps))])
    period = ("--since", "2027-03-07", "--until", "2027-03-07")
    assert "prod/web 1 0% 2 unknown unknown" in flat(cli.out("report", *period))
    [row, _] = csv.DictReader(io.StringIO(cli.out("report", *period, "--csv")))
    assert (row["lowest_availability"], row["minutes_past_limit"]) == ("unknown", "unknown")


def test_an_upgraded_group_is_unknown_until_its_first_count_and_a_new_one_is_not(cli, world):
    old = world.vm("old_0", "old")
    policy = world.scale_set(1, "new")[0].answer.policy
    row = replace(GROUP.get(world.store, partition_of("prod/new")).value, last_count=None)
    data = GROUP.codec.encode(replace(row, group="prod/old", policy=policy))
    world.plane.commit(partition_of("prod/old"), [Put(GROUP.key(), data, Expect.ABSENT)])
    old.sync()
    world.wait(60)
    groups = cli.json("report", "--since", iso_time(NOON - 600))["groups"]
    unknown = {each["name"]: each["service"]["minutes_unknown"] for each in groups}
    assert unknown == {"prod/new": 0, "prod/old": about(10)}


def test_an_event_has_its_wait_its_drain_and_who_released_it(cli, world):
    vm, _ = world.scale_set(2)
    cli("hold", "prod/*", "--for", "1d", "--reason", "Sale")
    event = announce(world, "Reboot", vm, due_in=3 * 86400, noted=True)
    world.wait(600)
    cli("release", "prod/*", "--reason", "Sale is over")
    drain(vm, event, takes_s=45)
    vm.note(event, "noted", "drain", message="moved 3 shards")
    strike_and_recover(vm, event)
    report = cli.json("report", *MARCH, "--group", "prod/web")
    [line] = report["events"]
    times = [line["vms"][0][name] for name in ("wait_s", "drain_s", "out_s")]
    assert times == pytest.approx([600, 45, 195], abs=4)
    assert line["stepped_in"][0]["message"].endswith("lifted the hold on prod/*: Sale is over")
    assert [each["step"] for each in report["stepped_in"]] == ["held", "released"]
    assert "web_0: moved 3 shards" in cli.out("report", *MARCH)
    assert "lifted the hold on prod/*: Sale is over" in flat(cli.out("explain", event.id))


def test_peoples_text_stays_text_in_every_form(cli, world):
    name, markup = "=cmd|'x'!a1", f"</td></style><script>alert(1)</script>é{HOSTILE}"
    vms = [world.vm(f"{name}{n}", "web", vm_id=f"id-{n}", group_tag=name) for n in range(2)]
    for vm in vms:
        vm.sync()
    reboot(vms[0])
    cli("hold", name, "--for", "1h", "--reason", f"{markup};=1+1")
    world.wait(1)
    for form in ([], ["--csv"], ["--html"], ["--json"]):
        assert not set(cli.out("report", *MARCH, *form)) & set("\x1b\x07\x9b\u202e")
    rows = list(csv.DictReader(io.StringIO(cli.out("report", *MARCH, "--csv"))))
    assert [row["row"] for row in rows] == ["group", "event", "stepped_in", "stepped_in"]
    assert (rows[0]["group"], rows[1]["vm"]) == (f"'{name}", f"'{name}0")
    assert rows[-1]["message"].endswith(";'=1+1")

    tags, texts, page = [], [], HTMLParser()
    page.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    page.handle_data = texts.append
    page.feed(cli.out("report", *MARCH, "--html"))
    assert tags.count("figure") == 3
    assert not {"script", "src", "href"} & set(tags)
    assert any("</td></style><script>alert(1)</script>é" in text for text in texts)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--month", "2027-13"], "not a month"),
        (["--month", "7d"], "not a month"),
        (["--month", "2031-01"], "in the past"),
        ([*MARCH, "--since", "7d"], "either --month"),
        (["--since", "2027-03-02", "--until", "2027-03-01"], "begin before it ends"),
        (["--csv", "--html"], "Choose one"),
        ([*MARCH, "--group", "web"], "No group matches web. Did you mean prod/web?"),
    ],
)
def test_bad_input_is_named(cli, world, words, said):
    world.scale_set(1)
    assert said in cli.error("report", *words, code=2)
