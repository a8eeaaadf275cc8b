# Installs, starts, upgrades and removes the agent. For a throwaway Windows machine, as in CI.
param([Parameter(Mandatory)] [string] $Zip)
$ErrorActionPreference = 'Stop'

$unzipped = Join-Path $env:TEMP 'forewarn'
$data = Join-Path $env:ProgramData 'Forewarn'

function Get-Agent {
    Get-CimInstance Win32_Process -Filter "Name = 'python.exe'" | Where-Object CommandLine -Like '*\lib* run*'
}

function Wait-NewAgent($Old) {
    foreach ($attempt in 1..60) {
        $agent = Get-Agent
        if ($agent -and $agent.ProcessId -ne $Old.ProcessId) { return $agent }
        Start-Sleep 1
    }
    throw 'No new agent started.'
}

Expand-Archive $Zip $unzipped
& "$unzipped\install.ps1"

# Nothing listens on port 9, and the real metadata service must be left alone.
$config = 'imds_url = "http://127.0.0.1:9"', 'control_url = "http://127.0.0.1:9"'
Set-Content "$data\agent.toml" $config
& "$env:ProgramFiles\Forewarn\forewarn-agent.cmd" check --offline
if ($LASTEXITCODE) { throw 'The offline check failed.' }

Start-ScheduledTask 'Forewarn agent'
$first = Wait-NewAgent $null
Stop-Process -Id $first.ProcessId -Force
$second = Wait-NewAgent $first
# It must have read its config before the typo is written.
foreach ($attempt in 1..60) {
    if ("$(& "$env:ProgramFiles\Forewarn\forewarn-agent.cmd" status --json)" -match '"running": true') { break }
    Start-Sleep 1
}

Set-Content "$data\agent.d\typo.toml" 'drain_leed_s = 60'
& "$unzipped\install.ps1"
if ((Get-Agent).ProcessId -ne $second.ProcessId) { throw 'A working agent was stopped for a typo.' }
Remove-Item "$data\agent.d\typo.toml"

& "$unzipped\install.ps1" -Account 'NT AUTHORITY\LOCAL SERVICE'
Wait-NewAgent $second | Out-Null

& "$unzipped\install.ps1" -Uninstall
if (Get-Agent) { throw 'The agent outlived its removal.' }
if (Compare-Object (Get-Content "$data\agent.toml") $config) { throw 'The config was not kept.' }
