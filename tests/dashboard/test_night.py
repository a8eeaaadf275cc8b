"""What someone on call needs from a row, a timeline or history."""

import re
from dataclasses import replace
from itertools import combinations

import pytest
from playwright.sync_api import expect

from forewarn_cli.client.control import ControlClient
from forewarn_cli.dashboard.server import Dashboard
from forewarn_control.services.holds import place_hold
from tests.rigs.http.browser import button, refresh, region, tab_to, visit
from tests.rigs.plane.rolls import Rolling
from tests.rigs.plane.stories import announce, reboot
from tests.rigs.processes.site import Site, control_plane

pytestmark = pytest.mark.system

DAY_S = 86400


def cancelled(world, vm):
    event = announce(world, "Reboot", vm, noted=True, due_in=DAY_S)
    world.now += 2
    vm.note(event, "gone", "left_feed")
    vm.recover()
    return event


@pytest.mark.parametrize("all_contexts", [False, True])
def test_a_failed_drains_row_has_its_output_and_force(page, plane, world, all_contexts):
    vm, *_ = world.scale_set(3)
    event = announce(world, "Reboot", vm, noted=True, due_in=DAY_S)
    vm.note(event, "drain_failed", message="The drain hook exited 1:\nnginx: timed out")
    vm.fail(event, 1)
    with Dashboard({"eu": plane.client()} if all_contexts else plane.client()) as dashboard:
        page.goto(dashboard.url)
        row = region(page, "Open events").get_by_role("row", name="Drain failed")
        expect(row.locator("pre")).to_have_text("nginx: timed out")
        vm.fail(event, 3)
        world.wait(5)
        vm.undrain(event)
        refresh(page)
        expect(row).to_contain_text("tries again")
        expect(row.locator("pre")).to_have_text("nginx: timed out")
        button(row, "Force").click()
        dialog = page.get_by_role("dialog")
        expect(dialog).to_contain_text("web_0 will be interrupted without a drain")
        button(dialog, "Force").click()
        expect(dialog).to_contain_text("Approved the Reboot")
    assert world.history(step="approved")[0].reason == "forced_by_operator"


def test_approving_the_last_serving_vm_says_that_the_group_goes_down(page, dashboard, world):
    vm, peer = world.scale_set(2)
    place_hold(world.plane, "*", 3600, "Sale", "ops")
    event = announce(world, "Reboot", vm, noted=True, due_in=DAY_S)
    for is_healthy in (True, False):
        peer.sync(healthy=is_healthy)
        visit(page, dashboard)
        visit(page, dashboard, "event", id=event.id)
        button(page, "Approve the").click()
        said = page.get_by_role("dialog").inner_text()
        assert ("The whole group goes down" in said) != is_healthy
        button(page, "Cancel").click()
        page.wait_for_function("() => !document.querySelector('dialog').open")


def test_a_turn_that_waits_on_a_hold_is_drawn_as_waiting(page, tmp_path):
    with control_plane(tmp_path / "control") as control, Site(tmp_path, control) as site:
        site.boot(2, "patched")
        client = ControlClient(control.url, None)
        client.post("hold", {"group": "*", "for_s": 600, "reason": "Sale"})
        roll = {"id": "roll-0001", "group": site.group, "reason": "CHG1", "runner": "runner-1"}
        client.post("rolls/start", roll)
        with Dashboard(client) as dashboard:
            visit(page, dashboard, "group", name=site.group)
            expect(region(page, "Open events")).to_contain_text("Held by")
            expect(page.locator(".episode .part.wait")).to_have_count(1)
            expect(page.locator(".episode .part.notice")).to_have_count(0)


def test_each_outcome_shows_on_its_bar_and_its_page(page, dashboard, world):
    roll = Rolling(world, 3)
    first, second, third = roll.vms
    gone = cancelled(world, second)
    freeze = announce(world, "Freeze", third, noted=True, duration_s=5)
    for step in ("braced", "started:ridden_out", "gone:finished"):
        third.note(freeze, *step.split(":"))
    third.recover()
    roll.failing = {first.name}
    roll.start()
    roll.finish()
    turn = first.picture.events[0].event
    first.note(turn, "drain_started", "admitted")
    visit(page, dashboard, "group", name="prod/web")
    captions = ["Maintenance · turn failed", "Reboot · cancelled", "Freeze · braced"]
    expect(page.locator(".caption")).to_have_text(captions)
    expect(region(page, "Open events").locator(".badge")).to_have_text("Turn failed")
    for event, words in ((turn, "Turn failed"), (gone, "Cancelled"), (freeze, "Braced")):
        visit(page, dashboard, "event", id=event.id)
        expect(page.locator("h1 .badge").last).to_have_text(words)


def overlap(a, b):
    sides = (("x", "width"), ("y", "height"))
    return all(a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in sides)


