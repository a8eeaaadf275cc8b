"""A Slurm compute node. The driver knows its own drain by the node's Reason field."""

import re
import socket
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

from forewarn_agent.workloads.base import Driver, Failed, listed, require, run, wait_for
from forewarn_agent.workloads.presence import is_running

REASON: Final = "Forewarn:"
# Slurm gives a job's processes 30 s to end, unless KillWait says otherwise.
REQUEUE_S: Final = 45
REGISTER_S: Final = 60
# The controller is shared by every node.
POLL_S: Final = 2
_OUT: Final = {"DOWN", "DRAIN", "FAIL"}
_POWERED_OFF: Final = {"POWERING_DOWN", "POWERED_DOWN"}


class Slurm(Driver):
    def is_stopped(self) -> bool:
        """While the controller answers, it is told even of a node that is down."""
        if is_running("slurmd|slurmstepd"):
            return False
        with suppress(Failed):
            self._shown()
            return False
        return True

    def drain(self) -> str:
        """A node that power saving has switched off would never be switched on with our mark."""
        if self._state()[0] & _POWERED_OFF:
            self._unmark()
            return f"Slurm's power saving is switching {self._node} off, and may start it again."
        try:
            done = self._empty()
        except Failed:
            # A Preempt does not wait for another try.
            if self.occasion.type == "Preempt":
                self._hand_to_power_saving()
            raise
        handed = " Slurm's power saving has the node, and may start it again."
        return done + handed * self._hand_to_power_saving()

    def _hand_to_power_saving(self) -> bool:
        """An undrained node gets no job until it has registered again."""
        states, reason = self._state()
        if not states & _POWERED_OFF:
            if not (self.occasion.ends_vm and "CLOUD" in states and reason.startswith(REASON)):
                return False
            self._update("State=POWER_DOWN")
        self._unmark()
        return True

    def _unmark(self) -> None:
        """Unlike RESUME, this leaves the node's power state alone."""
        states, reason = self._state()
        if "DRAIN" in states and reason.startswith(REASON):
            self._update("State=UNDRAIN")

    def _empty(self) -> str:
        states, reason = self._state()
        if states & _OUT and not reason.startswith(REASON):
            done = f"Left {self._node} out of service for a reason that Forewarn did not set"
        else:
            self._update("State=DRAIN", f"Reason={REASON} {self.occasion.type}")
            require("DRAIN" in self._state()[0], f"Slurm has not drained {self._node}.")
            done = f"Drained {self._node}"
        time_s = 0 if self.occasion.type == "Preempt" else self.occasion.seconds_left - REQUEUE_S
        try:
            wait_for(self._require_no_job, min(time_s, self.patience_s), POLL_S)
        except Failed:
            # No work is thrown away while there is time. The drain is tried again.
            if time_s > self.patience_s:
                raise
            if self.occasion.type == "Freeze":
                return f"{done}. These jobs will be paused: {listed(self._jobs())}."
            return f"{done}, and requeued {self._requeue()}."
        return f"{done}. No job runs there."

    def recover(self) -> str:
        """Slurm takes a node down if it hears of a reboot after the node was resumed."""
        wait_for(self._require_registered, min(REGISTER_S, self.patience_s), POLL_S)
        states, reason = self._state()
        if not states & _OUT:
            return f"{self._node} is in service."
        if not reason.startswith(REASON):
            return (
                f"Left {self._node} out of service for a reason that Forewarn did not set: {reason}"
            )
        self._update("State=RESUME")
        require(not self._state()[0] & _OUT, f"Slurm has not resumed {self._node}.")
        return f"Resumed {self._node}."

    def ready(self) -> None:
        """A new VM runs no `recover`, but may have taken the name of one that was deleted."""
        # Slurm may have added to the reason, as in "Forewarn: Reboot : Not responding".
        ended = _field(self._state()[1], rf"^{REASON}.*\[.*@(\d+)\]")
        if ended and int(ended) < _booted_at():
            self.recover()
        self._require_usable()

    def check(self) -> str:
        self._require_registered()
        self._require_usable()
        return f"{self._node} is in service. Jobs there: {len(self._jobs())}."

    def _require_usable(self) -> None:
        states, reason = self._state()
        is_usable = not states & {*_OUT, "NOT_RESPONDING"}
        require(is_usable, f"{self._node} is {'+'.join(sorted(states))}. {reason}")

    def _requeue(self) -> str:
        """One at a time, since some cannot be: an interactive job, or one that forbids it."""
        jobs = [job for job, state in self._jobs().items() if state != "COMPLETING"]
        for job in jobs:
            with suppress(Failed):
                run("scontrol", "requeue", job)
        stuck = [job for job, state in self._jobs().items() if state != "COMPLETING"]
        require(not stuck, f"These jobs cannot be requeued, and still run: {listed(stuck)}.")
        wait_for(self._require_no_job, REQUEUE_S)
        return listed(jobs) or "no job"

    def _require_no_job(self) -> None:
        jobs = self._jobs()
        require(not jobs, f"These jobs still run: {listed(jobs)}.")

    def _jobs(self) -> dict[str, str]:
        """Each one's state, by its id."""
        where = f"--nodelist={self._node}"
        shown = run("squeue", "--all", "--noheader", where, "--format=%A %i %T").splitlines()
        # One task of an array has the array's own number, which would requeue every task.
        return {
            task if "_" in task else number: state for number, task, state in map(str.split, shown)
        }

    def _require_registered(self) -> None:
        started = int(_field(self._shown(), r"SlurmdStartTime=(\d+)") or 0)
        require(started >= int(_booted_at()), f"{self._node} has not registered since the boot.")

    def _state(self) -> tuple[set[str], str]:
        shown = self._shown()
        state = _field(shown, r"\bState=(\S+)").replace("*", "+NOT_RESPONDING")
        return set(state.split("+")), _field(shown, r"\bReason=(.*)")

    def _shown(self) -> str:
        return run("env", "SLURM_TIME_FORMAT=%s", "scontrol", "show", "node", self._node)

    def _update(self, *changes: str) -> None:
        run("scontrol", "update", f"NodeName={self._node}", *changes)

    @cached_property
    def _node(self) -> str:
        """Slurm's name for this host, which on a scale set is often another."""
        if "node" in self.settings:
            return str(self.settings["node"])
        host = socket.gethostname().partition(".")[0]
        names = run("scontrol", "show", "aliases", host).split()
        require(
            len(names) <= 1,
            f"This host is {listed(names)} to Slurm. Choose one name with the key node in "
            "[workload].",
        )
        return names[0] if names else host


def _booted_at() -> float:
    return time.time() - float(Path("/proc/uptime").read_text().split()[0])


def _field(text: str, pattern: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""


DRIVER: Final = Slurm
