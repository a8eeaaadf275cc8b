"""What `forewarn roll` shows, and the misuse that it refuses."""

import signal

import pytest

from forewarn_cli.rolls.stopping import Stop
from forewarn_cli.screens.words import utc
from tests.rigs.http.cli import HOSTILE, flat
from tests.rigs.plane.rolls import Rolling

START = ("roll", "start", "prod/web", "--reason", "CHG1")


def test_a_dry_run_shows_the_order_and_the_time_and_starts_nothing(cli, world):
    roll = Rolling(world, 5, zones=2)
    roll.vms[4].configure(protocol=1, version="0.1.0")
    shown = flat(cli.out(*START, "--task", "patch", "--dry-run"))
    assert "About 42m, at 10m a turn (assumed)" in shown
    assert "first web_0 zone 1 web_2 zone 2 web_1 web_3" in shown
    assert "too old to take part (0.1.0): web_4" in shown
    assert "may have to drain before the slot is free" in shown
    assert "No roll" in cli.out("roll", "status")


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ((), "either --task NAME or"),
        (("--task", "patch", "--", "true", "{vm}"), "either --task NAME or"),
        (("--task", "/usr/bin/patch.sh"), "not a path"),
        (("--task", "patch", "--soak", "a while"), "--soak"),
        (("--detach", "--", "true", "{vm}"), "only for a --task"),
        (("--", "true", "{name}"), "same for every VM"),
        (("--", "no-such-program", "{vm}"), "no program called"),
    ],
)
def test_misuse_starts_nothing(cli, world, words, remedy):
    Rolling(world, 2)
    assert remedy in cli.error(*START, *words, code=2)
    assert cli.json("roll", "status") == []


def test_one_roll_needs_no_name_and_two_do(cli, world):
    Rolling(world, 2), Rolling(world, 2, name="api")
    cli(*START[:3], "--reason", HOSTILE, "--task", "patch", "--detach")
    paused = cli.out("roll", "pause", columns=80)
    assert ("prod/web: paused" in paused, "\x1b" in paused) == (True, False)
    assert "prod/web: running" in cli.out("roll", "resume", "--detach")
    cli("roll", "start", "PROD/API", "--reason", "CHG2", "--task", "patch", "--detach")
    assert "prod/api and prod/web" in cli.error("roll", "cancel", code=2)
    assert cli.json("roll", "cancel", "prod/api")[0]["state"] == "cancelled"
    assert "prod/web: cancelled" in cli.out("roll", "cancel")
    assert "No roll is under way" in cli.error("roll", "pause")


def test_status_and_the_report_show_a_roll_and_what_became_of_each_vm(cli, world):
    roll = Rolling(world, 3)
    roll.failing = {"web_1"}
    roll.start()
    roll.finish()
    assert "Roll: halted, 1 of 3 done, 1 failed (task patch, by ada: CHG1)" in cli.out("status")
    assert cli.json("report")["rolls"][0]["failed"] == ["web_1"]
    roll.undrain(roll.vms[1])
    roll.resume()
    roll.finish()
    roll.drain(roll.vms[0], wait_s=1)
    roll.step(5)
    [line] = cli.json("report")["rolls"]
    assert (line["outcome"], line["done"], line["failed"]) == (
        "done",
        ["web_0", "web_2"],
        ["web_1"],
    )
    shown = flat(cli.out("report"))
    assert "2 1 0 0 ada began to roll the task patch over 3 VMs: CHG1" in shown
    assert "web_1: The task exited with status 3." in shown
    assert cli.out("report", "--csv").count("\nturn,") == 3


