// Azure Monitor watches what the control plane cannot be relied on to report itself.
param name string
param location string
param tags object
param workspaceId string
param actionGroupIds string[]
param vmScopes string[]
param vmRegions string[]
param uniformScaleSetIds string[]

// Each rule fires while its query returns a row from the last 15 minutes.
var logRules = [
  {
    name: 'sweep-stopped'
    severity: 1
    description: 'No sweep has finished for 15 minutes. Silent VMs go unnoticed, and Forewarn sends no alerts of its own.'
    splitBy: []
    query: '''
AppTraces
| extend entry = parse_json(Message)
| where tostring(entry.sweep) == "done"
| summarize sweeps = count()
| where sweeps == 0
'''
  }
  {
    name: 'agents-silent'
    severity: 2
    description: 'Every sweep for 15 minutes has found a silent agent. Its VM counts as out of service, and uses up budget in its group. Run `forewarn status` to see which VM it is.'
    splitBy: []
    query: '''
AppTraces
| extend entry = parse_json(Message)
| where tostring(entry.sweep) == "done"
| summarize fewest = min(toint(entry.silent))
| where fewest > 0
'''
  }
  {
    name: 'drain-failed'
    severity: 1
    description: 'A drain hook failed. `forewarn history --group GROUP` shows its output.'
    splitBy: ['group']
    query: '''
AppTraces
| extend entry = parse_json(Message)
| where tostring(entry.step) in ("alert_opened", "alert_grew") and tostring(entry.reason) == "drain_failed"
| project TimeGenerated, group = tostring(entry.group), detail = tostring(entry.message)
'''
  }
]

resource logAlerts 'Microsoft.Insights/scheduledQueryRules@2023-12-01' = [
  for rule in logRules: {
    name: '${name}-${rule.name}'
    location: location
    tags: tags
    kind: 'LogAlert'
    properties: {
      description: rule.description
      severity: rule.severity
      enabled: true
      autoMitigate: true
      scopes: [workspaceId]
      evaluationFrequency: 'PT5M'
      windowSize: 'PT15M'
      // A new workspace may have no AppTraces table yet.
      skipQueryValidation: true
      criteria: {
        allOf: [
          {
            query: rule.query
            dimensions: map(rule.splitBy, column => { name: column, operator: 'Include', values: ['*'] })
            timeAggregation: 'Count'
            operator: 'GreaterThan'
            threshold: 0
            failingPeriods: { numberOfEvaluationPeriods: 1, minFailingPeriodsToAlert: 1 }
          }
        ]
      }
      actions: { actionGroups: actionGroupIds }
    }
  }
]

// A rule for a resource group covers the VMs of one region. A rule for a single VM needs no region.
var vmTargets = flatten(map(
  vmScopes,
  id => map(contains(toLower(id), '/providers/') ? [''] : vmRegions, region => { id: id, region: region })
))

module vmAvailability 'availability-alert.bicep' = [
  for target in vmTargets: {
    name: 'availability-${uniqueString(target.id, target.region)}'
    params: {
      name: '${name}-vm-down-${last(split(target.id, '/'))}-${uniqueString(target.id, target.region)}'
      tags: tags
      actionGroupIds: actionGroupIds
      scopeId: target.id
      region: target.region
    }
  }
]

module scaleSetAvailability 'availability-alert.bicep' = [
  for id in uniformScaleSetIds: {
    name: 'availability-${uniqueString(id)}'
    params: {
      name: '${name}-vm-down-${last(split(id, '/'))}-${uniqueString(id)}'
      tags: tags
      actionGroupIds: actionGroupIds
      scopeId: id
    }
  }
]
