"""Move the pins of the agent's Python to conda-forge's newest builds. It needs micromamba."""

import json
import os
import sys
import tempfile
from pathlib import Path

from forewarn_cli.bundle import runtime
from forewarn_cli.bundle.trimming import PYTHON_VERSION
from release.tools import BuildError, run

# The oldest systems that the agent runs on.
OLDEST = {"CONDA_OVERRIDE_GLIBC": "2.17", "CONDA_OVERRIDE_WIN": "10"}


def newest(platform: str, names: set[str]) -> dict[str, str]:
    """Solved together, so that each library is one that this Python was built for."""
    with tempfile.TemporaryDirectory() as work:
        plan = run(
            *("micromamba", "create", "--dry-run", "--json", "--prefix", Path(work, "unused")),
            *("--override-channels", "--channel", runtime.CHANNEL, "--platform", platform),
            f"python {PYTHON_VERSION}.* *_cp{PYTHON_VERSION.replace('.', '')}",
        )
    return {
        f"{each['name']}-{each['version']}-{each['build']}": each["sha256"]
        for each in json.loads(plan)["actions"]["LINK"]
        if each["name"] in names
    }


def main() -> None:
    os.environ.update(OLDEST)
    text = runtime.PINS_FILE.read_text("utf-8").partition("\n[")[0]
    for platform, old in runtime.pins().items():
        new = newest(platform, {pin.rsplit("-", 2)[0] for pin in old})
        if len(new) != len(old):
            raise BuildError(
                f"The newest Python no longer needs all of {', '.join(old)}. "
                f"Remove the packages that it does not need from {runtime.PINS_FILE}."
            )
        text += f"\n[{platform}]\n" + "".join(f'"{pin}" = "{new[pin]}"\n' for pin in sorted(new))
        print(f"{platform}: {', '.join(sorted(new.keys() - old.keys())) or 'nothing newer'}")
    runtime.PINS_FILE.write_text(text, "utf-8")


if __name__ == "__main__":
    try:
        main()
    except BuildError as error:
        sys.exit(str(error))
