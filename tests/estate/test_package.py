"""What the package holds, and its installer's steps on Windows, where PowerShell is a stand-in."""

import io
import itertools
import json
import math
import runpy
import shutil
import sys
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from forewarn_agent.commands import service
from forewarn_cli.bundle.sources import DEPENDENCIES
from forewarn_cli.estate.config import AgentConfig
from forewarn_cli.estate.edits import GROUP, OS_IMAGE, TERMINATE, added
from forewarn_cli.estate.package import Contents, File, explain_failure
from forewarn_cli.estate.safety import Rollout
from forewarn_cli.subscription.resources import Compute

ROOT = Path(__file__).parents[2]
INSTALLER = ROOT / "agent/packaging/enrolment.py"


def test_it_holds_each_dependency_of_the_agent():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {each.partition(">")[0] for each in needs} == set(DEPENDENCIES)


def test_the_web_driver_gets_a_probe_unless_the_config_has_its_own_way():
    def drop_in(text):
        files = {"agent.toml": File(text.encode())}
        config = AgentConfig(control_url="https://x.invalid", drivers=["web"], files=files)
        return tomllib.loads(config.drop_in("id"))

    assert drop_in("")["workload"] == {"driver": "web"}
    assert drop_in("")["traffic"] == {"probe_port": 8099}
    assert "traffic" not in drop_in('[traffic]\nflag_file = "/run/drained"')


def test_a_failure_of_unknown_cause_is_passed_on():
    assert "glibc 2.17" in explain_failure("Install FAILED exit status=10")
    assert explain_failure("Install FAILED timeout") == "Azure says: Install FAILED timeout"


class Rebooted(BaseException):
    pass


