"""The poll loop, on a thread of its own."""

import time
from contextlib import suppress
from http import HTTPStatus
from typing import Final

from forewarn_agent.adapters.imds import FIRST_REPLY_TIMEOUT_S, REPLY_TIMEOUT_S, Imds
from forewarn_agent.adapters.log import Trouble
from forewarn_agent.config.loading import Config
from forewarn_agent.daemon.executor import Executor
from forewarn_agent.errors import CallFailed
from forewarn_agent.lifecycle import FeedError, Identified, Polled, PollFailed, parse_feed
from forewarn_protocol.sync import VmFacts

POLL_S: Final = 1.0
SPOT_POLL_S: Final = 0.5
# In units of `retry_s`.
THROTTLED_WAIT_UNITS: Final = 2
TAGS_WAIT_UNITS: Final = 30
# Beyond its own waits, the loop may be this late before it counts as stuck.
STALL_S: Final = 30.0


class Poller:
    def __init__(self, config: Config, imds: Imds, executor: Executor) -> None:
        self._config, self._imds, self._executor = config, imds, executor
        self._trouble = Trouble("IMDS cannot be read", "IMDS answers again.")
        self._last: tuple[bytes, Polled] | None = None
        self._expect_within(0)

    @property
    def is_alive(self) -> bool:
        """Waiting on IMDS is not being stuck: a restart would mend nothing."""
        return time.monotonic() < self._due_by

    def identify(self, known: VmFacts | None) -> tuple[VmFacts, bool]:
        """The VM's identity, and whether it came from IMDS.

        If IMDS fails, fall back on `known`. With no `known`, keep asking.
        """
        while True:
            self._expect_within(REPLY_TIMEOUT_S)
            try:
                return self._imds.identity(), True
            except CallFailed as failure:
                self._trouble.occurred(failure)
                if known:
                    return known, False
                self._sleep(self._wait_after(failure))

    def confirm_identity(self) -> None:
        """For a thread of its own, beside the polls."""
        while True:
            try:
                return self._executor.tell(Identified(self._imds.identity()))
            except CallFailed as failure:
                time.sleep(self._wait_after(failure))

    def watch_tags(self) -> None:
        """Read the VM's tags again while a new group tag could be the remedy.

        Runs on its own thread.
        """
        while True:
            time.sleep(TAGS_WAIT_UNITS * self._config.timings.retry_s)
            status = self._executor.status
            if status and (status.outsiders or any(each.refusal for each in status.events)):
                with suppress(CallFailed):
                    self._executor.tell(Identified(self._imds.identity()))

    def poll_forever(self, vm: VmFacts) -> None:
        poll_s = self._config.poll_s or (SPOT_POLL_S if vm.spot else POLL_S)
        while True:
            began = time.monotonic()
            try:
                self._executor.tell(self._poll())
                self._trouble.ended()
                wait_s = poll_s
            except (CallFailed, FeedError) as failure:
                self._executor.tell(PollFailed(str(failure)))
                self._trouble.occurred(failure)
                wait_s = max(poll_s, self._wait_after(failure))
            self._sleep(began + wait_s - time.monotonic())

    def _poll(self) -> Polled:
        timeout_s = REPLY_TIMEOUT_S if self._last else FIRST_REPLY_TIMEOUT_S
        self._expect_within(timeout_s)
        body = self._imds.poll(timeout_s)
        if self._last is None or body != self._last[0]:
            self._last = (body, Polled(parse_feed(body)))
        return self._last[1]

    def _wait_after(self, failure: Exception) -> float:
        if not isinstance(failure, CallFailed):
            return 0
        is_throttled = failure.status == HTTPStatus.TOO_MANY_REQUESTS
        return self._config.timings.retry_s * (THROTTLED_WAIT_UNITS if is_throttled else 1)

    def _sleep(self, seconds: float) -> None:
        self._expect_within(seconds)
        time.sleep(max(seconds, 0))

    def _expect_within(self, seconds: float) -> None:
        self._due_by = time.monotonic() + seconds + STALL_S
