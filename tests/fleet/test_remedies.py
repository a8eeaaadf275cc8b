"""Commands that an alert gives, run as they are written against real agents."""

import shlex
import subprocess
import sys

import pytest

from forewarn_sim.azure.imds import Route
from tests.rigs.http.cli import Cli, flat
from tests.rigs.processes.site import control_plane, fail, is_out_of_traffic, mend
from tests.rigs.processes.waiting import eventually

SOON = {
    "sweep_s": 0.3,
    "stays_out_s": 1,
    "maintenance_overdue_s": 1,
    "feed_failing_s": 1,
    "approved_unstarted_s": 1,
}
# Runs the agent with a clock that is five minutes slow while the file in its first argument exists.
WITH_SLOW_CLOCK = """
import os, runpy, sys, time
marker, true_time = sys.argv.pop(1), time.time
time.time = lambda: true_time() - 300 * os.path.exists(marker)
runpy.run_module("forewarn_agent", run_name="__main__")
"""


@pytest.fixture(scope="module")
def hasty_control(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control"), SOON) as control:
        yield control


@pytest.fixture
def site(open_site, hasty_control):
    return open_site(hasty_control)


def alerts(site, kind):
    return [each for each in site.control.status(group=site.group).alerts if each.kind == kind]


def follow(site, kind, situation):
    """Runs the alert's first command where the alert says, and returns what it prints."""
    [alert] = eventually(
        lambda: [each for each in alerts(site, kind) if each.facts.situation == situation],
        f"{kind} opens",
    )
    step = alert.remedy.steps[0]
    _, *words = shlex.split(step.command)
    if not step.on_vm:
        return Cli(site.control.url).out(*words)
    [machine] = [each for each in site.machines if each.name == step.on_vm]
    done = subprocess.run(machine.agent_command(*words), capture_output=True, text=True, check=True)
    return done.stdout


def step_of(site, kind, number=1):
    [alert] = eventually(lambda: alerts(site, kind), f"{kind} opens")
    return alert.remedy.steps[number - 1]


def complaints(site, step):
    """Runs a step's `check` on the VM that it names, and returns all but the lines that are ok."""
    program, *words = shlex.split(step.command)
    assert (program, words) == ("forewarn-agent", ["check"])
    [machine] = [each for each in site.machines if each.name == step.on_vm]
    done = subprocess.run(machine.agent_command(*words), capture_output=True, text=True)
    assert "ok    config" in done.stdout, done.stderr
    assert done.returncode == ("FAIL" in done.stdout), done.stderr
    return flat(" ".join(line for line in done.stdout.splitlines() if not line.startswith("ok")))


def is_mended(site, kind):
    site.wait_until_all_available()
    eventually(lambda: not alerts(site, kind), f"{kind} resolves")
    return not any(map(is_out_of_traffic, site.machines))


def test_forgotten_maintenance_ends(site):
    vm, _ = site.boot(2, "patched")
    subprocess.run(vm.agent_command("maintenance", "begin"), capture_output=True, check=True)
    follow(site, "maintenance_overdue", "in_maintenance")
    assert is_mended(site, "maintenance_overdue")


def test_the_vm_of_a_cancelled_roll_returns(site):
    site.boot(2, "patched")
    cli, options = Cli(site.control.url), ("--reason", "CHG1", "--soak", "0")
    cli("roll", "start", site.group, *options, "--", "false", "{vm}", code=1)
    cli("roll", "cancel", site.group)
    follow(site, "stays_out", "kept_out")
    assert is_mended(site, "stays_out")


def test_a_stranded_vm_returns(site):
    vm = site.build("patched")
    vm.configure({**vm.config, "hooks": {"drain": vm.config["hooks"]["drain"]}})
    vm.boot()
    site.boot(1, "patched")
    event = site.schedule("Reboot", vm, ignores_approval=True)
    site.wait_for("drained", vm, event)
    site.cancel(event)
    follow(site, "stays_out", "stranded")
    assert is_mended(site, "stays_out")


def test_a_restart_of_the_control_plane_is_unknown_time(site):
    site.boot(3, "patched")
    site.control.kill()
    # Long enough for every VM to look silent.
    for _ in range(7):
        site.settle(*site.machines)
    site.control.start()
    cli = Cli(site.control.url)
    assert "over budget" not in cli.out("status", "--group", site.group)

    def service():
        return cli.json("report", "--group", site.group)["total"]["service"]

    assert eventually(lambda: service()["minutes_unknown"] and service(), "the gap is filed")
    assert not service()["minutes_past_limit"]


def test_a_failing_check_is_shown(site):
    vm, _ = site.boot(2, "patched", hooks=("health",))
    fail(vm, "health")
    assert "the health hook was told to fail" in flat(follow(site, "stays_out", "unwell"))
    mend(vm, "health")
    assert is_mended(site, "stays_out")


@pytest.mark.system
def test_check_names_a_stopped_agent(site):
    _, vm = site.boot(2, "patched")
    vm.agent.kill()
    step = step_of(site, "member_silent")
    assert "warn agent The agent is not running" in complaints(site, step)
    vm.agent.start()
    assert is_mended(site, "member_silent")
    assert "warn agent" not in complaints(site, step)


@pytest.mark.system
def test_check_names_a_feed_that_cannot_be_read(site):
    [vm] = site.boot(1, "patched")
    vm.endpoint.drop(Route.EVENTS)
    step = step_of(site, "feed_failing")
    said = complaints(site, step)
    assert "FAIL feed Scheduled Events cannot be read: IMDS did not answer" in said
    assert "firewall" in said
    assert "The agent's polls have failed since" in said
    vm.endpoint.heal()
    assert is_mended(site, "feed_failing")
    assert "IMDS" not in complaints(site, step)


@pytest.mark.system
def test_check_names_a_wrong_clock(site):
    vm = site.build("patched")
    slow = vm.directory / "slow-clock"
    slow.touch()
    _, _, _, *words = vm.agent.command
    vm.agent.command = [sys.executable, "-c", WITH_SLOW_CLOCK, str(slow), *words]
    vm.boot()
    step = step_of(site, "clock_wrong")
    assert "warn clock This VM's clock is 5m behind" in complaints(site, step)
    slow.unlink()
    assert is_mended(site, "clock_wrong")
    assert "warn clock" not in complaints(site, step)


@pytest.mark.system
def test_check_names_an_approval_that_cannot_be_sent(site):
    vm, _ = site.boot(2, "patched")
    vm.endpoint.fail(Route.APPROVE, status=403)
    event = site.schedule("Redeploy", vm)
    explain, check = (step_of(site, "approved_not_started", number) for number in (1, 2))
    story = flat(Cli(site.control.url).out(*shlex.split(explain.command)[1:]))
    story = story.replace(explain.advice, "")
    assert ("approved" in story, "approval_sent" in story) == (True, False)
    said = complaints(site, check)
    assert "FAIL approval The Redeploy cannot be approved: IMDS answered 403." in said
    vm.endpoint.heal()
    site.see_through(event, vm)
    assert is_mended(site, "approved_not_started")
    assert "FAIL" not in complaints(site, check)
