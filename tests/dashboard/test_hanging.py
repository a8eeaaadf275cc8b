"""A control plane that takes a call, and does not answer."""

import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from forewarn_cli.client import control
from forewarn_cli.dashboard.server import Dashboard
from tests.rigs.http.api import Person, Served
from tests.rigs.http.browser import button, refresh, region, visit
from tests.rigs.plane.stories import announce
from tests.rigs.processes.waiting import eventually

pytestmark = pytest.mark.system


class Slow(Person):
    def __init__(self):
        super().__init__()
        self.answers = threading.Event()
        self.answers.set()

    def identify(self, authorization):
        self.answers.wait()
        return super().identify(authorization)


@pytest.fixture
def plane(world):
    with Served(world.plane, Slow()) as plane:
        yield plane
        plane.gate.answers.set()


@pytest.fixture
def dialog(page, dashboard, plane, world):
    """It asks about an approval, and the control plane has just hung."""
    announce(world, "Reboot", world.vm("db"), noted=True)
    visit(page, dashboard)
    button(page, "Approve the Reboot").click()
    plane.gate.answers.clear()
    return page.get_by_role("dialog")


def test_hung_contexts_keep_no_healthy_one_back(page, plane, world, monkeypatch):
    # They outlast the test, and outnumber the browser's six connections.
    monkeypatch.setattr(control, "READ_TIMEOUT_S", 3600)
    vm, _ = world.scale_set(2)
    world.sweep()
    plane.gate.answers.clear()
    with ExitStack() as stack:
        healthy = stack.enter_context(Served(world.plane, Person()))
        clients = {f"hung-{n}": plane.client() for n in range(7)} | {"well": healthy.client()}
        dashboard = stack.enter_context(Dashboard(clients))
        page.clock.install()
        page.goto(dashboard.url)
        states = region(page, "Contexts").locator("tbody .badge")
        expect(states).to_have_text(["Loading"] * 7 + ["Nothing is wrong"])
        vm.sync(healthy=False)
        page.clock.fast_forward(20_000)
        expect(states).to_have_text(["Unknown"] * 7 + ["1 VM unhealthy"])


def test_a_dialog_that_is_left_still_tells_that_its_action_was_made(page, dialog, plane, world):
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("Waiting for 2s")
    button(dialog, "Stop waiting").click()
    expect(dialog).to_be_hidden()
    notice = page.locator(".top").get_by_role("status")
    expect(notice).to_contain_text(
        "Approve the Reboot of db: The request was sent, and may still take effect"
    )
    plane.gate.answers.set()
    expect(notice).to_contain_text("Done.Consent is recorded")
    assert len(world.history(step="consented")) == 1
    expect(dialog).to_be_hidden()
    button(notice, "Dismiss").click()
    expect(notice).to_have_count(0)


def test_an_answer_that_never_comes_is_not_called_a_failure(dialog, monkeypatch):
    monkeypatch.setattr(control, "READ_TIMEOUT_S", 0.2)
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("The change may or may not have been made")
    expect(dialog.get_by_role("link", name="See History")).to_be_visible()


def test_a_dialog_that_is_left_before_it_sends_never_sends(page, dashboard, plane, world):
    world.scale_set(2)
    visit(page, dashboard, "group", name="prod/web")
    dialog = page.get_by_role("dialog")
    button(page, "Hold…").click()
    dialog.get_by_label("Reason").fill("Sale")
    plane.gate.answers.clear()
    button(dialog, "Hold").click()
    expect(dialog).to_contain_text("Nothing has been sent")
    page.evaluate("addEventListener('forewarn:acted', () => (window.hasEnded = true))")
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    plane.gate.answers.set()
    eventually(lambda: page.evaluate("window.hasEnded"), "the check has its answer")
    refresh(page)
    expect(page.locator(".freshness")).to_have_text("Live")
    assert plane.posts == []
