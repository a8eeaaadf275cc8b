"""The VM Application: one file with the agent, its Python, its installer and its config.

It is a zip. On Linux, which may have neither Python nor unzip, a shell script and each CPU's
Python come before the zip in the same file.
"""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from forewarn_cli.bundle import runtime, sources

FILE_NAME: Final = "forewarn.zip"
# Last in name order, so that its keys win.
DROP_IN: Final = "agent.d/zz-enroll.toml"
# The script is padded to this length, so that it can be told where the runtimes start.
_SCRIPT_BYTES: Final = 4096
# Azure reports nothing of a failed command but its exit code. See enrolment.py and unpack.sh.
_EXIT_CODES: Final = {
    10: "The agent's Python cannot be unpacked or run there. It needs an x86_64 or Arm64 CPU, "
    "glibc 2.17, tar, gzip and 100 MB free in /usr.",
    11: "The VM has an agent, or files in Forewarn's config folder, that enroll did not put there.",
    12: "`forewarn-agent check --offline` fails there with this config, or the agent could not "
    "start with it, so nothing was changed.",
    13: "The agent's service could not be installed or started.",
    14: "The VM is out of service, and only the agent would bring it back, so the agent was kept.",
    15: "A task was still running there after ten minutes, so nothing was changed. Try again "
    "when the roll has finished.",
}


@dataclass(frozen=True)
class File:
    content: bytes
    executable: bool = False


@dataclass(frozen=True)
class Contents:
    """All of a package but its Python, and its drop-in, which names the identity."""

    os: str
    files: Mapping[str, File]

    @classmethod
    def gather(cls, os: str, config: Mapping[str, File]) -> "Contents":
        """From this installation's own sources, so it takes no build tool and no network."""
        tree = {
            "__main__.py": sources.packaging_file("enrolment.py"),
            "config/agent.toml": sources.packaging_file("agent.toml"),
            **_under("lib", sources.library()),
        }
        if os == "Windows":
            tree |= sources.windows_files()
        else:
            tree |= _under("root", sources.linux_system_files())
            tree["unpack.sh"] = sources.packaging_file("linux/unpack.sh")
        files = {name: File(content) for name, content in tree.items()}
        return cls(os, files | {f"config/{name}": file for name, file in config.items()})

    @cached_property
    def digest(self) -> str:
        listing = {
            name: [hashlib.sha256(file.content).hexdigest(), file.executable]
            for name, file in self.files.items()
        }
        described = json.dumps([listing, commands(self.os), runtime.recipe()], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()

    def zipped(self, drop_in: str) -> bytes:
        """Downloads the agent's Python, unless that is in the cache."""
        buffer, files = io.BytesIO(), {**self.files, f"config/{DROP_IN}": File(drop_in.encode())}
        if self.os == "Windows":
            files |= {name: File(each) for name, each in runtime.files(runtime.WINDOWS).items()}
        else:
            buffer.write(_script_and_runtimes(files.pop("unpack.sh").content))
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, file in sorted(files.items()):
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (0o100700 if file.executable else 0o100600) << 16
                archive.writestr(entry, file.content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()


def commands(os: str) -> dict[str, str]:
    """What Azure runs beside the package, with sh or cmd.exe."""

    def line(action: str) -> str:
        if os == "Windows":
            powershell = "powershell.exe -NoProfile -NonInteractive -Command"
            unzip = f"{powershell} Expand-Archive {FILE_NAME} setup -Force"
            return rf"{unzip} && setup\python\python.exe -I {FILE_NAME} {action}"
        return f"sh {FILE_NAME} {action}"

    return {"install": line("install"), "update": line("install"), "remove": line("remove")}


def explain_failure(result: str) -> str:
    """A sentence for Azure's account of a command that failed."""
    code = re.search(r"exit (?:status|code)\W+(\d+)", result)
    return _EXIT_CODES.get(int(code[1]) if code else 0, f"Azure says: {result}")


def _under(folder: str, tree: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": content for name, content in tree.items()}


def _script_and_runtimes(script: bytes) -> bytes:
    runtimes, cases = b"", []
    for machine, platform in runtime.LINUX.items():
        archive = runtime.archive(platform)
        cases.append(f"{machine}) skip={_SCRIPT_BYTES + len(runtimes)} size={len(archive)} ;;")
        runtimes += archive
    filled = script.replace(b"@RUNTIMES@", " ".join(cases).encode())
    return filled.ljust(_SCRIPT_BYTES, b"\n") + runtimes
