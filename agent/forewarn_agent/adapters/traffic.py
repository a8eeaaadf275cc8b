"""Showing the load balancer whether the VM is in service: the flag file, and the probe."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forewarn_agent.adapters.log import Trouble
from forewarn_agent.adapters.probe import Probe
from forewarn_agent.lifecycle import SetTraffic
from forewarn_agent.system import system


class Traffic:
    def __init__(
        self,
        flag_file: Path | None,
        former_flags: Sequence[Path],
        listener: socket.socket | None,
        initial: SetTraffic,
    ) -> None:
        self._flag_file = flag_file
        self._flags = [*former_flags, *([flag_file] if flag_file else [])]
        self._probe = Probe(listener, initial.probe_ok) if listener else None
        self._trouble = Trouble("The flag file is wrong", "The flag file is right again.")
        self._is_durable = False
        # Why the flag file does not show what it should.
        self.problem = ""
        self.show(initial)

    def show(self, wanted: SetTraffic) -> None:
        self._wanted = wanted
        if self._probe:
            self._probe.ok = wanted.probe_ok
        try:
            if not wanted.drained:
                for flag in self._flags:
                    flag.unlink(missing_ok=True)
            elif self._flag_file:
                system.make_folder(self._flag_file.parent)
                system.create_empty(self._flag_file)
        except OSError as error:
            self.problem = str(error)
            self._trouble.occurred(error)
        else:
            self.problem, self._is_durable = "", False
            self._trouble.ended()

    def retry(self) -> None:
        if self.problem:
            self.show(self._wanted)

    def flush(self) -> None:
        """After a boot, the application may read the flag before the agent has started."""
        if self._flag_file and not self._is_durable:
            self._is_durable = True
            with suppress(OSError):
                system.sync_folder(self._flag_file.parent)
