"""`forewarn-agent patch`: a task's program that installs the updates of apt or dnf."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.reboots import REBOOT_REQUIRED, has_new_kernel
from forewarn_agent.commands.arguments import Commands, add_command
from forewarn_agent.errors import Failure

# Its upgrade restarts the agent, which would end this task in mid-install.
OWN_PACKAGE: Final = "forewarn-agent"
APT_PREFERENCES: Final = Path("/etc/apt/preferences")
LOCK_WAIT_S: Final = 600
LOCK_RETRY_S: Final = 2
# With a terminal of its own, dpkg would leave the task's session and could outlive the task.
_APT_GET: Final = ("apt-get", "--yes", "--quiet", "-o", "Dpkg::Use-Pty=0")
_KEEP_CONFIG: Final = ("--force-confdef", "--force-confold")
_UNATTENDED: Final = {
    "DEBIAN_FRONTEND": "noninteractive",
    # Ubuntu's needrestart would start what the drain has stopped.
    "NEEDRESTART_SUSPEND": "1",
    # The two messages below are matched in English. LANGUAGE does not change the packages' locale.
    "LANGUAGE": "en",
}
_LOCKED: Final = re.compile("Could not get lock|locked by another process")
_INTERRUPTED: Final = "dpkg was interrupted"


def add_parser(commands: Commands) -> None:
    add_command(
        commands,
        "patch",
        "install apt or dnf updates now, without draining; meant to be run as a roll's task",
        'run = ["forewarn-agent", "patch"]   # in [tasks.patch]',
        lambda *_: patch(),
    )


def patch() -> int:
    steps = _Steps()
    if shutil.which("apt-get"):
        _with_apt(steps)
    elif shutil.which("dnf"):
        steps.require(["dnf", "--assumeyes", "--refresh", f"--exclude={OWN_PACKAGE}", "upgrade"])
    else:
        raise Failure("Neither apt-get nor dnf is installed. Give the task its own program.")
    if has_new_kernel():
        REBOOT_REQUIRED.touch()
    return 0


class _StepFailed(Failure):
    def __init__(self, command: Sequence[str], code: int, errors: str) -> None:
        super().__init__(f"`{command[0]} {command[-1]}` exited with status {code}.")
        self.errors = errors


class _Steps:
    """Runs commands. On SIGTERM the running command finishes, since dpkg must not be cut short."""

    def __init__(self) -> None:
        self._is_stopping = False
        signal.signal(signal.SIGTERM, self._stop)

    def _stop(self, *_: object) -> None:
        self._is_stopping = True

    def require(self, command: Sequence[str]) -> None:
        """apt waits only for dpkg's lock, and apt-daily holds two others, so this waits for all."""
        deadline, said = time.monotonic() + LOCK_WAIT_S, ""
        while True:
            code, errors = self._run(command)
            if errors != said:
                print(said := errors, end="", file=sys.stderr, flush=True)
            if code == 0:
                return
            if not _LOCKED.search(errors) or time.monotonic() >= deadline:
                raise _StepFailed(command, code, errors)
            time.sleep(LOCK_RETRY_S)

    def _run(self, command: Sequence[str]) -> tuple[int, str]:
        if self._is_stopping:
            raise Failure("This command was asked to stop, so the updates are not installed.")
        # Not a pipe, which a daemon that a package starts could hold open for ever.
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            code = subprocess.call(
                command, stdin=subprocess.DEVNULL, stderr=errors, env={**os.environ, **_UNATTENDED}
            )
            errors.seek(0)
            return code, errors.read()


def _with_apt(steps: _Steps) -> None:
    # By default a source that cannot be reached is only a warning, and nothing would be patched.
    steps.require([*_APT_GET, "-o", "APT::Update::Error-Mode=any", "update"])
    with tempfile.TemporaryDirectory() as directory:
        pins = Path(directory, "preferences")
        theirs = APT_PREFERENCES.read_bytes() if APT_PREFERENCES.exists() else b""
        ours = f"Package: {OWN_PACKAGE}\nPin: version *\nPin-Priority: -1\n\n"
        pins.write_bytes(ours.encode() + theirs)
        upgrade = [
            *_APT_GET,
            f"--option=Dir::Etc::Preferences={pins}",
            *(f"--option=Dpkg::Options::={each}" for each in _KEEP_CONFIG),
            *("--with-new-pkgs", "--fix-broken", "--no-remove", "upgrade"),
        ]
        try:
            steps.require(upgrade)
        except _StepFailed as failure:
            if _INTERRUPTED not in failure.errors:
                raise
            # This fails for a package that was only half unpacked, which the upgrade then mends.
            with suppress(_StepFailed):
                steps.require(["dpkg", *_KEEP_CONFIG, "--configure", "--pending"])
            steps.require(upgrade)
