"""Whether the machine needs a reboot, who is blocking one, and asking for it."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.logind import runs_systemd

REBOOT_REQUIRED: Final = Path("/run/reboot-required")
BOOT: Final = Path("/boot")
COMMAND_TIMEOUT_S: Final = 120
_WINDOWS_REBOOT_KEYS: Final = (
    r"SOFTWARE\Microsoft\Windows\CurrentVersion\WindowsUpdate\Auto Update\RebootRequired",
    r"SOFTWARE\Microsoft\Windows\CurrentVersion\Component Based Servicing\RebootPending",
)
_LIST_INHIBITORS: Final = (
    *("busctl", "call", "org.freedesktop.login1", "/org/freedesktop/login1"),
    *("org.freedesktop.login1.Manager", "ListInhibitors"),
)


class Reboots:
    """Each method may raise `OSError` or `SubprocessError`."""

    def is_needed(self) -> bool:
        if sys.platform == "win32":
            import winreg

            for key in _WINDOWS_REBOOT_KEYS:
                with suppress(FileNotFoundError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key):
                    return True
            return False
        if REBOOT_REQUIRED.exists() or has_new_kernel():
            return True
        checker = shutil.which("needs-restarting")
        return checker is not None and _run(checker, "-r").returncode == 1

    def blockers(self) -> list[str]:
        """The programs that hold a block inhibitor, which root's `shutdown` would ignore."""
        listing = _run(*_LIST_INHIBITORS) if runs_systemd() and shutil.which("busctl") else None
        # Without logind, nobody can hold an inhibitor.
        if listing is None or listing.returncode:
            return []
        # A signature and a count, and then six words for each inhibitor.
        words = shlex.split(listing.stdout)[2:]
        inhibitors = (words[start : start + 6] for start in range(0, len(words), 6))
        return [
            f"{who} ({why}, process {pid})"
            for what, who, why, mode, _, pid in inhibitors
            if "shutdown" in what.split(":") and mode.startswith("block")
        ]

    def ask(self) -> None:
        flags = ["/r", "/t", "0"] if sys.platform == "win32" else ["-r", "now"]
        result = _run("shutdown", *flags)
        # A command that a signal ended was overtaken by the shutdown itself.
        if result.returncode > 0:
            raise OSError(result.stdout.strip() or f"status {result.returncode}")


class PretendReboots(Reboots):
    """On a pretend VM, the files beside its `boot_id_file` stand for the machine."""

    def __init__(self, boot_id_file: Path) -> None:
        self._folder = boot_id_file.parent

    def is_needed(self) -> bool:
        return (self._folder / REBOOT_REQUIRED.name).exists()

    def blockers(self) -> list[str]:
        return [each.stem for each in self._folder.glob("*.inhibitor")]

    def ask(self) -> None:
        (self._folder / "reboot-asked").touch()


def has_new_kernel() -> bool:
    """Whether a kernel was installed since the boot. Not every kernel package flags that."""
    if sys.platform == "win32":
        return False
    started_ticks = int(Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19])
    epoch = int(Path("/proc/stat").read_text().partition("\nbtime ")[2].split()[0])
    booted_at = epoch + started_ticks / os.sysconf("SC_CLK_TCK")
    # Debian replaces a kernel under the same name, and dpkg keeps the package's own mtime.
    return any(each.lstat().st_ctime > booted_at for each in BOOT.glob("vmlinu[xz]-*"))


def _run(*command: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=COMMAND_TIMEOUT_S,
    )
