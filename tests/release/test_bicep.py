import json
import re
import tomllib

import pytest
import yaml

from benchmarks import alert_rules
from forewarn_contract.alerts import AlertKind
from forewarn_control.hosts.settings import SETTING_NAMES
from forewarn_protocol.steps import Step
from release import function
from release.tools import ROOT
from tests.release import bicep

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

BUILT_IN_ROLES = {
    "0a9a7e1f-b9d0-4cc4-a60d-0319b160aaa3": "Storage Table Data Contributor",
    "b7e6dc6d-f1e8-4753-8033-0f276bb0955b": "Storage Blob Data Owner",
    "ba92f5b4-2d11-453d-a403-e96b0029c9fe": "Storage Blob Data Contributor",
    "3913510d-42f4-4e42-8a64-420c390055eb": "Monitoring Metrics Publisher",
    "4633458b-17de-408a-b874-0445c86b69e6": "Key Vault Secrets User",
}


@pytest.fixture(scope="session")
def example(compiled):
    return json.loads((compiled / "example.json").read_text())


def only(template, resource_type):
    (resource,) = bicep.find(template, resource_type)
    return resource["properties"]


def alerts_module(main):
    return main["resources"]["alerts"]["properties"]["template"]


@pytest.mark.parametrize("name", ["main", "example"])
def test_entry_template_compiles_without_a_warning(compiled, name):
    # A misspelt property is only a warning.
    assert (compiled / f"{name}.log").read_text() == "exit code 0"


def test_the_app_is_given_exactly_the_settings_it_reads(main):
    settings = only(main, "Microsoft.Web/sites/config")
    assert set(re.findall(r"'(FOREWARN_\w+)'", settings)) == SETTING_NAMES
    assert settings.startswith("[union(parameters('secretReferences'), createObject(")


def test_the_host_is_given_its_storage_by_both_name_and_address(main):
    given = re.findall(r"'AzureWebJobsStorage__(\w+)'", only(main, "Microsoft.Web/sites/config"))
    assert set(given) >= {"accountName", "blobServiceUri", "credential", "clientId"}


def test_nothing_can_be_reached_with_a_key_or_without_tls(main):
    own, packages = bicep.find(main, "Microsoft.Storage/storageAccounts")
    for storage in (own["properties"], packages["properties"]):
        assert storage["allowSharedKeyAccess"] is False
        assert storage["allowBlobPublicAccess"] is False
        assert storage["supportsHttpsTrafficOnly"] is True
    assert only(main, "Microsoft.Web/sites")["httpsOnly"] is True
    assert only(main, "Microsoft.Web/sites/basicPublishingCredentialsPolicies")["allow"] is False
    assert only(main, "Microsoft.Insights/components")["DisableLocalAuth"] is True
    assert "listKeys" not in json.dumps(main)


def test_the_app_runs_the_python_that_the_zip_is_built_for_with_bounded_scale(main):
    config = only(main, "Microsoft.Web/sites")["functionAppConfig"]
    assert config["runtime"] == {"name": "python", "version": function.PYTHON_VERSION}
    assert config["scaleAndConcurrency"] == {
        "instanceMemoryMB": 512,
        "maximumInstanceCount": "[parameters('maximumInstances')]",
        "alwaysReady": "[if(equals(parameters('alwaysReadyInstances'), 0), createArray(), "
        "createArray(createObject('name', 'http', "
        "'instanceCount', parameters('alwaysReadyInstances'))))]",
        "triggers": {"http": {"perInstanceConcurrency": "[variables('callsPerInstance')]"}},
    }
    threads = "'PYTHON_THREADPOOL_THREAD_COUNT', string(variables('callsPerInstance'))"
    assert threads in only(main, "Microsoft.Web/sites/config")


def test_each_built_in_role_is_granted_on_one_narrow_scope(main):
    variables = bicep.variables(main)

    def role_names(expression):
        value = variables[re.search(r"variables\('(\w+)'\)", expression)[1]]
        if isinstance(value, list):
            return [name for each in value for name in role_names(each)]
        return role_names(value) if value.startswith("[") else [BUILT_IN_ROLES[value]]

    granted = []
    for assignment in bicep.find(main, "Microsoft.Authorization/roleAssignments"):
        role = assignment["properties"]["roleDefinitionId"]
        if "guid(subscription().id" not in role:
            scope = re.match(r"\[format\('(.+?)'", assignment["scope"])[1]
            granted += [(name, re.sub(r"/\{\d\}", "", scope)) for name in role_names(role)]
    assert sorted(granted) == [
        ("Key Vault Secrets User", "Microsoft.KeyVault/vaults/secrets"),
        ("Monitoring Metrics Publisher", "Microsoft.Insights/components"),
        *[("Storage Blob Data Contributor", "Microsoft.Storage/storageAccounts")] * 2,
        ("Storage Blob Data Owner", "Microsoft.Storage/storageAccounts"),
        ("Storage Table Data Contributor", "Microsoft.Storage/storageAccounts"),
    ]
    assert variables["tableNames"] == ["forewarnlive", "forewarnhistory"]


