"""One dashboard over every context, each with a group of the same name."""

import pytest
import requests
from playwright.sync_api import expect

from forewarn_cli.dashboard.server import Dashboard
from tests.rigs.http.api import Person, Served
from tests.rigs.http.browser import button, refresh, region
from tests.rigs.http.cli import Cli
from tests.rigs.plane.stories import announce
from tests.rigs.plane.world import World

HOLD = {"group": "prod/web", "for_s": 60, "reason": "Sale"}


@pytest.fixture
def us():
    return World()


@pytest.fixture
def us_plane(us):
    with Served(us.plane, Person()) as plane:
        yield plane


@pytest.fixture
def both(world, us, remote_plane, us_plane):
    for size, each in ((3, world), (4, us)):
        each.scale_set(size)
        each.sweep()
    with Dashboard({"eu": remote_plane.client(), "us": us_plane.client()}) as dashboard:
        yield dashboard


def hold(dashboard, context):
    root, _, key = dashboard.url.partition("#key=")
    headers = {"X-Forewarn-Key": key or "none", "X-Forewarn-Context": context}
    return requests.post(f"{root}api/hold", json=HOLD, headers=headers, timeout=60).status_code


def test_a_change_reaches_only_the_context_that_it_names(both, dashboard, world, us):
    assert both.has_key
    assert [hold(both, each) for each in (None, "", "asia")] == [404, 404, 404]
    assert hold(dashboard, "us") == 404
    assert hold(both, "us") == 200
    assert [len(each.status().holds) for each in (world, us)] == [0, 1]


def test_the_command_starts_without_one_that_is_down_and_exits_1(plane, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(Dashboard, "wait", lambda _: None)
    run, words = Cli(), ("dashboard", "--all-contexts", "--no-open")
    run("context", "add", "down", "--url", "http://127.0.0.1:9")
    assert run(*words, code=1).stdout == ""
    run("context", "add", "eu", "--url", plane.url)
    result = run(*words, code=1)
    assert result.stdout.startswith("http://127.0.0.1:")
    assert "down: Unknown: Nothing answers" in result.stderr


@pytest.mark.system
def test_the_overview_sums_them_up_and_gives_no_all_clear_while_one_is_down(page, both, us_plane):
    page.goto(both.url)
    expect(page.locator("h1")).to_have_text("Nothing is wrong")
    expect(page.locator(".stats")).to_contain_text("7of 7")
    expect(region(page, "Groups").get_by_role("link", name="prod/web")).to_have_count(2)
    us_plane.down = True
    refresh(page)
    expect(page.locator("h1")).to_have_text("1 context unknown")
    expect(region(page, "Contexts").locator("tbody .badge")).to_have_text(
        ["Nothing is wrong", "Unknown"]
    )
    expect(page.locator(".stats")).to_contain_text("3of 3")
    us_plane.down = False
    refresh(page)
    expect(page.locator("h1")).to_have_text("Nothing is wrong")


@pytest.mark.system
def test_a_link_leads_to_its_own_context_where_a_hold_lands(page, both, world, us):
    announce(us, "Reboot", us.vms[0])
    page.goto(both.url)
    region(page, "Open events").get_by_role("link", name="prod/web").click()
    expect(page.locator("nav .context")).to_have_text("us")
    button(page, "Hold…").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("In the context us only.")
    dialog.get_by_label("Reason").fill("Sale")
    button(dialog, "Hold").click()
    expect(dialog).to_contain_text("Held prod/web")
    assert [len(each.status().holds) for each in (world, us)] == [0, 1]
    button(dialog, "Close").click()
    page.get_by_role("link", name="All contexts").click()
    expect(region(page, "Holds").locator("tbody td").first).to_have_text("us")
