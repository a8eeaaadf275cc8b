"""The real Bicep compiler, from conda-forge, and ways to look into what it emits."""

import os
import subprocess

from release import tools
from tests.release import x86

VERSION = "0.29.47"
BICEP = tools.ROOT / "infra" / "bicep"
PARAMETERS = {
    "AZURE_LOCATION": "westeurope",
    "FOREWARN_CLIENT_ID": "11111111-1111-1111-1111-111111111111",
    "ALERT_EMAIL": "ops@example.com",
}


def install(folder):
    x86.install(folder, f"bicep={VERSION}=h267e887_0", "dotnet=8", "libzlib")


def compile_entry_templates(folder):
    # Building the parameter file compiles main.bicep too.
    commands = {
        "main": ("build-params", BICEP / "main.bicepparam"),
        "example": ("build", BICEP / "example" / "scale-set.bicep"),
    }
    running = {
        name: start(*command, environment=PARAMETERS, slot=slot)
        for slot, (name, command) in enumerate(commands.items())
    }
    for name, process in running.items():
        output, diagnostics = process.communicate()
        (folder / f"{name}.json").write_text(output)
        (folder / f"{name}.log").write_text(f"{diagnostics}exit code {process.returncode}")


def start(*arguments, environment, slot):
    """Start the compiler. Give those that run side by side different slots."""
    folder = tools.once(tools.TOOLS / f"bicep-{VERSION}", install)
    command = [
        *x86.command(folder, folder / "lib/dotnet/dotnet", slot),
        "exec",
        folder / "libexec/bicep/bicep.dll",
    ]
    dotnet = {
        "DOTNET_ROOT": str(folder / "lib/dotnet"),
        "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
        "DOTNET_EnableDiagnostics": "0",
        "DOTNET_EnableWriteXorExecute": "0",
        "DOTNET_GCHeapHardLimit": "0x40000000",
        "DOTNET_gcConcurrent": "0",
        # The run is too short to gain from optimising anything.
        "DOTNET_TieredPGO": "0",
        "DOTNET_TC_CallCounting": "0",
    }
    return subprocess.Popen(
        [*command, *arguments, "--no-restore", "--stdout"],
        env=os.environ | dotnet | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def templates(template):
    """The template, and that of each module within it."""
    yield template
    for resource in declared(template):
        if resource["type"] == "Microsoft.Resources/deployments":
            yield from templates(resource["properties"]["template"])


def declared(template):
    resources = template["resources"]
    listed = resources.values() if isinstance(resources, dict) else resources
    return [resource for resource in listed if not resource.get("existing")]


def find(template, resource_type):
    return [
        resource
        for module in templates(template)
        for resource in declared(module)
        if resource["type"] == resource_type
    ]


def variables(template):
    """Those of every module."""
    return {k: v for module in templates(template) for k, v in module.get("variables", {}).items()}
