"""The zip that Azure Functions runs as it is, with no remote build."""

import shutil
from pathlib import Path

from packaging.requirements import Requirement

from release import contents, tools

# infra/bicep/modules/app.bicep pins the same.
PYTHON_VERSION = "3.13"
AZURE_MACHINE = "x86_64"
# Up to Debian 11's, so that the wheels load whichever Linux Azure runs them on.
GLIBC_MINORS = range(17, 32)
COMMAND_LINE_ONLY = {"greenlet", "psutil", "rich", "typer", "uvicorn"}


def build(work: Path, out: Path, machine: str = AZURE_MACHINE) -> Path:
    python = tools.python(PYTHON_VERSION)
    packages = work / ".python_packages" / "lib" / "site-packages"
    requirements = [
        requirement
        for requirement in contents.AGENT_REQUIREMENTS + contents.CONTROL_REQUIREMENTS
        if Requirement(requirement).name not in COMMAND_LINE_ONLY
    ]
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBC_MINORS)]
    platforms = [f"--platform={tag}_{machine}" for tag in tags]
    contents.install(packages, requirements, *platforms, python=python)
    contents.copy_packages(
        packages,
        "protocol/forewarn_protocol",
        "contract/forewarn_contract",
        "function_app/forewarn_control",
    )
    for name in ("function_app.py", "host.json"):
        shutil.copy(tools.ROOT / name, work)

    # Each cold start would otherwise compile all of this on a quarter of a core. A zip rounds
    # file times, so the bytecode must not depend on them.
    tools.run(
        *(python, "-I", "-m", "compileall", "-q", "-j0", "-s", work),
        *("--invalidation-mode=unchecked-hash", packages),
    )
    return contents.write_zip(work, out / "forewarn-function.zip")
