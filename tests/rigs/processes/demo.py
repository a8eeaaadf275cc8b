"""`forewarn demo`, with a test at its keyboard."""

import subprocess
import sys

import psutil

from tests.rigs.processes.waiting import eventually, is_dead

STORY_TIMEOUT_S = 160


class Demo:
    """The real command, run outside the checkout, with its temporary files where we can see."""

    def __init__(self, directory, environment, *options, **streams):
        self.scratch = directory / "scratch"
        self.scratch.mkdir()
        self._log = directory / "output"
        self._seen = set()
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "forewarn_cli", "demo", *map(str, options)],
                cwd=directory,
                env={**environment, "TMPDIR": str(self.scratch)},
                **{"stdin": subprocess.PIPE, "stdout": log, "stderr": log, **streams},
            )

    @property
    def output(self):
        return self._log.read_text()

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def wait_for(self, text, since=0):
        def is_told():
            has_ended = self.process.poll() is not None
            self._seen.update([] if has_ended else self.children())
            is_there = text in " ".join(self.output[since:].split())
            assert is_there or not has_ended, self.output
            return is_there

        eventually(is_told, f"the demo says {text!r}", STORY_TIMEOUT_S)

    def type(self, line, answer):
        since = len(self.output)
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()
        self.wait_for(answer, since)

    def check_it_ends(self, exit_code):
        assert self.process.wait(STORY_TIMEOUT_S) == exit_code, self.output
        eventually(lambda: all(map(is_dead, self._seen)), "its processes have gone")
        assert list(self.scratch.iterdir()) == []
        assert "Traceback" not in self.output
