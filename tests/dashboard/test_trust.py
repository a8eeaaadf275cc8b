"""What is on screen is true, can be reached, and is acted on only as it was shown."""

import re
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from forewarn_cli.client.control import ControlClient
from forewarn_cli.dashboard.server import Dashboard
from forewarn_control.services.holds import place_hold, release_holds
from forewarn_control.services.sync import handle_sync
from tests.rigs.http.browser import button, refresh, region, tab_to, visit
from tests.rigs.http.deployed import Cloud, running_app
from tests.rigs.http.fake_azure.arm_model import new_guid
from tests.rigs.plane.stories import announce, drain, reboot, strike_and_recover
from tests.rigs.plane.world import CALLER

pytestmark = pytest.mark.system

# Status calls then wait until the test lets each go.
STALL = """() => {
  const fetch = window.fetch;
  window.stalled = [];
  window.fetch = (url, options) => url.includes("status")
    ? new Promise((go) => stalled.push(go)).then(() => fetch(url, options))
    : fetch(url, options);
}"""


def failed_drain(world):
    vm, *_ = world.scale_set(3)
    event = announce(world, "Reboot", vm, noted=True)
    vm.note(event, "drain_failed", message="The drain hook exited 1:\nnginx: timed out")
    vm.fail(event, 1)
    return event


def test_a_slow_answer_buys_no_time_in_which_old_data_looks_fresh(page, dashboard, world):
    world.scale_set(2)
    page.clock.install()
    visit(page, dashboard)
    page.evaluate(STALL)
    refresh(page)
    page.clock.fast_forward(25_000)
    expect(page.locator(".reading")).to_contain_text("Reading… 2")
    page.evaluate("stalled.pop()()")
    expect(page.locator(".reading")).to_have_count(0)
    # Read at once, since a wait would let it go stale in the end.
    assert page.locator(".freshness").inner_text() == "Stale"
    assert page.locator("h1").inner_text() == "No alerts at the last check"


def test_a_confirmation_needs_a_deliberate_act_and_is_easy_to_leave(page, dashboard, plane, world):
    announce(world, "Reboot", world.vm("db"), noted=True)
    visit(page, dashboard, "history")
    visit(page, dashboard)
    dialog, opener = page.get_by_role("dialog"), button(page, "Approve the Reboot")
    opener.click()
    for target in (dialog.get_by_role("checkbox"), button(dialog, "Approve")):
        target.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
    assert not dialog.get_by_role("checkbox").is_checked()
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    under_pointer = """(opener) => {
      opener.click();
      const {x, y} = document.querySelector("dialog .primary").getBoundingClientRect();
      return document.elementFromPoint(x + 5, y + 5).tagName;
    }"""
    assert opener.evaluate(under_pointer) == "DIALOG"
    here = page.url
    page.go_back()
    expect(dialog).to_be_hidden()
    assert (page.url, plane.posts) == (here, [])
    # One that is closed in another way leaves no step behind.
    opener.click()
    page.evaluate("() => void (window.popped = new Promise((go) => (onpopstate = () => go())))")
    button(dialog, "Cancel").click()
    page.evaluate("popped")
    page.go_back()
    expect(page).to_have_url(re.compile("history"))


def test_force_says_what_it_hits_and_sends_the_terms_shown(page, dashboard, plane, world):
    event = failed_drain(world)
    visit(page, dashboard, "event", id=event.id)
    dialog = page.get_by_role("dialog")

    def force():
        button(page, "Approve the").click()
        dialog.get_by_role("checkbox").check()
        dialog.get_by_label("Reason").fill("CHG-7")

    force()
    expect(dialog).to_contain_text(
        "web_0 will be interrupted without a drain. The drain has failed on web_0."
    )
    expect(dialog).not_to_contain_text("still waits")
    for vm in world.vms:
        vm.report(replace(event, type="Redeploy", resources=("web_0", "web_1", "web_2")))
    button(dialog, "Force").click()
    expect(dialog).to_contain_text("It is now a Redeploy of web_0, web_1 and web_2")
    assert world.history(step="approved") == ()

    button(dialog, "Cancel").click()
    expect(page.locator("h1")).to_contain_text("Redeploy")
    force()
    button(dialog, "Force").click()
    expect(dialog).to_contain_text("Approved the Redeploy")
    assert world.history(step="approved")[0].message.endswith(": CHG-7")


