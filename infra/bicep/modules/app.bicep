// The Function app, on Flex Consumption. It checks every token itself, so it has no platform sign-in.
param name string
param location string
param tags object
param identityName string
param storageName string
param packageContainer string
param insightsName string
param clientId string
param historyDays int
param instanceProtection bool
param maximumInstances int
param alwaysReadyInstances int
param subnetId string?

@description('App settings whose values are Key Vault references.')
#disable-next-line secure-secrets-in-params
param secretReferences object

// By default a Python instance serves one call at a time, but a call mostly waits on storage.
var callsPerInstance = 16

resource identity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' existing = {
  name: identityName
}

resource storage 'Microsoft.Storage/storageAccounts@2023-05-01' existing = {
  name: storageName
}

resource insights 'Microsoft.Insights/components@2020-02-02' existing = {
  name: insightsName
}

resource plan 'Microsoft.Web/serverfarms@2023-12-01' = {
  name: 'plan-${name}'
  location: location
  tags: tags
  kind: 'functionapp'
  sku: { name: 'FC1', tier: 'FlexConsumption' }
  properties: { reserved: true }
}

resource app 'Microsoft.Web/sites@2023-12-01' = {
  name: name
  location: location
  tags: union(tags, { 'azd-service-name': 'control' })
  kind: 'functionapp,linux'
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${identity.id}': {} } }
  properties: {
    serverFarmId: plan.id
    httpsOnly: true
    keyVaultReferenceIdentity: identity.id
    virtualNetworkSubnetId: subnetId
    publicNetworkAccess: subnetId == null ? 'Enabled' : 'Disabled'
    siteConfig: { minTlsVersion: '1.2' }
    functionAppConfig: {
      runtime: { name: 'python', version: '3.13' }
      scaleAndConcurrency: {
        instanceMemoryMB: 512
        maximumInstanceCount: maximumInstances
        alwaysReady: alwaysReadyInstances == 0 ? [] : [{ name: 'http', instanceCount: alwaysReadyInstances }]
        triggers: { http: { perInstanceConcurrency: callsPerInstance } }
      }
      deployment: {
        storage: {
          type: 'blobContainer'
          value: '${storage.properties.primaryEndpoints.blob}${packageContainer}'
          authentication: { type: 'UserAssignedIdentity', userAssignedIdentityResourceId: identity.id }
        }
      }
    }
  }
}

// Code is deployed with an Entra sign-in, never a publishing password.
resource noPassword 'Microsoft.Web/sites/basicPublishingCredentialsPolicies@2023-12-01' = {
  parent: app
  name: 'scm'
  properties: { allow: false }
  // A site accepts one change at a time.
  dependsOn: [settings]
}

resource settings 'Microsoft.Web/sites/config@2023-12-01' = {
  parent: app
  name: 'appsettings'
  // The later object wins, so no alert route can replace a setting below.
  properties: union(secretReferences, {
    FOREWARN_TENANT_ID: tenant().tenantId
    FOREWARN_CLIENT_ID: clientId
    FOREWARN_SUBSCRIPTION_ID: subscription().subscriptionId
    FOREWARN_IDENTITY_CLIENT_ID: identity.properties.clientId
    FOREWARN_TABLE_ENDPOINT: storage.properties.primaryEndpoints.table
    FOREWARN_AUTHORITY_URL: environment().authentication.loginEndpoint
    FOREWARN_ARM_URL: environment().resourceManager
    FOREWARN_HISTORY_DAYS: string(historyDays)
    FOREWARN_PROTECTION: instanceProtection ? 'true' : 'false'

    PYTHON_THREADPOOL_THREAD_COUNT: string(callsPerInstance)
    // The service URIs take precedence over the account name, and a sovereign cloud needs them.
    // Without the name as well, the host can fail to start:
    // https://github.com/Azure/azure-functions-host/issues/11787
    AzureWebJobsStorage__accountName: storage.name
    AzureWebJobsStorage__blobServiceUri: storage.properties.primaryEndpoints.blob
    AzureWebJobsStorage__queueServiceUri: storage.properties.primaryEndpoints.queue
    AzureWebJobsStorage__tableServiceUri: storage.properties.primaryEndpoints.table
    AzureWebJobsStorage__credential: 'managedidentity'
    AzureWebJobsStorage__clientId: identity.properties.clientId
    APPLICATIONINSIGHTS_CONNECTION_STRING: insights.properties.ConnectionString
    APPLICATIONINSIGHTS_AUTHENTICATION_STRING: 'ClientId=${identity.properties.clientId};Authorization=AAD'
  })
}

output id string = app.id
output name string = app.name
output url string = 'https://${app.properties.defaultHostName}'
