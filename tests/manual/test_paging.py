"""Follows the guide to paging, and holds the runbooks to what the product says."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from forewarn_contract.alerts import (
    ALWAYS_ERRORS,
    SOMETIMES_ERRORS,
    AlertKind,
    Facts,
    Situation,
)
from forewarn_contract.remedies.alerts import remedy_for_alert
from tests.rigs.http.api import Served
from tests.rigs.http.cli import Cli
from tests.rigs.http.fake_azure.az import FakeAz
from tests.rigs.manual import ROOT, Page, _steady, redirected, shell
from tests.rigs.plane.paging import Alerting, Receiver
from tests.rigs.plane.rolls import Rolling
from tests.rigs.plane.stories import announce

SUBSCRIPTION = "11111111-2222-3333-4444-555555555555"
FAILURE = "The drain hook exited 1. Its output ended:\nnginx: timed out"


@pytest.fixture
def world():
    return Alerting("")


@pytest.fixture
def forewarn(world, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with Served(world.plane) as api:
        Cli()("context", "add", "prod", "--url", api.url, "--subscription", SUBSCRIPTION)
        yield lambda words: Cli().out(*words[1:], columns=100)


def failing_drain(world, vm):
    event = announce(world, "Reboot", vm, description="Host server maintenance.")
    world.wait(30)
    vm.note(event, "drain_failed", "hook_failed", message=FAILURE)
    vm.fail(event, 2)
    world.sweep()
    return event


def settings_from_the_vault(page, az, files):
    """Stores `files` as the page says, and gives the app settings that its parameter asks for."""
    az.save_tenant({"vaults": {"ops": {}}})
    for name, secret in files.items():
        Path(name).write_text(f"{secret}\n")
        page.run_line("az keyvault secret set", shell)
    parameter = page.file("main.bicepparam")
    vault = az.load_tenant()["vaults"][re.search(r"/vaults/(\w+)'", parameter)[1]]
    return {name: vault[secret] for name, secret in re.findall(r"([A-Z_]+): '(.+?)'", parameter)}


def test_the_guide(world, forewarn, tmp_path, monkeypatch):
    vm, *_ = world.scale_set(3, subscription_id=SUBSCRIPTION)
    pager, chat = Receiver(), Receiver()
    secrets = {"pagerduty-key.txt": f"{pager.url}#{'k' * 32}", "slack-url.txt": chat.url}
    monkeypatch.chdir(tmp_path)
    with closing(pager.server), closing(chat.server), Page("docs/guides/paging.md") as page:
        world.settings.update(settings_from_the_vault(page, FakeAz(tmp_path, monkeypatch), secrets))
        for name, value in world.settings.items():
            monkeypatch.setenv(name, value)
        world.settings["FOREWARN_SUBSCRIPTION_ID"] = SUBSCRIPTION

        page.run("forewarn policy show", lambda words: redirected(words, forewarn))
        with (tmp_path / "policy.toml").open("a") as policy:
            policy.write(page.file("policy.toml"))
        page.run("forewarn policy apply", forewarn)
        page.run("forewarn alerts test", forewarn)

        event = failing_drain(world, vm)
        details = pager.bodies[-1]["payload"]["custom_details"]
        shown = [f"{label}: {text}" for label, text in details.items() if label != "alerts"]
        assert _steady(page.file("custom_details"))[1:] == _steady("\n".join(shown))
        on_call = {"XDG_CONFIG_HOME": str(tmp_path / "on-call")}
        page.run("forewarn context add", lambda words: Cli()(*words[1:], **on_call).output)
        [saved] = Cli().json("context", "list", **on_call)
        assert details["Step 1 command"].endswith(f"--context {saved['subscription']}")
        page.run(details["Step 1 command"], forewarn)

        world.wait(120)
        vm.note(event, "drained")
        vm.drain(event)
        world.wait(600)
        vm.recover()
        world.sweep()
        page.run("forewarn status", forewarn)
        assert (pager.bodies[-1]["event_action"], len(chat.bodies)) == ("resolve", 4)


def test_the_runbooks_first_screen(world, forewarn):
    failing_drain(world, world.scale_set(3)[0])
    with Page("docs/runbooks/README.md") as page:
        page.run("forewarn status", forewarn)


def test_the_runbooks_for_events(world, forewarn):
    vms = [world.vm(f"etcd-{number}", group_tag="etcd") for number in (1, 2, 3)]
    for vm in vms:
        vm.sync()
    with Page("docs/runbooks/events.md") as page:
        forewarn(["forewarn", "hold", "etcd", "--for", "1d", "--reason", "Sale", "--strict"])
        for vm in vms[:2]:
            announce(world, "Reboot", vm, due_in=7200)
        page.run("forewarn status", forewarn)


def test_the_runbook_for_a_halted_roll(world, forewarn):
    rolling = Rolling(world, 3)
    rolling.failing = {"web_0"}
    rolling.start()
    rolling.finish()
    with Page("docs/runbooks/own-work.md") as page:
        page.run("forewarn status", forewarn)


RUNBOOKS = "".join(page.read_text() for page in (ROOT / "docs/runbooks").glob("*.md"))


def commands(kind, situation=""):
    facts = Facts(cause="-", situation=situation, vm="VM", event_id="EVENT", hold="GROUP")
    remedy = remedy_for_alert("GROUP", kind, facts)
    return [step.command for step in remedy.steps] if remedy else []


@pytest.mark.parametrize("kind", AlertKind)
def test_each_alerts_runbook_has_its_severity_and_its_commands(kind):
    [section] = re.findall(rf"^## {kind}\n(.*?)(?=^#+ |\Z)", RUNBOOKS, re.DOTALL | re.MULTILINE)
    [urgency] = re.findall(r"\*\*Urgency:\*\*.*", section)
    assert ("an error" in urgency) == (kind in (*ALWAYS_ERRORS, *SOMETIMES_ERRORS))
    assert ("a warning" in urgency) == (kind not in ALWAYS_ERRORS)
    assert "If nobody acts" in section
    assert [each for each in commands(kind) if f"`{each}`" not in section] == []


@pytest.mark.parametrize("situation", Situation)
def test_each_situations_commands_are_in_a_runbook(situation):
    found = commands(AlertKind.QUEUE_TOO_LONG, situation)
    assert [each for each in found if f"`{each}`" not in RUNBOOKS] == []
