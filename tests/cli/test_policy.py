import json
import re
from dataclasses import replace

import pytest

from forewarn_control.http import operators
from forewarn_control.services.policies import plan_policy
from forewarn_sim.azure.serving import LoopbackServer, Response
from tests.rigs.http.cli import flat

POLICY = """\
# Zürich's [bold]fleet[/]
[[groups]]
match = "prod/web"
max_unavailable = "50%"
\twindows = [{ days = ["Sat"], from = "22:00", to = "04:00", zone = "Europe/Zurich" }]
"""
OTHER = "[defaults]\nmax_unavailable = 3\n"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(POLICY, encoding="utf-8")
    return path


def test_check_needs_no_control_plane(offline, file):
    assert (
        offline.out("policy", "check", file) == f"{file} is valid: 1 group rule, 0 alert routes.\n"
    )
    assert offline.json("policy", "check", file) == {"valid": True, "problems": []}


def test_check_names_the_file_and_key_of_every_problem(offline, file):
    file.write_text('[defaults]\nheartbeat_s = 0\n[[groups]]\nmatch = "a"\nmax_unavailble = 1\n')
    result = offline("policy", "check", file, "--json", code=2)
    first, second = json.loads(result.stdout)["problems"]
    assert first.startswith(f"{file}: defaults.heartbeat_s: 0 is not allowed")
    assert second.startswith(f"{file}: groups[1]: unknown key 'max_unavailble'")
    assert result.stderr == f"Error: {first}\n{second}\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (POLICY.encode("utf-16"), "save it as UTF-8"),
        ("é".encode() * 200_000, "larger than the limit of 64 KiB"),
        (b"[defaults", "is not valid TOML"),
    ],
    ids=["missing", "utf-16", "huge", "broken"],
)
def test_a_bad_file_is_bad_input_and_changes_nothing(cli, world, tmp_path, content, cause):
    path = tmp_path / "bad.toml"
    if content:
        path.write_bytes(content)
    for command in ("check", "plan", "apply"):
        assert re.match(f"Error: {path}: .*{cause}", cli.error("policy", command, path, code=2))
    assert world.status().policy_version == 0


def test_plan_shows_the_difference_each_groups_values_and_idle_rules(cli, world, file):
    world.apply(OTHER)
    world.scale_set(4)
    world.scale_set(2, "etcd")
    rules = {"prod/w*": "", "sql-*": "", "prod/etcd": "min_available = 2"}
    extra = "".join(f'[[groups]]\nmatch = "{match}"\n{key}\n' for match, key in rules.items())
    file.write_text(POLICY + extra, encoding="utf-8")
    text = flat(cli.out("policy", "plan", file, columns=80))
    for expected in (
        "Changes from version 1",
        "-max_unavailable = 3 +# Zürich's [bold]fleet[/] +[[groups]]",
        "max_unavailable 50% (was 3)",
        "windows Sat 22:00-04:00 Europe/Zurich (was none)",
        "prod/web 4 2 (was 3) web_0, web_1, web_2, web_3",
        "max_unavailable none, with a pace of 20% (was 3) min_available 2 (was none)",
        "heartbeat_s automatic rejoin after_event",
        '[[groups]] 2, match = "prod/w*": earlier rules take all the groups that it matches now.',
        '[[groups]] 3, match = "sql-*": it matches no group.',
        "prod/etcd: min_available leaves no room",
        "Settings change for 2 of 2 groups: ",
        f"forewarn policy apply {file} --base-version 1",
    ):
        assert expected in text
    assert world.status().policy_version == 1


def test_a_rule_that_misses_its_group_is_refused_unless_it_is_meant(cli, world, file):
    world.scale_set(15, "kafka")
    file.write_text('[[groups]]\nmatch = "kafka"\nmax_unavailable_zones = 1\n')
    fault = '[[groups]] 1, match = "kafka": it matches no group. Did you mean "prod/kafka"?'
    plan = flat(cli.out("policy", "plan", file))
    assert f"`apply` refuses these rules unless you give --allow-unmatched {fault}" in plan
    assert "forewarn policy apply" not in plan
    assert fault in cli("policy", "apply", file, code=2).stderr
    assert world.status().policy_version == 0
    assert f"Warnings {fault}" in flat(cli.out("policy", "apply", file, "--allow-unmatched"))

    file.write_text(file.read_text().replace('"kafka"', '["prod/kafka", "sql-*"]'))
    plan = flat(cli.out("policy", "plan", file))
    assert "max_unavailable_zones 1 (was none)" in plan
    assert "as version 2." in cli.out("policy", "apply", file)
    assert "max_unavailable_zones 1" in cli.out("status")


