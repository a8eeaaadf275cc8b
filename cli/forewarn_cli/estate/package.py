"""The VM Application: one zip that Python runs, with the agent, its installer and its config."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Final

from forewarn_cli.failures import Failure

FILE_NAME: Final = "forewarn.zip"
# Last in name order, so that it has the last word.
DROP_IN: Final = "agent.d/zz-enroll.toml"
LIBRARIES: Final = ("forewarn_agent", "forewarn_protocol", "tomli")
_PACKAGING: Final = {
    "Linux": (
        "linux/forewarn-agent",
        "linux/forewarn-agent.service",
        "linux/zz-forewarn-agent.conf",
    ),
    "Windows": ("windows/install.ps1", "windows/supervise.py"),
}
_PYTHONS: Final = "python3 python3.14 python3.13 python3.12 python3.11 python3.10"
_NO_PYTHON: Final = "It has no Python 3.10 or later on its PATH."
# Azure reports nothing of a failed command but its exit code. See enrolment.py.
_EXIT_CODES: Final = {
    10: _NO_PYTHON,
    11: "It has an agent, or files in Forewarn's config folder, that enroll did not put there.",
    12: "`forewarn-agent check --offline` fails there with this config, or the agent could not "
    "start with it, so nothing was changed.",
    13: "The agent's service could not be installed or started.",
    # cmd.exe's, for a program that it cannot find.
    9009: _NO_PYTHON,
}


@dataclass(frozen=True)
class File:
    content: bytes
    executable: bool = False


@dataclass(frozen=True)
class Contents:
    """All of a package but its drop-in, which names the identity."""

    os: str
    files: Mapping[str, File]

    @classmethod
    def gather(cls, os: str, config: Mapping[str, File]) -> "Contents":
        """From this installation's own sources, so it takes no build tool and no network."""
        packaging = _packaging()
        sources = {
            "__main__.py": packaging / "enrolment.py",
            "lib/__main__.py": packaging / "__main__.py",
            "agent.toml": packaging / "agent.toml",
            "config/agent.toml": packaging / "agent.toml",
            **{Path(name).name: packaging / name for name in _PACKAGING[os]},
        }
        for folder in map(_folder_of, LIBRARIES):
            for file in folder.rglob("*.py"):
                sources[f"lib/{file.relative_to(folder.parent).as_posix()}"] = file
        # As text, since a clone on Windows may have CRLF.
        files = {name: File(file.read_text("utf-8").encode()) for name, file in sources.items()}
        return cls(os, files | {f"config/{name}": file for name, file in config.items()})

    @cached_property
    def digest(self) -> str:
        listing = {
            name: [hashlib.sha256(file.content).hexdigest(), file.executable]
            for name, file in self.files.items()
        }
        described = json.dumps([listing, commands(self.os)], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()

    def zipped(self, drop_in: str) -> bytes:
        buffer, files = io.BytesIO(), {**self.files, f"config/{DROP_IN}": File(drop_in.encode())}
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, file in sorted(files.items()):
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (0o100700 if file.executable else 0o100600) << 16
                archive.writestr(entry, file.content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()


def commands(os: str) -> dict[str, str]:
    """What Azure runs beside the package, with bash or cmd.exe."""

    def line(action: str) -> str:
        if os == "Windows":
            return f"python.exe -I {FILE_NAME} {action}"
        return (
            f"for python in {_PYTHONS}; do "
            "$python -I -S -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && "
            f"exec $python -I {FILE_NAME} {action}; done; exit 10"
        )

    return {"install": line("install"), "update": line("install"), "remove": line("remove")}


def explain_failure(result: str) -> str:
    """A sentence for Azure's account of a command that failed."""
    code = re.search(r"exit (?:status|code)\W+(\d+)", result)
    return _EXIT_CODES.get(int(code[1]) if code else 0, f"Azure says: {result}")


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    if not (spec and spec.origin):
        raise Failure(f"This installation lacks {package}. Install Forewarn again.")
    return Path(spec.origin).parent


def _packaging() -> Path:
    beside = _folder_of("forewarn_agent").parent
    in_clone = beside / "packaging"
    return in_clone if (in_clone / "enrolment.py").exists() else beside / "forewarn_packaging"
