import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from forewarn_cli.client.control import ControlClient
from forewarn_cli.dashboard.server import Dashboard
from forewarn_contract.protection import Level
from forewarn_control.core.state.leases import Lease, LeasedVm
from forewarn_control.services.holds import place_hold
from forewarn_control.services.protection import ledger
from forewarn_control.storage.rows.history import file_records
from tests.rigs.http.browser import button, refresh, region, visit
from tests.rigs.plane.records import script
from tests.rigs.plane.stories import announce, reboot
from tests.rigs.processes.site import Site, control_plane

pytestmark = pytest.mark.system

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;</td><script>"
MAX_ELEMENTS = 2000


def troubled(world, name="web", tag="", words="no replica is in sync"):
    """One VM has been through a reboot, one has failed to drain, and one waits behind it."""
    vms = [world.vm(f"{name}_{n}", name, vm_id=f"id-web_{n}", group_tag=tag) for n in range(3)]
    for vm in vms:
        vm.sync()
    done, failing, waiting = vms
    reboot(done)
    event = announce(world, "Redeploy", failing, description=words, noted=True)
    failing.note(event, "drain_started")
    failing.note(event, "drain_failed", message=f"The drain hook failed:\n{words}")
    failing.fail(event, 2)
    queued = announce(world, "Reboot", waiting, noted=True)
    world.sweep()
    return event, queued


def every_page(group, event):
    others = [("history", {}), ("summary", {})]
    return [("", {}), ("group", {"name": group}), ("event", {"id": event.id}), *others]


def test_the_overview_says_what_is_wrong_and_what_happens_next(page, dashboard, world):
    visit(page, dashboard)
    expect(page.locator("h1")).to_have_text("No VM has reported yet")
    vm, _ = world.scale_set(2, "api")
    for healthy, verdict in ((False, "1 VM unhealthy"), (True, "Nothing is wrong")):
        vm.sync(healthy=healthy)
        refresh(page)
        expect(page.locator("h1")).to_have_text(verdict)

    troubled(world)
    place_hold(world.plane, "prod/api", 7200, "Sale week", "ops")
    lease = Lease(
        level=Level.SCALE_IN, until=world.now + 600, confirmed=True, principal_id="p", actor="job"
    )
    leased = LeasedVm(
        vm_id="id-api_0", vm="api_0", group="prod/api", instance="i", leases={"k": lease}
    )
    ledger.save(world.plane, ledger.Entry(leased, None), leased)
    refresh(page)
    expect(page.locator("h1")).to_have_text("1 alert open")
    expect(page.locator(".judgement")).to_contain_text("Reboot of web_2 reaches its last moment in")
    expect(region(page, "Alerts")).to_contain_text("A drain failed on web_1")
    expect(region(page, "Holds")).to_contain_text("Sale week")
    expect(region(page, "Protection leases")).to_contain_text("api_0Protected")
    expect(region(page, "Groups").locator(".budget")).to_have_text(["1 of 1", "0 of 1"])
    # The control plane's clock is weeks from the browser's.
    waiting = region(page, "Open events").get_by_role("row").last
    expect(waiting).to_contain_text(re.compile(r"Waiting.*1[12]m \d\ds to last moment.*budget"))


def test_links_lead_from_the_overview_to_a_timeline_and_an_events_story(page, dashboard, world):
    _, queued = troubled(world)
    visit(page, dashboard)
    region(page, "Groups").get_by_role("link", name="prod/web").click()
    expect(page.locator(".lane .name")).to_have_text(["web_0", "web_1", "web_2"])
    lane = page.locator(".lane").first
    drain, impact, recovery = (
        lane.locator(f".part.{part}").bounding_box() for part in ("drain", "impact", "recovery")
    )
    assert drain["x"] < impact["x"] < recovery["x"]
    expect(lane.locator(".caption")).to_contain_text(re.compile(r"14m \d\ds early"))
    assert impact["width"] / drain["width"] == pytest.approx(120 / 30, rel=0.1)

    region(page, "Timeline").get_by_role("link", name="Reboot of web_2").click()
    expect(region(page, "What it waits for")).to_contain_text("web_1 is out (")
    expect(region(page, "What happened").locator("strong")).to_have_text(["Seen", "Waiting"])
    expect(page.locator(".heading")).to_contain_text(queued.key)
    page.go_back()
    expect(page.locator("h1")).to_have_text("prod/web")

    page.goto(f"{dashboard.url}#/event?id=nothing")
    expect(page.get_by_role("alert")).to_contain_text("No event has the id nothing")


def test_an_alert_about_the_control_plane_links_to_no_group(page, dashboard, plane, world):
    troubled(world)
    status = plane.client().get("status")
    status["alerts"][0] |= {"group": "*", "kind": "delivery_failing", "events": []}
    page.route("**/api/status", lambda route: route.fulfill(json=status))
    visit(page, dashboard)
    expect(region(page, "Alerts")).to_contain_text("Control plane")
    expect(region(page, "Alerts").get_by_role("link")).to_have_count(0)


def test_history_is_searched_and_a_period_is_summed_up(page, dashboard, world):
    troubled(world)
    visit(page, dashboard, "history")
    steps = page.locator("tbody .badge")
    page.get_by_label("VM", exact=True).fill("web_0")
    expect(steps.first).to_have_text("Recovered")
    page.get_by_label("Step").select_option("drained")
    expect(steps).to_have_text(["Drained"])
    page.get_by_label("Search").fill("replica")
    expect(page.locator(".empty")).to_contain_text("No record matches")
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("replica")

    page.get_by_role("link", name="Summary").click()
    expect(page.locator(".stats")).to_contain_text("100%1 of 1 interruption")
    expect(page.locator(".stats")).to_contain_text("3VM-minutes, 1 still out")
    page.get_by_label("Period").select_option("custom")
    page.get_by_label("To (UTC)").fill("2027-03-09T00:00")
    expect(page.locator(".empty")).to_contain_text("A quiet period")


