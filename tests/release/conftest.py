import json
import os

import pytest

from release import agent, tools
from tests.release import bicep


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Fill a folder once in a run, for all of its workers. `fill` may install packages."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "release"

    def build(name, fill):
        def fill_with_package_index(folder):
            folder.mkdir()
            with pytest.MonkeyPatch.context() as patch:
                # The loopback guard would keep pip from its index. No product code runs here.
                patch.delenv("PYTHONPATH")
                fill(folder)

        return tools.once(shared / name, fill_with_package_index)

    return build


@pytest.fixture(scope="session")
def agent_library(build_once):
    return build_once("library", lambda folder: agent.build_library(folder / "lib")) / "lib"


@pytest.fixture(scope="session")
def deb(build_once, agent_library):
    folder = build_once("deb", lambda out: agent.build_deb(agent_library, out / "work", out))
    return folder / "forewarn-agent.deb"


@pytest.fixture(scope="session")
def rpm(build_once, agent_library):
    folder = build_once("rpm", lambda out: agent.build_rpm(agent_library, out / "work", out))
    return folder / "forewarn-agent.rpm"


@pytest.fixture(scope="session")
def unpacked_deb(build_once, deb):
    return build_once("unpacked-deb", lambda root: tools.run("dpkg-deb", "-x", deb, root))


@pytest.fixture(scope="session")
def compiled(build_once):
    return build_once("bicep", bicep.compile_entry_templates)


@pytest.fixture(scope="session")
def main(compiled):
    return json.loads(json.loads((compiled / "main.json").read_text())["templateJson"])
