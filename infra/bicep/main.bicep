// The Forewarn control plane for one subscription. See docs/start/deploy.md.
targetScope = 'subscription'

@description('Names the resource group (rg-NAME) and the resources in it: letters, digits and hyphens.')
@minLength(2)
@maxLength(30)
param name string = 'forewarn'

@description('A region that offers Flex Consumption. The VMs may be in any region.')
param location string

@description('Client id of the app registration, as printed by infra/entra.py.')
@minLength(36)
@maxLength(36)
param clientId string

@description('Email addresses that get the Azure Monitor alerts.')
param alertEmails string[] = []

@description('Action groups of your own that also get those alerts. At most four: an alert rule takes five, and this template adds one.')
@maxLength(4)
param actionGroupIds string[] = []

@description('Ids of the resource groups or VMs for which Azure Monitor alerts when a VM is down. Azure bills for each VM watched.')
param vmScopes string[] = []

@description('The regions of the VMs in the resource groups that vmScopes lists.')
param vmRegions string[] = [location]

@description('Ids of the Uniform scale sets for which Azure Monitor alerts when a VM is down. vmScopes does not cover their VMs.')
param uniformScaleSetIds string[] = []

@description('Object ids of the users, groups or service principals that may publish the agent with `forewarn enroll`.')
param enrollerIds string[] = []

@description('Secrets for the alert routes in the policy.')
param alertSecrets {
  @description('Resource id of a key vault that uses Azure RBAC.')
  vaultId: string

  @description('Each key is an app setting that the policy names. Its value is the name of a secret in the vault.')
  settings: { *: string }
}?

@description('Closes the app and its storage to the internet.')
param privateNetwork {
  @description('A subnet of /27 or larger in the same region, delegated to Microsoft.App/environments.')
  appSubnetId: string

  @description('Another subnet in the same region, for three private endpoints.')
  endpointSubnetId: string

  @description('Ids of the virtual networks of the app and the agents. New private DNS zones are linked to them. Leave it empty if you run your own zones.')
  dnsNetworkIds: string[]
}?

@description('Lets the control plane set scale-in protection, and grants it write access to scale-set VMs.')
param instanceProtection bool = false

@description('How many days of history the control plane keeps.')
@minValue(1)
@maxValue(3650)
param historyDays int = 400

@description('The most instances that the app may scale out to. This caps the bill if calls flood in.')
@minValue(1)
@maxValue(1000)
param maximumInstances int = 40

@description('Instances kept running, so that a call need not wait for a cold start. Azure bills for them even while they are idle.')
@minValue(0)
param alwaysReadyInstances int = 0

@description('The redundancy of the storage account. Use Standard_LRS in a region without availability zones.')
param storageSku 'Standard_ZRS' | 'Standard_LRS' = 'Standard_ZRS'

param tags object = {}

var suffix = uniqueString(subscription().id, name)

resource group 'Microsoft.Resources/resourceGroups@2024-03-01' = {
  name: 'rg-${name}'
  location: location
  tags: tags
}

module identity 'modules/identity.bicep' = {
  scope: group
  name: 'identity'
  params: { name: 'id-${name}', location: location, tags: tags }
}

module computeAccess 'modules/compute-access.bicep' = {
  name: '${name}-compute-access-${location}'
  params: { name: name, principalId: identity.outputs.principalId, instanceProtection: instanceProtection }
}

// ARM works out a module's scope even when its condition is false, so there must always be a path.
var vaultPath = split(alertSecrets.?vaultId ?? '${subscription().id}/resourceGroups/${group.name}', '/')
var secretSettings = alertSecrets.?settings ?? {}

module secretAccess 'modules/secret-access.bicep' = if (alertSecrets != null) {
  scope: resourceGroup(vaultPath[2], vaultPath[4])
  name: '${name}-secret-access'
  params: {
    vaultName: last(vaultPath)
    secretNames: map(items(secretSettings), setting => setting.value)
    principalId: identity.outputs.principalId
  }
}

module storage 'modules/storage.bicep' = {
  scope: group
  name: 'storage'
  params: {
    name: 'stforewarn${suffix}'
    location: location
    tags: tags
    sku: storageSku
    private: privateNetwork != null
    principalId: identity.outputs.principalId
  }
}

module monitoring 'modules/monitoring.bicep' = {
  scope: group
  name: 'monitoring'
  params: {
    name: name
    location: location
    tags: tags
    alertEmails: alertEmails
    principalId: identity.outputs.principalId
  }
}

module app 'modules/app.bicep' = {
  scope: group
  name: 'app'
  params: {
    name: '${name}-${suffix}'
    location: location
    tags: tags
    identityName: identity.outputs.name
    storageName: storage.outputs.name
    packageContainer: storage.outputs.packageContainer
    insightsName: monitoring.outputs.insightsName
    clientId: clientId
    historyDays: historyDays
    instanceProtection: instanceProtection
    maximumInstances: maximumInstances
    alwaysReadyInstances: alwaysReadyInstances
    subnetId: privateNetwork.?appSubnetId
    secretReferences: toObject(
      items(secretSettings),
      setting => setting.key,
      setting => '@Microsoft.KeyVault(VaultName=${last(vaultPath)};SecretName=${setting.value})'
    )
  }
  // Azure resolves Key Vault references when the settings are written, and then only once a day.
  // The app's new role may not have taken effect by then, so `make deploy` has them resolved again.
  dependsOn: [secretAccess]
}

var sitesDomains = { AzureUSGovernment: 'azurewebsites.us', AzureChinaCloud: 'chinacloudsites.cn' }
var storageSuffix = environment().suffixes.storage
var endpoints = [
  { service: 'blob', domain: 'blob.${storageSuffix}' }
  { service: 'table', domain: 'table.${storageSuffix}' }
  { service: 'sites', domain: sitesDomains[?environment().name] ?? 'azurewebsites.net' }
]

// A storage account accepts one change at a time.
@batchSize(1)
module privateEndpoints 'modules/private-endpoint.bicep' = [
  for endpoint in endpoints: if (privateNetwork != null) {
    scope: group
    name: 'private-endpoint-${endpoint.service}'
    params: {
      name: 'pe-${name}-${endpoint.service}'
      location: location
      tags: tags
      targetId: endpoint.service == 'sites' ? app.outputs.id : storage.outputs.id
      service: endpoint.service
      zoneName: 'privatelink.${endpoint.domain}'
      subnetId: privateNetwork.?endpointSubnetId ?? ''
      dnsNetworkIds: privateNetwork.?dnsNetworkIds ?? []
    }
  }
]

module gallery 'modules/gallery.bicep' = {
  scope: group
  name: 'gallery'
  params: {
    name: name
    storageName: 'stfwagent${suffix}'
    location: location
    tags: tags
    controlUrl: app.outputs.url
    enrollerIds: enrollerIds
  }
}

module alerts 'modules/alerts.bicep' = {
  scope: group
  name: 'alerts'
  params: {
    name: name
    location: location
    tags: tags
    workspaceId: monitoring.outputs.workspaceId
    actionGroupIds: [monitoring.outputs.actionGroupId, ...actionGroupIds]
    vmScopes: vmScopes
    vmRegions: vmRegions
    uniformScaleSetIds: uniformScaleSetIds
  }
}

output controlUrl string = app.outputs.url
output audience string = 'api://${clientId}'
output resourceGroupName string = group.name
output appName string = app.outputs.name
output appId string = app.outputs.id
output actionGroupId string = monitoring.outputs.actionGroupId