def test_no_hold_is_replaced_or_lifted_unseen(page, dashboard, plane, world):
    world.vm("a", group_tag="shop/a").sync()
    for match in ("shop/*", "shop/?", "shop/a"):
        place_hold(world.plane, match, 3 * 86400, "Sale", "colleague")
    visit(page, dashboard, "group", name="shop/a")
    dialog = page.get_by_role("dialog")
    button(page, "Hold…").click()
    dialog.get_by_label("Reason").fill("Mine")
    button(dialog, "Hold").click()
    expect(dialog).to_contain_text(
        "This replaces the hold on shop/a, placed by colleague until 13 Mar"
    )
    button(dialog, "Cancel").click()

    button(page, "Release shop/?").click()
    dialog.get_by_label("Reason").fill("Over")
    button(dialog, "Release").click()
    expect(dialog.get_by_role("alert")).to_have_text([re.compile("This lifts the hold on shop/a,")])
    assert plane.posts == []
    button(dialog, "Release anyway").click()
    expect(dialog).to_contain_text("Still on: the hold on shop/*, placed by colleague")
    assert [hold.match for hold in world.status().holds] == ["shop/*"]
    assert world.history(step="released")[0].message.endswith(": Over")


def test_each_trouble_has_a_name_a_cause_a_remedy_and_a_link(page, dashboard, world):
    failed_drain(world)
    hit, sick, leader = world.scale_set(3, "api")
    strike_and_recover(hit, announce(world, "Reboot", hit, noted=True), "hit_undrained", 0)
    handle_sync(world.plane, CALLER, replace(sick.request(healthy=False), failing_check="exited 7"))
    leader.sync(leader=True)
    world.sweep()
    visit(page, dashboard)
    row = re.compile("web_0: The drain hook exited 1:nginx: timed out.*Mend.*Explain")
    expect(region(page, "Open events")).to_contain_text(row)
    ailing = re.compile("Unhealthyapi_1prod/apiexited 7.*forewarn-agent status")
    expect(region(page, "VMs out with no event")).to_contain_text(ailing)
    expect(region(page, "Groups")).to_contain_text("Led by api_2")
    alert = region(page, "Alerts").get_by_role("row", name="Hit undrained")
    remedy = world.alerts()["hit_undrained"].remedy
    expect(alert).to_contain_text(remedy.if_nobody_acts)
    commands = [step.command for step in remedy.steps if step.command]
    expect(alert.locator("code.command")).to_have_text(commands)
    alert.get_by_role("link", name="Explain").click()
    expect(region(page, "What happened")).to_contain_text("hit_undrained")


def test_a_story_has_each_vms_own_time_and_who_released_it(page, dashboard, world):
    world.apply("[defaults]\nmax_unavailable = 2\n")
    fast, slow, _ = world.scale_set(3)
    place_hold(world.plane, "prod/*", 3600, "Sale", "ops")
    event = announce(world, "Reboot", fast, slow, due_in=86400, noted=True)
    release_holds(world.plane, "prod/*", "lead", "Sale is over")
    for vm, second in ((fast, 10), (slow, 14)):
        world.now = world.now // 60 * 60 + second
        vm.note(event, "drained")
    visit(page, dashboard, "event", id=event.id)
    steps = region(page, "What happened").get_by_role("listitem")
    times = [re.compile("12:00:10.*web_0"), re.compile("12:00:14.*web_1")]
    expect(steps.filter(has_text="Drained")).to_have_text(times)
    lifted = "lead lifted the hold on prod/*: Sale is over"
    expect(steps.filter(has_text="Released")).to_contain_text(lifted)


