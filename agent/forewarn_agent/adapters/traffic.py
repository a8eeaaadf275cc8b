"""Showing the load balancer whether the VM is in service: the flag file, and the probe."""

import socket
import stat
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.log import Trouble
from forewarn_agent.adapters.probe import Probe
from forewarn_agent.lifecycle import FlagChecked, SetTraffic
from forewarn_agent.system import system

# By this the agent knows its own flag file, whatever has become of its state.
OWN_FLAG: Final = b"Drained by forewarn-agent, which removes this file when the VM recovers.\n"
FIRST_LOOK_WAIT_S: Final = 2.0


class Traffic:
    """Only its own thread touches the flag file, whose file system may be frozen."""

    def __init__(
        self,
        flag_file: Path | None,
        former_flags: Sequence[Path],
        listener: socket.socket | None,
        initial: SetTraffic,
        *,
        owns_empty_flags: bool,
        look_every_s: float,
    ) -> None:
        self._flag_file = flag_file
        self._flags = [*former_flags, *([flag_file] if flag_file else [])]
        # A flag that the agent made on a full disk is empty, and so bears no sign of its maker.
        self._own_if_empty = set(self._flags if owns_empty_flags else ())
        self._probe = Probe(listener, initial.probe_ok) if listener else None
        self._trouble = Trouble(
            "The flag file cannot be changed", "The flag file can be changed again."
        )
        self._drained = initial.drained
        self._report: Callable[[FlagChecked], None] = lambda result: None
        self._asked, self._has_looked = threading.Event(), threading.Event()
        if self._flags:
            threading.Thread(target=self._keep_flag, args=(look_every_s,), daemon=True).start()
            self._has_looked.wait(FIRST_LOOK_WAIT_S)

    def report_to(self, report: Callable[[FlagChecked], None]) -> None:
        self._report = report

    def show(self, wanted: SetTraffic) -> None:
        if self._probe:
            self._probe.ok = wanted.probe_ok
        self._drained = wanted.drained
        self._asked.set()

    def _keep_flag(self, look_every_s: float) -> None:
        last, was_asked = None, True
        while True:
            result = self._set_flag(self._drained)
            self._has_looked.set()
            if was_asked or result != last:
                self._report(result)
            if result != last:
                # After a boot, the application may read the flag before the agent has started.
                with suppress(OSError):
                    system.sync_folder(self._flags[-1].parent)
            last = result
            if was_asked := self._asked.wait(look_every_s):
                self._asked.clear()

    def _set_flag(self, drained: bool) -> FlagChecked:
        is_foreign = False
        try:
            for flag in self._flags:
                is_own = self._is_own(flag)
                if flag == self._flag_file:
                    is_foreign = is_own is False
                    if drained and not is_own:
                        self._create(flag, is_there=is_foreign)
                if is_own and not drained:
                    flag.unlink(missing_ok=True)
                    self._own_if_empty.discard(flag)
        except OSError as error:
            self._trouble.occurred(error)
            return FlagChecked(str(error), drained, is_foreign)
        self._trouble.ended()
        return FlagChecked("", drained, is_foreign)

    def _create(self, flag: Path, *, is_there: bool) -> None:
        if not is_there:
            system.make_folder(flag.parent)
            system.create_flag(flag, OWN_FLAG)
            self._own_if_empty.add(flag)
        elif not stat.S_ISREG(flag.lstat().st_mode):
            raise FileExistsError(f"{flag} is there, and is not a plain file")

    def _is_own(self, flag: Path) -> bool | None:
        """None if it is not there."""
        try:
            info = flag.lstat()
            if not stat.S_ISREG(info.st_mode):
                return False
            if info.st_size == len(OWN_FLAG):
                return flag.read_bytes() == OWN_FLAG
        except (FileNotFoundError, NotADirectoryError):
            self._own_if_empty.discard(flag)
            return None
        return info.st_size == 0 and flag in self._own_if_empty
