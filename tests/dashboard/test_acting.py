import webbrowser

import pytest
from playwright.sync_api import expect

from forewarn_control.identity.access import Role
from forewarn_control.services.holds import place_hold
from forewarn_sim.azure.serving import LoopbackServer, Response
from tests.rigs.http.browser import button, refresh, region, tab_to, visit
from tests.rigs.plane.stories import announce
from tests.rigs.processes.waiting import eventually

pytestmark = pytest.mark.system

# What a page of another origin can try. It returns whatever it managed to read.
TRY_TO_READ_AND_ACT = """async (url) => {
  const body = JSON.stringify({group: "*", for_s: 60, reason: "Another site"});
  const headers = {"X-Forewarn-Key": "none"};
  const tries = [
    fetch(`${url}api/status`),
    fetch(`${url}api/status`, {headers}),
    fetch(`${url}api/status`, {mode: "no-cors"}),
    fetch(`${url}api/hold`, {method: "POST", body, headers}),
    fetch(`${url}api/hold`, {method: "POST", body, headers, mode: "no-cors"}),
  ].map(async (answer) => (await answer).text());
  const loaded = (tag) => new Promise((done, fail) => {
    const props = {src: `${url}icon.svg`, onload: () => done(tag), onerror: fail};
    document.body.append(Object.assign(document.createElement(tag), props));
  });
  const results = await Promise.allSettled([...tries, loaded("img"), loaded("script")]);
  return results.map((result) => result.value).filter(Boolean);
}"""


@pytest.fixture
def lone_event(world):
    """It waits for a person, since its VM is the last one serving."""
    vm = world.vm("db")
    return announce(world, "Reboot", vm, noted=True)


def test_an_operator_holds_and_releases_by_keyboard_alone(page, dashboard, plane, world):
    world.scale_set(2)
    visit(page, dashboard, "group", name="prod/web")
    tab_to(page, button(page, "Hold…"))
    page.keyboard.press("Enter")
    page.keyboard.type("Sale ")
    world.scale_set(3)
    refresh(page)
    expect(page.locator(".stats")).to_contain_text("3of 3")
    page.keyboard.type("week")
    assert plane.posts == []
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("It covers 1 group: prod/web")
    [hold] = world.status().holds
    assert (hold.reason, hold.until - hold.at, hold.actor) == ("Sale week", 7200, plane.gate.name)

    page.keyboard.press("Enter")
    expect(button(page, "Hold…")).to_be_focused()
    tab_to(page, button(page, "Release prod/web"))
    # A second Enter lands on Cancel.
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert plane.posts == ["/api/v1/hold"]
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(region(page, "Holds")).to_contain_text("No holds")
    assert world.status().holds == ()


def test_approval_is_consent_unless_force_is_ticked(page, dashboard, plane, world, lone_event):
    visit(page, dashboard)
    dialog = page.get_by_role("dialog")
    button(page, "Approve the Reboot of db").click()
    plane.down = True
    button(dialog, "Approve").click()
    expect(dialog.get_by_role("alert").last).to_contain_text("HTTP 503")
    plane.down = False
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("Consent is recorded")
    assert [each.step for each in world.history(actor=plane.gate.name)] == ["consented"]

    button(dialog, "Close").click()
    visit(page, dashboard, "event", id=lone_event.id)
    button(page, "Approve the Reboot of db").click()
    dialog.get_by_label("Force").check()
    button(dialog, "Force").click()
    expect(page.locator("h1 .badge")).to_have_text("Approved")
    assert world.history(step="approved")[0].reason == "forced_by_operator"


def test_a_strict_hold_is_marked_and_its_forecast_is_shown(page, dashboard, world):
    vms = world.scale_set(5)
    visit(page, dashboard, "group", name="prod/web")
    button(page, "Hold…").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Reason").fill("Sale")
    dialog.get_by_label("Strict").check()
    button(dialog, "Hold").click()
    expect(dialog).to_contain_text("The hold never gives way.")
    button(dialog, "Close").click()
    for vm in vms:
        announce(world, "Reboot", vm, due_in=7200 + 60)
    refresh(page)
    expect(region(page, "Holds")).to_contain_text("strict")
    expect(page.locator(".stats")).to_contain_text("A limit breaks")
    place_hold(world.plane, "prod/web", 7200, "Sale", "ops")
    refresh(page)
    expect(region(page, "Holds")).to_contain_text("may give way")
    expect(region(page, "Open events")).to_contain_text("early so that no limit breaks")


def test_a_reader_is_offered_no_action(page, dashboard, plane, world, lone_event):
    place_hold(world.plane, "prod/other", 600, "Sale", "ops")
    actions = page.locator("[aria-haspopup=dialog]")
    visit(page, dashboard)
    expect(actions).to_have_text(["Approve…", "Hold…", "Release…"])
    plane.gate.role = Role.READER
    refresh(page)
    expect(page.locator(".role")).to_have_text("Reader")
    for name, params in (
        ("", {}),
        ("group", {"name": "prod/db"}),
        ("event", {"id": lone_event.id}),
    ):
        visit(page, dashboard, name, **params)
        assert actions.count() == 0


def test_another_origin_can_neither_read_act_nor_frame(context, dashboard, plane):
    markup = f"""<body><iframe src="{dashboard.url}"></iframe><a href="{dashboard.url}">Open</a>
        <form method="post" enctype="text/plain" action="{dashboard.url}api/hold">
        <button>Go</button>
        <input name='{{"group": "*", "for_s": 60, "reason": "' value='"}}'></form>"""
    page = context.new_page()
    with LoopbackServer(
        lambda _: Response(200, markup.encode(), {"Content-Type": "text/html"})
    ) as other:
        # To the browser, the first is the same site as the dashboard and the second is not.
        for origin in (other.url, f"http://localhost:{other.port}"):
            page.goto(origin)
            assert page.evaluate(TRY_TO_READ_AND_ACT, dashboard.url) == []
            assert page.frames[1].locator("#app").count() == 0
            button(page, "Go").click()
            expect(page.locator("body")).to_contain_text("foreign_origin")
        assert plane.calls == []
        page.goto(origin)
        page.get_by_role("link", name="Open").click()
        expect(page.locator(".freshness")).to_have_text("Live")


def test_the_printed_address_is_all_that_a_person_needs(page, keyed_dashboard, monkeypatch):
    plain = keyed_dashboard.url.partition("#")[0]
    page.goto(plain)
    expect(page.get_by_role("alert")).to_contain_text("Open the whole address")
    page.goto(keyed_dashboard.url)
    expect(page.locator(".who")).to_contain_text("sre@example.com")
    expect(page).to_have_url(f"{plain}#/")
    second_tab = page.context.new_page()
    second_tab.goto(f"{plain}#/history")
    expect(second_tab.locator(".freshness")).to_have_text("Live")
    second_tab.close()

    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    keyed_dashboard.open_in_browser()
    page.evaluate("localStorage.clear()")
    page.goto(eventually(lambda: opened, "the browser is started")[0], wait_until="commit")
    expect(page.locator(".who")).to_contain_text("sre@example.com")
