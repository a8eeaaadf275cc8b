"""A store in which a test can put a race or a fault at one chosen write."""

from forewarn_control.storage.backends.sqlite import SqliteStore


class Meddling(SqliteStore):
    """Runs `meddle(commit)` in place of the chosen transaction."""

    def __init__(self):
        super().__init__(":memory:")
        self.countdown, self.meddle = 0, None

    def at_transaction(self, number, meddle):
        self.countdown, self.meddle = number, meddle

    def transact(self, table, partition, writes):
        self.countdown -= 1
        if self.countdown == 0:
            return self.meddle(lambda: super(Meddling, self).transact(table, partition, writes))
        return super().transact(table, partition, writes)


def failing(error, *, after_commit):
    def meddle(commit):
        if after_commit:
            commit()
        raise error

    return meddle