class WindowsVm:
    """Runs the real installer. It reboots at its `steps_left`th write, deletion or program."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.scripts, self.steps_left, self.waited = folder, [], math.inf, 0
        self.program, self.config = folder / "programs/Forewarn", folder / "data/Forewarn"
        monkeypatch.setenv("PROGRAMFILES", str(self.program.parent))
        monkeypatch.setenv("PROGRAMDATA", str(self.config.parent))
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "win32")
            self._installer = runpy.run_path(str(INSTALLER))["main"].__globals__
        self._installer.update(powershell=self._powershell, agent=self._agent)
        self._installer["os"] = SimpleNamespace(umask=int, fsync=int)
        for name in ("write", "delete", "powershell", "agent"):
            self._installer[name] = self._until_the_reboot(self._installer[name])

    def run(self, action, text, hook="hooks/a.ps1"):
        files = {"agent.toml": File(text.encode()), hook: File(b"")}
        package = self.folder / "forewarn.zip"
        with zipfile.ZipFile(package, "w") as archive:
            for name, file in files.items():
                entry = zipfile.ZipInfo(f"config/{name}")
                entry.external_attr = 0o100600 << 16
                archive.writestr(entry, file.content)
        python = str(self.folder / "setup/python/python.exe")
        own = {"platform": "win32", "argv": [package], "executable": python}
        self._installer["sys"] = SimpleNamespace(**{**vars(sys), **own})
        self.scripts.clear()
        try:
            self._installer["main"](action)
        except SystemExit as failure:
            return failure.code
        return 0

    def files(self):
        """With their text, outside the folder that the package is downloaded to."""
        found = (each for each in self.folder.glob("*/**/*") if each.is_file())
        return {each.name: each.read_text() for each in found}

    def _until_the_reboot(self, step):
        def run(*arguments):
            self.steps_left -= 1
            if self.steps_left == 0:
                raise Rebooted
            return step(*arguments)

        return run

    def _powershell(self, kind, script, *options):
        is_configured = (self.config / "hooks/a.ps1").exists()
        self.scripts.append(("start" if kind == "-Command" else "install.ps1", is_configured))
        if "-Uninstall" in options:
            shutil.rmtree(self.program, ignore_errors=True)
        elif kind == "-File":
            assert script == self.folder / "setup/install.ps1"
            for folder in (self.program, self.config):
                folder.mkdir(parents=True, exist_ok=True)
            (self.program / "forewarn-agent.cmd").touch()
            (self.config / "agent.toml").touch()

    def _agent(self, library, *words):
        if "status" in words:
            return SimpleNamespace(stdout='{"running": true}')
        if "await-task" in words:
            return SimpleNamespace(returncode=self.waited)
        return SimpleNamespace(returncode=(self.config / "agent.toml").read_text() == "bad")


def test_the_windows_package_holds_what_its_command_and_installer_run():
    package = zipfile.ZipFile(io.BytesIO(Contents.gather("Windows", {}).zipped("")))
    needed = {"__main__.py", "install.ps1", "supervise.py", "agent.toml", "lib/__main__.py"}
    assert {*needed, "python/win-64"} <= set(package.namelist())


def test_on_windows_the_folder_is_locked_before_any_config_is_written(tmp_path, monkeypatch):
    vm = WindowsVm(tmp_path, monkeypatch)
    assert (vm.run("install", "bad"), vm.files()) == (12, {})
    assert vm.run("install", "first") == 0
    assert vm.scripts == [("install.ps1", False), ("install.ps1", True), ("start", True)]
    installed = vm.files()
    assert (vm.run("install", "bad"), vm.files()) == (12, installed)
    assert (vm.run("remove", "first"), vm.files()) == (0, {})
    assert vm.run("remove", "first") == 0


def test_nothing_is_changed_under_a_task_that_does_not_end(tmp_path, monkeypatch):
    vm = WindowsVm(tmp_path, monkeypatch)
    vm.run("install", "first")
    installed, vm.waited = vm.files(), service.TASK_RUNNING
    assert (vm.run("install", "second"), vm.scripts, vm.files()) == (15, [], installed)
    # Taking that change back needs no wait, and restarts nothing.
    assert (vm.run("install", "first"), vm.scripts, vm.files()) == (0, [], installed)
    assert "task was still running" in explain_failure("Update FAILED exit status=15")


def test_a_new_agent_that_crashes_is_not_taken_for_a_running_task(tmp_path, monkeypatch):
    vm = WindowsVm(tmp_path, monkeypatch)
    vm.run("install", "first")
    installed, vm.waited = vm.files(), 1
    assert (vm.run("install", "second"), vm.files()) == (13, installed)


@pytest.mark.parametrize(
    ("is_enrolled", "cut_short", "rerun"),
    [
        (False, ("install", "new"), ("install", "new")),
        (False, ("install", "new"), ("remove", "new")),
        (False, ("install", "bad"), ("remove", "bad")),
        (True, ("install", "new"), ("install", "new")),
        (True, ("install", "bad"), ("install", "bad")),
        (True, ("remove", "old"), ("remove", "old")),
    ],
)
def test_a_reboot_at_any_step_changes_no_outcome(
    is_enrolled, cut_short, rerun, tmp_path, monkeypatch
):
    def outcome(step):
        (tmp_path / str(step)).mkdir()
        vm = WindowsVm(tmp_path / str(step), monkeypatch)
        if is_enrolled:
            vm.run("install", "old", "hooks/old.ps1")
        vm.steps_left = step
        with suppress(Rebooted):
            vm.run(*cut_short)
        has_rebooted, vm.steps_left = vm.steps_left == 0, math.inf
        return has_rebooted, (vm.run(*rerun), vm.files())

    _, undisturbed = outcome(math.inf)
    for step in itertools.count(1):
        has_rebooted, result = outcome(step)
        assert result == undisturbed, step
        if not has_rebooted:
            break
    assert step > 4


def test_the_note_of_a_config_on_trial_opens(tmp_path, monkeypatch):
    vm = WindowsVm(tmp_path, monkeypatch)
    vm.run("install", "on trial")
    shutil.copy(ROOT / "tests/formats/config-trial-1.json", vm.config / ".before-enroll.json")
    assert vm.run("install", "bad") == 12
    assert (vm.files()["agent.toml"], "a.ps1" in vm.files()) == ("observe = true\n", False)


def test_what_the_first_enrolments_stored_opens(tmp_path):
    sample = json.loads((ROOT / "tests/formats/enrolment-1.json").read_text())
    tagged = Compute.model_validate({"name": "web", "tags": {"forewarn-enrolled": sample["tag"]}})
    assert added(tagged) == {GROUP, OS_IMAGE, TERMINATE}
    assert json.loads(Rollout.decode(json.dumps(sample["rollout"])).encode()) == sample["rollout"]
    recorded = runpy.run_path(str(INSTALLER))["recorded"]
    recorded.__globals__["RECORD"] = record = tmp_path / "record"
    record.write_text(json.dumps(sample["installed"]))
    assert recorded() == sample["installed"]["files"]
