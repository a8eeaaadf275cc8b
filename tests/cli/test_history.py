import csv
import io
import re
from datetime import datetime

import pytest

from forewarn_cli.commands import history
from forewarn_cli.failures import UsageError
from forewarn_cli.times import read_time
from forewarn_contract.refusals import Unavailable
from forewarn_control.services.queries.history import search_history
from tests.rigs.http.cli import HOSTILE, flat
from tests.rigs.plane.stories import announce, busy_fleet

DAY_S = 86400


def at(text):
    return datetime.fromisoformat(text).timestamp()


def messages(cli, *words):
    return [record["message"] for record in cli.json("history", *words)]


@pytest.fixture
def numbered(world, monkeypatch):
    """Seven records, which take three pages."""
    monkeypatch.setattr(history, "PAGE_RECORDS", 3)
    [vm] = world.scale_set(1)
    for number in range(7):
        vm.note(None, "seen", message=str(number))
    return list("0123456")


def test_who_forced_this_reboot_last_march_and_under_which_policy(cli, world):
    world.now = at("2026-03-31T22:15:00Z")
    world.apply("[defaults]\nmax_unavailable = 1")
    world.apply("[defaults]\nmax_unavailable = 2")
    db = world.vm("db")
    db.sync()
    event = announce(world, "Reboot", db)
    cli("approve", event.key, "--force")
    question = "history --vm DB --type reboot --step approved --since 2026-03 --until 2026-03"
    [record] = cli.json(*question.split(), "--reason", "forced_by_operator")
    who = record["actor"]
    assert (record["event_id"], record["policy_version"]) == (event.key, 2)
    assert f"[forced_by_operator, by {who}, policy 2]" in flat(
        cli.out(*question.split(), columns=80)
    )
    assert flat(cli.out(*question.split()).splitlines()[1]) == (
        f"2026-03-31T22:15:00Z prod/db db {event.key} Reboot approved forced_by_operator "
        f"{who} 2 {who} forced the approval, without waiting for a drain."
    )


@pytest.mark.parametrize(
    ("words", "field", "values"),
    [
        ("--group etcd", "group", {"etcd"}),
        ("--vm api_*", "vm", {"api_0", "api_1"}),
        ("--type redeploy", "vm", {"web_4"}),
        ("--step approved,drain_failed", "vm", {"web_3", "web_4"}),
        ("--step approved --step drain_failed", "vm", {"web_3", "web_4"}),
        ("--reason hook_failed", "step", {"drain_failed"}),
        ("--actor pipe*", "step", {"policy_applied"}),
        ("--text nginx", "vm", {"web_3"}),
    ],
)
def test_each_filter_narrows_it(cli, world, words, field, values):
    busy_fleet(world)
    assert {record[field] for record in cli.json("history", *words.split())} == values


def test_every_page_is_followed_in_every_format(cli, numbered):
    assert messages(cli) == numbered
    rows = csv.DictReader(io.StringIO(cli.out("history", "--csv")))
    assert [row["message"] for row in rows] == numbered
    heading, *lines = cli.out("history").splitlines()
    assert heading.startswith("TIME")
    assert [line.split()[-1] for line in lines] == numbered
    assert re.findall(r"(\d) \[test", cli.out("history", columns=80)) == numbered


def test_a_limit_keeps_the_latest(cli, numbered):
    assert messages(cli, "--limit", "4") == numbered[-4:]


@pytest.mark.parametrize("option", ["--json", "--csv"])
def test_an_export_that_breaks_off_prints_nothing(cli, numbered, monkeypatch, option):
    def first_page_only(plane, query):
        if query.cursor:
            raise Unavailable("storage_failed", "Storage failed.")
        return search_history(plane, query)

    monkeypatch.setattr("forewarn_control.http.operators.search_history", first_page_only)
    assert cli.error("history", option) == "Error: Storage failed."


