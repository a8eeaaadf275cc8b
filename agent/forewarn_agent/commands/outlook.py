"""What `check` says of a shutdown: which ways of asking for one would drain on this VM."""

import re
import subprocess
from typing import Final

from forewarn_agent.adapters import logind, stop_job

# From this version of systemd, root's `reboot` and `poweroff` ask logind.
ASKS_LOGIND: Final = 251
_LIMITS: Final = (
    "During that wait systemd may already be stopping services, so the drain hook must not rely on "
    "starting or reloading a service."
)


def shutdown_outlook(lead_s: float) -> tuple[str, str]:
    """The message, and a remedy if something would escape."""
    try:
        limit_s = logind.longest_delay_s()
    except OSError:
        limit_s = 0
    version = int(re.findall(r"\d+", _systemctl("show", "--value", "--property=Version") + " 0")[0])
    has_job = _systemctl("is-active", stop_job.UNIT).strip() == "active"
    waits = f"A shutdown waits up to {lead_s:g} s for a drain."
    if version >= ASKS_LOGIND and limit_s >= lead_s:
        return waits, ""
    if has_job:
        return f"{waits} {_LIMITS}", _about_unordered_services()
    remedy = (
        f"{stop_job.UNIT} is not active. It comes with the agent's packages, and starts with the "
        "agent once the boot has finished."
    )
    if not limit_s:
        return "The VM will not drain at a shutdown, since the agent cannot reach logind.", remedy
    message = (
        f"A shutdown that goes through logind waits up to {min(limit_s, lead_s):g} s for a drain."
    )
    if limit_s < lead_s:
        remedy += (
            " If you installed the agent without a package, raise InhibitDelayMaxSec in "
            "logind.conf to drain_lead_s."
        )
    if version < ASKS_LOGIND:
        message += (
            f" On systemd {version}, root's `reboot` and `poweroff` bypass logind, and do not wait."
        )
    return message, remedy


def _about_unordered_services() -> str:
    """Only a unit that starts before the stop job's is kept running until that job ends."""
    ordered = _systemctl("show", "--value", "--property=After", stop_job.UNIT, "multi-user.target")
    shown = _systemctl("show", "--property=Id,SubState,UnitFileState,Before", "*.service")
    units = [dict(re.findall(r"^(\w+)=(.*)", each, re.MULTILINE)) for each in shown.split("\n\n")]
    loose = sorted(
        each["Id"]
        for each in units
        if (each.get("SubState"), each.get("UnitFileState")) == ("running", "disabled")
        and not {each["Id"], *each["Before"].split()} & set(ordered.split())
    )
    if not loose:
        return ""
    return (
        "These services are not enabled, so a shutdown would stop them before the drain ends: "
        f"{', '.join(loose)}. "
        f"Enable them, or name them in After= with: systemctl edit {stop_job.UNIT}"
    )


def _systemctl(*words: str) -> str:
    try:
        return subprocess.run(
            ["systemctl", *words], capture_output=True, text=True, timeout=logind.CALL_TIMEOUT_S
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
