"""`forewarn-agent patch`: a task's program that installs the updates of apt or dnf."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.tasks import REBOOT_REQUIRED
from forewarn_agent.commands.arguments import Commands, add_command
from forewarn_agent.errors import Failure

# Its upgrade restarts the agent, which would end this task in mid-install.
OWN_PACKAGE: Final = "forewarn-agent"
BOOT: Final = Path("/boot")
APT_PREFERENCES: Final = Path("/etc/apt/preferences")
_APT_GET: Final = ("apt-get", "--yes", "--quiet", "-o", "DPkg::Lock::Timeout=600")
_KEEP_CONFIG: Final = (
    "-o",
    "Dpkg::Options::=--force-confdef",
    "-o",
    "Dpkg::Options::=--force-confold",
)
# Ubuntu's needrestart would restart the agent too, and start what the drain has stopped.
_UNATTENDED: Final = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}


def add_parser(commands: Commands) -> None:
    add_command(
        commands,
        "patch",
        "install the updates of apt or dnf now, with no drain; meant as a roll's task",
        'run = ["forewarn-agent", "patch"]   # in [tasks.patch]',
        lambda *_: patch(),
    )


def patch() -> int:
    steps, kernels = _Steps(), set(BOOT.glob("vmlinuz-*"))
    try:
        if shutil.which("apt-get"):
            _with_apt(steps)
        elif shutil.which("dnf"):
            steps.run(["dnf", "--assumeyes", "--refresh", f"--exclude={OWN_PACKAGE}", "upgrade"])
        else:
            raise Failure("Neither apt-get nor dnf is installed. Give the task its own program.")
    finally:
        # Of the two, only Ubuntu's packages are sure to say so themselves.
        if set(BOOT.glob("vmlinuz-*")) - kernels:
            REBOOT_REQUIRED.touch()
    return 0


class _Steps:
    """Asked to stop, it lets the step under way end: dpkg must not be cut short."""

    def __init__(self) -> None:
        self._is_stopping = False
        signal.signal(signal.SIGTERM, self._stop)

    def _stop(self, *_: object) -> None:
        self._is_stopping = True

    def run(self, command: Sequence[str]) -> None:
        if self._is_stopping:
            raise Failure("It was asked to stop, so the updates are not installed.")
        environment = {**os.environ, **_UNATTENDED}
        if code := subprocess.run(command, stdin=subprocess.DEVNULL, env=environment).returncode:
            raise Failure(f"`{command[0]} {command[-1]}` exited with status {code}.")


def _with_apt(steps: _Steps) -> None:
    # By default a source that cannot be reached is only a warning, and nothing would be patched.
    steps.run([*_APT_GET, "-o", "APT::Update::Error-Mode=any", "update"])
    with tempfile.TemporaryDirectory() as directory:
        pins = Path(directory, "preferences")
        theirs = APT_PREFERENCES.read_bytes() if APT_PREFERENCES.exists() else b""
        ours = f"Package: {OWN_PACKAGE}\nPin: version *\nPin-Priority: -1\n\n"
        pins.write_bytes(ours.encode() + theirs)
        options = ("-o", f"Dir::Etc::Preferences={pins}", *_KEEP_CONFIG, "--with-new-pkgs")
        steps.run([*_APT_GET, *options, "upgrade"])
