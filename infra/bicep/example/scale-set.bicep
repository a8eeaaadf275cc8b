// A web tier that Forewarn protects, booting the image that infra/packer builds. See docs/start/deploy.md.

@description('The name of the scale set: lower-case letters, digits and hyphens.')
@maxLength(30)
param name string = 'web'

@description('A region with three availability zones.')
param location string = resourceGroup().location

@description('Resource id of a Trusted Launch image in a gallery, in the same region.')
param imageId string

@description('The `controlUrl` output of main.bicep.')
param controlUrl string

@description('The `audience` output of main.bicep.')
param audience string

@description('The `actionGroupId` output of main.bicep.')
param actionGroupId string

@description('An SSH public key. Azure requires one, although this template opens no SSH port.')
param sshPublicKey string

@description('If true, the agents only report events. They never drain or approve.')
param observe bool = false

@description('Any size outside the G, H, M and N series, which do not support OS-image notification.')
param vmSize string = 'Standard_D2s_v5'

param capacity int = 3

// The image's agent.toml serves the probe here.
var probePort = 8099

// One identity for each group: VMs that share an identity can speak for each other.
resource identity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: 'id-${name}'
  location: location
}

module network 'network.bicep' = {
  name: '${name}-network'
  params: { name: name, location: location, probePort: probePort }
}

resource scaleSet 'Microsoft.Compute/virtualMachineScaleSets@2024-03-01' = {
  name: name
  location: location
  zones: ['1', '2', '3']
  sku: { name: vmSize, tier: 'Standard', capacity: capacity }
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${identity.id}': {} } }
  properties: {
    orchestrationMode: 'Uniform'
    singlePlacementGroup: false
    platformFaultDomainCount: 1
    // Spare instances would join the group and vanish moments later.
    overprovision: false
    upgradePolicy: { mode: 'Manual' }
    scaleInPolicy: { rules: ['OldestVM'] }
    // Repairs must never watch the drain probe: they would replace a VM for draining.
    automaticRepairsPolicy: { enabled: false }
    virtualMachineProfile: {
      scheduledEventsProfile: {
        terminateNotificationProfile: { enable: true, notBeforeTimeout: 'PT10M' }
        osImageNotificationProfile: { enable: true, notBeforeTimeout: 'PT15M' }
      }
      securityProfile: {
        securityType: 'TrustedLaunch'
        uefiSettings: { secureBootEnabled: true, vTpmEnabled: true }
      }
      storageProfile: {
        imageReference: { id: imageId }
        osDisk: {
          createOption: 'FromImage'
          caching: 'ReadWrite'
          managedDisk: { storageAccountType: 'StandardSSD_LRS' }
        }
      }
      osProfile: {
        computerNamePrefix: name
        #disable-next-line adminusername-should-not-be-literal
        adminUsername: 'azureuser'
        linuxConfiguration: {
          disablePasswordAuthentication: true
          ssh: { publicKeys: [{ path: '/home/azureuser/.ssh/authorized_keys', keyData: sshPublicKey }] }
        }
        customData: base64(format(
          loadTextContent('cloud-init.yaml'),
          controlUrl,
          audience,
          identity.properties.clientId,
          observe ? 'true' : 'false'
        ))
      }
      networkProfile: {
        networkInterfaceConfigurations: [
          {
            name: 'primary'
            properties: {
              primary: true
              ipConfigurations: [
                {
                  name: 'primary'
                  properties: {
                    subnet: { id: network.outputs.subnetId }
                    loadBalancerBackendAddressPools: [{ id: network.outputs.poolId }]
                  }
                }
              ]
            }
          }
        ]
      }
      diagnosticsProfile: { bootDiagnostics: { enabled: true } }
    }
  }
}

module availability '../modules/availability-alert.bicep' = {
  name: '${name}-availability'
  params: { name: '${name}-vm-down', actionGroupIds: [actionGroupId], scopeId: scaleSet.id }
}

output url string = 'http://${network.outputs.address}'
