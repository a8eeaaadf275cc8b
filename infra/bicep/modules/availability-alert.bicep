// A host that fails gives no notice, so no agent can report it.
param name string
param tags object = {}
param actionGroupIds string[]

@description('A VM, a Uniform scale set, or a resource group, which covers its VMs outside Uniform sets.')
param scopeId string

@description('For a resource group, the region of its VMs.')
param region string = ''

var isScaleSet = contains(toLower(scopeId), '/virtualmachinescalesets/')
var resourceType = isScaleSet ? 'Microsoft.Compute/virtualMachineScaleSets' : 'Microsoft.Compute/virtualMachines'

resource alert 'Microsoft.Insights/metricAlerts@2018-03-01' = {
  name: name
  location: 'global'
  tags: tags
  properties: {
    description: 'A VM was down. If `forewarn history --vm NAME` shows no event, the VM went down without notice.'
    severity: 2
    enabled: true
    autoMitigate: true
    scopes: [scopeId]
    targetResourceType: resourceType
    targetResourceRegion: empty(region) ? null : region
    evaluationFrequency: 'PT1M'
    windowSize: 'PT5M'
    criteria: {
      'odata.type': 'Microsoft.Azure.Monitor.MultipleResourceMultipleMetricCriteria'
      allOf: [
        {
          name: 'unavailable'
          criterionType: 'StaticThresholdCriterion'
          metricNamespace: resourceType
          metricName: 'VmAvailabilityMetric'
          dimensions: isScaleSet ? [{ name: 'VMName', operator: 'Include', values: ['*'] }] : []
          // The metric dips to 0 and may then stop, so an average could hide the dip.
          timeAggregation: 'Minimum'
          operator: 'LessThan'
          threshold: 1
          // A new scale set has not sent the metric yet.
          skipMetricValidation: true
        }
      ]
    }
    #disable-next-line use-resource-id-functions // It comes from a parameter.
    actions: [for id in actionGroupIds: { actionGroupId: id }]
  }
}
