"""What the control plane's services share. It holds nothing that an instance cannot lose."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Final, TypeVar

from forewarn_contract.records import Record
from forewarn_contract.refusals import Unavailable
from forewarn_control.core.decide import plain_queue
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.state.timings import Timings
from forewarn_control.identity.access import Directory
from forewarn_control.storage.model import Conflict, Store, Table, Write
from forewarn_control.storage.rows.failures import FailureLog
from forewarn_control.storage.rows.outbox import Outbox

T = TypeVar("T")

DEFAULT_HISTORY_DAYS: Final = 400
# Each conflict means that another caller succeeded, so this many callers can change one row at
# once.
ATTEMPTS_ON_CONFLICT: Final = 32


@dataclass(frozen=True)
class ControlPlane:
    store: Store
    directory: Directory
    timings: Timings = field(default_factory=Timings)
    history_days: int = DEFAULT_HISTORY_DAYS
    clock: Callable[[], float] = time.time
    sleep: Callable[[float], None] = time.sleep
    random: Random = field(default_factory=Random)
    # The simulation puts a hostile queue here, to show that the guard alone keeps the limits.
    queue: Callable[[Outlook], None] = plain_queue

    @cached_property
    def outbox(self) -> Outbox:
        return Outbox(self.random)

    @cached_property
    def failures(self) -> FailureLog:
        return FailureLog()

    def commit(
        self, partition: str, writes: Sequence[Write], records: Sequence[Record] = ()
    ) -> dict[str, str]:
        """Commit changes to the live table together with the history that explains them."""
        history = self.outbox.writes(records, self.clock())
        return self.store.transact(Table.LIVE, partition, [*writes, *history])


def retrying(attempt: Callable[[], T]) -> T:
    """Read and decide again after a conflict. The attempt must notice its own earlier commit."""
    for _ in range(ATTEMPTS_ON_CONFLICT):
        try:
            return attempt()
        except Conflict:
            continue
    raise Unavailable("busy", "Other callers kept changing the same rows. Try again.")
