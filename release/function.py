"""The zip that Azure Functions runs as it is, with no remote build."""

import shutil
import sys
from pathlib import Path

from packaging.requirements import Requirement

from release import contents, tools, wheels

# infra/bicep/modules/app.bicep pins the same.
PYTHON_VERSION = "3.13"
AZURE_MACHINE = "x86_64"
COMMAND_LINE_ONLY = {"greenlet", "psutil", "py-rattler", "rich", "typer", "uvicorn"}


def build(work: Path, out: Path, machine: str = AZURE_MACHINE) -> Path:
    packages = work / ".python_packages" / "lib" / "site-packages"
    requirements = [
        requirement
        for requirement in contents.AGENT_REQUIREMENTS + contents.CONTROL_REQUIREMENTS
        if Requirement(requirement).name not in COMMAND_LINE_ONLY
    ]
    wheels.install_for_linux(packages, requirements, PYTHON_VERSION, machine)
    contents.copy_packages(
        packages,
        "protocol/forewarn_protocol",
        "contract/forewarn_contract",
        "function_app/forewarn_control",
    )
    for name in ("function_app.py", "host.json"):
        shutil.copy(tools.ROOT / name, work)
    _compile(work, packages)
    return contents.write_zip(work, out / "forewarn-function.zip")


def _compile(work: Path, packages: Path) -> None:
    """Each cold start would otherwise compile all of this on a quarter of a core."""
    try:
        python = tools.python(PYTHON_VERSION)
    except tools.BuildError as error:
        print(f"The app will work, but start slowly. To precompile it, {error}", file=sys.stderr)
        return
    # A zip rounds file times, so the bytecode must not depend on them.
    tools.run(
        *(python, "-I", "-m", "compileall", "-q", "-j0", "-s", work),
        *("--invalidation-mode=unchecked-hash", packages),
    )
