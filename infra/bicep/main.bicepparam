// Read by both `make deploy` and `azd up`. main.bicep describes every parameter.
using 'main.bicep'

param name = readEnvironmentVariable('AZURE_ENV_NAME', 'forewarn')
param location = readEnvironmentVariable('AZURE_LOCATION')
param clientId = readEnvironmentVariable('FOREWARN_CLIENT_ID')
param alertEmails = [readEnvironmentVariable('ALERT_EMAIL')]
param enrollerIds = filter([readEnvironmentVariable('FOREWARN_ENROLLER_ID', '')], id => id != '')

// param vmScopes = ['/subscriptions/.../resourceGroups/prod-db']
// param vmRegions = ['westeurope', 'northeurope']
// param alwaysReadyInstances = 1
// param instanceProtection = true

// param alertSecrets = {
//   vaultId: '/subscriptions/.../resourceGroups/ops/providers/Microsoft.KeyVault/vaults/ops'
//   settings: { FOREWARN_ALERT_PAGER: 'pagerduty-routing-key' }
// }

// param privateNetwork = {
//   appSubnetId: '/subscriptions/.../virtualNetworks/prod/subnets/forewarn-app'
//   endpointSubnetId: '/subscriptions/.../virtualNetworks/prod/subnets/endpoints'
//   dnsNetworkIds: ['/subscriptions/.../virtualNetworks/prod']
// }
