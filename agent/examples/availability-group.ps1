# Hooks for a replica of a SQL Server availability group, on a default instance whose server name
# is its VM's name. Needs the SqlServer module.
# Usage: availability-group.ps1 drain|ready
param([Parameter(Mandatory)][ValidateSet('drain', 'ready')][string]$Hook)
$ErrorActionPreference = 'Stop'

function Invoke-Query([string]$Server, [string]$Query) {
    Invoke-Sqlcmd -ServerInstance $Server -Query $Query -QueryTimeout 240 -AbortOnError -DisableVariables
}

# While SQL Server is starting, or without the permissions, there are no rows. That must fail the hook.
$replicas = @(Invoke-Query $env:COMPUTERNAME @'
SELECT own.role_desc AS Role, own.synchronization_health_desc AS Health
FROM sys.availability_groups g
LEFT JOIN sys.dm_hadr_availability_replica_states own ON own.group_id = g.group_id AND own.is_local = 1
'@)
if ($replicas.Count -eq 0) { throw 'No availability group is visible to this account.' }

if ($Hook -eq 'ready') {
    $behind = $replicas | Where-Object { $_.Role -notin 'PRIMARY', 'SECONDARY' -or $_.Health -ne 'HEALTHY' }
    if ($behind) { throw 'This replica is not yet synchronized.' }
    exit 0
}

# Each group that is primary here, with each secondary that could take it over with no data loss.
$rows = Invoke-Query $env:COMPUTERNAME @'
SELECT QUOTENAME(g.name) AS QuotedName, r.replica_server_name AS Successor
FROM sys.availability_groups g
JOIN sys.dm_hadr_availability_replica_states own
  ON own.group_id = g.group_id AND own.is_local = 1 AND own.role_desc = 'PRIMARY'
LEFT JOIN sys.dm_hadr_availability_replica_states s
  ON s.group_id = g.group_id AND s.is_local = 0 AND s.synchronization_health_desc = 'HEALTHY'
LEFT JOIN sys.availability_replicas r
  ON r.replica_id = s.replica_id AND r.availability_mode_desc = 'SYNCHRONOUS_COMMIT'
'@
$shunned = "$env:FOREWARN_RESOURCES,$env:FOREWARN_UNAVAILABLE" -split ','
foreach ($group in @($rows | Group-Object QuotedName)) {
    $successor = $group.Group.Successor |
        Where-Object { $_ -is [string] -and $shunned -notcontains $_ } |
        Select-Object -First 1
    if (-not $successor) { throw "No available synchronous replica can take $($group.Name)." }
    Invoke-Query $successor "ALTER AVAILABILITY GROUP $($group.Name) FAILOVER"
}
