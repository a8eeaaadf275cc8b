<#
.SYNOPSIS
Installs, upgrades or removes the Forewarn agent. Config and state are always kept.

.DESCRIPTION
The agent runs from boot as the scheduled task "Forewarn agent". A first install does not start
it, so that an image build never polls Azure. An upgrade waits for a running task, and restarts
the agent if it was running. It changes nothing if the new version could not start.
Removal retires the VM, and is refused while the VM is drained.

.PARAMETER Python
Ignored. The agent brings its own Python.

.PARAMETER Account
Who runs the agent and its hooks: SYSTEM, LOCAL SERVICE, NETWORK SERVICE or a group managed service
account (DOMAIN\name$). Give it again on an upgrade.

.PARAMETER Credential
An account that has a password, in place of -Account. It needs "Log on as a batch job".
#>
#Requires -Version 5.1
#Requires -RunAsAdministrator
[CmdletBinding(DefaultParameterSetName = 'Account')]
param(
    [Parameter(ParameterSetName = 'Account')]
    [Parameter(ParameterSetName = 'Credential')]
    [string] $Python,

    [Parameter(ParameterSetName = 'Account')]
    [string] $Account = 'NT AUTHORITY\SYSTEM',

    [Parameter(ParameterSetName = 'Credential', Mandatory)]
    [pscredential] $Credential,

    [Parameter(ParameterSetName = 'Uninstall', Mandatory)]
    [switch] $Uninstall
)

Set-StrictMode -Version Latest
$ErrorActionPreference = 'Stop'

$TaskName = 'Forewarn agent'
$ProgramFolder = Join-Path $env:ProgramFiles 'Forewarn'
$OwnPython = Join-Path $ProgramFolder 'python\python.exe'
$Launcher = Join-Path $ProgramFolder 'forewarn-agent.cmd'
$DataFolder = Join-Path $env:ProgramData 'Forewarn'
$TaskWaitSeconds = 600
# Names of built-in accounts are translated, and their SIDs are not.
$SystemSid = 'S-1-5-18'
$AdministratorsSid = 'S-1-5-32-544'
$UsersSid = 'S-1-5-32-545'

function Get-Sid([string] $Name) {
    ([Security.Principal.NTAccount] $Name).Translate([Security.Principal.SecurityIdentifier]).Value
}

# Any user may create folders in ProgramData, and could have left a config there for us to run.
function Assert-TrustedData([string] $AgentSid) {
    if (-not (Test-Path $DataFolder)) { return }
    $installerSid = [Security.Principal.WindowsIdentity]::GetCurrent().User.Value
    foreach ($item in @(Get-Item $DataFolder -Force) + @(Get-ChildItem $DataFolder -Recurse -Force)) {
        $owner = (Get-Acl -LiteralPath $item.FullName).GetOwner([Security.Principal.SecurityIdentifier])
        if ($owner.Value -notin $SystemSid, $AdministratorsSid, $installerSid, $AgentSid) {
            throw "$($item.FullName) is owned by $owner. Check it, then delete it or take ownership."
        }
    }
}

# Replaces the folder's owner and whole access list. Administrators and SYSTEM keep full control.
# A right given to Users covers the folder alone, not what is in it.
function Set-LockedFolder([string] $Path, [hashtable] $Rights) {
    New-Item $Path -ItemType Directory -Force | Out-Null
    $acl = [Security.AccessControl.DirectorySecurity]::new()
    $acl.SetOwner([Security.Principal.SecurityIdentifier] $AdministratorsSid)
    $acl.SetAccessRuleProtection($true, $false)
    $Rights[$SystemSid] = $Rights[$AdministratorsSid] = 'FullControl'
    foreach ($sid in $Rights.Keys) {
        $inheritance = if ($sid -eq $UsersSid) { 'None' } else { 'ContainerInherit, ObjectInherit' }
        $acl.AddAccessRule([Security.AccessControl.FileSystemAccessRule]::new(
                [Security.Principal.SecurityIdentifier] $sid, $Rights[$sid], $inheritance, 'None', 'Allow'))
    }
    Set-Acl -LiteralPath $Path $acl
}

# Its errors are shown, and stop nothing. The exit code is in $LASTEXITCODE.
function Invoke-Agent {
    $ErrorActionPreference = 'Continue'
    & $Launcher @args
}

# The version in this folder, which is not installed yet.
function Invoke-NewAgent {
    $ErrorActionPreference = 'Continue'
    & "$PSScriptRoot\python\python.exe" -I -B "$PSScriptRoot\lib" @args
}

# Why a running agent must not be stopped, if it must not.
function Get-ReasonToKeep {
    if ("$(Invoke-NewAgent status --json 2>$null)" -match '"running": false') { return }
    Invoke-NewAgent run --dry-run | Out-Host
    if ($LASTEXITCODE) { return 'The new version could not start. Fix its config' }
    Invoke-NewAgent --service await-task $TaskWaitSeconds | Out-Host
    if ($LASTEXITCODE -eq 15) { return 'A task is still running. Let it end' }
    if ($LASTEXITCODE) { return 'The new version failed, as shown above. Mend the cause' }
}

function Test-Running {
    $task = Get-ScheduledTask $TaskName -ErrorAction SilentlyContinue
    $task -and $task.State -eq 'Running'
}

# A drained VM must not lose the agent that would bring it back.
function Assert-InService([string] $Status) {
    if ($Status -match '"phase": "(draining|drained|recovering|stranded)"') {
        throw "The VM is $($Matches[1]). Try again when it is serving, or first run: Stop-ScheduledTask '$TaskName'"
    }
}

