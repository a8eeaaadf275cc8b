"""`[workload]`, and the way from it to a driver's hooks."""

import json
import subprocess
import sys
from importlib import import_module

import pytest

from forewarn_agent.config.keys import RULES
from forewarn_agent.config.loading import load_config
from forewarn_agent.config.workload import DRIVERS, is_driver
from forewarn_agent.errors import ConfigError
from forewarn_agent.workloads.base import Driver
from forewarn_sim.azure.serving import LoopbackServer, Response


@pytest.fixture
def load(tmp_path):
    def load(text, **drop_ins):
        (tmp_path / "agent.d").mkdir(mode=0o700, exist_ok=True)
        files = {"agent": text, **{f"agent.d/{name}": more for name, more in drop_ins.items()}}
        for name, content in files.items():
            (tmp_path / f"{name}.toml").touch(mode=0o600)
            (tmp_path / f"{name}.toml").write_text(content)
        return load_config(tmp_path / "agent.toml")

    return load


@pytest.mark.parametrize("name", DRIVERS)
def test_the_agents_list_matches_the_driver(name):
    driver = import_module(f"forewarn_agent.workloads.{name.replace('-', '_')}").DRIVER
    public = {each for each in vars(driver) if each[0] != "_"} - set(vars(Driver))
    assert public == {*DRIVERS[name].hooks.split(), "check"}


def test_every_key_belongs_to_some_driver():
    assert set(RULES["workload"]) == {"driver"}.union(*(each.keys for each in DRIVERS.values()))


@pytest.mark.parametrize("written", ["redis-sentinel", "Redis_Sentinel"])
def test_two_lines_give_the_hooks_and_are_reported(load, written):
    config = load(f'[workload]\ndriver = "{written}"')
    facts = config.settings.facts
    assert facts.driver == "redis-sentinel"
    assert {"drain", "recover", "health", "ready"} <= set(facts.hooks)
    assert json.loads(config.hooks["drain"][-1])["sentinel_url"] == "redis://127.0.0.1:26379"


def test_a_hook_of_ones_own_replaces_that_one_hook(load):
    config = load('[workload]\ndriver = "etcd"', mine='[hooks]\nready = ["true"]')
    assert (config.hooks["ready"], is_driver(config.hooks["drain"])) == (["true"], True)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('url = "http://127.0.0.1"', "needs a driver. Allowed: web, systemd"),
        ('driver = "kafka"', "Allowed: web, systemd"),
        (
            'driver = "etcd"\nunits = ["a"]',
            "the etcd driver has no key units. Allowed: driver, url",
        ),
        ('driver = "systemd"', "needs units"),
        ('driver = "systemd"\nunits = "worker"', "a list of units"),
        ('driver = "systemd"\nunits = ["--all"]', "a list of units"),
        ('driver = "slurm"\nnode = "node[1-9]"', "one node"),
        ('driver = "web"', "needs [traffic]"),
        ('driver = "etcd"\nurl = "redis://127.0.0.1"', "starts with http:// or https://"),
        ('driver = "etcd"\nuser = "root"', "needs password_file when user is set"),
        ('driver = "etcd"\npassword_file = "/p"', "needs user when password_file is set"),
        ('driver = "etcd"\nkey_file = "/k"', "needs cert_file when key_file is set"),
        ('driver = "etcd"\nurl = "http://root:hunter2@127.0.0.1"', "goes in a file"),
        ('driver = "etcd"\npassword = "hunter2"', "password_file"),
        ('driver = "etcd"\npassword_file = "hunter2"', "an absolute path"),
    ],
)
def test_a_mistake_is_named_and_no_password_is_shown(load, keys, said):
    with pytest.raises(ConfigError) as refusal:
        load(f"[workload]\n{keys}")
    assert said in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_the_agent_imports_no_driver():
    code = "import sys, forewarn_agent.commands.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "forewarn_agent.config.workload" in modules
    assert "forewarn_agent.workloads" not in modules


@pytest.mark.parametrize(("status", "ok", "said"), [(404, True, "answers"), (502, False, "502")])
def test_check_tries_the_driver(load, tmp_path, status, ok, said):
    with LoopbackServer(lambda request: Response(status, b"")) as server:
        config = load(
            f'imds_url = "http://127.0.0.1:9"\nstate_dir = "{tmp_path}/state"\n'
            f'[workload]\ndriver = "web"\nurl = "{server.url}"\n'
            f'[traffic]\nflag_file = "{tmp_path}/drained"'
        )
        command = [sys.executable, "-m", "forewarn_agent", "check", "--json", "--config"]
        done = subprocess.run([*command, config.file], capture_output=True)
    (finding,) = (each for each in json.loads(done.stdout)["checks"] if each["name"] == "driver")
    assert finding["ok"] is ok
    assert finding["message"].startswith("web supplies drain, health.")
    assert said in finding["message"]
