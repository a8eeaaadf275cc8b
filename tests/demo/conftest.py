import os

import pytest

from tests.rigs.processes.demo import Demo


@pytest.fixture
def start_demo(tmp_path):
    started = []

    def start(*options, environment=None, **streams):
        started.append(Demo(tmp_path, os.environ | (environment or {}), *options, **streams))
        return started[-1]

    yield start
    for demo in started:
        print(demo.output)
        with demo.process:
            demo.process.terminate()
