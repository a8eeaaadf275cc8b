"""What the package holds, and its installer's steps on Windows, where PowerShell is a stand-in."""

import json
import runpy
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from forewarn_cli.estate.config import AgentConfig
from forewarn_cli.estate.edits import GROUP, OS_IMAGE, TERMINATE, added
from forewarn_cli.estate.package import LIBRARIES, Contents, File, explain_failure
from forewarn_cli.estate.resources import Resource
from forewarn_cli.estate.safety import Rollout

ROOT = Path(__file__).parents[2]


def test_it_holds_each_dependency_of_the_agent():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {each.partition(">")[0] for each in needs} == set(LIBRARIES[2:])


def test_the_web_driver_gets_a_probe_unless_the_config_has_its_own_way():
    def drop_in(text):
        files = {"agent.toml": File(text.encode())}
        config = AgentConfig(control_url="https://x.invalid", driver="web", files=files)
        return tomllib.loads(config.drop_in("id"))

    assert drop_in("")["workload"] == {"driver": "web"}
    assert drop_in("")["traffic"] == {"probe_port": 8099}
    assert "traffic" not in drop_in('[traffic]\nflag_file = "/run/drained"')


def test_a_failure_of_unknown_cause_is_passed_on():
    assert "no Python" in explain_failure("Install FAILED exit status=9009")
    assert explain_failure("Install FAILED timeout") == "Azure says: Install FAILED timeout"


def test_on_windows_the_folder_is_locked_before_any_config_is_written(tmp_path, monkeypatch):
    program, config, steps = tmp_path / "programs/Forewarn", tmp_path / "data/Forewarn", []
    monkeypatch.setenv("PROGRAMFILES", str(program.parent))
    monkeypatch.setenv("PROGRAMDATA", str(config.parent))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        installer = runpy.run_path(str(ROOT / "agent/packaging/enrolment.py"))["main"].__globals__

    def powershell(kind, script, *options):
        assert kind == "-Command" or Path(script).with_name("supervise.py").exists()
        if "-Uninstall" in options:
            shutil.rmtree(program)
        else:
            program.mkdir(exist_ok=True)
        steps.append((options[0] if options else "start", (config / "agent.toml").exists()))

    def run(action, text):
        package = tmp_path / "forewarn.zip"
        files = {"agent.toml": File(text.encode())}
        package.write_bytes(Contents.gather("Windows", files).zipped(""))
        assert "install.ps1" in zipfile.ZipFile(package).namelist()
        installer["sys"] = SimpleNamespace(**{**vars(sys), "platform": "win32", "argv": [package]})
        steps.clear()
        installer["main"](action)

    def check(library, *words):
        return SimpleNamespace(returncode=(config / "agent.toml").read_text() == "bad")

    installer.update(powershell=powershell, agent=check, os=SimpleNamespace(umask=int, fsync=int))
    with pytest.raises(SystemExit, match="12"):
        run("install", "bad")
    assert list(program.parent.iterdir()) == []
    run("install", "first")
    assert steps == [("-Python", False), ("-Python", True), ("start", True)]
    with pytest.raises(SystemExit, match="12"):
        run("install", "bad")
    assert (steps, (config / "agent.toml").read_text()) == ([], "first")
    run("remove", "first")
    assert (list(program.parent.iterdir()), list(config.rglob("*.toml"))) == ([], [])


def test_what_the_first_enrolments_stored_opens(tmp_path):
    sample = json.loads((ROOT / "tests/formats/enrolment-1.json").read_text())
    tagged = Resource({"tags": {"forewarn-enrolled": sample["tag"]}})
    assert added(tagged) == {GROUP, OS_IMAGE, TERMINATE}
    assert json.loads(Rollout.decode(json.dumps(sample["rollout"])).encode()) == sample["rollout"]
    recorded = runpy.run_path(str(ROOT / "agent/packaging/enrolment.py"))["recorded"]
    recorded.__globals__["RECORD"] = record = tmp_path / "record"
    record.write_text(json.dumps(sample["installed"]))
    assert recorded() == sample["installed"]["files"]
