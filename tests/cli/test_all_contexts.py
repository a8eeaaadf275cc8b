"""`--all-contexts`, against two real control planes."""

import csv
import io
import re
import threading
import time
from unittest.mock import Mock

import pytest

from forewarn_cli.client.control import ControlClient, Unreachable
from tests.cli.conftest import CurrentPlane
from tests.rigs.http.api import Served
from tests.rigs.http.cli import Cli, flat
from tests.rigs.plane.stories import announce, reboot
from tests.rigs.plane.world import World

ALL = "--all-contexts"
HOLD = ("--for", "2h", "--reason", "Sale", ALL)
POLICY = "[defaults]\nmax_unavailable = 2\n"


@pytest.fixture(scope="module")
def second():
    current = CurrentPlane()
    with Served(current) as api:
        yield current, api.url


@pytest.fixture
def eu(world):
    world.scale_set(3)
    world.scale_set(2, "db-eu")
    world.sweep()
    return world


@pytest.fixture
def us(second):
    world = World(now=time.time() - 3590)
    second[0].plane = world.plane
    world.scale_set(4)
    world.scale_set(2, "db-us")
    world.sweep()
    return world


@pytest.fixture
def run(cli, second, eu, us, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name, url in {"eu": cli.url, "us": second[1]}.items():
        cli("context", "add", name, "--url", url)
    return Cli()


@pytest.fixture
def down(run):
    run("context", "add", "down", "--url", "http://127.0.0.1:9")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    return tmp_path / "policy.toml"


def states(documents):
    return {each["context"]: each["state"] for each in documents}


def holds(*worlds):
    return [[hold.match for hold in world.status().holds] for world in worlds]


def versions(*worlds):
    return [world.status().policy_version for world in worlds]


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_status_keeps_groups_of_one_name_apart_and_names_each_row(run):
    overview, _, parts = run.out("status", ALL).partition("\n\n")
    assert "eu 5 of 5 2 0 0 nothing needs a person us 6 of 6" in flat(overview)
    assert {line.split()[0] for line in parts.splitlines() if line} == {"eu", "us"}
    for text in (parts, run.out("status", ALL, columns=100)):
        assert re.findall(r"(\w+) prod/web (\d)", flat(text)) == [("eu", "3"), ("us", "4")]
    assert run.json("status", ALL)[1]["answer"] == run.json("status", "--context", "us")


def test_status_gives_no_all_clear_for_a_context_that_is_down_or_has_no_such_group(run, down):
    result = run("status", "--group", "prod/db-us", ALL, code=1)
    assert "down ? ? ? ? unknown eu 0 of 0 0 0 0 no group matches" in flat(result.stdout)
    assert "Unknown: Nothing answers" in result.stdout
    assert "1 of 3 contexts failed: down (unknown)" in result.stderr


def test_an_alert_offers_a_command_for_its_own_context(run, us):
    event = announce(us, "Reboot", us.vms[0])
    us.vms[0].fail(event, 3)
    us.sweep()
    text = run.out("status", ALL)
    assert re.search(r"^us .* needs a person \(1\)", text, re.MULTILINE)
    assert f"forewarn explain {event.key} --context us" in text


def test_a_watch_goes_on_while_one_is_down(run, down, monkeypatch):
    naps = iter([None])

    def sleep(_):
        if next(naps, "over"):
            raise KeyboardInterrupt

    monkeypatch.setattr("forewarn_cli.screens.watch.time", Mock(wraps=time, sleep=sleep))
    assert flat(run.out("status", "--watch", ALL, code=1)).count("? unknown eu 5 of 5") == 2


def test_calls_go_side_by_side(run, monkeypatch):
    both, send = threading.Barrier(2, timeout=60), ControlClient.send
    monkeypatch.setattr(ControlClient, "send", lambda *a, **k: (both.wait(), send(*a, **k))[1])
    assert states(run.json("status", ALL)) == {"eu": "ok", "us": "ok"}


def test_a_control_plane_with_two_names_counts_once(run, cli):
    run("context", "add", "europe", "--url", f"{cli.url}/")
    assert list(states(run.json("status", ALL))) == ["eu", "us"]


@pytest.mark.parametrize(
    "words", [("status",), ("report",), ("hold", "*", *HOLD[:-1]), ("release", "*")], ids=" ".join
)
def test_one_that_is_down_is_unknown_and_the_others_answer(run, down, words):
    documents = run.json(*words, ALL, code=1)
    assert states(documents) == {"down": "unknown", "eu": "ok", "us": "ok"}
    assert documents[0]["answer"] is None
    assert "Nothing answers" in documents[0]["error"]


def test_misuse_is_refused_once(run, file, tmp_path):
    assert "Choose one" in run.error("status", ALL, "--context", "eu", code=2)
    assert "Choose one" in run.error("status", ALL, "--url", "http://127.0.0.1:9", code=2)
    assert "own versions" in run.error("policy", "apply", file, ALL, "--base-version", 0, code=2)
    assert "needs a saved" in run.error("status", ALL, code=2, XDG_CONFIG_HOME=str(tmp_path / "x"))
    run.error("history", "--text", "x" * 5000, ALL, code=2)


def test_history_is_one_list_in_the_order_of_time(run, eu, us):
    for world in (eu, us):
        reboot(world.vms[0])
        world.sweep()
    records = run.json("history", ALL)
    assert [each["time"] for each in records] == sorted(each["time"] for each in records)
    for name in ("eu", "us"):
        own = [each | {"context": name} for each in run.json("history", "--context", name)]
        assert own
        assert [each for each in records if each["context"] == name] == own
    assert run.json("history", ALL, "--limit", 3) == records[-3:]
    contexts = [each["context"] for each in records]
    assert [each["context"] for each in rows(run.out("history", ALL, "--csv"))] == contexts
    table = run.out("history", ALL).splitlines()
    assert [line.split()[1] for line in table] == ["CONTEXT", *contexts]
    assert "us prod/web" in flat(run.out("history", ALL, columns=120))


def test_history_that_breaks_off_is_left_out_whole_and_a_row_says_so(run, eu, us, cli, monkeypatch):
    for world in (eu, us):
        reboot(world.vms[0])
        world.sweep()
    get = ControlClient.get

    def flaky(client, route, **query):
        if query["cursor"] and client.url == cli.url:
            raise Unreachable("It broke off.")
        return get(client, route, **query)

    monkeypatch.setattr("forewarn_cli.commands.history.PAGE_RECORDS", 2)
    monkeypatch.setattr(ControlClient, "get", flaky)
    for records in (
        run.json("history", ALL, code=1),
        rows(run.out("history", ALL, "--csv", code=1)),
    ):
        assert {each["context"] for each in records[:-1]} == {"us"}
        assert (records[-1]["context"], records[-1]["step"]) == ("eu", "unknown")
    assert "It broke off." in run.out("history", ALL, "--limit", 1, code=1)


def test_a_hold_and_its_release_need_the_group_in_only_one_context(run, eu, us):
    text = flat(run.out("hold", "prod/db-us", *HOLD))
    assert "eu No group matches here." in text
    assert "us It covers 1 group: prod/db-us." in text
    assert us.group("prod/db-us").held
    run("release", "prod/db-us", ALL)
    assert holds(eu, us) == [[], []]
    assert "in any context" in run("hold", "web", *HOLD, code=1).stderr


def test_a_release_tells_of_a_wider_hold_where_it_lifts_none(run, eu, us):
    run("hold", "prod/*", *HOLD[:-1], "--context", "eu")
    run("hold", "prod/web", *HOLD[:-1], "--context", "us")
    text = flat(run.out("release", "prod/web", ALL))
    assert "eu There is no hold on prod/web here. eu Still on: the hold on prod/*" in text
    assert holds(eu, us) == [["prod/*"], []]
    assert "no hold on prod/web in any context" in run("release", "prod/web", ALL, code=1).stderr


def test_those_that_answer_are_held_though_one_is_down(run, down, eu, us):
    assert "may not be held" in run("hold", "prod/web", *HOLD, code=1).stderr
    assert holds(eu, us) == [["prod/web"], ["prod/web"]]


def test_a_policy_goes_to_all_whatever_their_versions(run, eu, us, file):
    us.apply("[defaults]\nmax_unavailable = 1\n")
    assert [each["answer"] for each in run.json("policy", "plan", file, ALL)] == [
        run.json("policy", "plan", file, "--context", name) for name in ("eu", "us")
    ]
    offered = run.out("policy", "plan", file, ALL).splitlines()[-1].split()[1:]
    assert versions(eu, us) == [0, 1]
    run(*offered)
    assert versions(eu, us) == [1, 2]
    assert run.out(*offered).count("is live already") == 2


def test_a_rule_for_one_contexts_group_is_no_misspelling_in_another(run, eu, us, file):
    file.write_text('[[groups]]\nmatch = "prod/db_eu"\nmax_unavailable = 1\n')
    us.scale_set(2, "db_eu")
    run("policy", "apply", file, "--context", "eu", code=2)
    assert "matches no group here, but does in us" in run.out("policy", "apply", file, ALL)
    assert versions(eu, us) == [1, 1]


def test_no_policy_is_applied_while_one_would_refuse_it(run, eu, us, file):
    us.scale_set(2, "kafka")
    file.write_text('[[groups]]\nmatch = "kafka"\nmax_unavailable = 1\n')
    assert states(run.json("policy", "apply", file, ALL, code=1)) == {"eu": "ok", "us": "refused"}
    assert 'Did you mean "prod/kafka"' in run.out("policy", "apply", file, ALL, code=1)
    assert versions(eu, us) == [0, 0]
    run("policy", "apply", file, ALL, "--allow-unmatched")
    file.write_text("")
    assert "is empty" in run.error("policy", "apply", file, ALL, code=2)
    assert versions(eu, us) == [1, 1]


def test_no_policy_is_applied_while_one_is_down(run, down, eu, us, file):
    assert "To apply it" not in run.out("policy", "plan", file, ALL, code=1)
    assert "Nothing was applied" in run("policy", "apply", file, ALL, code=1).stderr
    assert versions(eu, us) == [0, 0]


def test_a_version_that_arrives_after_the_plan_is_kept(run, eu, us, file, second, monkeypatch):
    post = ControlClient.post

    def raced(client, route, body):
        if route == "policy/apply" and client.url == second[1]:
            us.apply("[defaults]\nmax_unavailable = 3\n")
        return post(client, route, body)

    monkeypatch.setattr(ControlClient, "post", raced)
    result = run("policy", "apply", file, ALL, code=1)
    assert "us (refused). The other contexts have the policy." in result.stderr
    assert run.out("policy", "show", "--context", "eu") == POLICY
    assert "max_unavailable = 3" in run.out("policy", "show", "--context", "us")


def test_each_form_of_the_report_names_its_contexts(run, down, us):
    reboot(us.vms[0])
    us.sweep()
    found = rows(run.out("report", ALL, "--csv", code=1))
    web = [
        (r["context"], r["interruptions"])
        for r in found
        if r["row"] == "group" and r["group"] == "prod/web"
    ]
    assert web == [("eu", "0"), ("us", "1")]
    assert (found[-1]["context"], found[-1]["row"]) == ("down", "unknown")
    text = flat(run.out("report", ALL, code=1))
    assert "down unknown unknown" in text
    assert "us prod/web 1 100%" in text
    page = run.out("report", ALL, "--html", code=1)
    assert re.search(r">down</td><td[^>]*>unknown<", page)
    assert "Events in us" in page


def test_a_report_needs_its_group_in_only_one_context(run):
    documents = run.json("report", "--group", "prod/db-us", ALL)
    assert [each["answer"] and each["answer"]["groups"][0]["name"] for each in documents] == [
        None,
        "prod/db-us",
    ]
    assert "in any context" in run.error("report", "--group", "nope", ALL, code=2)
