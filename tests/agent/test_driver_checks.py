"""A driver's idle checks run inside the agent, and still cannot hang it or break it."""

import threading

import pytest

from forewarn_agent.adapters.drivers import hooks_for
from forewarn_agent.config.loading import load_config
from forewarn_agent.lifecycle import RunHook
from forewarn_agent.workloads.web import Web
from forewarn_sim.azure.serving import LoopbackServer, Response
from tests.rigs.processes.waiting import eventually


@pytest.fixture
def hooks_of(tmp_path):
    def hooks_of(text):
        (tmp_path / "agent.toml").touch(mode=0o600)
        (tmp_path / "agent.toml").write_text(text)
        return hooks_for(load_config(tmp_path / "agent.toml"))

    return hooks_of


@pytest.fixture
def health(hooks_of, tmp_path):
    with LoopbackServer(lambda _: Response()) as server:
        hooks = hooks_of(
            f'[workload]\ndriver = "web"\nurl = "{server.url}"\n'
            f'[traffic]\nflag_file = "{tmp_path}/drained"'
        )
        yield lambda timeout_s=60: hooks.run(RunHook(1, "health", timeout_s))


def test_a_driver_that_breaks_only_fails_its_check(health, monkeypatch):
    assert health().ok
    monkeypatch.setattr(Web, "health", lambda _: 1 / 0)
    assert "The driver had an internal error: ZeroDivisionError" in health().output


def test_a_hung_check_times_out_and_later_ones_run_as_programs_until_it_ends(health, monkeypatch):
    let_go, inside = threading.Event(), []

    def hang(_):
        inside.append(threading.current_thread())
        let_go.wait()

    monkeypatch.setattr(Web, "health", hang)
    assert health(timeout_s=0.05).timed_out
    eventually(lambda: inside, "the check has begun")
    assert (health().ok, len(inside)) == (True, 1)
    let_go.set()
    inside[0].join()
    assert (health().ok, len(inside)) == (True, 2)


def test_an_own_can_spare_adds_to_the_drivers_and_cannot_replace_it(hooks_of):
    own = '[hooks]\ncan_spare = ["sh", "-c", "echo Mine says no.; exit 1"]\n'
    with LoopbackServer(lambda _: Response(500, b"")) as broken:
        hooks = hooks_of(f'{own}[workload]\ndriver = "etcd"\nurl = "{broken.url}"')
        for only_drivers in (False, True):
            result = hooks.run(RunHook(1, "can_spare", 60, only_drivers=only_drivers))
            assert (result.ok, "Mine" in result.output) == (False, False)


def test_an_own_can_spare_is_asked_after_the_drivers_yes_unless_its_service_has_stopped(
    hooks_of, monkeypatch
):
    monkeypatch.setattr("forewarn_agent.adapters.drivers.command_for", lambda *_: ["true"])
    own = '[hooks]\ncan_spare = ["sh", "-c", "echo Mine says no.; exit 1"]\n'
    hooks = hooks_of(f'{own}[workload]\ndriver = "etcd"')
    assert hooks.run(RunHook(1, "can_spare", 60)).output == "Mine says no.\n"
    assert hooks.run(RunHook(1, "can_spare", 60, only_drivers=True)).ok