def test_vms_can_only_be_read_unless_protection_is_asked_for(main):
    actions = {
        role.get("condition"): role["properties"]["permissions"][0]["actions"]
        for role in bicep.find(main, "Microsoft.Authorization/roleDefinitions")
    }
    assert all(re.fullmatch(r"Microsoft\.Compute/[\w/]+/read", action) for action in actions[None])
    assert actions["[parameters('instanceProtection')]"] == [
        "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/write",
        "Microsoft.Compute/locations/operations/read",
    ]
    assert main["parameters"]["instanceProtection"]["defaultValue"] is False


def test_key_vault_references_are_resolved_by_the_apps_own_identity(main):
    (site,) = bicep.find(main, "Microsoft.Web/sites")
    identity = site["properties"]["keyVaultReferenceIdentity"].strip("[]")
    (attached,) = site["identity"]["userAssignedIdentities"]
    assert identity in attached


def test_alerts_cover_the_sweep_silence_failed_drains_and_failed_hosts(main):
    queries = {rule["name"]: rule["query"] for rule in bicep.variables(main)["logRules"]}
    assert list(queries) == ["sweep-stopped", "agents-silent", "drain-failed"]
    assert f'("{Step.ALERT_OPENED}", "{Step.ALERT_GREW}")' in queries["drain-failed"]
    assert f'reason) == "{AlertKind.DRAIN_FAILED}"' in queries["drain-failed"]
    assert only(main, "Microsoft.Insights/scheduledQueryRules")["actions"]["actionGroups"]
    watched = {
        alert["properties"]["criteria"]["allOf"][0]["metricName"]
        for alert in bicep.find(main, "Microsoft.Insights/metricAlerts")
    }
    assert watched == {"VmAvailabilityMetric"}


def test_no_vm_is_watched_unless_it_is_named(main):
    for name in ("vmScopes", "uniformScaleSetIds"):
        assert main["parameters"][name]["defaultValue"] == []
    loops = [each["copy"]["count"] for each in bicep.declared(alerts_module(main))]
    assert loops == [
        "[length(variables('logRules'))]",
        "[length(variables('vmTargets'))]",
        "[length(parameters('uniformScaleSetIds'))]",
    ]
    assert bicep.variables(main)["vmTargets"].startswith("[flatten(map(parameters('vmScopes'), ")
    for alert in bicep.find(main, "Microsoft.Insights/metricAlerts"):
        assert alert["properties"]["scopes"] == ["[parameters('scopeId')]"]


def test_the_cost_estimate_counts_every_alert_rule(main):
    kinds = {each["type"] for module in bicep.templates(main) for each in bicep.declared(module)}
    assert {kind for kind in kinds if re.search("alert|rules", kind, re.IGNORECASE)} == {
        "Microsoft.Insights/scheduledQueryRules",
        "Microsoft.Insights/metricAlerts",
    }
    rules = {rule["name"]: bool(rule["splitBy"]) for rule in bicep.variables(main)["logRules"]}
    assert rules == alert_rules.SPLIT_BY_GROUP
    frequency = only(main, "Microsoft.Insights/scheduledQueryRules")["evaluationFrequency"]
    assert frequency == alert_rules.LOG_RULE_FREQUENCY


def test_azd_finds_the_app_and_deploys_the_zip_without_a_remote_build(main):
    project = yaml.safe_load((ROOT / "azure.yaml").read_text())
    ((name, service),) = project["services"].items()
    (site,) = bicep.find(main, "Microsoft.Web/sites")
    assert f"'azd-service-name', '{name}'" in site["tags"]
    assert service["remoteBuild"] is False
    assert project["requiredVersions"]["azd"].startswith(">= ")
    assert (ROOT / project["infra"]["path"] / f"{project['infra']['module']}.bicepparam").exists()


def test_the_example_is_told_of_deletion_and_reimage(example):
    scale_set = only(example, "Microsoft.Compute/virtualMachineScaleSets")
    assert scale_set["virtualMachineProfile"]["scheduledEventsProfile"] == {
        "terminateNotificationProfile": {"enable": True, "notBeforeTimeout": "PT10M"},
        "osImageNotificationProfile": {"enable": True, "notBeforeTimeout": "PT15M"},
    }
    assert scale_set["automaticRepairsPolicy"] == {"enabled": False}


def test_the_example_and_its_image_both_use_trusted_launch(example):
    profile = only(example, "Microsoft.Compute/virtualMachineScaleSets")["virtualMachineProfile"]
    assert profile["securityProfile"]["securityType"] == "TrustedLaunch"
    packer = (ROOT / "infra/packer/web.pkr.hcl").read_text()
    assert re.search(r'security_type += "TrustedLaunch"', packer)
    assert "shared_image_gallery_destination" in packer
    assert "managed_image" not in packer


def test_the_example_probes_the_port_that_its_image_serves_and_has_a_route_out(example):
    traffic = tomllib.loads((ROOT / "infra/packer/agent.toml").read_text())["traffic"]
    balancer = only(example, "Microsoft.Network/loadBalancers")
    probe = balancer["probes"][0]["properties"]
    assert (example["variables"]["probePort"], probe["requestPath"]) == (
        traffic["probe_port"],
        "/healthz",
    )
    assert traffic["wait_s"] > probe["intervalInSeconds"]
    assert balancer["outboundRules"]