def test_a_roll_exits_1_unless_every_vm_is_done(cli, world, monkeypatch):
    roll = Rolling(world, 3)
    monkeypatch.setattr(Stop, "sleep", lambda *_: roll.step())
    start = (*START, "--task", "patch", "--soak", "0")
    roll.failing = {"web_1"}
    assert "halted, 1 of 3 done, 1 failed" in cli.out(*start, code=1)
    roll.undrain(roll.vms[1])
    resumed = cli.out("roll", "resume", code=1)
    assert ("done, 2 of 3 done, 1 failed" in resumed, "To try again" in resumed) == (True, False)
    roll.failing.clear()
    assert "done, 3 of 3 done" in cli.out(*start)
    roll.vms[2].configure(observe=True)
    assert "web_2 skipped web_2 has an agent that only observes" in flat(cli.out(*start, code=1))


def test_resume_names_the_vms_whose_command_nobody_saw_end(cli, world, monkeypatch):
    roll = Rolling(world, 3)
    monkeypatch.setattr(Stop, "sleep", lambda *_: roll.step())
    roll.start(runner="runner-1")
    roll.until(roll.work)
    roll.step(30)
    shown = flat(cli.out("roll", "resume", "prod/web", "--", "true", "{vm}"))
    assert "The last command for web_0 was cut short" in shown


def test_resume_shows_a_finished_vm_at_the_time_that_it_finished(cli, world, monkeypatch):
    roll = Rolling(world, 3)
    monkeypatch.setattr(Stop, "sleep", lambda *_: roll.step())
    roll.failing = {"web_1"}
    roll.start()
    [first] = (turn for turn in roll.finish().turns if turn.vm == "web_0")
    roll.failing.clear()
    roll.step(3600)
    shown = cli.out("roll", "resume", "prod/web")
    assert f"{utc(first.since, '%H:%M:%S')} [1/3] web_0 done" in shown


def test_a_second_person_is_told_of_a_drain_and_undrain_says_who_is_left(cli, world, monkeypatch):
    roll = Rolling(world, 3)
    monkeypatch.setattr(Stop, "sleep", lambda *_: roll.step())
    roll.drain(roll.vms[0], actor="bob")
    assert "also drained for bob (disk check)" in cli("drain", "web_0", "--reason", "fsck").stderr
    assert "stays drained for bob (disk check)" in cli.error("undrain", "web_0")
    assert "add --force" in cli.error("undrain", "web_0")
    assert "web_0 is serving" in cli.out("undrain", "web_0", "--force")


def test_ctrl_c_only_detaches_from_a_task_and_withdraws_a_drain(cli, world, monkeypatch):
    roll = Rolling(world, 3)
    monkeypatch.setattr(Stop, "sleep", lambda *_: signal.raise_signal(signal.SIGINT))
    assert "withdrawn" in cli("drain", "web_2", "--reason", "disk", code=1).stderr
    assert "The roll goes on" in cli(*START, "--task", "patch", "--soak", "0", code=130).stderr
    assert (roll.finish().done, roll.out) == (3, [])


def test_resume_with_no_name_does_not_retry_the_failures_of_every_finished_roll(cli, world):
    web, api = Rolling(world, 2), Rolling(world, 2, name="api")
    for roll in (web, api):
        roll.failing = {roll.vms[1].name}
        roll.start(id=f"roll-of-{roll.vms[0].name[:3]}", max_failures=1)
        assert roll.finish().state == "done"
    assert "prod/api and prod/web" in cli.error("roll", "resume", "--detach", code=2)
    assert (web.view.state, api.view.state) == ("done", "done")


def test_resuming_a_glob_exits_1_for_a_failure_in_an_earlier_group(cli, world, monkeypatch):
    api, web = Rolling(world, 2, name="api"), Rolling(world, 2)
    monkeypatch.setattr(Stop, "sleep", lambda *_: (api.step(), web.step()))
    api.failing, web.failing = {"api_1"}, {"web_0"}
    api.start(group="prod/*")
    api.finish()
    api.undrain(api.vms[1])
    cli("roll", "resume", code=1)
    web.failing.clear()
    shown = cli.out("roll", "resume", code=1)
    assert "prod/web: done, 2 of 2 done" in shown
    assert "prod/api: done, 1 of 2 done, 1 failed" in shown
