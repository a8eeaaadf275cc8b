"""The page shows what its server tells it, and keeps no rules of its own."""

import re

import pytest
from playwright.sync_api import expect

from forewarn_contract.requests import MAX_REASON_CHARS
from forewarn_protocol.sync import Drain, Phase
from tests.rigs.http.browser import button, region, visit
from tests.rigs.plane.stories import announce

pytestmark = pytest.mark.system


def test_a_newer_servers_codes_are_shown_as_text(page, dashboard, world):
    def with_new_codes(route):
        text = route.fetch().text()
        route.fulfill(body=re.sub(r'"(stage|kind|drain|reason)":"\w*"', r'"\1":"new_\1"', text))

    vm = world.vm("db")
    vm.sync()
    event = announce(world, "Reboot", vm)
    page.route(re.compile("/api/(status|explain)"), with_new_codes)
    visit(page, dashboard)
    expect(region(page, "Alerts")).to_contain_text("New kind")
    expect(region(page, "Open events")).to_contain_text("New stage")
    visit(page, dashboard, "event", id=event.id)
    expect(region(page, "What it waits for")).to_contain_text("New reason")
    expect(region(page, "VMs")).to_contain_text("New drain")
    page.unroute_all(behavior="ignoreErrors")


def test_failed_drains_severities_and_limits_come_from_the_server(page, dashboard, world):
    vm, *_ = world.scale_set(3)
    event = announce(world, "Reboot", vm)
    admission = vm.report(event).admission
    vm.report(event, Phase.DRAINING, drain=Drain.RUNNING, failures=2, admission=admission)
    visit(page, dashboard)
    for name in ("Open events", "Alerts"):
        expect(region(page, name).locator(".badge.bad")).to_have_text("Drain failed")
    button(page, "Hold…").click()
    expect(page.get_by_label("Reason")).to_have_attribute("maxlength", str(MAX_REASON_CHARS))
