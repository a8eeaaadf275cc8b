import os
import time

import pytest

from tests.rigs.http.api import Served
from tests.rigs.http.cli import Cli
from tests.rigs.plane.world import World


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """Nothing of the developer's own sign-in, control plane or terminal."""
    ours = ("FOREWARN_", "AZURE_CLIENT_", "AZURE_TENANT_", "AZURE_FEDERATED_", "TTY_")
    for name in list(os.environ):
        if name.startswith(ours) or name in ("FORCE_COLOR", "NO_COLOR", "COLUMNS", "LINES"):
            monkeypatch.delenv(name)


@pytest.fixture
def world():
    # `--since` counts back from this machine's clock.
    return World(now=time.time() - 3600)


class CurrentPlane:
    """Stands for each test's plane in turn, since a server takes long to start and stop."""

    plane = None

    def __getattr__(self, name):
        return getattr(self.plane, name)


@pytest.fixture(scope="module")
def served():
    current = CurrentPlane()
    with Served(current) as api:
        yield current, api.url


@pytest.fixture
def cli(world, served):
    current, url = served
    current.plane = world.plane
    return Cli(url)


@pytest.fixture
def offline():
    return Cli()
