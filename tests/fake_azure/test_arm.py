"""The fake ARM, as Azure's own SDK sees it."""

import pytest
import requests
from azure.core.exceptions import (
    AzureError,
    HttpResponseError,
    ResourceNotFoundError,
)

from forewarn_contract.arm.client import compute_client
from forewarn_contract.arm.ids import ComputeId, Kind
from tests.rigs.http.fake_azure.arm import DROPPED
from tests.rigs.http.fake_azure.arm_model import (
    SUBSCRIPTION_ID,
    Identity,
    Unconfirmed,
    scale_in_victims,
)
from tests.rigs.http.fake_azure.sdk import NamedCredential, client_for, trusted_arm

PROVIDER = f"/subscriptions/{SUBSCRIPTION_ID}/resourceGroups/Prod/providers/Microsoft.Compute"


@pytest.fixture
def now():
    return [1_800_000_000.0]


@pytest.fixture
def arm(tmp_path, now):
    with trusted_arm(tmp_path, clock=lambda: now[0]) as arm:
        yield arm


def protect(client, instance="0", **flags):
    body = {"properties": {"protectionPolicy": flags or {"protectFromScaleIn": True}}}
    return client.virtual_machine_scale_set_vms.begin_update("prod", "web", instance, body).result()


def refusal(call):
    with pytest.raises(HttpResponseError) as caught:
        call()
    return caught.value.status_code, caught.value.error.code


def test_a_uniform_set_shows_its_identities_and_pages_its_instances(arm):
    identity = Identity("agents")
    web = arm.add_scale_set("Prod", "web", principal_id="p", identities=(identity,))
    vms = [arm.add_instance(web, zone="2", fault_domain=1) for _ in range(5)]
    arm.unconfirmed.page_size = 2
    client = client_for(arm)

    shown = client.virtual_machine_scale_sets.get("PROD", "WEB").identity
    listed = list(client.virtual_machine_scale_set_vms.list("prod", "web", expand="instanceView"))

    assert shown.principal_id == "p"
    assert [each.principal_id for each in shown.user_assigned_identities.values()] == [
        identity.principal_id
    ]
    assert [(vm.name, vm.vm_id) for vm in listed] == [(vm.name, vm.vm_id) for vm in vms]
    assert listed[4].instance_view.statuses[1].code == "PowerState/running"
    assert listed[4].time_created.timestamp() == vms[4].created
    assert len(arm.calls("list_instances")) == 3
    assert list(client.virtual_machines.list_all()) == []


def test_a_flexible_sets_details_come_only_from_the_filtered_list_of_vms(arm):
    web = arm.add_scale_set("Prod", "web", flexible=True)
    vm = arm.add_instance(web, protect_from_scale_in=True)
    arm.add_vm("Prod", "lone")
    client = client_for(arm)
    in_set = f"'virtualMachineScaleSet/id' eq '{web.id}'"

    [bare] = client.virtual_machine_scale_set_vms.list("prod", "web")
    [full] = client.virtual_machines.list_all(filter=in_set, expand="instanceView")

    assert (bare.instance_id, bare.properties) == (vm.name, None)
    assert (full.vm_id, full.virtual_machine_scale_set.id) == (vm.vm_id, web.id)
    assert client.virtual_machine_scale_set_vms.get("prod", "web", vm.name).protection_policy
    unfiltered = client.virtual_machines.list_all(expand="instanceView")
    assert refusal(lambda: list(unfiltered)) == (400, "BadRequest")


def test_a_status_only_list_has_power_states_and_no_tags(arm):
    group = arm.add_availability_set("Prod", "db")
    arm.add_vm("Prod", "db1", availability_set=group, power="deallocated", tags={"a": "b"})
    client = client_for(arm)

    [status] = client.virtual_machines.list_all(status_only="true")

    assert (status.instance_view.statuses[1].code, status.tags) == ("PowerState/deallocated", None)
    assert client.virtual_machines.get("prod", "db1").availability_set.id.endswith("/DB")
    assert len(client.availability_sets.get("prod", "db").virtual_machines) == 1


def test_an_accepted_update_takes_effect_only_when_its_operation_ends(arm, now):
    vm = arm.add_instance(arm.add_scale_set("Prod", "web"))
    arm.update_takes_s = 30
    seen = []

    def pass_time(operation, request):
        seen.append(vm.protected)
        now[0] += 30 * (len(seen) == 3)

    arm.before = pass_time
    assert protect(client_for(arm)).protection_policy.protect_from_scale_in
    assert [call.status for call in arm.log] == [202, 202, 200]
    assert seen == [False] * 3


def test_an_instance_deleted_during_its_update_fails_the_operation(arm, now):
    vm = arm.add_instance(arm.add_scale_set("Prod", "web"))
    arm.update_takes_s = 30

    def vanish(operation, request):
        if operation == "poll":
            arm.delete(vm)
            now[0] += 30

    arm.before = vanish
    assert refusal(lambda: protect(client_for(arm))) == (404, "NotFound")


@pytest.mark.parametrize("kept", [False, True])
def test_an_omitted_flag_is_kept_or_cleared_as_chosen(arm, kept):
    vm = arm.add_instance(arm.add_scale_set("Prod", "web"), protect_from_scale_set_actions=True)
    arm.unconfirmed.omitted_flag_is_kept = kept
    protect(client_for(arm))
    assert vm.protect_from_scale_set_actions is kept


