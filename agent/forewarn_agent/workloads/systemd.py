"""Services that finish their work when systemd stops them."""

from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent.workloads.base import Driver, Failed, listed, require, run, wait_for

# The mark lies among the unit's drop-ins, where systemd reads only what ends in .conf.
UNITS: Final = Path("/etc/systemd/system")
MARK: Final = "stopped-by-forewarn"
# Kept back from a Preempt's notice, so that ExecStopPost can still hand the work back.
CLEAN_UP_S: Final = 3
_STOPPED: Final = ("inactive", "failed")


class Systemd(Driver):
    def drain(self) -> str:
        running = self._running()
        if not running:
            return f"Already stopped: {listed(self._units())}."
        for unit in running:
            _mark(unit).parent.mkdir(exist_ok=True)
            self.sign(_mark(unit))
        run("systemctl", "stop", "--no-block", "--", *running)
        grace_s = self.occasion.seconds_left - CLEAN_UP_S
        # With less notice than that, a kill would only take away what time the work has.
        if self.occasion.type == "Preempt" and grace_s > CLEAN_UP_S:
            try:
                wait_for(self._require_stopped, grace_s)
            except Failed:
                for unit in self._running():
                    with suppress(Failed):
                        run("systemctl", "kill", "--signal=SIGKILL", "--", unit)
        wait_for(self._require_stopped, self.patience_s)
        units = self._units()
        unclean = [f"{unit} ({units[unit]['Result']})" for unit in running if _broke(units[unit])]
        return f"Stopped {listed(running)}." + (f" Not cleanly: {listed(unclean)}." * bool(unclean))

    def recover(self) -> str:
        ours = [unit for unit in self._units() if self.has_signed(_mark(unit))]
        if not ours:
            return "Started nothing: Forewarn had stopped no unit."
        run("systemctl", "start", "--", *ours, timeout_s=self.patience_s)
        self._require_active(ours)
        for unit in ours:
            _mark(unit).unlink()
            with suppress(OSError):
                _mark(unit).parent.rmdir()
        return f"Started {listed(ours)}."

    def health(self) -> None:
        self._require_active(None)

    def check(self) -> str:
        self.health()
        units = self._units()
        for unit, facts in units.items():
            require(facts["CanStop"] == "yes", f"{unit} refuses to be stopped by hand.")
            unnamed = set(facts.get("TriggeredBy", "").split()) - set(units)
            require(not unnamed, f"{listed(unnamed)} would start {unit} again. Add it to units.")
        limits = (f"{unit} ({facts.get('TimeoutStopUSec', '0')})" for unit, facts in units.items())
        return f"Running, with this long to stop: {listed(limits)}."

    def _running(self) -> list[str]:
        return [unit for unit, facts in self._units().items() if not _is_stopped(facts)]

    def _require_stopped(self) -> None:
        running = self._running()
        require(not running, f"Still running: {listed(running)}.")

    def _require_active(self, only: list[str] | None) -> None:
        for unit, facts in self._units().items():
            is_up = facts["ActiveState"] in ("active", "reloading") or (
                # It starts when it is needed.
                facts["ActiveState"] == "inactive" and facts.get("TriggeredBy")
            )
            if only is None or unit in only:
                require(is_up, f"{unit} is {facts['ActiveState']}.")

    def _units(self) -> dict[str, dict[str, str]]:
        """By each unit's full name."""
        wanted = "Id,LoadState,ActiveState,Job,Result,CanStop,TriggeredBy,TimeoutStopUSec"
        shown = run("systemctl", "show", f"--property={wanted}", "--", *self.settings["units"])
        units = {}
        for block in shown.strip().split("\n\n"):
            facts = dict(line.partition("=")[::2] for line in block.splitlines())
            require(facts["LoadState"] != "not-found", f"There is no unit {facts['Id']}.")
            units[facts["Id"]] = facts
        return units


def _mark(unit: str) -> Path:
    return UNITS / f"{unit}.d" / MARK


def _is_stopped(facts: dict[str, str]) -> bool:
    # Just after a boot, a unit's start may still be queued.
    return facts["ActiveState"] in _STOPPED and not facts.get("Job")


def _broke(facts: dict[str, str]) -> bool:
    return facts.get("Result", "success") != "success"


DRIVER: Final = Systemd
