// Where `forewarn enroll` publishes the agent, as a VM Application. It finds the gallery by its tags.
param name string
param storageName string
param location string
param tags object
param controlUrl string
@description('Object ids of the users, groups or service principals that may run `forewarn enroll`.')
param enrollerIds string[]

var storageBlobDataContributor = 'ba92f5b4-2d11-453d-a403-e96b0029c9fe'
var role = subscriptionResourceId('Microsoft.Authorization/roleDefinitions', storageBlobDataContributor)

// A separate storage account: VMs run these packages as root, so the control plane must not be able
// to write them.
resource account 'Microsoft.Storage/storageAccounts@2023-05-01' = {
  name: storageName
  location: location
  tags: tags
  kind: 'StorageV2'
  sku: { name: 'Standard_LRS' }
  properties: {
    allowSharedKeyAccess: false
    defaultToOAuthAuthentication: true
    allowBlobPublicAccess: false
    allowCrossTenantReplication: false
    supportsHttpsTrafficOnly: true
    minimumTlsVersion: 'TLS1_2'
  }

  resource blobs 'blobServices' = {
    name: 'default'

    resource packages 'containers' = {
      name: 'packages'
    }
  }
}

// The gallery reads packages as this identity, so no SAS is ever made.
resource identity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: 'id-${name}-gallery'
  location: location
  tags: tags
}

resource galleryAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: account
  name: guid(account.id, role, identity.id)
  properties: { roleDefinitionId: role, principalId: identity.properties.principalId, principalType: 'ServicePrincipal' }
}

resource enrollerAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for id in enrollerIds: {
    scope: account
    name: guid(account.id, role, id)
    properties: { roleDefinitionId: role, principalId: id }
  }
]

// Older API versions have no `identity`, and this version of Bicep has no types for newer ones.
#disable-next-line BCP081
resource gallery 'Microsoft.Compute/galleries@2025-03-03' = {
  name: replace(name, '-', '_')
  location: location
  tags: union(tags, {
    'forewarn-url': controlUrl
    'forewarn-packages': 'https://${account.name}.blob.${environment().suffixes.storage}/${account::blobs::packages.name}'
  })
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${identity.id}': {} } }
  properties: {}
}