def test_the_summary_names_a_wrong_group_and_keeps_its_figures(page, dashboard, world):
    first, second = world.scale_set(2)
    reboot(first)
    event = announce(world, "Reboot", second, noted=True)
    first.sync(healthy=False)
    strike_and_recover(second, event, "hit_undrained", impact_s=12)
    visit(page, dashboard, "summary")
    figures = re.compile(r"availability0%0 of 2 in prod/web.*limit0\.2minutes.*50%1 of 2 interr")
    expect(page.locator(".stats")).to_contain_text(figures)
    with page.expect_response("**/api/summary*"):
        page.get_by_label("Period").select_option("custom")
    expect(page.locator(".freshness")).to_have_text("Live")
    expect(page.locator(".stats")).to_contain_text(figures)
    page.get_by_label("Group", exact=True).first.fill("web")
    expect(page.get_by_role("alert")).to_contain_text("No group matches web. Did you mean prod/web")


def test_a_timeline_can_be_read_and_reached_without_hovering(page, dashboard, world):
    first, _ = world.scale_set(2, "payments-frontend-westeurope-production-blue")
    event = announce(world, "Reboot", first, due_in=60, noted=True)
    drain(first, event, takes_s=58)
    strike_and_recover(first, event)
    visit(page, dashboard, "group", name=world.group().name)
    for name in page.locator(".lane .name").all():
        assert name.evaluate("name => name.scrollWidth <= name.clientWidth")
    timeline = region(page, "Timeline")
    tab_to(page, timeline.locator("summary"))
    page.keyboard.press("Enter")
    expect(timeline.get_by_role("cell", name=re.compile("Draining from 12:00:0"))).to_be_visible()
    diamond = page.locator(".lane .not-before").bounding_box()
    page.mouse.click(diamond["x"] + diamond["width"] / 2, diamond["y"] + diamond["height"] / 2)
    expect(page.locator(".heading")).to_contain_text(event.key)


def test_back_keeps_the_place_the_focus_and_boxes_that_agree(page, dashboard, world):
    for vm in world.scale_set(5):
        reboot(vm)
    visit(page, dashboard, "history", vm="web_*")
    link = region(page, "Records").get_by_role("link", name="Reboot").nth(35)
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    link.click()
    expect(region(page, "What happened")).to_be_visible()
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top > 300

    box = page.get_by_label("VM", exact=True)
    page.get_by_role("link", name="History").click()
    expect(box).to_have_value("")
    box.fill("web_1")
    expect(page).to_have_url(re.compile("vm=web_1"))
    page.go_back()
    expect(box).to_have_value("web_*")


def test_the_signed_in_app_with_a_reader_an_expired_token_and_a_slow_start(
    page, tmp_path, tmp_path_factory, monkeypatch
):
    with (
        Cloud(tmp_path_factory.mktemp("cloud")) as cloud,
        running_app(tmp_path, cloud.environment) as app,
    ):
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", app.ca_file)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        may_answer, reader = threading.Event(), new_guid()
        signed = SimpleNamespace(token=cloud.entra.token(reader, roles=["Reader"]))

        def get_token(_):
            may_answer.wait()
            return signed

        credential = SimpleNamespace(get_token=get_token, forget=lambda: None)
        client = ControlClient(app.url, f"api://{cloud.entra.client_id}", credential)
        with Dashboard(client) as dashboard:
            try:
                page.goto(dashboard.url)
                expect(page.locator(".reading")).to_be_visible()
                expect(page.locator(".freshness")).to_have_text("Loading")
            finally:
                may_answer.set()
            expect(page.locator(".role")).to_have_text("Reader")
            expect(page.locator(".freshness")).to_have_text("Live")
            assert page.locator("[aria-haspopup=dialog]").count() == 0

            claims = cloud.entra.claims(reader, roles=["Reader"])
            expired = cloud.entra.sign(claims | {"exp": int(time.time()) - 600})
            valid, signed.token = signed.token, expired
            refresh(page)
            expect(page.get_by_role("alert")).to_contain_text(re.compile("stale.*expired"))
            signed.token = valid
            refresh(page)
            expect(page.locator(".freshness")).to_have_text("Live")
