"""Printing for people. Text from Azure, a hook or the network cannot steer their terminal."""

import sys
from typing import TextIO


def say(*lines: str, file: TextIO | None = None) -> None:
    stream = file or sys.stdout
    for line in lines:
        shown = "".join(char if char.isprintable() else " " for char in line)
        encoding = stream.encoding or "utf-8"
        print(shown.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