def test_it_looks_back_a_week_unless_told_otherwise(cli, world):
    today = world.now
    vm = world.vm("db")
    event = world.event("Reboot", vm)
    for days in (40, 30, 8, 6):
        world.now = today - days * DAY_S
        vm.note(event, "seen", message=str(days))
    assert messages(cli, "--step", "seen") == ["6"]
    assert messages(cli, "--step", "seen", "--since", "31d") == ["30", "8", "6"]
    assert messages(cli, "--step", "seen", "--until", "25d") == ["30"]
    assert messages(cli, "--step", "seen", "--since", "99999d") == ["40", "30", "8", "6"]
    assert messages(cli, "--event", event.key[:5]) == ["40", "30", "8", "6"]


@pytest.mark.parametrize(
    ("typed", "start", "end"),
    [
        ("1h30M", "2027-03-10T10:30Z", None),
        ("2027-02", "2027-02-01T00:00Z", "2027-02-28T23:59:59.999999Z"),
        ("2026-12", "2026-12-01T00:00Z", "2026-12-31T23:59:59.999999Z"),
        (" 2027-03-01 ", "2027-03-01T00:00Z", "2027-03-01T23:59:59.999999Z"),
        ("2027-03-01t14:30z", "2027-03-01T14:30Z", None),
        ("2027-03-01 14:30:05 UTC", "2027-03-01T14:30:05Z", None),
        ("2027-03-01T14:30+02:00", "2027-03-01T12:30Z", None),
    ],
)
def test_times_are_read_in_utc(typed, start, end):
    now = at("2027-03-10T12:00Z")
    assert read_time(typed, "--since", now) == at(start)
    assert read_time(typed, "--until", now, end=True) == at(end or start)


@pytest.mark.parametrize("typed", ["", "7", "03/04/2027", "2027-13", "last week", "9999-12-31"])
def test_anything_else_is_refused_with_examples(typed):
    with pytest.raises(UsageError, match=r"--until: .* write it like 7d, 2027-03"):
        read_time(typed, "--until", 0, end=True)


def test_contradictions_are_bad_input(cli):
    assert "is after --until" in cli.error("history", "--since", "1h", "--until", "2h", code=2)
    assert "Choose one" in cli.error("history", "--json", "--csv", code=2)
    assert "group" in cli.error("history", "--group", "", code=2)


def test_finding_nothing_is_said_outside_the_pipe(cli):
    result = cli("history")
    assert result.stdout == ""
    assert "Use --since to look further back" in result.stderr
    assert cli.json("history") == []


@pytest.mark.parametrize("output", [(), ("--json",), ("--csv",)])
def test_a_misspelt_step_is_refused_even_beside_a_good_one(offline, output):
    error = offline.error("history", "--step", "Drained, aproved", *output, code=2)
    assert "'aproved' is not a step" in error


@pytest.mark.parametrize(
    ("message", "cell"),
    [
        ("=cmd|'/c calc'!A1", "'=cmd|'/c calc'!A1"),
        ("+1", "'+1"),
        (" -1", "' -1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("a;=1+1\n=2", "a;'=1+1\n'=2"),
        ('Zürich, "east" - 1', 'Zürich, "east" - 1'),
    ],
)
def test_no_cell_of_the_csv_is_a_formula(cli, world, message, cell):
    world.vm("db").note(None, "seen", message=message)
    [row] = csv.DictReader(io.StringIO(cli.out("history", "--csv")))
    assert row["message"] == cell


def test_a_hooks_output_stays_text_and_is_exact_in_json(cli, world):
    output = f"\x1b[31mfailed\x1b[0m\r\n{HOSTILE}"
    world.vm("db").note(None, "notify_failed", message=output)
    piped, screen = cli.out("history"), cli.out("history", columns=100)
    for text in (piped, screen, cli.out("history", "--csv")):
        assert not set(text) & set("\x1b\x07\x9b\u202e")
        assert "[bold red]x[/]" in text
        assert "[31m" not in text
    assert len(piped.splitlines()) == 2
    assert cli.out("history", "--json").isascii()
    assert messages(cli) == [output]
