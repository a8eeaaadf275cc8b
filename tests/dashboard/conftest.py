import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from forewarn_cli.dashboard.server import Dashboard
from forewarn_sim.azure.serving import Authority
from tests.rigs.http.api import TOKEN, Person, Served
from tests.rigs.plane.world import World

LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
# It only bounds a failure.
TIMEOUT_MS = 60_000


@pytest.fixture
def world():
    return World("[defaults]\nmax_unavailable = 1\n")


@pytest.fixture
def plane(world):
    with Served(world.plane, Person()) as plane:
        yield plane


@pytest.fixture
def dashboard(plane):
    with Dashboard(plane.client()) as dashboard:
        yield dashboard


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def remote_plane(world, authority, monkeypatch):
    """Over https, and wanting a sign-in."""
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.ca_file))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Served(world.plane, Person(TOKEN), tls=authority) as plane:
        yield plane


@pytest.fixture
def keyed_dashboard(remote_plane):
    with Dashboard(remote_plane.client()) as dashboard:
        yield dashboard


# Not for the session: Playwright keeps an event loop running, which would trip other tests.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY)


@pytest.fixture
def context(browser):
    with closing(browser.new_context(viewport={"width": 1280, "height": 720})) as context:
        context.set_default_timeout(TIMEOUT_MS)
        yield context


@pytest.fixture
def page(context):
    """Fails its test on a script error, a breach of the security policy or a foreign request."""
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    local = ("http://127.0.0.1:", "file:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield page
    assert faults == []
