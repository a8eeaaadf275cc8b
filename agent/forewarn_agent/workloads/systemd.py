"""Services that finish their work when systemd stops them.

Stopping a unit also stops its parts, such as each server of `postgresql.service`, and the units
that require it. The drain waits for them all, and `recover` starts them all again.
"""

import re
from collections.abc import Iterable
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
_PARTS: Final = ("ConsistsOf", "PropagatesStopTo")
_STOPPED_WITH_IT: Final = (*_PARTS, "RequiredBy", "BoundBy", "RequisiteOf")
_STARTED_WITH_IT: Final = ("Wants", "Requires", "BindsTo")
_FACTS: Final = (
    *("Id", "LoadState", "ActiveState", "Job", "Result", "CanStop", "TriggeredBy", "Type"),
    *("TimeoutStopUSec", "Transient", "RefuseManualStart", "ConditionResult"),
    *("ConditionTimestampMonotonic", *_STOPPED_WITH_IT, *_STARTED_WITH_IT),
)

Facts = dict[str, str]


class Systemd(Driver):
    def drain(self) -> str:
        affected = _reach(self._named(), _STOPPED_WITH_IT)
        running = _running(affected)
        if not running:
            return f"Already stopped: {listed(self._named())}."
        for unit in running:
            if _can_start(affected[unit]):
                _mark(unit).parent.mkdir(exist_ok=True)
                self.sign(_mark(unit))
        # A part may run while its umbrella is stopped, so each is named.
        by_hand = [unit for unit in running if affected[unit].get("CanStop") != "no"]
        run("systemctl", "stop", "--no-block", "--", *(by_hand or running))

        def require_stopped() -> None:
            left = _running(_show(running))
            require(not left, f"Still running: {listed(left)}.")

        grace_s = self.occasion.seconds_left - CLEAN_UP_S
        # With less notice than that, a kill would only take away what time the work has.
        if self.occasion.type == "Preempt" and grace_s > CLEAN_UP_S:
            try:
                wait_for(require_stopped, grace_s)
            except Failed:
                for unit in _running(_show(running)):
                    with suppress(Failed):
                        run("systemctl", "kill", "--signal=SIGKILL", "--", unit)
        wait_for(require_stopped, self.patience_s)
        unclean = [f"{unit} ({f['Result']})" for unit, f in _show(running).items() if _broke(f)]
        return f"Stopped {listed(running)}." + (
            f" These did not stop cleanly: {listed(unclean)}." * bool(unclean)
        )

    def recover(self) -> str:
        """By the marks, since after a boot systemd may not have loaded a unit that we stopped."""
        marks = [mark for mark in UNITS.glob(f"*.d/{MARK}") if self.has_signed(mark)]
        units = _show(mark.parent.stem for mark in marks)
        ours = [unit for unit, facts in units.items() if facts["LoadState"] == "loaded"]
        if ours:
            run("systemctl", "start", "--", *ours, timeout_s=self.patience_s)
            for unit, facts in _show(ours).items():
                require(_is_up(facts) or _is_done(facts), f"{unit} is {facts['ActiveState']}.")
        for mark in marks:
            mark.unlink()
            with suppress(OSError):
                mark.parent.rmdir()
        return (
            f"Started {listed(ours)}." if ours else "Started nothing: Forewarn had stopped no unit."
        )

    def health(self) -> None:
        named = self._named()
        units = _reach(named, _PARTS)
        wanted = _related(units.values(), _STARTED_WITH_IT)
        for unit, facts in units.items():
            # A part that nothing starts, such as a spare server, may be stopped.
            may_rest = unit not in named and (unit not in wanted or _is_done(facts))
            is_well = _is_up(facts) or (may_rest and facts["ActiveState"] != "failed")
            require(is_well, f"{unit} is {facts['ActiveState']}.")

    def check(self) -> str:
        self.health()
        for unit, facts in self._named().items():
            require(facts["CanStop"] == "yes", f"{unit} refuses to be stopped by hand.")
        affected = _reach(self._named(), _STOPPED_WITH_IT)
        for unit, facts in affected.items():
            unnamed = _running(_show(_related([facts], ["TriggeredBy"]) - affected.keys()))
            require(not unnamed, f"{listed(unnamed)} would start {unit} again. Add it to units.")
        limits = (f"{u} ({affected[u].get('TimeoutStopUSec', '0')})" for u in _running(affected))
        return f"These units are running, each with its time limit for stopping: {listed(limits)}."

    def _named(self) -> dict[str, Facts]:
        units = _show(self.settings["units"])
        for unit, facts in units.items():
            require(facts["LoadState"] != "not-found", f"There is no unit {unit}.")
            # A target runs nothing itself, and what it only wants outlives it.
            is_hollow = unit.endswith(".target") and not _related([facts], _STOPPED_WITH_IT)
            hollow = f"Stopping {unit} stops no service. Give its services PartOf={unit}"
            require(not is_hollow or len(units) > 1, f"{hollow}, or name them in units.")
        return units


def _show(units: Iterable[str]) -> dict[str, Facts]:
    """By each unit's full name."""
    if not (names := sorted(units)):
        return {}
    shown = run("systemctl", "show", f"--property={','.join(_FACTS)}", "--", *names)
    blocks = (block.splitlines() for block in shown.strip().split("\n\n"))
    found = (dict(line.partition("=")[::2] for line in block) for block in blocks)
    return {facts["Id"]: facts for facts in found}


def _related(units: Iterable[Facts], relations: Iterable[str]) -> set[str]:
    lists = (facts.get(relation, "") for facts in units for relation in relations)
    # systemctl puts a name that has a backslash in quotes, and doubles the backslash.
    return {word.strip('"').replace("\\\\", "\\") for words in lists for word in words.split()}


def _reach(units: dict[str, Facts], relations: Iterable[str]) -> dict[str, Facts]:
    """These units, and all that the relations lead to from them."""
    found, asked = dict(units), set(units)
    while more := _related(found.values(), relations) - asked:
        found |= _show(more)
        asked |= more
    return found


def _mark(unit: str) -> Path:
    return UNITS / f"{unit}.d" / MARK


def _running(units: dict[str, Facts]) -> list[str]:
    # Just after a boot, a unit's start may still be queued.
    return [
        u for u, facts in units.items() if facts["ActiveState"] not in _STOPPED or facts.get("Job")
    ]


def _can_start(facts: Facts) -> bool:
    # A socket with Accept=yes makes an instance for each connection, such as app@7-10.0.0.4:80.
    serves_one_client = re.search(r"@\d+-", facts["Id"]) and ".socket" in facts.get(
        "TriggeredBy", ""
    )
    is_refused = "yes" in (facts.get("Transient"), facts.get("RefuseManualStart"))
    return not (serves_one_client or is_refused)


def _is_up(facts: Facts) -> bool:
    starts_when_needed = facts["ActiveState"] == "inactive" and bool(facts.get("TriggeredBy"))
    return facts["ActiveState"] in ("active", "reloading") or starts_when_needed


def _is_done(facts: Facts) -> bool:
    """It runs only once, or its own conditions kept it from starting."""
    was_tested = facts.get("ConditionTimestampMonotonic", "0") != "0"
    was_skipped = was_tested and facts.get("ConditionResult") == "no"
    return facts["ActiveState"] != "failed" and (facts.get("Type") == "oneshot" or was_skipped)


def _broke(facts: Facts) -> bool:
    return facts.get("Result", "success") != "success"


DRIVER: Final = Systemd
