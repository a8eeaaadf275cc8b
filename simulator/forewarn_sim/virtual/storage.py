"""The store as one call to the control plane meets it: slow, shared and unreliable."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final

from forewarn_control.storage.model import (
    EVERYTHING,
    Conflict,
    Put,
    Row,
    Span,
    Store,
    StoreError,
    Table,
    Write,
)
from forewarn_control.storage.rows.groups import EVENT
from forewarn_sim.virtual.checker import Checker, Promise, Reading
from forewarn_sim.virtual.clock import Clock
from forewarn_sim.virtual.faults import Dice, Fault
from forewarn_sim.virtual.moves import Moves

USUAL_LATENCY_S: Final = (0.003, 0.02)
# Long enough for a caller's claim on a pass to expire.
SLOW_LATENCY_S: Final = (0.2, 12.0)


class InstanceDied(BaseException):
    """Not an `Exception`, because a process that is killed runs no handler."""


class FaultyStore:
    """Every operation sleeps first, and other callers run in the meantime."""

    def __init__(
        self,
        inner: Store,
        clock: Clock,
        dice: Dice,
        checker: Checker,
        reading: Reading,
        is_down: Callable[[], bool],
        moves: Moves,
    ) -> None:
        self._inner, self._clock, self._dice = inner, clock, dice
        self._checker, self._reading, self._is_down = checker, reading, is_down
        self._moves = moves
        self.disturbed = False

    def get(self, table: Table, partition: str, key: str) -> Row | None:
        self._travel()
        return self._inner.get(table, partition, key)

    def query(self, table: Table, partitions: Span, keys: Span = EVERYTHING) -> Iterator[Row]:
        self._travel()
        if table is Table.LIVE and partitions.first and partitions.first == partitions.last:
            self._checker.commits.scanned(self._reading, partitions.first)
        return iter(list(self._inner.query(table, partitions, keys)))

    def transact(self, table: Table, partition: str, writes: Sequence[Write]) -> dict[str, str]:
        self._travel()
        if self._meets(Fault.STORAGE_CONFLICT):
            raise Conflict("injected")
        etags = self._inner.transact(table, partition, writes)
        if table is Table.LIVE:
            rows = {each.key: each.data if isinstance(each, Put) else None for each in writes}
            self._checker.commits.committed(self._reading, partition, rows)
            if any(key.startswith(EVENT.prefix) for key in rows):
                for group, finding in self._moves.illegal_in(partition):
                    self._checker.broken(
                        Promise.RECORD, group, [finding], "Illegal change of stage: "
                    )
        if self._meets(Fault.COMMIT_REPORTS_ERROR):
            raise self._dice.choice([Conflict, StoreError])("injected after the commit")
        return etags

    def _meets(self, fault: Fault) -> bool:
        strikes = self._dice.strikes(fault)
        self.disturbed |= strikes
        return strikes

    def _travel(self) -> None:
        dice = self._dice
        slow = self._meets(Fault.SLOW_STORAGE)
        self._clock.sleep(dice.uniform(*(SLOW_LATENCY_S if slow else USUAL_LATENCY_S)))
        if self._is_down() or dice.strikes(Fault.INSTANCE_DIES):
            raise InstanceDied
        if self._meets(Fault.STORAGE_ERROR):
            raise StoreError("injected")
