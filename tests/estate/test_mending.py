"""A failure at any step is reported, and the same command then finishes the job."""

import itertools
import signal
import subprocess
import threading
import time

import pytest

from tests.rigs.http.cli import FOREWARN
from tests.rigs.http.fake_azure.arm_calls import ArmError

JOBS = ("put_version", "patch_scale_set", "patch_vm", "upgrade_instances", "delete_version")


def fail_each_step_once(estate, how):
    """Each run gets one step further than the last. Returns the operations that were failed."""
    failed, seen = [], set()

    def fail_once(step, operation):
        if step not in seen:
            seen.add(step)
            failed.append(operation)
            raise ArmError(409, "Conflict", "It failed at https://x.invalid/?sig=secret")

    def on_call(operation, request):
        if request.method != "GET":
            fail_once((request.method, request.path, request.body), operation)

    if how == "refused":
        estate.arm.before = estate.blobs.before = on_call
    else:
        estate.arm.jobs.before = lambda operation: fail_once(operation, operation)
    return failed


def until_done(run, failed):
    for _ in range(30):
        before = len(failed)
        result = run(code=None)
        assert "secret" not in result.output
        if len(failed) == before or result.exit_code == 0:
            assert result.exit_code == 0, result.output
            return
        assert result.exit_code == 1
        assert "Run the same command again" in result.stderr
    pytest.fail(f"it never finished: {failed}")


@pytest.mark.parametrize("how", ["refused", "failed later"])
def test_a_second_run_mends_a_failure_at_each_step(estate, flexible, how):
    estate.arm.unconfirmed.identity_is_in_model = how == "refused"
    scale_set, vms = estate.scale_set(2, flexible=flexible)
    before = estate.snapshot()
    # Time flies, or so many runs would be throttled.
    estate.arm.clock = itertools.count(time.time(), 5).__next__
    failed = fail_each_step_once(estate, how)
    until_done(
        lambda **options: estate.enroll("web", "--observe", "--wait", "2s", **options), failed
    )
    assert estate.members == sorted(vm.name for vm in vms)
    assert scale_set.terminate_minutes == 5
    undone = fail_each_step_once(estate, how)
    until_done(lambda **options: estate.unenroll("web", "--wait", "2s", **options), undone)
    assert (estate.members, estate.snapshot()) == ([], before)
    assert {*failed, *undone} >= set(JOBS) - {"upgrade_instances" if flexible else "patch_vm"}


@pytest.mark.system
def test_ctrl_c_stops_the_changes_at_once_and_a_second_run_goes_on(estate):
    estate.scale_set()
    install, reached, stopped = estate.arm.writes.run_in_guest, threading.Event(), threading.Event()

    def install_slowly(*given):
        reached.set()
        stopped.wait(60)
        return install(*given)

    estate.arm.writes.run_in_guest = install_slowly
    words = ["enroll", "web", "--observe", "--yes", "--url", estate.control.url]
    with subprocess.Popen([*FOREWARN, *words]) as process:
        assert reached.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT
    stopped.set()
    estate.arm.jobs.finish()
    assert estate.members == ["web_0"]
    estate.enroll()
    assert estate.members == ["web_0", "web_1", "web_2"]


def test_a_failed_install_is_explained_and_tried_again(estate, flexible):
    _, vms = estate.scale_set(flexible=flexible)
    last = max(vms, key=lambda vm: vm.id)
    estate.broken[last] = 12
    assert f"{last.name}: `forewarn-agent check" in estate.enroll(code=1).stderr
    estate.broken.clear()
    estate.enroll()
    assert (len(estate.members), len(estate.arm.galleries.versions)) == (3, 1)


@pytest.mark.parametrize("shows_results", [True, False])
def test_success_takes_a_report_whatever_azure_shows(estate, shows_results):
    estate.arm.writes.shows_results = shows_results
    estate.scale_set(1)
    estate.first_report = None
    words = ("web", "--observe", "--wait", "0s")
    assert (
        "web_0: The agent has not reported. Check the VM's route"
        in estate.enroll(*words, code=1).stderr
    )
    estate.first_report = {"feed_ok": False}
    assert "cannot read Scheduled Events" in estate.enroll(*words, code=1).stderr
    estate.first_report = {"feed_ok": True}
    estate.enroll(*words)


def test_an_agent_that_did_not_retire_keeps_its_identity(estate):
    _, (vm,) = estate.scale_set(1)
    estate.enroll()
    estate.broken[vm] = 14
    assert (
        "web_0: The VM has not left its group"
        in estate.unenroll("web", "--wait", "0s", code=1).stderr
    )
    assert len(vm.identities) == 1
    estate.broken.clear()
    estate.enroll()
    estate.unenroll()
    assert estate.members == []


def test_throttling_and_slow_operations_are_waited_out(estate):
    estate.scale_set(1)
    throttled, polled = set(), threading.Event()

    def throttle_once(operation, request):
        if operation in ("patch_scale_set", "upgrade_instances", "poll_job", "put_identity"):
            if operation not in throttled:
                throttled.add(operation)
                raise ArmError(429, "TooManyRequests", "Slow down.", **{"Retry-After": "1"})
            if len(estate.arm.calls("poll_job")) > 1:
                polled.set()

    estate.arm.before = throttle_once
    estate.arm.jobs.before = lambda operation: polled.wait(60)
    estate.enroll()
    assert (estate.members, len(throttled)) == (["web_0"], 4)


def test_what_another_writer_adds_meanwhile_is_kept(estate):
    vm = estate.arm.add_vm("prod", "web")

    def retag(operation, request):
        if operation == "patch_vm" and not vm.tags:
            vm.tags, vm.revision = {"owner": "shop"}, vm.revision + 1

    estate.arm.before = retag
    estate.enroll()
    assert [call.status for call in estate.arm.calls("patch_vm")] == [412, 200]
    assert vm.tags["owner"] == "shop"


def test_an_operator_who_may_only_read_is_told_so(estate):
    estate.scale_set(1)
    estate.arm.read_only.add("secret-for-arm")
    assert "Your Azure account lacks a permission" in estate.enroll(code=1).stderr
