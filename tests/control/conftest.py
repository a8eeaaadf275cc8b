import pytest

from tests.rigs.plane.paging import Receiver


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.server.close()
