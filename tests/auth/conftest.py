import pytest

from forewarn_sim.azure.serving import Authority
from tests.rigs.http.directory import Directories
from tests.rigs.http.fake_azure.arm import FakeArm
from tests.rigs.http.fake_azure.entra import FakeEntra
from tests.rigs.plane.world import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = Authority(tmp_path / "tls")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.ca_file))
    return authority


@pytest.fixture
def entra(authority):
    with FakeEntra(authority) as entra:
        yield entra


@pytest.fixture
def rig(authority, clock):
    with FakeArm(authority, clock=clock) as arm:
        yield Directories(arm, clock)