function Exit-Group {
    if (-not (Test-Path $Launcher)) { return }
    $config = @()
    $status = "$(Invoke-Agent status --json)"
    # The sample config names the usual state_dir, which is all that is needed of a broken config.
    if ($LASTEXITCODE -eq 2) {
        $config = '--config', "$ProgramFolder\sample\agent.toml"
        $status = "$(Invoke-Agent status --json @config)"
    }
    if ((Test-Running) -and $status -match '"running": true') {
        Assert-InService $status
        Invoke-Agent retire --wait 30s @config | Out-Null
        $status = "$(Invoke-Agent status --json @config)"
        Assert-InService $status
    }
    if ($status -match '"retired": false') {
        Write-Warning 'The VM has not left its group. Once it shows as silent, run: forewarn forget VM'
    }
}

function Remove-Agent {
    if (Get-ScheduledTask $TaskName -ErrorAction SilentlyContinue) {
        Stop-ScheduledTask $TaskName
        Unregister-ScheduledTask $TaskName -Confirm:$false
    }
    # Stopping a task ends only its own process, the supervisor. The rest hold our Python open.
    $agents = Get-CimInstance Win32_Process -Filter "Name LIKE 'python%'" | Where-Object {
        $_.ExecutablePath -like "$ProgramFolder\*" -or $_.CommandLine -like "*$ProgramFolder\lib* run*"
    }
    foreach ($agent in $agents) {
        Stop-Process -Id $agent.ProcessId -Force -ErrorAction SilentlyContinue
        Wait-Process -Id $agent.ProcessId -Timeout 30 -ErrorAction SilentlyContinue
    }
    Remove-Item $Launcher -Force -ErrorAction SilentlyContinue
    if (Test-Path $ProgramFolder) { Remove-Item $ProgramFolder -Recurse -Force }
}

function Install-Files([string] $AgentSid) {
    Set-LockedFolder $ProgramFolder @{ $AgentSid = 'ReadAndExecute' }
    Copy-Item "$PSScriptRoot\python", "$PSScriptRoot\lib", "$PSScriptRoot\supervise.py" $ProgramFolder -Recurse
    New-Item "$ProgramFolder\sample" -ItemType Directory | Out-Null
    Copy-Item "$PSScriptRoot\agent.toml" "$ProgramFolder\sample"
    # The agent's account may not write bytecode there.
    & $OwnPython -I -m compileall -q $ProgramFolder

    Set-LockedFolder $DataFolder @{ $AgentSid = 'ReadAndExecute' }
    Set-LockedFolder "$DataFolder\logs" @{ $AgentSid = 'Modify' }
    # An application looks for the flag file there.
    Set-LockedFolder "$DataFolder\state" @{ $AgentSid = 'Modify'; $UsersSid = 'ReadAndExecute' }
    # If an administrator's command created this, the agent's account could not read it.
    Set-LockedFolder "$DataFolder\state\requests" @{ $AgentSid = 'Modify' }
    New-Item "$DataFolder\agent.d", "$DataFolder\hooks" -ItemType Directory -Force | Out-Null
    if (-not (Test-Path "$DataFolder\agent.toml")) { Copy-Item "$PSScriptRoot\agent.toml" $DataFolder }
}

function Register-Agent {
    $arguments = "-I `"$ProgramFolder\supervise.py`" `"$DataFolder\logs\agent.log`""
    $task = @{
        TaskName = $TaskName
        Action   = New-ScheduledTaskAction -Execute $OwnPython -Argument $arguments -WorkingDirectory $DataFolder
        Trigger  = New-ScheduledTaskTrigger -AtStartup
        # By default a task runs at low priority and is ended after three days.
        Settings = New-ScheduledTaskSettingsSet -Priority 4 -ExecutionTimeLimit ([TimeSpan]::Zero) `
            -MultipleInstances IgnoreNew -RestartCount 999 -RestartInterval (New-TimeSpan -Minutes 1) `
            -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries
    }
    if ($Credential) {
        $task += @{ User = $Account; Password = $Credential.GetNetworkCredential().Password; RunLevel = 'Highest' }
    }
    else {
        # Windows fetches a managed service account's password itself.
        $logon = if ($Account.EndsWith('$')) { 'Password' } else { 'ServiceAccount' }
        $task.Principal = New-ScheduledTaskPrincipal -UserId $Account -LogonType $logon -RunLevel Highest
    }
    Register-ScheduledTask @task -Force | Out-Null
}

if ($Uninstall) {
    Exit-Group
    Remove-Agent
    Write-Output "Removed the agent. Its config, state and logs are still in $DataFolder."
    exit 0
}

if ($Credential) { $Account = $Credential.UserName }
if ($Python) { Write-Warning 'The agent brings its own Python, so -Python is ignored.' }
$agentSid = Get-Sid $Account
Assert-TrustedData $agentSid

$wasRunning = Test-Running
$reason = if ($wasRunning) { Get-ReasonToKeep }
if ($reason) {
    Write-Warning "$reason, and run this script again. Nothing was changed."
    exit 1
}
Remove-Agent
Install-Files $agentSid
Register-Agent
# Last, so that it shows that the install is whole.
Set-Content $Launcher '@"%~dp0python\python.exe" -I "%~dp0lib" %*' -Encoding Ascii
if ($wasRunning) { Start-ScheduledTask $TaskName }
Write-Output "Installed the agent. It runs from boot as $Account, or now with: Start-ScheduledTask '$TaskName'"
# A caller must not take the agent's last exit code for ours.
exit 0
