// What the control plane may do to the subscription's VMs. Azure's Reader role is not used, since
// it would show the control plane every resource.
targetScope = 'subscription'

param name string
param principalId string
param instanceProtection bool

resource readRole 'Microsoft.Authorization/roleDefinitions@2022-04-01' = {
  name: guid(subscription().id, name, 'read')
  properties: {
    // Role names are unique in the whole tenant.
    roleName: 'Forewarn fleet reader (${name}, ${subscription().subscriptionId})'
    description: 'Finds the group, identities and power state of a VM.'
    type: 'CustomRole'
    assignableScopes: [subscription().id]
    permissions: [
      {
        actions: [
          'Microsoft.Compute/availabilitySets/read'
          'Microsoft.Compute/virtualMachines/read'
          'Microsoft.Compute/virtualMachines/instanceView/read'
          'Microsoft.Compute/virtualMachineScaleSets/read'
          'Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read'
          'Microsoft.Compute/virtualMachineScaleSets/virtualMachines/instanceView/read'
        ]
      }
    ]
  }
}

resource read 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(readRole.id, principalId)
  properties: { roleDefinitionId: readRole.id, principalId: principalId, principalType: 'ServicePrincipal' }
}

resource protectRole 'Microsoft.Authorization/roleDefinitions@2022-04-01' = if (instanceProtection) {
  name: guid(subscription().id, name, 'protect')
  properties: {
    roleName: 'Forewarn instance protection (${name}, ${subscription().subscriptionId})'
    description: 'Sets and lifts scale-in protection. Azure has no narrower action for that.'
    type: 'CustomRole'
    assignableScopes: [subscription().id]
    permissions: [
      {
        actions: [
          'Microsoft.Compute/virtualMachineScaleSets/virtualMachines/write'
          // The write may answer 202, with an operation to poll.
          'Microsoft.Compute/locations/operations/read'
        ]
      }
    ]
  }
}

resource protect 'Microsoft.Authorization/roleAssignments@2022-04-01' = if (instanceProtection) {
  name: guid(protectRole.id, principalId)
  properties: { roleDefinitionId: protectRole.id, principalId: principalId, principalType: 'ServicePrincipal' }
}