@pytest.mark.parametrize("width", [360, 1280])
def test_close_events_stay_readable_and_each_bar_opens_its_own(page, dashboard, world, width):
    vm, _ = world.scale_set(2)
    events = [reboot(vm), *(cancelled(world, vm) for _ in range(5)), reboot(vm)]
    events.append(announce(world, "Redeploy", vm, noted=True, due_in=DAY_S))
    page.set_viewport_size({"width": width, "height": 1600})
    visit(page, dashboard, "group", name="prod/web", window="1h")
    expect(page.locator(".episode")).to_have_count(len(events))
    boxes = [each.bounding_box() for each in page.locator(".caption, .axis span").all()]
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= width for box in boxes)
    is_whole = "(captions) => captions.every((each) => each.scrollWidth <= each.clientWidth)"
    assert page.locator(".caption").evaluate_all(is_whole)
    opened = """(bar) => {
      const {left, right, top, height} = bar.getBoundingClientRect();
      const at = (x) => document.elementFromPoint(x, top + height * 0.7).closest("a").hash;
      return [left + 1, (left + right) / 2, right - 1].map(at);
    }"""
    for event in events:
        bar = page.locator(f".episode[href$='{event.key}'] .bar")
        assert set(bar.evaluate(opened)) == {f"#/event?id={event.key}"}


def test_an_old_wave_can_be_zoomed_to_and_the_link_keeps_it(page, dashboard, world):
    for vm in world.scale_set(3):
        reboot(vm)
    world.now += 2 * DAY_S
    world.wait(60)
    visit(page, dashboard, "group", name="prod/web", window="7d")
    impacts = page.locator(".lane .part.recovery")
    expect(impacts).to_have_count(0)
    button(page, "Zoom to events").click()
    expect(impacts).to_have_count(3)
    expect(page).to_have_url(re.compile("from=2027-03-10T11.*to=2027-03-10T12"))
    page.reload()
    expect(impacts).to_have_count(3)

    axis = page.locator(".axis").bounding_box()
    page.mouse.move(axis["x"] + 5, axis["y"] + 10)
    page.mouse.down()
    page.mouse.move(axis["x"] + axis["width"] / 4, axis["y"] + 10)
    page.mouse.up()
    expect(page.locator(".episode")).to_have_count(1)
    for move, shown in (("Earlier", None), ("Earlier", 0), ("Later", None), ("Later", 1)):
        button(region(page, "Timeline"), move).click()
        if shown is not None:
            expect(page.locator(".episode")).to_have_count(shown)
    button(page, "Zoom out").click()
    expect(page.locator(".episode")).to_have_count(2)
    page.get_by_label("From (UTC)").fill("2027-01-01T00:00")
    expect(region(page, "Timeline")).to_contain_text("No event touched")


def test_history_is_paged_both_ways_by_keyboard(page, dashboard, world):
    vm, _ = world.scale_set(2)
    vm.sync([vm.entry("noted", message=f"n{n}.", time=world.now + n / 1000) for n in range(100)])
    for hundred in (100, 200):
        world.now += 1
        notes = range(hundred, hundred + 100)
        vm.sync([vm.entry("noted", message=f"n{n}.", time=world.now + n / 1000) for n in notes])
    visit(page, dashboard, "history", step="noted")
    top_row = page.locator("tbody tr").first
    older, newer = (page.get_by_role("link", name=name).first for name in ("Older", "Newer"))
    tab_to(page, older, most=20)
    for note in ("n199.", "n99."):
        page.keyboard.press("Enter")
        expect(top_row).to_contain_text(note)
        expect(older).to_be_focused()
    page.keyboard.press("Shift+Tab")
    for note in ("n199.", "n299."):
        page.keyboard.press("Enter")
        expect(top_row).to_contain_text(note)
    expect(newer).to_be_disabled()


def test_back_from_times_finds_the_place(page, dashboard, world):
    for vm in world.scale_set(12):
        reboot(vm)
    visit(page, dashboard, "group", name="prod/web")
    page.locator("summary").click()
    expect(page).to_have_url(re.compile("show-times"))
    link = region(page, "Timeline").get_by_role("table").get_by_role("link").last
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    link.click()
    expect(region(page, "What happened")).to_be_visible()
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == top > 300


def test_an_idle_hold_and_a_cut_link_get_plain_words(page, dashboard, world):
    world.scale_set(2)
    for match in ("web", "prod/*"):
        place_hold(world.plane, match, 600, "Sale", "ops")
    visit(page, dashboard)
    idle = region(page, "Holds").get_by_role("listitem").filter(has_text="matches no group")
    expect(idle.locator("strong")).to_have_text("web")
    for noun in ("event", "group"):
        visit(page, dashboard, noun)
        expect(page.get_by_role("alert")).to_contain_text(f"This link names no {noun}.")
    visit(page, dashboard, "history", **{"from": "2027-0", "to": "x"})
    expect(page.get_by_label("Period")).to_have_value("7d")


def test_a_command_to_paste_names_the_context_that_it_is_for(page, plane, world):
    announce(world, "Reboot", world.vm("db"), noted=True)
    for planes, context in (({"eu": plane.client()}, None), (plane.client(), "eu")):
        with Dashboard(planes, context=context) as dashboard:
            page.goto(dashboard.url)
            command = region(page, "Open events").locator("code.command")
            expect(command).to_have_text(re.compile(r"^forewarn approve \S+ --context eu$"))


def test_a_retag_that_waits_is_shown(page, dashboard, world):
    vms = world.scale_set(2)
    announce(world, "Reboot", vms[0], noted=True)
    for vm in vms:
        vm.sync(vm=replace(vm.picture.vm, group_tag="front"))
    visit(page, dashboard, "group", name="prod/web")
    expect(page.locator("main")).to_contain_text("web is tagged for the group front. It waits for")
