"""The code of version 0.2.0, whose agent is still in users' VM images."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Final

COMMIT: Final = "f403eba"
ROOT: Final = Path(__file__).parents[1]


def is_in_clone() -> bool:
    command = ["git", "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0


def unpack(directory: Path, folders: Sequence[str] = ("agent", "protocol")) -> dict[str, str]:
    """Returns the environment in which Python imports that version, and not this checkout."""
    directory.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", COMMIT, *folders], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    # Keep the existing PYTHONPATH: in tests it holds the guard that allows only loopback
    # connections.
    paths = [*(str(directory / folder) for folder in folders), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
