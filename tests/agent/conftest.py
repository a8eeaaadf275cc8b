import pytest

from forewarn_sim.azure.serving import Authority
from tests.rigs.processes.agent import LoneAgent


@pytest.fixture
def rig(tmp_path):
    with LoneAgent(tmp_path) as rig:
        yield rig


@pytest.fixture
def tls_rig(tmp_path):
    with LoneAgent(tmp_path, tls=Authority(tmp_path / "ca")) as rig:
        rig.configure(audience="api://forewarn", identity_client_id="the-identity")
        yield rig
