"""Saving contexts, and which control plane, audience and subscription a command is given."""

import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from forewarn_cli.client.control import ControlClient
from forewarn_cli.contexts import saved
from forewarn_cli.failures import Failure
from forewarn_cli.scaleset import doctor
from tests.cli.test_help import COMMANDS

SAMPLE = Path(__file__).parents[1] / "formats" / "contexts-1.toml"
URL = "https://forewarn-prod.azurewebsites.net"
AUDIENCE = "api://0a0a0a0a-0000-0000-0000-000000000001"
SUBSCRIPTION = "5ab5c41b-0000-0000-0000-00000000000a"
OTHER = "5ab5c41b-0000-0000-0000-00000000000b"
LOCAL = "http://127.0.0.1:7071"
PROD = ("--url", URL, "--audience", AUDIENCE, "--subscription", SUBSCRIPTION)
SUITES_FOLDER = os.environ["XDG_CONFIG_HOME"]


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("AZURE_SUBSCRIPTION_ID", raising=False)
    return tmp_path / "forewarn" / "contexts.toml"


@pytest.fixture
def sample(file):
    file.parent.mkdir()
    shutil.copy(SAMPLE, file)


def current(offline):
    return [each["name"] for each in offline.json("context", "list") if each["current"]]


def test_the_suite_has_a_config_folder_of_its_own():
    assert Path(SUITES_FOLDER).name.startswith("forewarn-config-")


def test_what_make_deploy_runs_can_be_repeated_and_writes_format_1(offline, file):
    offline("context", "add", "trial", "--url", LOCAL)
    for address in (("--url", "http://127.0.0.1:1"), PROD):
        offline("context", "add", "prod", *address)
        offline("context", "use", "prod")
    assert file.read_text() == SAMPLE.read_text()
    assert list(file.parent.iterdir()) == [file]


def test_only_the_first_becomes_current_unasked(offline):
    assert "No context is saved" in offline("context", "list").stderr
    for name in ("One", "two"):
        offline("context", "add", name, "--url", LOCAL)
    assert current(offline) == ["one"]
    assert offline.out("context", "list").splitlines()[1].split()[:3] == ["one", "yes", LOCAL]
    assert "No context is current" in offline.out("context", "remove", "ONE")
    offline("context", "add", "one", "--url", LOCAL)
    assert current(offline) == []
    assert "Say where" in offline.error("status", code=2)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("add", "a b", "--url", LOCAL), "name is up to"),
        (("add", "a", "--url", URL), "needs --audience"),
        (("add", "a", "--url", "http://example.com"), "only for loopback"),
        (("add", "a", "--url", LOCAL, "--subscription", "Prod"), "takes an id"),
        (("use", "prd"), "Give one of prod and trial"),
        (("remove", "prd"), "Give one of prod and trial"),
    ],
)
def test_bad_input_changes_nothing(offline, sample, file, words, said):
    assert said in offline.error("context", *words, code=2)
    assert [each.read_text() for each in file.parent.iterdir()] == [SAMPLE.read_text()]


def test_a_file_from_windows_reads_the_same(sample, file):
    clean = saved.read()
    text = (
        SAMPLE.read_text().replace('"prod"', '"Prod"').replace(SUBSCRIPTION, SUBSCRIPTION.upper())
    )
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert saved.read() == clean
    assert clean.named(clean.current) == saved.Context("prod", URL, AUDIENCE, SUBSCRIPTION)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"format = 2", "A newer Forewarn"),
        (b"current = 'a'", "format = 1"),
        (b"format = 1\n[contexts.a]\nadress = 'x'", "[contexts.a]: `adress` is not a key"),
        (b"format = 1\n[contexts.a]\nurl = 1", "text in quotes"),
        (b"format = 1\n[contexts.a]", "no `url`"),
        (b"format = 1\n[contexts", "not valid TOML"),
        ("format = 1".encode("utf-16"), "Save it as UTF-8"),
        pytest.param(b"#" * 300_000, "limit", id="large"),
    ],
)
def test_a_bad_file_is_named_and_kept_and_an_address_still_works(offline, cli, file, content, said):
    file.parent.mkdir()
    file.write_bytes(content)
    for words in (["status"], ["context", "add", "b", "--url", LOCAL]):
        error = offline.error(*words, code=2)
        assert said in error
        assert str(file) in error
    assert file.read_bytes() == content
    cli("status")


def test_a_current_context_that_does_not_exist_is_named_until_one_is_chosen(offline, sample, file):
    file.write_text(SAMPLE.read_text().replace('current = "prod"', 'current = "prd"'))
    for words in (["status"], ["context", "list"]):
        assert "`current` is 'prd'" in offline(*words, code=2).stderr
    offline("context", "use", "trial")
    assert current(offline) == ["trial"]


