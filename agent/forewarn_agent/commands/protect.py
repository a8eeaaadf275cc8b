"""`forewarn-agent protect`: a lease that keeps the scale set from removing this VM."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Final

from forewarn_agent.adapters.control_plane import ControlLink
from forewarn_agent.adapters.imds import REPLY_TIMEOUT_S, Imds
from forewarn_agent.commands.arguments import Commands, add_command, duration
from forewarn_agent.commands.terminal import say
from forewarn_agent.config.loading import Config
from forewarn_agent.errors import CallFailed, ConfigError, Failure
from forewarn_agent.lifecycle import FeedError, parse_feed
from forewarn_protocol.clock import format_duration
from forewarn_protocol.sync import VmFacts

LEASE_PATH: Final = "/api/v1/lease"
# The control plane waits for ARM before it answers.
LEASE_TIMEOUT_S: Final = 45.0
# So four renewals in a row may fail before the lease runs out.
RENEWALS_PER_LEASE: Final = 5
# Each try reads the instance in ARM, which allows that 12 times a minute.
LONGEST_PAUSE_S: Final = 5.0
COMMAND_POLL_S: Final = 0.1
# As a shell gives them.
EXIT_CANNOT_RUN: Final = 126
EXIT_NOT_FOUND: Final = 127
EXIT_SIGNAL_BASE: Final = 128

_TYPED_SIGNALS: Final = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_SIGNALS: Final = (*_TYPED_SIGNALS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "protect",
        "keep the scale set from removing this VM, for a time or while a command runs",
        "forewarn-agent protect --for 2h\n  forewarn-agent protect -- ./run-job.sh",
        _protect,
    )
    parser.add_argument(
        "--for", dest="for_s", type=duration, metavar="DURATION", help="protect for this long"
    )
    parser.add_argument(
        "--lease",
        type=duration,
        default="10m",
        metavar="DURATION",
        help="with COMMAND: how long protection lasts if this process dies or cannot renew it "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--wait",
        type=duration,
        default="5m",
        metavar="DURATION",
        help="give up if Azure has not confirmed the protection after this long (default: "
        "%(default)s)",
    )
    parser.add_argument(
        "command",
        nargs="*",
        metavar="COMMAND",
        help="the command to run, given after --; its exit code is passed on",
    )


class Lease:
    def __init__(self, config: Config, for_s: float) -> None:
        self._imds = Imds(config.imds_url)
        self._control = ControlLink(config, self._imds)
        self._id = str(uuid.uuid4())
        self._for_s = for_s
        self._vm: VmFacts | None = None

    def take(self, wait_s: float) -> str:
        """Block until Azure shows the protection. Returns when the lease ends."""
        deadline, pause_s = time.monotonic() + wait_s, 0.5
        while True:
            try:
                if until := self._ask():
                    self._refuse_if_doomed()
                    return until
                problem = "Azure was still working on it"
            except CallFailed as failure:
                if not _may_pass(failure):
                    raise
                problem = str(failure)
            if (left_s := deadline - time.monotonic()) <= 0:
                raise Failure(f"not protected within {format_duration(wait_s)}: {problem}")
            time.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def renew_until(self, ended: threading.Event) -> None:
        """A job is never stopped for want of protection, which is there to save its work."""
        period_s = pause_s = self._for_s / RENEWALS_PER_LEASE
        while not ended.wait(pause_s):
            try:
                # After a lapse, Azure has to confirm it afresh.
                pause_s = period_s if self._ask() else min(period_s, LONGEST_PAUSE_S)
            except CallFailed as failure:
                _warn(f"could not renew this VM's protection, and the command goes on: {failure}")
                if failure.reason == "lease_revoked":
                    return
                pause_s = period_s

    def release(self) -> None:
        self._control.post(f"{LEASE_PATH}/release", {"vm": self._vm, "lease_id": self._id})

    def _ask(self) -> str:
        self._vm = self._vm or self._imds.identity()
        request = {"vm": self._vm, "lease_id": self._id, "for_s": self._for_s}
        match self._control.post(LEASE_PATH, request, LEASE_TIMEOUT_S):
            case {"confirmed": True, "until": str(until)}:
                return until
        return ""

    def _refuse_if_doomed(self) -> None:
        """Protection does not call back a deletion that has been announced."""
        try:
            events = parse_feed(self._imds.poll(REPLY_TIMEOUT_S)).events
        except (CallFailed, FeedError):
            # ARM has just shown the VM as not being deleted, which is enough to go on.
            return
        for event in events:
            if event.ends_vm and self._vm and event.names(self._vm.name):
                with suppress(CallFailed):
                    self.release()
                raise Failure(
                    f"this VM already has a {event.type} event, which protection cannot stop"
                )


def _protect(config: Config, given: argparse.Namespace) -> int:
    if (given.for_s is None) == (not given.command):
        raise ConfigError("protect takes either --for DURATION or -- COMMAND")
    if 0 in (given.for_s, given.lease):
        raise ConfigError("a lease must last longer than zero")
    if given.command and not shutil.which(given.command[0]):
        _warn(f"{given.command[0]} is not found, or is not executable")
        return EXIT_NOT_FOUND
    lease = Lease(config, given.for_s or given.lease)
    try:
        until = lease.take(given.wait)
    except CallFailed as failure:
        if failure.status == HTTPStatus.BAD_REQUEST:
            raise ConfigError(str(failure)) from None
        raise
    if given.command:
        return _run_under(lease, given.command)
    say(f"Protected from scale-in until {until.partition('.')[0]}Z.")
    return 0


def _run_under(lease: Lease, command: Sequence[str]) -> int:
    ended = threading.Event()
    renewer = threading.Thread(target=lease.renew_until, args=(ended,), daemon=True)
    renewer.start()
    try:
        return _run(command)
    finally:
        ended.set()
        # A renewal that arrived after the release would take the lease again.
        renewer.join()
        try:
            lease.release()
        except CallFailed as failure:
            _warn(f"could not end the lease, which will run out by itself: {failure}")


def _run(command: Sequence[str]) -> int:
    started: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if not started:
            early.append(number)
        elif not (signal.Signals(number).name in _TYPED_SIGNALS and _shares_keyboard()):
            started[0].send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_SIGNALS if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays ignored for the command too.
    before = {
        number: signal.signal(number, pass_on)
        for number in numbers
        if signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        # Windows finds a .cmd file only by its full name.
        program = shutil.which(command[0]) or command[0]
        # Descriptors stay open for the likes of make's job server. Python's own are not inherited.
        started.append(subprocess.Popen([program, *command[1:]], close_fds=False))
        for number in early:
            started[0].send_signal(number)
        # A signal may land on the renewer's thread, and then would not wake a blocked wait.
        while (code := started[0].poll()) is None:
            time.sleep(COMMAND_POLL_S)
    except OSError as error:
        _warn(f"cannot run {command[0]}: {error.strerror}")
        return EXIT_CANNOT_RUN
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return code if code >= 0 else EXIT_SIGNAL_BASE - code


def _shares_keyboard() -> bool:
    """Whether Ctrl-C reaches the command by itself. Many programs abort on a second Ctrl-C."""
    if sys.platform == "win32":
        return True
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _may_pass(failure: CallFailed) -> bool:
    # 410 is IMDS being updated.
    passing = (None, HTTPStatus.GONE, HTTPStatus.TOO_MANY_REQUESTS)
    return failure.status in passing or (failure.status or 0) >= HTTPStatus.INTERNAL_SERVER_ERROR


def _warn(message: str) -> None:
    say(f"forewarn-agent: {message}", file=sys.stderr)