def test_contradictory_flags_and_a_whole_model_are_refused(arm):
    vm = arm.add_instance(arm.add_scale_set("Prod", "web"), protect_from_scale_in=True)
    client = client_for(arm)
    instances = client.virtual_machine_scale_set_vms
    whole = instances.get("prod", "web", "0")

    assert refusal(
        lambda: protect(client, protectFromScaleIn=False, protectFromScaleSetActions=True)
    ) == (400, "BadRequest")
    assert refusal(lambda: instances.begin_update("prod", "web", "0", whole)) == (
        403,
        "LinkedAuthorizationFailed",
    )
    assert vm.revision == 1


def test_the_thirteenth_update_of_one_instance_is_throttled_until_the_minute_ends(arm, now):
    arm.add_instance(arm.add_scale_set("Prod", "web"))
    client = client_for(arm)
    for _ in range(12):
        protect(client)
    now[0] += 20

    with pytest.raises(HttpResponseError) as caught:
        protect(client)
    assert (caught.value.status_code, caught.value.response.headers["Retry-After"]) == (429, "40")
    now[0] += 40
    assert protect(client).protection_policy.protect_from_scale_in


def test_reads_are_throttled_for_each_principal_apart(arm):
    url = f"{arm.url}{PROVIDER}/availabilitySets?api-version=2024-03-01"
    with requests.Session() as session:
        statuses = [
            session.get(url, headers={"Authorization": f"Bearer {name}"}).status_code
            for name in ["busy"] * 251 + ["other"]
        ]
    assert statuses == [200] * 250 + [429, 200]


def test_rights_depend_on_the_caller(arm):
    arm.add_instance(arm.add_scale_set("Prod", "web"))
    arm.read_only.add("reader")
    arm.denied.add("stranger")
    reader, stranger = client_for(arm, "reader"), client_for(arm, "stranger")

    assert reader.virtual_machine_scale_sets.get("prod", "web").name == "web"
    assert refusal(lambda: protect(reader)) == (403, "AuthorizationFailed")
    assert refusal(lambda: stranger.virtual_machine_scale_sets.get("prod", "web"))[0] == 403
    assert requests.get(f"{arm.url}{PROVIDER}/virtualMachines").status_code == 401


@pytest.mark.parametrize("outage", [503, DROPPED])
@pytest.mark.parametrize("retries", [0, 1])
def test_a_client_retries_an_outage_exactly_as_often_as_asked(arm, outage, retries):
    arm.outage = outage
    with pytest.raises(AzureError):
        client_for(arm, retries=retries).virtual_machines.get("prod", "db1")
    assert [call.status for call in arm.log] == [outage] * (1 + retries)


def test_a_uniform_instance_id_is_reused_by_another_vm(arm):
    web = arm.add_scale_set("Prod", "web")
    first = arm.add_instance(web)
    instances = client_for(arm).virtual_machine_scale_set_vms
    arm.delete(first)
    with pytest.raises(ResourceNotFoundError):
        instances.get("prod", "web", "0")

    assert arm.add_instance(web).id == first.id
    assert instances.get("prod", "web", "0").vm_id != first.vm_id


@pytest.mark.parametrize(
    ("rule", "order"), [("OldestVM", [2, 3, 1, 4, 6, 5]), ("NewestVM", [11, 10, 9, 8, 5, 7])]
)
def test_scale_in_follows_microsofts_examples(arm, rule, order):
    web = arm.add_scale_set("Prod", "web", scale_in_rule=rule)
    for zone, numbers in {"1": [3, 4, 5, 10], "2": [2, 6, 9, 11], "3": [1, 7, 8]}.items():
        for number in numbers:
            arm.add_instance(web, str(number), zone=zone, created=number)
    assert [int(vm.instance_id) for vm in scale_in_victims(web, 6, Unconfirmed())] == order


def test_the_client_asks_for_a_token_for_the_arm_it_calls(arm):
    credential = NamedCredential()
    client = compute_client(f"{arm.url}/", credential, SUBSCRIPTION_ID, retries=0)
    list(client.virtual_machines.list_all())
    assert credential.scopes == [f"{arm.url}/.default"]


@pytest.mark.parametrize("url", ["http://127.0.0.1:1", "127.0.0.1", "https://127.0.0.1/x", ""])
def test_an_arm_address_must_be_a_bare_https_origin(url):
    with pytest.raises(ValueError, match="not an ARM address"):
        compute_client(url, NamedCredential(), SUBSCRIPTION_ID, retries=0)


def test_a_resource_id_parses_in_any_letter_case():
    text = f"{PROVIDER}/virtualMachineScaleSets/Web_A/virtualMachines/3"
    parsed = ComputeId.parse(text)
    assert (parsed.kind, parsed.name, parsed.instance) == (Kind.SCALE_SET, "Web_A", "3")
    assert (str(parsed), parsed.group, parsed.is_vm) == (text, "prod/web_a", True)
    assert ComputeId.parse(text.upper()).key == parsed.key
    assert not parsed.parent.is_vm


@pytest.mark.parametrize(
    "tail",
    [
        "virtualMachines/",
        "virtualMachines/..",
        "virtualMachines/a/",
        "virtualMachines/a\n",
        "virtualMachines/a?x=1",
        "virtualMachines/a%2Fb",
        "virtualMachines/a/extensions/b",
        "availabilitySets/a/virtualMachines/0",
        "disks/a",
        "virtualMachines/" + "a" * 81,
    ],
)
def test_anything_else_is_not_a_compute_id(tail):
    with pytest.raises(ValueError, match="not the resource id"):
        ComputeId.parse(f"{PROVIDER}/{tail}")