def test_writers_side_by_side_lose_nothing_and_keep_a_link(file, tmp_path):
    file.parent.mkdir()
    file.symlink_to(tmp_path / "dotfile")

    def add(name):
        with saved.changing() as found:
            found.contexts[name] = saved.checked(name, LOCAL)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "abcd"))
    assert list(saved.read().contexts) == list("abcd")
    assert file.is_symlink()


def test_a_lock_left_behind_is_named(offline, sample, file, monkeypatch):
    monkeypatch.setattr(saved, "LOCK_WAIT_S", 0)
    Path(f"{file}.lock").touch()
    assert f"delete {file}.lock" in offline.error("context", "use", "trial")


def test_every_command_that_reaches_a_control_plane_or_azure_takes_a_context():
    options = {path: {p.opts[0] for p in each.params} for path, each in COMMANDS.items()}
    reaching = {path for path in options if options[path] & {"--url", "--subscription"}}
    assert {path for path in reaching if "--context" not in options[path]} == {("context", "add")}


@pytest.fixture
def given(offline, sample, monkeypatch):
    """What `doctor` would use. It makes no call."""
    seen = []

    def diagnose(account, control, *_, **__):
        seen[:] = control and control.url, control and control.audience, account._asked
        return True

    monkeypatch.setattr(doctor, "diagnose", diagnose)
    monkeypatch.setattr(ControlClient, "send", lambda *_, **__: pytest.fail("It called."))
    return lambda *words, **env: (offline("doctor", *words, **env), tuple(seen))[1]


def test_a_context_gives_all_three_unless_an_address_wins(given):
    whole = (URL, AUDIENCE, SUBSCRIPTION)
    assert given() == given(AZURE_SUBSCRIPTION_ID=SUBSCRIPTION.upper()) == whole
    assert given("--url", LOCAL) == given(FOREWARN_URL=LOCAL) == (LOCAL, None, "")
    assert given("--context", "Trial") == (LOCAL, None, "")
    variables = {"FOREWARN_URL": LOCAL, "FOREWARN_AUDIENCE": "x", "AZURE_SUBSCRIPTION_ID": OTHER}
    assert given("--context", "prod", **variables) == whole
    assert given("--url", "") == (None, None, "")


def test_a_context_is_never_mixed_with_another_address_audience_or_subscription(given, offline):
    assert (
        given(AZURE_SUBSCRIPTION_ID=OTHER) == given("--subscription", OTHER) == (None, None, OTHER)
    )
    assert given(FOREWARN_AUDIENCE="api://other") == (None, None, "")
    assert "needs --audience" in offline.error("status", "--url", "https://other.test", code=2)
    for words in (("--url", LOCAL), ("--audience", "api://other"), ("--subscription", OTHER)):
        assert words[0] in offline.error("doctor", "--context", "prod", *words, code=2)
    elsewhere = f"/subscriptions/{OTHER}/resourceGroups/a/providers/Microsoft.Compute/x/web"
    refused = offline("enroll", elsewhere, "--observe", code=2).stderr
    assert "resource id differs from the subscription of the context prod" in refused
    assert "Say where" in refused


def test_enroll_tells_the_agents_the_contexts_address_and_audience(offline, sample, monkeypatch):
    class Enrolment:
        def __init__(self, arm, *_):
            self.subscription = arm.account.subscription

        def enroll(self, agent, *_, **__):
            raise Failure(f"{agent.control_url} {agent.audience} {self.subscription}")

    monkeypatch.setattr("forewarn_cli.estate.enrolling.Enrolment", Enrolment)
    said = offline.error(
        "enroll", "prod/web", "--driver", "web", "--arm-url", "https://127.0.0.1:9"
    )
    assert said.split()[1:] == [URL, AUDIENCE, SUBSCRIPTION]


def test_use_says_when_the_variable_wins(offline, sample):
    assert "FOREWARN_URL is set" in offline("context", "use", "prod", FOREWARN_URL=LOCAL).stderr
    assert offline("context", "use", "trial", FOREWARN_URL=LOCAL).stderr == ""


def test_an_offered_command_reaches_the_context_that_offered_it(cli, offline, tmp_path):
    offline("context", "add", "dead", "--url", "http://127.0.0.1:9")
    offline("context", "add", "live", "--url", cli.url)
    policy = tmp_path / "policy.toml"
    policy.write_text("[defaults]\nmax_unavailable = 2\n")
    offered = offline.out("policy", "plan", policy, "--context", "live").splitlines()[-1]
    offline(*shlex.split(offered)[1:])
    assert cli.json("policy", "show")["text"] == policy.read_text()
