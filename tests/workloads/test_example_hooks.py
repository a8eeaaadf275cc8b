"""The example hooks, run as the agent runs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from forewarn_sim.azure.serving import LoopbackServer, Response

EXAMPLES = Path(__file__).parents[2] / "agent" / "examples"


def run(name, *arguments, event="Reboot", **environment):
    environment = {
        "FOREWARN_EVENT_TYPE": event,
        "FOREWARN_RESOURCES": "web_2,web_3",
        "FOREWARN_VM_NAME": "web_3",
        **environment,
    }
    return subprocess.run(
        [EXAMPLES / name, *map(str, arguments)],
        env={"PATH": os.environ["PATH"], **environment},
        capture_output=True,
        text=True,
    )


class TestTempDisk:
    @pytest.fixture
    def saved(self, tmp_path):
        self.folder, self.archive = tmp_path / "my cache", tmp_path / "cache.tar"
        self.folder.mkdir()
        (self.folder / ".index").write_text("warm")
        self.hook("save", "Reboot")
        assert not self.archive.exists()
        self.hook("save", "Redeploy")

    def hook(self, action, event="Redeploy"):
        run("temp-disk.sh", action, self.folder, self.archive, event=event).check_returncode()

    def test_survives_a_redeploy_and_a_second_drain_after_it(self, saved):
        mode = self.folder.stat().st_mode
        shutil.rmtree(self.folder)
        for action in ("save", "restore", "restore"):
            self.hook(action)
        assert ((self.folder / ".index").read_text(), self.folder.stat().st_mode) == ("warm", mode)

    def test_is_restored_though_the_boot_has_put_files_on_the_new_disk(self, saved):
        shutil.rmtree(self.folder)
        (self.folder / "lost+found").mkdir(parents=True)
        for action in ("save", "restore"):
            self.hook(action)
        assert sorted(each.name for each in self.folder.iterdir()) == [".index", "lost+found"]

    def test_is_not_rolled_back_after_a_cancelled_redeploy(self, saved):
        (self.folder / ".index").write_text("warmer")
        self.hook("restore")
        assert ((self.folder / ".index").read_text(), self.archive.exists()) == ("warmer", False)


@pytest.mark.system
def test_deregistering_acts_on_a_terminate_and_undoes_only_that(tmp_path):
    seen, statuses = [], [500, 204, 404, 201]

    def inventory(request):
        seen.append(f"{request.method} {request.path}")
        return Response(statuses.pop(0), b"", {})

    steps = [("leave", "Reboot"), ("rejoin", "Reboot"), *[("leave", "Terminate")] * 3]
    steps += [("rejoin", "Terminate")] * 2
    with LoopbackServer(inventory) as server:
        codes = [
            run("deregister.sh", action, tmp_path / "left", server.url, event=event).returncode
            for action, event in steps
        ]
    assert codes == [0, 0, 1, 0, 0, 0, 0]
    assert seen == ["DELETE /web_3"] * 3 + ["PUT /web_3"]
