"""Sets with the Automatic or Rolling policy. The `estate` fixture fails if any VM is restarted."""

import itertools
import json
import shlex
import time
from pathlib import Path

import pytest

from forewarn_cli.estate.arm import Arm
from forewarn_cli.subscription.marks import POLICY_TAG, policy_as_tag, policy_from_tag
from tests.estate.test_no_restart import new_image, on_first
from tests.rigs.http.cli import flat
from tests.rigs.http.estate import config_in
from tests.rigs.http.fake_azure.arm_calls import ArmError

SURGE = {"maxSurge": True, "maxBatchInstancePercent": 50, "pauseTimeBetweenBatches": "PT2M"}
ROLLING = {"upgrade_mode": "Rolling", "rolling_policy": SURGE, "automatic_os_upgrade": True}


class Crash(BaseException):
    """No handler in the command sees it."""


@pytest.fixture(autouse=True)
def unthrottled(estate):
    estate.arm.clock = itertools.count(time.time(), 5).__next__


def policy_of(scale_set):
    held = {name: getattr(scale_set, name) for name in ROLLING}
    return {**held, **{name: each for name, each in scale_set.tags.items() if name == POLICY_TAG}}


@pytest.mark.parametrize("fields", [{"upgrade_mode": "Automatic"}, ROLLING], ids=["auto", "surge"])
def test_it_is_enrolled_upgraded_and_unenrolled(estate, config, flexible, fields):
    unsure = ("identity_is_in_model", "manual_drops_rolling_policy", "flexible_shows_latest_model")
    vars(estate.arm.unconfirmed).update(dict.fromkeys(unsure, fields is ROLLING))
    scale_set, vms = estate.scale_set(2, flexible=flexible, **fields)
    before, policy = estate.snapshot(), policy_of(scale_set)

    plan = flat(estate.enroll().stdout)
    assert "and switch to Manual: web install the agent" in plan
    assert f"put the upgrade policy back to {scale_set.upgrade_mode}: web" in plan
    assert (len(estate.members), policy_of(scale_set)) == (2, policy)
    writes = estate.writes
    assert "Nothing needs changing" in estate.enroll().stdout
    assert estate.writes == writes

    estate.enroll(*config("drain_lead_s = 100"))
    assert [config_in(estate.packages[vm])["drain_lead_s"] for vm in vms] == [100, 100]
    assert policy_of(scale_set) == policy
    estate.unenroll()
    assert (estate.members, estate.snapshot()) == ([], before)


def test_a_first_vm_that_fails_leaves_the_set_as_it_was(estate, flexible):
    _, vms = estate.scale_set(flexible=flexible, **ROLLING)
    before = estate.snapshot()
    estate.broken.update(dict.fromkeys(vms, 12))
    assert "The change was undone" in estate.enroll(code=1).stderr
    assert (len(dict(estate.commands)), estate.snapshot()) == (1, before)


def test_a_call_that_fails_once_does_not_leave_it_in_manual(estate):
    scale_set, _ = estate.scale_set(**ROLLING)
    calls = itertools.count()

    def fail_the_second_batch(operation, request):
        if operation == "upgrade_instances" and next(calls) == 1:
            raise ArmError(409, "Conflict", "Busy.")

    estate.arm.before = fail_the_second_batch
    assert "Busy." in estate.enroll(code=1).stderr
    assert policy_of(scale_set) == ROLLING


def crash_after(estate, monkeypatch, changes):
    left = [changes]

    def counted(method):
        def call(*given):
            method(*given)
            left[0] -= 1
            if not left[0]:
                raise Crash

        return call

    with monkeypatch.context() as patch, pytest.raises(Crash):
        for name in ("patch", "apply_model"):
            patch.setattr(Arm, name, counted(getattr(Arm, name)))
        estate.enroll()


@pytest.mark.system
@pytest.mark.parametrize(("changes", "then"), [(1, "unenroll"), (2, "enroll"), (3, "enroll")])
def test_the_run_after_a_crash_puts_the_policy_back(estate, monkeypatch, flexible, changes, then):
    estate.arm.unconfirmed.manual_drops_rolling_policy = True
    scale_set, _ = estate.scale_set(2, flexible=flexible, **ROLLING)
    crash_after(estate, monkeypatch, changes)
    assert scale_set.upgrade_mode == "Manual"
    findings = {each["check"]: each for each in estate.cli.json("doctor", code=1)}
    words = shlex.split(findings["left_in_manual"]["commands"][0])
    noted = json.loads(words[words.index("--set") + 1].removeprefix("upgradePolicy="))
    assert (noted["mode"], noted["rollingUpgradePolicy"]) == ("Rolling", SURGE)

    assert "put the upgrade policy back" in getattr(estate, then)().stdout
    assert (policy_of(scale_set), len(estate.members)) == (ROLLING, 2 * (then == "enroll"))


def test_a_change_made_during_the_spell_is_left_for_its_owner_to_roll_out(estate, flexible):
    scale_set, _ = estate.scale_set(2, flexible=flexible, **ROLLING)
    on_first(estate, "upgrade_instances", lambda: new_image(scale_set))
    estate.arm.writes._upgrade = lambda vm: None
    said = estate.enroll("web", "--observe", "--wait", "0s", code=1).stderr
    assert ("still has the Manual upgrade policy" in said, "az vmss update" in said) == (True, True)
    assert "might restart or replace" in estate.enroll(code=1).stderr
    assert scale_set.upgrade_mode == "Manual"


@pytest.mark.parametrize(
    ("of_set", "of_vm", "why"),
    [
        ({"azure_roll": "RollingForward"}, {}, "Azure is rolling an upgrade"),
        ({"azure_roll": "RollingBack", "upgrade_mode": "Manual"}, {}, "Azure is rolling"),
        ({"azure_roll": "Faulted"}, {"latest_model": False}, "web_1: behind the set's model"),
        ({"azure_roll": "Cancelled", "flexible": True}, {}, "would start it again"),
        ({"flexible": True}, {"image": "0.9.0"}, "changed separately from the set"),
        ({"flexible": True}, {"size": "Standard_D8s_v5"}, "changed separately from the set"),
        ({}, {"power": "deallocated"}, "web_1: not running"),
        ({"upgrade_mode": "Automatic", "service_fabric": True}, {}, "--publish-only"),
    ],
)
def test_it_refuses_only_with_the_reason(estate, of_set, of_vm, why):
    scale_set, _ = estate.scale_set(1, **{**ROLLING, **of_set})
    estate.arm.add_instance(scale_set, **of_vm)
    assert why in estate.enroll(code=1).stderr
    assert estate.writes == []


def test_vms_that_azure_would_not_harm_are_no_reason_to_refuse(estate, flexible):
    scale_set, _ = estate.scale_set(
        1, flexible=flexible, upgrade_mode="Rolling", azure_roll="Completed"
    )
    estate.arm.add_instance(scale_set, power="deallocated")
    pinned = estate.arm.add_instance(scale_set, protect_from_scale_set_actions=True, image="0.9.0")
    assert "All is done except for" in estate.enroll(code=1).stderr
    assert (scale_set.upgrade_mode, len(estate.members), pinned.image) == ("Rolling", 1, "0.9.0")


def test_the_noted_policy_opens_and_fits_a_tag():
    sample = json.loads((Path(__file__).parents[1] / "formats/upgrade-policy-1.json").read_text())
    assert policy_from_tag(sample["tag"], "web", {"mode": "Manual"}) == sample["policy"]
    assert len(policy_as_tag(sample["policy"])) <= 256
