"""`forewarn scale-in preview`."""

import itertools
import json
import random

import pytest

from forewarn_protocol.clock import iso_time
from tests.rigs.http.cli import forewarn
from tests.rigs.http.fake_azure.arm_model import SUBSCRIPTION_ID, scale_in_victims

# The starting point of both of Microsoft's examples. A lower id is older.
ZONES = {"1": [3, 4, 5, 10], "2": [2, 6, 9, 11], "3": [1, 7, 8]}
ORDERS = {"OldestVM": [2, 3, 1, 4, 6, 5], "NewestVM": [11, 10, 9, 8, 5, 7]}
SET_ID = (
    f"/subscriptions/{SUBSCRIPTION_ID}/resourceGroups/PROD"
    "/providers/Microsoft.Compute/virtualMachineScaleSets/web"
)


def listed(number, zone="", **fields):
    """An instance as `az vmss list-instances` prints it."""
    return {
        "id": f"{SET_ID}/virtualMachines/{number}",
        "instanceId": str(number),
        "name": f"web_{number}",
        "protectionPolicy": None,
        "instanceView": None,
        "tags": {"owner": "Zoë"},
        "timeCreated": iso_time(1_700_000_000 + number).replace("Z", ".1234567+00:00"),
        "zones": [zone] if zone else None,
        **fields,
    }


EXAMPLE = [listed(number, zone) for zone, numbers in ZONES.items() for number in numbers]
PROTECTED = {"protectionPolicy": {"protectFromScaleIn": True, "protectFromScaleSetActions": None}}


