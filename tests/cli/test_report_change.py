"""`forewarn report --change`, and what the period's report says of a roll's VMs."""

import csv
import io

import pytest

from tests.rigs.http.cli import HOSTILE, flat
from tests.rigs.plane.rolls import Rolling

CHANGE = ("report", "--change", "CHG1")


@pytest.fixture
def roll(world):
    """The work fails on web_1. The roll is cancelled when web_3 has just drained."""
    world.apply("[defaults]\nmax_unavailable = 2")
    roll = Rolling(world, 5)
    roll.start(runner="runner-1", max_failures=1)
    for batch in (roll.vms[:1], roll.vms[1:3], roll.vms[3:4]):
        roll.until(lambda batch=batch: all(roll.turn(vm).is_ready for vm in batch))
        for vm in batch:
            vm.note(vm.answer.turn.event, "drained")
        for job in roll.work() if batch[0].name != "web_3" else ():
            vm = next(each for each in batch if each.name == job.vm)
            packages = "bash 5.1 -> 5.2\nzsh (none) -> 5.9"
            vm.note(vm.answer.turn.event, "packages_changed", message=packages)
            problem = "exited with status 3" * (job.vm == "web_1")
            roll.work({"event_id": job.event_id, "attempt": 1, "problem": problem, "note": HOSTILE})
    roll.cancel()
    roll.step(5)
    return roll


def test_every_form_has_one_row_for_every_vm(cli, roll):
    wanted = {
        f"web_{n}": each for n, each in enumerate(["done", "failed", "done", *["not_reached"] * 2])
    }
    vms = cli.json(*CHANGE)["vms"]
    assert {each["vm"]: each["outcome"] for each in vms} == wanted
    assert vms[0]["packages"][1] == {"name": "zsh", "old": "", "new": "5.9"}
    rows = list(csv.DictReader(io.StringIO(cli.out(*CHANGE, "--csv"))))
    assert {each["vm"]: each["outcome"] for each in rows} == wanted
    assert rows[0]["packages"] == "bash 5.1 -> 5.2\nzsh (none) -> 5.9"
    for form in (cli.out(*CHANGE), cli.out(*CHANGE, "--html")):
        assert "2 of 5 VMs done, 1 failed, 2 not reached" in form
        assert "ada cancelled the roll" in form and "5.9" in form and "\x1b" not in form


def test_the_periods_report_does_not_call_a_vm_done_that_only_drained(cli, roll):
    events = cli.json("report")["events"]
    outcomes = {vm["vm"]: vm["outcome"] for event in events for vm in event["vms"]}
    assert (outcomes["web_1"], outcomes["web_3"]) == ("failed", "not_reached")
    assert "for CHG1" in flat(cli.out("history", "--step", "turn_failed", columns=200))


def test_the_reason_must_be_exact_and_may_be_long_ago(cli, world, roll):
    world.now += 100 * 86400
    roll.start(reason="CHG12")
    assert [each["reason"] for each in cli.json(*CHANGE)["rolls"]] == ["CHG1"]
    assert 'Did you mean "CHG1" and "CHG12"?' in cli.error("report", "--change", "chg1")


def test_a_vm_in_mid_turn_is_shown_as_under_way(cli, world):
    roll = Rolling(world, 3)
    roll.start()
    roll.until(lambda: roll.ran)
    shown = flat(cli.out(*CHANGE))
    assert "0 of 3 VMs done, 1 under way, 2 not reached" in shown
    assert "web_0 prod/web under way" in shown


@pytest.mark.parametrize("reason", [HOSTILE, "=1+1", "<script>1</script>", "a\nb: c"])
def test_a_reason_finds_its_roll_and_stays_text(cli, world, reason):
    Rolling(world, 2).start(reason=reason)
    change = ("report", "--change", reason)
    rows = list(csv.DictReader(io.StringIO(cli.out(*change, "--csv"))))
    assert [each["change"].startswith("=") for each in rows] == [False, False]
    assert "<script>1" not in cli.out(*change, "--html")
    assert "\x1b" not in cli.out(*change)
