"""Delaying an OS shutdown with an inhibitor, while services and `systemctl` still work."""

import math
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from forewarn_agent.adapters import stop_job
from forewarn_agent.adapters.hooks import hook_environment
from forewarn_agent.adapters.log import Trouble

CALL_TIMEOUT_S: Final = 10.0
FIRST_RETRY_S: Final = 1.0
MAX_RETRY_S: Final = 60.0
# Past `drain_lead_s`, the delay ends even if the agent is stuck.
SPARE_S: Final = 5.0
# A request that comes within this long of a delay's time limit is for the same shutdown.
SAME_SHUTDOWN_S: Final = 60.0

# Under /run, so that a boot restores the VM owner's value. "zz-" sorts last, so this file wins.
DELAY_FILE: Final = Path("/run/systemd/logind.conf.d/zz-forewarn-agent.conf")

_LOGIND: Final = "org.freedesktop.login1"
_SIGNAL: Final = f"type='signal',interface='{_LOGIND}.Manager',member='PrepareForShutdown'"
# The inhibitor lasts as long as the monitor, which ends when its input closes. So a shutdown
# is never delayed once the agent has died, or can no longer hear of shutdowns.
_MONITOR: Final = """
exec 3<&0
{ read -r _ <&3; kill $$; } >/dev/null 2>&1 &
exec busctl monitor --match "$1"
"""
_INHIBIT: Final = (
    *("systemd-inhibit", "--what=shutdown", "--mode=delay", "--who=forewarn-agent"),
    *("--why=The VM drains first", "/bin/sh", "-c", _MONITOR, "forewarn-shutdown", _SIGNAL),
)


def runs_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def longest_delay_s() -> float:
    return int(_property("InhibitDelayMaxUSec")) / 1e6


def fit_delay(needed_s: float) -> None:
    """Set logind's delay limit to the longer of the VM owner's value and `needed_s`. Needs root."""
    if DELAY_FILE.exists():
        DELAY_FILE.unlink()
        _reload()
    if needed_s and longest_delay_s() < needed_s:
        DELAY_FILE.parent.mkdir(exist_ok=True)
        DELAY_FILE.write_text(
            "# Written by forewarn-agent, so that a shutdown can wait for drain_lead_s.\n"
            f"[Login]\nInhibitDelayMaxSec={math.ceil(needed_s)}\n"
        )
        _reload()


class ShutdownDelay:
    """Delays a shutdown for a drain.

    The request comes from logind, if the shutdown goes through logind, and then always from the
    stop job.
    """

    def __init__(self, lead_s: float) -> None:
        self._lead_s = lead_s
        self._released = threading.Event()
        self._beginning = threading.Lock()
        self._until = -math.inf
        self._trouble = Trouble(
            "The agent cannot make logind delay a shutdown for a drain",
            "The agent can make logind delay a shutdown again.",
        )

    def watch(self, on_delayed: Callable[[], None]) -> None:
        """For a thread of its own."""
        serving = (lambda: self._delay(on_delayed),)
        threading.Thread(target=stop_job.serve, args=serving, daemon=True).start()
        wait_s = FIRST_RETRY_S
        while True:
            began = time.monotonic()
            try:
                self._delay_once(on_delayed)
            except OSError as error:
                self._trouble.occurred(error)
                is_lasting = time.monotonic() - began < MAX_RETRY_S
                wait_s = min(2 * wait_s, MAX_RETRY_S) if is_lasting else FIRST_RETRY_S
            else:
                wait_s = MAX_RETRY_S
            time.sleep(wait_s)

    def release(self) -> None:
        self._released.set()

    def _delay(self, on_delayed: Callable[[], None]) -> None:
        with self._beginning:
            # One shutdown may ask twice, and gets one drain and one time limit.
            if time.monotonic() > self._until + SAME_SHUTDOWN_S:
                self._until = time.monotonic() + self._lead_s + SPARE_S
                self._released.clear()
                on_delayed()
        self._released.wait(self._until - time.monotonic())

    def _delay_once(self, on_delayed: Callable[[], None]) -> None:
        inhibitor = subprocess.Popen(
            _INHIBIT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            cwd="/",
            env=hook_environment(),
            start_new_session=True,
        )
        line = ""
        with inhibitor:
            for line in inhibitor.stdout or ():
                # Anyone can send a signal, so ask logind whether a shutdown is real. Also ask
                # when the monitor starts, since a shutdown may have begun just before.
                if "BOOLEAN" in line or line.startswith("Monitoring"):
                    self._trouble.ended()
                    if _property("PreparingForShutdown") == "true":
                        self._delay(on_delayed)
                        return
        raise OSError(line.strip() or "systemd-inhibit has ended")


def _reload() -> None:
    # A restart of logind could end people's sessions.
    command = ["systemctl", "kill", "--kill-who=main", "--signal=HUP", "systemd-logind.service"]
    subprocess.run(command, capture_output=True, check=False)


def _property(name: str) -> str:
    command = ["busctl", "get-property", _LOGIND, "/org/freedesktop/login1", f"{_LOGIND}.Manager"]
    try:
        done = subprocess.run(
            [*command, name],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=CALL_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise OSError("logind does not answer") from None
    if done.returncode or len(words := done.stdout.split()) != 2:
        raise OSError(f"logind cannot be asked: {done.stderr.strip()}")
    return words[1]
