"""A store in which a test can put a race or a fault."""

from forewarn_control.storage.backends.sqlite import SqliteStore


class FaultyStore(SqliteStore):
    """A fault is a function of `commit`, and runs in place of a transaction.

    With a `partition`, transactions elsewhere meet no fault and are not counted.
    """

    def __init__(self, partition=None):
        super().__init__(":memory:")
        self.partition = partition
        self.countdown, self._once = 0, None
        # The fault that every other transaction meets, and the error that every `get` raises.
        self.fault, self.read_error = no_fault, None

    def at_transaction(self, number, fault):
        """Counts from 1. `countdown` stays above 0 until the fault has been met."""
        self.countdown, self._once = number, fault

    def get(self, table, partition, key):
        if self.read_error:
            raise self.read_error
        return super().get(table, partition, key)

    def transact(self, table, partition, writes):
        def commit():
            return SqliteStore.transact(self, table, partition, writes)

        if self.partition not in (None, partition):
            return commit()
        self.countdown -= 1
        return (self._once if self.countdown == 0 else self.fault)(commit)


def no_fault(commit):
    return commit()


def failing(error, *, after_commit):
    def fault(commit):
        if after_commit:
            commit()
        raise error

    return fault
