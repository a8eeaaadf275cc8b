import pytest
from playwright.sync_api import expect

from forewarn_contract.rolls import CommandResult
from forewarn_control.identity.access import Role
from tests.rigs.http.browser import button, region, visit
from tests.rigs.http.cli import Cli
from tests.rigs.plane.rolls import RUNNER, Rolling

pytestmark = pytest.mark.system


@pytest.fixture
def roll(world):
    roll = Rolling(world, 4)
    roll.failing = {"web_1"}
    roll.start(reason="<b>CHG1</b>")
    roll.finish()
    return roll


def confirm(page, word):
    button(region(page, "Rolls"), f"{word} the roll of prod/web").click()
    button(page.get_by_role("dialog"), f"{word} the roll").click()


def test_an_operator_resumes_pauses_and_cancels_a_roll(page, dashboard, roll):
    visit(page, dashboard, "group", name="prod/web")
    expect(region(page, "Rolls")).to_contain_text("Halted1 of 4 done, 1 failed")
    expect(region(page, "Rolls")).to_contain_text("<b>CHG1</b>")
    expect(region(page, "Rolls")).to_contain_text("web_1 failed, and is still drained")
    visit(page, dashboard, "group", name="prod/web")
    for word, state in [("Resume", "running"), ("Pause", "paused"), ("Cancel", "cancelled")]:
        confirm(page, word)
        expect(page.get_by_role("dialog")).to_contain_text(f"prod/web is {state}")
        assert roll.view.state == state
        button(page, "Close").click()


def test_a_click_never_lands_on_a_newer_roll(page, dashboard, roll):
    visit(page, dashboard, "group", name="prod/web")
    button(region(page, "Rolls"), "Cancel the roll of prod/web").click()
    roll.cancel()
    roll.start()
    button(page.get_by_role("dialog"), "Cancel the roll").click()
    expect(page.get_by_role("dialog")).to_contain_text("No roll is under way")
    assert roll.view.state == "running"


def test_a_reader_is_offered_nothing(page, dashboard, plane, roll):
    plane.gate.role = Role.READER
    visit(page, dashboard, "group", name="prod/web")
    expect(region(page, "Rolls")).to_contain_text("Halted")
    expect(region(page, "Rolls").get_by_role("button")).to_have_count(0)


def test_a_failed_vm_is_returned_from_the_page(page, dashboard, roll):
    visit(page, dashboard)
    button(region(page, "Rolls"), "Undrain web_1").click()
    button(page.get_by_role("dialog"), "Undrain").click()
    expect(page.get_by_role("dialog")).to_contain_text("web_1 starts to recover")
    roll.until(lambda: roll.out == [])
    expect(button(page, "Undrain web_1")).to_have_count(0)


def test_a_roll_links_to_its_evidence_and_a_past_one_is_found_in_the_list(page, dashboard, roll):
    visit(page, dashboard, "group", name="prod/web")
    region(page, "Rolls").get_by_role("link", name="<b>CHG1</b>").click()
    rows = region(page, "VMs").get_by_role("row")
    expect(rows.filter(has_text="web_1")).to_contain_text("failed. The task exited with status 3.")
    roll.undrain(roll.vms[1])
    roll.cancel()
    roll.step(5)
    roll.failing.clear()
    roll.start(reason="CHG2")
    roll.finish()
    visit(page, dashboard, "rolls")
    expect(region(page, "Rolls")).to_contain_text("Cancelled1 done, 1 failed, 2 not reached")
    page.get_by_role("link", name="<b>CHG1</b>").click()
    for vm, outcome in [("web_0", "Done"), ("web_1", "Failed"), ("web_3", "Not reached")]:
        expect(rows.filter(has_text=vm)).to_contain_text(outcome)
    expect(region(page, "Interventions")).to_contain_text("ada returned web_1 to service")


@pytest.mark.parametrize("words", [(), ("--change", "<b>CHG1</b>")])
def test_the_html_report_reads_in_the_dark_on_a_phone(page, plane, roll, tmp_path, words):
    (file := tmp_path / "report.html").write_text(Cli(plane.url).out("report", "--html", *words))
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(file.as_uri())
    expect(page.locator("body")).to_contain_text("<b>CHG1</b>")
    body = "[...getComputedStyle(document.body).%s.matchAll(/\\d+/g)].map(Number)"
    assert (
        max(page.evaluate(body % "backgroundColor")) < 50 < 200 < min(page.evaluate(body % "color"))
    )
    edges = "[...document.querySelectorAll('td, h1, p')].map(e => e.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= 360


def test_resume_is_offered_for_a_command_only_while_it_can_work(page, dashboard, world):
    roll = Rolling(world, 3)
    roll.start(runner=RUNNER)
    roll.pause()
    visit(page, dashboard)
    confirm(page, "Resume")
    expect(page.get_by_role("dialog")).to_contain_text("is running")
    button(page, "Close").click()
    roll.until(roll.work)
    [job] = roll.work()
    roll.work(CommandResult(event_id=job.event_id, attempt=job.attempt, problem="exited 3"))
    expect(region(page, "Rolls")).to_contain_text("The roll's command is not stored")
    expect(region(page, "Rolls").get_by_role("button")).to_have_text(["Cancel…", "Undrain…"])
