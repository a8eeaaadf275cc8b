from contextlib import ExitStack

import pytest

from tests.rigs.processes.site import control_plane, watched_site


@pytest.fixture(scope="session")
def shared_control(tmp_path_factory):
    timings = {"sweep_s": 1, "close_started_s": 0.5}
    with control_plane(tmp_path_factory.mktemp("control"), timings) as control:
        yield control


@pytest.fixture
def open_site(tmp_path, shared_control):
    # The test before may have killed it.
    shared_control.start()
    with ExitStack() as sites:
        yield lambda control=shared_control, **options: sites.enter_context(
            watched_site(tmp_path, control, **options)
        )


@pytest.fixture
def site(open_site):
    return open_site()
