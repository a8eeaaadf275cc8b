import pytest

from tests.rigs.http.fake_azure.az import sign_in
from tests.rigs.http.fake_azure.sdk import trusted_arm
from tests.rigs.http.leases import Leasing


@pytest.fixture
def arm(tmp_path, monkeypatch):
    with trusted_arm(tmp_path / "tls") as arm:
        sign_in(tmp_path, monkeypatch, arm)
        yield arm


@pytest.fixture
def control(arm):
    with Leasing(arm) as control:
        yield control


@pytest.fixture(params=[False, True], ids=["uniform", "flexible"])
def flexible(request):
    return request.param