def test_markup_in_names_reasons_and_hook_output_stays_text(page, dashboard, plane, world):
    plane.gate.name = MARKUP
    event, _ = troubled(world, MARKUP, tag=MARKUP, words=MARKUP)
    place_hold(world.plane, MARKUP, 600, MARKUP, MARKUP)
    for name, params in every_page(MARKUP, event):
        visit(page, dashboard, name, **params)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("body img, body script").count() == 1, "only the logo"
        if name in ("event", "history"):
            expect(page.locator("pre")).to_have_text(MARKUP)
    region(page, "By group").get_by_role("link").click()
    button(page, "Release").click()
    expect(page.locator("dialog blockquote")).to_have_text(MARKUP)


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(page, dashboard, world):
    event, _ = troubled(world, "w" * 58, words="o" * 300)
    page.set_viewport_size({"width": 360, "height": 700})
    for name, params in every_page(f"prod/{'w' * 58}", event):
        visit(page, dashboard, name, **params)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
    for scheme, is_bright in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", colour)[0]) > 128) == is_bright


def test_it_updates_by_itself_and_keeps_focus_scroll_and_typed_text(page, dashboard, world):
    groups = [world.scale_set(2, f"web{n:02d}") for n in range(14)]
    page.set_viewport_size({"width": 1280, "height": 400})
    visit(page, dashboard)
    find = page.get_by_label("Find a group")
    find.fill("pd/web")
    find.press("Home")
    find.press("ArrowRight")
    page.keyboard.type("r")
    page.keyboard.type("o")
    expect(page).to_have_url(re.compile("find=prod"))
    page.evaluate("scrollTo(0, 250)")
    world.scale_set(2, "web99")
    expect(region(page, "Groups").locator(".count")).to_have_text("15")
    expect(find).to_be_focused()
    assert find.evaluate("box => [box.value, box.selectionStart, scrollY]") == ["prod/web", 3, 250]

    moving = region(page, "Groups").get_by_role("link", name="prod/web13")
    moving.focus()
    announce(world, "Reboot", groups[13][0], noted=True)
    refresh(page)
    expect(region(page, "Groups").get_by_role("link").first).to_have_text("prod/web13")
    expect(moving).to_be_focused()


def test_stale_data_is_called_stale_and_never_all_clear(page, dashboard, plane, world):
    world.scale_set(2)
    visit(page, dashboard)
    plane.down = True
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("data is stale.*HTTP 503"))
    expect(page.locator("h1")).to_have_text("No alerts at the last check")
    expect(region(page, "Groups")).to_contain_text("prod/web")

    plane.down = False
    world.now += 600
    refresh(page)
    expect(page.locator(".freshness")).to_have_text("Live")
    expect(page.locator(".banner")).to_contain_text("Alerts may be out of date")


def test_data_goes_stale_when_a_call_hangs(page, dashboard, world):
    page.clock.install()
    visit(page, dashboard)
    page.evaluate("() => { window.fetch = () => new Promise(() => {}); }")
    refresh(page)
    page.clock.fast_forward("10:00")
    expect(page.get_by_role("alert")).to_contain_text("slow to answer")


def test_the_document_stays_small_with_ten_thousand_vms(page, dashboard, plane, world):
    event, _ = troubled(world)
    status = plane.client().get("status")
    [group], [alert] = status["groups"], status["alerts"]
    names = [f"prod/vm{n}" for n in range(10_000)]
    status["alerts"] = [{**alert, "group": name} for name in names]
    status["groups"] = [
        {**group, "name": name, "unavailable": [], "events": [{**group["events"][0], "id": name}]}
        for name in names
    ]
    page.route("**/api/status", lambda route: route.fulfill(json=status))
    steps = f"{world.now - 60} seen, {world.now - 50} started:hit_undrained, {world.now - 40} gone"
    records = (each for n in range(1000) for each in script(steps, f"web_{n}", event.key))
    file_records(world.store, [replace(each, id=f"{n:x}") for n, each in enumerate(records)])
    for name, params in reversed(every_page("prod/web", event)):
        visit(page, dashboard, name, **params)
        assert page.locator("*").count() < MAX_ELEMENTS, name
    button(region(page, "Groups"), "Next").click()
    expect(region(page, "Groups")).to_contain_text("16\N{EN DASH}30 of 10,000")
    page.get_by_label("Find a group").fill("vm9999")
    expect(region(page, "Groups").get_by_role("link")).to_have_text(["prod/vm9999"])


def test_a_real_agents_reboot_is_drawn_and_counted(page, tmp_path):
    with (
        control_plane(tmp_path / "control") as control,
        Site(tmp_path, control) as site,
        Dashboard(ControlClient(control.url, None)) as dashboard,
    ):
        machine, _ = site.boot(2)
        site.see_through(site.schedule("Reboot", machine), machine)
        visit(page, dashboard, "group", name=site.group)
        story = re.compile("Reboot of web_0. Notice .* Draining .* Drained .* Impact .* Recovering")
        expect(page.locator(".episode")).to_have_attribute("aria-label", story)
        visit(page, dashboard, "summary")
        expect(page.locator(".stats")).to_contain_text("100%1 of 1 interruption")
