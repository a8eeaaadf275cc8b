"""`forewarn-agent protect`, as a process on a VM of the fake Azure."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import Fleet
from tests.rigs.http.cli import forewarn
from tests.rigs.http.fake_azure.arm_calls import ArmError
from tests.rigs.http.leases import Leasing
from tests.rigs.processes.waiting import eventually

WAIT_FOR_INPUT = ["sh", "-c", "echo started; read line; exit 7"]
COUNT_INTERRUPTS = """
from signal import *
pthread_sigmask(SIG_BLOCK, {SIGINT, SIGTERM})
interrupts = 0
while print(flush=True) or sigwait({SIGINT, SIGTERM}) == SIGINT:
    interrupts += 1
raise SystemExit(interrupts)
"""


class Host:
    def __init__(self, fleet, arm, flexible):
        self.fleet = fleet
        place = {"resource_group": "prod", "subscription_id": arm.subscription_id}
        vm = Vm.flexible("ci", **place) if flexible else Vm.uniform("ci", 0, **place)
        scale_set = arm.add_scale_set("prod", "ci", flexible=flexible)
        self.vm = arm.add_instance(scale_set, vm.name if flexible else "0", vm_id=vm.vm_id)
        self.machine = fleet.add(vm, boot=False)

    @contextmanager
    def start(self, *words, under=()):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*under, *self.machine.agent_command("protect"), *words]
        with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *words):
        with self.start(*words) as process:
            output, errors = process.communicate()
        return process.returncode, output, errors


@pytest.fixture
def make_host(tmp_path, arm):
    @contextmanager
    def make(control, flexible=False):
        with Fleet(tmp_path, control.url, rate_limit=False) as fleet:
            yield Host(fleet, arm, flexible)

    return make


@pytest.fixture
def host(make_host, control):
    with make_host(control) as host:
        yield host


def test_a_timed_lease_outlives_the_command_and_then_ends(make_host, control, flexible):
    with make_host(control, flexible) as host:
        code, output, _ = host.run("--for", "2h")
    assert (code, output.startswith("Protected from scale-in until 20")) == (0, True)
    control.sweep_after(7000)
    assert host.vm.protected
    control.sweep_after(200)
    assert not host.vm.protected


def test_a_job_starts_only_once_protected_and_its_end_releases_the_lease(arm, host, control):
    arm.update_takes_s = 0.4
    with host.start("--", *WAIT_FOR_INPUT) as job:
        assert (job.stdout.readline(), host.vm.protected) == ("started\n", True)
        assert (job.communicate("\n"), job.returncode) == (("", ""), 7)

    arm.update_takes_s = 0
    control.sweep_after(0)
    assert not host.vm.protected


def test_a_running_job_renews_its_lease_and_a_killed_one_loses_it(host, control):
    with host.start("--lease", "1s", "--", *WAIT_FOR_INPUT) as job:
        job.stdout.readline()
        for _ in range(3):
            control.sweep_after(0.75)
            eventually(lambda: control.views()[0].until > control.clock.now + 0.5, "it is renewed")
        job.kill()
        job.wait()
    assert host.vm.protected
    eventually(lambda: control.sweep_after(1) or not host.vm.protected, "it is lifted")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_reaches_the_job_and_the_lease_is_still_released(host, control, number):
    with host.start("--", "cat") as job:
        eventually(psutil.Process(job.pid).children, "the job has started")
        # Any thread may get a signal. Linux prefers the one whose id it is sent to.
        [renewer] = {thread.id for thread in psutil.Process(job.pid).threads()} - {job.pid}
        os.kill(renewer, number)
        assert job.wait() == 128 + number
    assert [view.state for view in control.views()] == ["lifting"]


def test_ctrl_c_at_a_terminal_reaches_the_job_once(host):
    keyboard, terminal = os.openpty()
    # The first terminal that a session's leader opens becomes its own.
    login = ["sh", "-c", f'exec "$@" <>{os.ttyname(terminal)}', "sh"]
    with host.start("--", sys.executable, "-c", COUNT_INTERRUPTS, under=login) as job:
        job.stdout.readline()
        # Held still, so that a second interrupt could not merge with the first.
        job.send_signal(signal.SIGSTOP)
        os.write(keyboard, b"\x03")
        job.stdout.readline()
        job.send_signal(signal.SIGCONT)
        job.terminate()
        assert job.wait() == 1
    os.close(keyboard)
    os.close(terminal)


def test_a_job_runs_on_unprotected_after_an_operator_unprotects_its_vm(host, control):
    with host.start("--lease", "1s", "--", *WAIT_FOR_INPUT) as job:
        job.stdout.readline()
        forewarn("unprotect", host.vm.name, "--url", control.url)
        assert "An operator has unprotected ci_0" in job.stderr.readline()
        job.communicate("\n")
    assert (job.returncode, host.vm.protected) == (7, False)


def test_a_job_waits_out_throttling(arm, host):
    def throttle(operation, request):
        arm.before = lambda operation, request: None
        raise ArmError(429, "TooManyRequests", "Later.", **{"Retry-After": "1"})

    arm.before = throttle
    assert host.run("--", "echo", "a", "--", "--for") == (0, "a -- --for\n", "")


def test_a_job_does_not_start_if_azure_does_not_confirm_in_time(arm, host):
    arm.outage = 503
    code, output, errors = host.run("--wait", "0.1s", "--", "echo", "ran")
    assert (code, output, "not protected within" in errors) == (1, "", True)


def test_a_job_does_not_start_on_a_vm_that_is_about_to_be_deleted(host):
    host.fleet.schedule("Terminate", host.machine, notice_s=300)
    code, output, errors = host.run("--", "echo", "ran")
    assert (code, output, "already has a Terminate" in errors) == (1, "", True)


def test_a_control_plane_without_the_write_role_says_so(arm, make_host):
    with Leasing(arm, role=False) as control, make_host(control) as host:
        code, output, errors = host.run("--", "echo", "ran")
    assert (code, output, "instanceProtection = true" in errors) == (1, "", True)


def test_bad_usage_takes_no_lease(arm, host):
    usages = [
        (),
        ("--for", "1h", "--", "true"),
        ("--for", "0s"),
        ("--for", "99d"),
        ("--", "no-such"),
    ]
    assert [host.run(*words)[0] for words in usages] == [2, 2, 2, 2, 127]
    assert arm.log == []