@pytest.fixture
def preview(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")

    def run(content, *options):
        file = tmp_path / "instances.json"
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return forewarn("scale-in", "preview", "--from", file, *options)

    return run


def names(result):
    assert result.exit_code == 0, result.output
    return [item["name"] for item in json.loads(result.stdout)]


@pytest.mark.parametrize("rule", ORDERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_both_of_microsofts_examples_come_out_whichever_shell_saved_them(preview, rule, encoding):
    saved = json.dumps(EXAMPLE, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    result = preview(saved, "--count", 6, "--rule", rule.lower(), "--json")
    assert names(result) == [f"web_{number}" for number in ORDERS[rule]]
    assert "estimate" in result.stderr


def test_each_removal_says_why(preview):
    result = preview(EXAMPLE, "--count", 2, "--rule", "OldestVM", "--json")
    assert [item["why"] for item in json.loads(result.stdout)] == [
        "zone 2 ties for largest, with 4; oldest, created 2023-11-14T22:13:22Z",
        "zone 1 is the largest, with 4; oldest, created 2023-11-14T22:13:23Z",
    ]


def test_age_comes_from_time_created_and_not_from_the_id_or_the_times_spelling(preview):
    saved = [
        listed(0, timeCreated="2024-01-01T10:00:00-05:00"),
        listed(9, timeCreated="2024-01-01T12:00:00Z"),
    ]
    assert names(preview(saved, "--count", 1, "--rule", "OldestVM", "--json")) == ["web_9"]


def test_the_default_rule_balances_fault_domains_and_then_takes_the_highest_id(preview):
    domains = {2: 0, 9: 0, 10: 0, 11: 1}
    saved = [listed(n, instanceView={"platformFaultDomain": d}) for n, d in domains.items()]
    assert names(preview(saved, "--count", 3, "--json")) == ["web_10", "web_9", "web_11"]


def test_protected_vms_are_skipped_and_a_shortfall_is_said(preview):
    saved = [listed(0), listed(1, **PROTECTED), listed(2, provisioningState="Deleting")]
    result = preview(saved, "--count", 2)
    assert "1  web_0  highest instance id" in result.stdout
    assert "Protected, and so skipped: web_1." in result.stdout
    assert "Only 1 of the 2 asked for can go" in result.stdout


def test_any_count_past_the_sets_size_gives_every_unprotected_vm(preview):
    saved = [listed(9), listed(10), listed(11, **PROTECTED)]
    assert names(preview(saved, "--count", 10**20, "--json")) == ["web_10", "web_9"]
    assert names(preview(saved[2:], "--count", 1, "--json")) == []


def test_arms_nested_properties_give_the_same_answer_as_the_flattened_ones(preview):
    outer = ("id", "name", "instanceId", "zones", "tags")
    nested = [
        {key: each[key] for key in outer}
        | {"properties": {key: value for key, value in each.items() if key not in outer}}
        for each in EXAMPLE
    ]
    result = preview({"value": nested}, "--count", 6, "--rule", "OldestVM", "--json")
    assert names(result) == [f"web_{number}" for number in ORDERS["OldestVM"]]


def test_a_result_that_hangs_on_undocumented_behaviour_gives_the_other_answer_too(preview):
    saved = [
        listed(0, "1"),
        *(listed(n, "1", **PROTECTED) for n in (1, 2)),
        listed(3, "2"),
        listed(4, "2"),
    ]
    result = preview(saved, "--count", 1, "--json")
    assert names(result) == ["web_0"]
    assert "web_4 would go in place of web_0" in result.stderr


@pytest.mark.parametrize(("count", "warned"), [(8, False), (9, True)])
def test_a_policy_file_gives_the_floor_to_warn_at(preview, tmp_path, count, warned):
    policy = tmp_path / "policy.toml"
    policy.write_text('[[groups]]\nmatch = "prod/web"\nmin_available = 3')
    result = preview(EXAMPLE, "--count", count, "--policy", policy)
    warning = "this would leave 2 VMs available, and min_available for prod/web is 3"
    assert (result.exit_code, "Warning" in result.stdout, warning in result.stdout) == (
        0,
        warned,
        warned,
    )


@pytest.mark.parametrize("key", ["max_unavailable", "max_unavailable_zones"])
@pytest.mark.parametrize(
    ("floor", "count", "warned"),
    [("min_available = 1", 1, False), ("min_available = 1", 2, True), ("", 2, False)],
)
def test_every_limit_binds_a_scale_in_beside_a_floor(preview, tmp_path, key, floor, count, warned):
    policy = tmp_path / "policy.toml"
    policy.write_text(f'[defaults]\n{key} = 1\n[[groups]]\nmatch = ["prod/web"]\n{floor}')
    saved = [listed(number, zone) for number, zone in enumerate("123")]
    output = preview(saved, "--count", count, "--policy", policy).stdout
    assert (f"at once, and {key} for prod/web is 1" in output) == warned


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON"),
        (b"InstanceId    Name\n----------    -----\n0    web_0", "not JSON"),
        (b'["\xeb"]', "neither UTF-8 nor UTF-16"),
        (b"[" * 100_000, "nested too deeply"),
        ({"name": "web"}, "not an array"),
        ({"value": [listed(0)], "nextLink": "https://arm/next"}, "only the first page"),
        (["web_0"], "instance 1"),
        ([listed(0), listed(1, timeCreated="yesterday")], "instance 2, timeCreated"),
        ([listed(0), listed(1, timeCreated=None)], "web_1 has no timeCreated"),
        ([listed(0, name=" ")], "instance 1, name"),
        ([listed(0), listed(0)], "web_0 is listed twice"),
        ([listed(0), listed(1, id=f"{SET_ID}2/virtualMachines/1")], "more than one scale set"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_give_a_right_answer_is_refused_with_the_cause(preview, content, cause):
    result = preview(content, "--count", 1, "--rule", "OldestVM", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_flexible_sets_vms_are_judged_as_its_group_and_may_hide_protection(preview, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('[[groups]]\nmatch = "prod/web"\nmin_available = 2')
    plain = SET_ID.replace("virtualMachineScaleSets", "virtualMachines")
    member = {"instanceId": None, "virtualMachineScaleSet": {"id": SET_ID}}
    saved = [listed(number, id=f"{plain}_{number}", **member) for number in range(2)]
    output = preview(saved, "--count", 1, "--policy", policy).stdout
    assert "min_available for prod/web is 2" in output
    assert "may leave out protection" in output


def flexible_vm(name, scale_set=SET_ID):
    """As `az vm list --vmss` prints it."""
    return {
        "id": SET_ID.replace("virtualMachineScaleSets/web", f"virtualMachines/{name}"),
        "name": name,
        "timeCreated": "2025-03-01T08:00:00+00:00",
        "virtualMachineScaleSet": scale_set and {"id": scale_set},
    }


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_floor_is_found_whichever_instances_carry_the_groups_tag(preview, tmp_path, order):
    policy = tmp_path / "policy.toml"
    policy.write_text('[[groups]]\nmatch = "quorum"\nmin_available = 2')
    tags = [None, {"Forewarn-Group": "Quorum"}, {"forewarn-group": "former"}]
    result = preview([listed(n, tags=tags[n]) for n in order], "--count", 2, "--policy", policy)
    assert "leave 1 VM available, and min_available for quorum is 2" in result.stdout


def test_advice_on_fault_domains_fits_the_sets_mode(preview):
    assert "--expand instanceView" in preview([listed(0)], "--count", 1).stdout
    advice = preview([flexible_vm("web_a")], "--count", 1).stdout
    assert ("fault domains" in advice, "list-instances" in advice) == (True, False)


def test_a_flexible_sets_bare_list_is_refused_with_the_command_to_use(preview):
    bare = {"id": flexible_vm("web_a")["id"], "name": "web_a", "instanceId": "web_a"}
    result = preview([bare], "--count", 1)
    assert (result.exit_code, "az vm list --vmss" in result.stderr) == (2, True)


@pytest.mark.parametrize("other", [f"{SET_ID}2", None])
def test_a_whole_resource_groups_vms_are_not_taken_for_one_set(preview, other):
    result = preview([flexible_vm("web_a"), flexible_vm("db", other)], "--count", 1)
    assert (result.exit_code, "more than one scale set" in result.stderr) == (2, True)


def test_it_takes_a_scale_set_or_a_file_and_not_both(preview):
    assert preview(EXAMPLE, "web", "--count", 1).exit_code == 2
    assert forewarn("scale-in", "preview", "--count", 1).exit_code == 2


@pytest.mark.parametrize("rule", ["", "OldestVM", "NewestVM"])
def test_a_live_set_is_previewed_by_its_own_rule_as_azure_then_scales_it(arm, flexible, rule):
    chance = random.Random(rule)
    web = arm.add_scale_set("prod", "web", flexible=flexible, scale_in_rule=rule)
    arm.add_instance(arm.add_scale_set("prod", "other", flexible=True))
    for _ in range(20):
        arm.add_instance(
            web,
            zone=chance.choice("123"),
            fault_domain=chance.randrange(2),
            created=chance.randrange(10**9),
            protect_from_scale_in=chance.random() < 0.3,
        )
    arm.unconfirmed.page_size = 7

    result = forewarn("scale-in", "preview", "WEB", "--count", 10, "--json")

    assert names(result) == [vm.name for vm in scale_in_victims(web, 10, arm.unconfirmed)]