def test_an_empty_file_does_not_wipe_the_policy(cli, world, file):
    world.apply(OTHER)
    file.write_text("\n")
    assert "is empty" in cli.error("policy", "apply", file, code=2)
    assert cli.out("policy", "show") == OTHER


def test_a_file_saved_on_windows_is_the_same_version(cli, file):
    assert "as version 1." in cli.out("policy", "apply", file)
    file.write_text(POLICY, encoding="utf-8-sig", newline="\r\n")
    assert "No change from version 1." in cli.out("policy", "plan", file)
    assert cli.json("policy", "apply", file) == {"version": 1, "changed": False}


def test_apply_refuses_a_version_that_came_after_the_pipelines_plan(cli, world, file):
    base = cli.json("policy", "plan", file)["base_version"]
    world.apply(OTHER)
    error = cli.error("policy", "apply", file, "--base-version", base)
    assert "is version 1, not 0: pipeline applied it. Plan again" in error
    assert cli.out("policy", "show") == OTHER


def test_apply_refuses_a_version_that_came_after_its_own_look(cli, world, file, monkeypatch):
    def plan_and_be_overtaken(plane, text):
        plan = plan_policy(plane, text)
        world.apply(OTHER)
        return plan

    monkeypatch.setattr(operators, "plan_policy", plan_and_be_overtaken)
    assert "Plan again" in cli.error("policy", "apply", file)
    assert cli.out("policy", "show") == OTHER


def test_show_gives_back_each_version_and_who_applied_it(cli, world):
    assert "built-in defaults" in cli("policy", "show").stderr
    world.apply(POLICY)
    world.apply(OTHER)
    result = cli("policy", "show", "--version", "1")
    assert result.stdout == POLICY
    assert re.fullmatch(r"Version 1, applied by pipeline at .* UTC\.\n", result.stderr)
    assert cli.json("policy", "show")["version"] == 2
    assert "no version 3" in cli.error("policy", "show", "--version", "3")


def test_alerts_test_fails_unless_every_route_delivers(cli, world, monkeypatch):
    assert "the policy has no route. Add [[alerts]]" in cli.error("alerts", "test")
    world.apply("".join(f'[[alerts]]\nformat = "json"\nsecret = "{n}"\n' for n in ("ONE", "TWO")))
    received = []
    with LoopbackServer(lambda request: received.append(request) or Response.json({})) as receiver:
        monkeypatch.setenv("ONE", receiver.url)
        monkeypatch.delenv("TWO", raising=False)
        text = flat(cli.out("alerts", "test", code=1))
        assert "1 * json ONE ok" in text
        assert "2 * json TWO failed The app setting TWO is not set." in text
        assert len(received) == 2
        monkeypatch.setenv("TWO", receiver.url)
        assert [route["ok"] for route in cli.json("alerts", "test")] == [True, True]


@pytest.mark.parametrize(("floor", "warns"), [(1, True), (2, False)])
def test_plan_warns_of_a_quorum_that_the_limits_do_not_protect(cli, world, file, floor, warns):
    for vm in world.scale_set(3):
        vm.sync(agent=replace(vm.picture.agent, driver="etcd"))
    file.write_text(f"[defaults]\nmin_available = {floor}\n")
    warning = "prod/web: etcd needs 2 of its 3 members, and min_available is 1."
    assert (warning in flat(cli.out("policy", "plan", file))) is warns


def test_plan_asks_for_no_floor_where_every_agent_asks_its_cluster(cli, world, file):
    vms = world.scale_set(3)
    for vm in vms:
        vm.configure(drivers=("patroni", "etcd"), hooks=("drain", "can_spare"))
    file.write_text("[defaults]\n")
    assert "min_available = 2" not in flat(cli.out("policy", "plan", file))
    vms[0].configure(driver="patroni", drivers=(), hooks=("drain",))
    assert "Upgrade the agents" in flat(cli.out("policy", "plan", file))
