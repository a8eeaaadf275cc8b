"""A job that notes when it begins and ends, for the clusters that run jobs."""

from collections import Counter
from pathlib import Path
from typing import Final

JOB_S: Final = 3


class Ledger:
    def __init__(self, directory: Path) -> None:
        self.file = directory / "ledger"
        self.file.touch()

    def job(self, name: str, length_s: float = JOB_S) -> str:
        """As shell commands."""
        return (
            f"echo began {name} >> {self.file}; sleep {length_s}; echo ended {name} >> {self.file}"
        )

    def count(self, word: str) -> Counter[str]:
        lines = (line.split() for line in self.file.read_text().splitlines())
        return Counter(name for said, name in lines if said == word)

    @property
    def unfinished(self) -> Counter[str]:
        """The runs that have begun and not ended."""
        return self.count("began") - self.count("ended")
