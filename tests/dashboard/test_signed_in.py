"""The page through the signed-in app: it offers each person just what the app then allows."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from forewarn_cli.client.control import ControlClient
from forewarn_cli.dashboard.server import Dashboard
from tests.rigs.http.browser import button, refresh, region, visit
from tests.rigs.http.signed_in import TEAMS_POLICY, SignedIn
from tests.rigs.plane.rolls import Rolling
from tests.rigs.plane.stories import announce
from tests.rigs.plane.world import World

pytestmark = pytest.mark.system


@pytest.fixture
def world():
    return World(TEAMS_POLICY)


@pytest.fixture
def app(world, tmp_path, monkeypatch):
    with SignedIn(world, tmp_path, monkeypatch) as app:
        yield app


@pytest.fixture
def open_as(app, page):
    def open_as(user):
        client = ControlClient(app.served.url, app.entra.audience, user)
        dashboard = stack.enter_context(Dashboard(client))
        page.goto(dashboard.url)
        dashboard.url = dashboard.url.partition("#")[0]
        visit(page, dashboard)
        return dashboard

    with ExitStack() as stack:
        yield open_as


@pytest.fixture
def failing(world):
    """A drain has failed in the web team's group, and in another team's."""
    for name in ("web", "db"):
        vm, *_ = world.scale_set(3, name)
        vm.fail(announce(world, "Reboot", vm, noted=True), 1)


def expect_offers(page, *names):
    offers = page.locator("[aria-haspopup=dialog]")
    expect(offers).to_have_count(len(names))
    shown = [each.get_attribute("aria-label") or each.inner_text() for each in offers.all()]
    assert sorted(shown) == sorted(names)


def test_a_reader_is_offered_nothing(page, app, open_as, failing):
    app.web_team().post("hold", group="prod/web", for_s=600, reason="Sale")
    dashboard = open_as(app.user("rita@example.com"))
    expect(page.locator(".role")).to_have_text("Reader")
    expect_offers(page)
    visit(page, dashboard, "group", name="prod/web")
    expect_offers(page)


def test_a_team_acts_on_its_own_group_and_is_offered_no_other(page, app, open_as, world, failing):
    dashboard = open_as(app.web_team())
    expect(page.locator(".role")).to_have_text("Team operator")
    expect_offers(page, "Force the Reboot of web_0", "Hold…")
    dialog = page.get_by_role("dialog")
    button(page, "Hold…").click()
    dialog.get_by_label("One of your groups").fill("*")
    dialog.get_by_label("Reason").fill("Deploy")
    button(dialog, "Hold").click()
    expect(dialog).to_contain_text("It covers 1 group: prod/web")
    button(dialog, "Close").click()

    app.operator().post("hold", group="prod/web", for_s=600, reason="Freeze")
    refresh(page)
    expect(region(page, "Holds").get_by_role("listitem")).to_have_count(2)
    expect_offers(page, "Hold…", "Release prod/web")
    button(page, "Release prod/web").click()
    button(dialog, "Release").click()
    expect(dialog).to_contain_text("Still on: the hold on prod/web, placed by ops@example.com")
    assert [hold.reason for hold in world.status().holds] == ["Freeze"]
    button(dialog, "Close").click()
    visit(page, dashboard, "group", name="prod/db")
    expect_offers(page)


def test_a_team_is_offered_nothing_on_an_operators_roll(page, app, open_as, world):
    roll = Rolling(world, 3)
    roll.failing = {"web_0"}
    roll.start()
    roll.finish()
    open_as(app.web_team())
    expect(region(page, "Rolls")).to_contain_text("web_0 failed, and is still drained")
    expect_offers(page, "Hold…")


def test_with_an_expired_token_nothing_is_changed_and_the_page_says_so(
    page, app, open_as, world, failing
):
    user, dialog = app.web_team(), page.get_by_role("dialog")
    open_as(user)
    button(page, "Force the Reboot of web_0").click()
    user.expire()
    button(dialog, "Force").click()
    expect(dialog).to_contain_text(re.compile("Nothing was changed.*expired.*az login"))
    expect(page.locator(".top .banner")).to_contain_text(re.compile("stale.*expired"))
    assert world.history(step="approved") == ()
    user.renew()
    button(dialog, "Force").click()
    expect(dialog).to_contain_text("Approved the Reboot of web_0")


def test_a_team_steers_its_own_roll_and_returns_its_vm(page, app, open_as, world):
    roll, team = Rolling(world, 3), app.web_team()
    roll.failing = {"web_0"}
    team.post("rolls/start", **roll.request().model_dump())
    roll.finish()
    open_as(team)
    steering = [f"{word} the roll of prod/web" for word in ("Resume", "Cancel")]
    expect_offers(page, "Hold…", "Undrain web_0", *steering)
    button(page, "Undrain web_0").click()
    button(page.get_by_role("dialog"), "Undrain").click()
    expect(region(page, "Rolls")).to_contain_text("web_0 failed, and was undrained")
