"""OpenTofu and the azurerm provider, from conda-forge, with no registry to reach."""

import os
import shlex
import subprocess

from release import tools
from tests.release import x86

VERSION = "1.11.5"
PROVIDER_VERSION = "4.74.0"


def install(folder):
    x86.install(folder, f"opentofu={VERSION}", f"terraform-provider-azurerm={PROVIDER_VERSION}")


def run(directory, *arguments):
    folder = tools.once(tools.TOOLS / f"opentofu-{VERSION}-{PROVIDER_VERSION}", install)
    provider = next(path for path in folder.rglob("terraform-provider-azurerm*") if _runs(path))
    launcher = directory / ".providers" / "terraform-provider-azurerm"
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(
        f'#!/bin/sh\nexec {shlex.join(map(str, x86.command(folder, provider)))} "$@"\n'
    )
    launcher.chmod(0o755)
    settings = launcher.with_name("tofurc")
    override = f'dev_overrides {{\n"hashicorp/azurerm" = "{launcher.parent}"\n}}'
    settings.write_text(f"provider_installation {{\n{override}\n}}\n")
    return subprocess.run(
        [*x86.command(folder, folder / "bin/tofu"), *arguments, "-no-color"],
        cwd=directory,
        env=os.environ | {"TF_CLI_CONFIG_FILE": str(settings)},
        capture_output=True,
        text=True,
    )


def _runs(path):
    return path.is_file() and os.access(path, os.X_OK)
