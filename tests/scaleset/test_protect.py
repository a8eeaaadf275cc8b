"""`forewarn protect` and `unprotect`."""

import json

import pytest

from forewarn_cli.subscription.account import Account
from tests.rigs.http.cli import forewarn
from tests.rigs.http.fake_azure.arm_calls import ArmError
from tests.rigs.http.fake_azure.az import sign_in
from tests.rigs.http.fake_azure.sdk import lag
from tests.rigs.http.leases import Leasing

HOUR = 3600


@pytest.fixture
def vm(arm):
    return arm.add_instance(arm.add_scale_set("Prod", "web_eu"), "3")


def once(arm, operation, act):
    def before(called, request):
        if called == operation:
            arm.before = lambda called, request: None
            act()

    arm.before = before


@pytest.mark.parametrize("form", ["{vm.name}", "PROD/{vm.name}", "{vm.id}"])
def test_protect_and_unprotect_send_only_the_policy_and_read_it_back(arm, flexible, form):
    arm.unconfirmed.omitted_flag_is_kept = True
    web = arm.add_scale_set("Prod", "web_eu", flexible=flexible)
    bystander, vm = arm.add_instance(web), arm.add_instance(web)

    result = forewarn("protect", form.format(vm=vm), "--from", "scale-set-actions")

    assert (
        result.stdout
        == f"{vm.name} is protected from scale-set-actions until `forewarn unprotect`.\n"
    )
    assert (vm.protect_from_scale_set_actions, bystander.protected) == (True, False)
    [write] = arm.calls("update_instance")
    both = {"protectFromScaleIn": True, "protectFromScaleSetActions": True}
    assert json.loads(write.request.body) == {"properties": {"protectionPolicy": both}}
    assert arm.calls("get_instance")[-1].time >= write.time

    assert forewarn("unprotect", form.format(vm=vm).upper()).exit_code == 0
    assert not vm.protected


def test_protect_and_leases_work_in_a_cloud_that_lacks_the_sdks_newest_api_version(
    arm, control, flexible
):
    vm = arm.add_instance(arm.add_scale_set("Prod", "web", flexible=flexible))
    lag(arm, "2024-03-01")
    assert (forewarn("protect", vm.name).exit_code, vm.protected) == (0, True)
    assert (forewarn("unprotect", vm.name).exit_code, vm.protected) == (0, False)
    leased = forewarn("protect", vm.name, "--for", "1h", "--url", control.url)
    assert (leased.exit_code, vm.protected) == (0, True)
    control.sweep_after(HOUR)
    assert not vm.protected
    assert {call.status for call in arm.log} == {200}


def test_protect_waits_out_a_429_and_then_polls_a_202(arm, vm):
    def throttle():
        raise ArmError(429, "TooManyRequests", "Later.", **{"Retry-After": "1"})

    once(arm, "update_instance", throttle)
    arm.update_takes_s = 0.5
    assert (forewarn("protect", vm.name).exit_code, vm.protected) == (0, True)
    assert [call.status for call in arm.calls("update_instance")] == [429, 202]
    assert arm.calls("poll")[-1].status == 200


def test_a_change_that_azure_does_not_apply_is_a_failure(arm, vm):
    arm.before = lambda operation, request: setattr(vm, "protect_from_scale_in", False)
    result = forewarn("protect", vm.name)
    assert (result.exit_code, "did not apply" in result.stderr) == (1, True)


def test_a_missing_right_is_named(arm, vm):
    arm.read_only.add("operator")
    result = forewarn("protect", vm.name)
    assert (result.exit_code, "lacks a permission" in result.stderr) == (1, True)


@pytest.mark.parametrize(("command", "exit_code"), [("protect", 1), ("unprotect", 0)])
def test_a_vm_that_vanishes_in_mid_call_fails_only_protect(arm, vm, command, exit_code):
    vm.protect_from_scale_in = command == "unprotect"
    once(arm, "update_instance", lambda: arm.delete(vm))
    assert forewarn(command, vm.name).exit_code == exit_code


def test_a_name_must_be_that_of_exactly_one_instance(arm, vm):
    arm.add_vm("Prod", "lone")
    twin = arm.add_instance(arm.add_scale_set("test", "web_eu"), "3")

    ambiguous = forewarn("protect", vm.name)
    assert ambiguous.exit_code == 2
    assert "Prod/web_eu_3 and test/web_eu_3" in ambiguous.stderr
    for name in ("lone", "web_eu_x", "web_3"):
        assert "in any scale set" in forewarn("protect", name).stderr
    for name in ("a/b/c", "web?x", "/subscriptions/1", vm.scale_set.id):
        assert forewarn("protect", name).exit_code == 2
    assert not (vm.protected or twin.protected)


