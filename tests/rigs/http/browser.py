"""Small steps that browser tests share."""

from urllib.parse import urlencode

from playwright.sync_api import expect


def visit(page, dashboard, name="", /, **params):
    page.goto(f"{dashboard.url}#/{name}?{urlencode(params)}")
    # The page's own listener has run by the time that a later task does.
    page.evaluate("new Promise((done) => setTimeout(done))")
    expect(page.locator(".freshness")).to_have_text("Live")
    expect(page.locator(".role")).to_be_visible()


def refresh(page):
    """As when the tab comes back into view. It spares a test the wait for the next poll."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(within, name):
    return within.get_by_role("button", name=name)


def tab_to(page, target, most=60):
    for _ in range(most):
        page.keyboard.press("Tab")
        if target.evaluate("node => node === document.activeElement"):
            return
    raise AssertionError("Tab never reached it")
