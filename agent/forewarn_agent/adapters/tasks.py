"""Running the tasks that the config declares, and the reboot that may follow one."""

import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.hooks import Hooks
from forewarn_agent.config.tasks import RebootWhen, Task
from forewarn_agent.lifecycle import RunHook, RunTask, TaskFinished

REBOOT_REQUIRED: Final = Path("/run/reboot-required")
COMMAND_TIMEOUT_S: Final = 120
_WINDOWS_REBOOT_KEYS: Final = (
    r"SOFTWARE\Microsoft\Windows\CurrentVersion\WindowsUpdate\Auto Update\RebootRequired",
    r"SOFTWARE\Microsoft\Windows\CurrentVersion\Component Based Servicing\RebootPending",
)


class Tasks:
    """On a pretend VM, with a `boot_id_file`, files beside it stand for the machine's reboots."""

    def __init__(self, tasks: Mapping[str, Task], boot_id_file: Path | None = None) -> None:
        self._tasks, self._boot_id_file = tasks, boot_id_file
        self._programs = Hooks({name: task.run for name, task in tasks.items() if task.run})

    def run(self, order: RunTask) -> TaskFinished:
        task = self._tasks[order.name]
        if task.run:
            result = self._programs.run(RunHook(0, order.name, task.timeout_s, order.environment))
            if not result.ok:
                return TaskFinished(result.problem, result.output)
        try:
            is_needed = task.reboot == RebootWhen.IF_NEEDED and self._is_reboot_needed()
        except (OSError, subprocess.SubprocessError) as error:
            return TaskFinished(f"ran, but whether it needs a reboot is not known: {error}")
        return TaskFinished(needs_reboot=is_needed or task.reboot == RebootWhen.ALWAYS)

    def ask_to_stop(self) -> None:
        self._programs.ask_to_stop()

    def stop(self) -> None:
        self._programs.stop()

    def reboot(self) -> TaskFinished | None:
        """Only a failure is told of. The next boot shows the rest."""
        flags = ["/r", "/t", "0"] if sys.platform == "win32" else ["-r", "now"]
        try:
            if self._boot_id_file:
                self._boot_id_file.with_name("reboot-asked").touch()
                return None
            result = _run(["shutdown", *flags])
        except (OSError, subprocess.SubprocessError) as error:
            return TaskFinished(f"ran, but the reboot could not be asked for: {error}")
        # One that a signal ended was overtaken by the shutdown itself.
        is_refused = result.returncode > 0
        return (
            TaskFinished("ran, but the reboot was refused", result.stdout) if is_refused else None
        )

    def _is_reboot_needed(self) -> bool:
        if self._boot_id_file:
            return self._boot_id_file.with_name(REBOOT_REQUIRED.name).exists()
        if sys.platform == "win32":
            import winreg

            for key in _WINDOWS_REBOOT_KEYS:
                with suppress(FileNotFoundError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key):
                    return True
            return False
        if REBOOT_REQUIRED.exists():
            return True
        checker = shutil.which("needs-restarting")
        return checker is not None and _run([checker, "-r"]).returncode == 1


def _run(command: list[str]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=COMMAND_TIMEOUT_S,
    )