def test_a_vm_attached_to_a_flexible_set_is_found_by_its_own_name(arm):
    vm = arm.add_instance(arm.add_scale_set("Prod", "web", flexible=True), "Seed-1")
    assert (forewarn("protect", "seed-1").exit_code, vm.protected) == (0, True)


def test_a_lease_is_written_by_the_control_plane_and_ends(arm, vm, control):
    vm.scale_set.tags["forewarn-group"] = "Front"
    result = forewarn("protect", vm.name, "--for", "4h", "--url", control.url)

    assert (result.exit_code, vm.protected) == (0, True)
    assert [call.principal for call in arm.calls("update_instance")] == ["control"]
    assert [(view.group, view.vm) for view in control.views()] == [("front", vm.name)]
    assert vm.name in forewarn("status", "--url", control.url).stdout
    assert "protected" in forewarn("history", "--vm", vm.name, "--url", control.url).stdout
    control.sweep_after(4 * HOUR)
    assert not vm.protected


def test_protecting_for_good_during_a_lease_outlasts_the_lease(vm, control):
    forewarn("protect", vm.name, "--for", "1h", "--url", control.url)
    assert forewarn("protect", vm.name, "--url", control.url).exit_code == 0
    control.sweep_after(HOUR)
    assert vm.protected


def test_protect_does_not_claim_to_last_where_a_lease_might_lift_it(vm, control):
    forewarn("protect", vm.name, "--for", "1h", "--url", control.url)
    result = forewarn("protect", vm.name)
    assert (result.exit_code, result.stdout) == (
        0,
        "web_eu_3 is already protected from scale-in.\n",
    )
    assert "it ends with the lease" in result.stderr


def test_protect_never_weakens(vm, control):
    vm.protect_from_scale_in = vm.protect_from_scale_set_actions = True
    assert "from scale-set-actions" in forewarn("protect", vm.name, "--url", control.url).stdout
    assert vm.protect_from_scale_set_actions


def test_unprotect_ends_leases(vm, control):
    forewarn("protect", vm.name, "--for", "1h", "--url", control.url)
    assert "Ended 1 lease." in forewarn("unprotect", vm.name, "--url", control.url).stdout
    control.sweep_after(1)
    assert (vm.protected, control.views()) == (False, ())


def test_without_the_write_role_only_a_lease_is_refused(tmp_path, arm, vm):
    with Leasing(arm, role=False) as control:
        refused = forewarn("protect", vm.name, "--for", "1h", "--url", control.url)
        assert (refused.exit_code, vm.protected) == (1, False)
        assert "instanceProtection" in refused.stderr
        assert (forewarn("protect", vm.name, "--url", control.url).exit_code, vm.protected) == (
            0,
            True,
        )


@pytest.mark.parametrize("duration", ["4", "0s", "31d", "1h"])
def test_a_lease_needs_a_sensible_length_and_a_control_plane(arm, vm, duration):
    result = forewarn("protect", vm.name, "--for", duration)
    assert (result.exit_code, arm.log) == (2, [])
    assert ("--url" if duration == "1h" else "--for") in result.stderr


def test_the_subscription_and_its_cloud_come_from_the_azure_cli(tmp_path, monkeypatch, arm):
    accounts = [
        {"id": "1", "name": "Public", "isDefault": True, "environmentName": "AzureCloud"},
        {"id": "2", "name": "Gov", "isDefault": False, "environmentName": "AzureUSGovernment"},
    ]
    sign_in(tmp_path, monkeypatch, arm, accounts=accounts)
    default, named = Account(None, None), Account("gov", None)
    assert (default.subscription, default.arm_url) == ("1", "https://management.azure.com")
    assert (named.subscription, named.arm_url) == ("2", "https://management.usgovcloudapi.net")


@pytest.mark.parametrize("form", ["{vm.name}", "{vm.id}"])
def test_unprotecting_a_vm_that_is_already_gone_succeeds(arm, flexible, form):
    vm = arm.add_instance(arm.add_scale_set("Prod", "web_eu", flexible=flexible))
    arm.delete(vm)
    result = forewarn("unprotect", form.format(vm=vm))
    assert (result.exit_code, "nothing to lift" in result.stdout) == (0, True)
    assert forewarn("protect", form.format(vm=vm)).exit_code == 1
    assert forewarn("unprotect", "typo_3").exit_code == 1
