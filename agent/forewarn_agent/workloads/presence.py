"""Whether a workload that does not answer is really not running on this machine."""

import re
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent.workloads.access import is_refused
from forewarn_agent.workloads.base import require, run

PROCESSES: Final = Path("/proc")
_ON_WINDOWS: Final = "Get-CimInstance Win32_Process | % { $_.Name + ' ' + $_.CommandLine }"


def is_running(program: str, arguments: str = "") -> bool:
    """Both are patterns. A program in a container counts too."""
    pattern = re.compile(rf"(\S*/)?({program})(\.exe)?[ :]{arguments}")
    return any(pattern.match(f"{line} ") for line in _command_lines())


def is_here(host: str) -> bool:
    """Whether this name or address is one of this VM's own. Only those can be bound."""
    with suppress(OSError):
        family, kind, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
        return True
    return False


def is_down(url: str, program: str, arguments: str = "", usual_port: int = 0) -> bool:
    """A refusal alone proves nothing: the server may listen elsewhere, or outlive its manager."""
    if not is_refused(url, usual_port):
        return False
    unasked = (
        f"Nothing listens at {url}, yet the server runs here. Check url, and the program that "
        "should listen there."
    )
    require(not is_running(program, arguments), unasked)
    return True


def _command_lines() -> list[str]:
    if sys.platform == "win32":
        lines = run("powershell", "-NoProfile", "-Command", _ON_WINDOWS).splitlines()
    else:
        lines = []
        for file in PROCESSES.glob("[0-9]*"):
            # It may have ended since.
            with suppress(OSError):
                lines.append((file / "cmdline").read_text(errors="replace").replace("\0", " "))
    return lines
