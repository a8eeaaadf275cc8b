"""`--all-contexts`: one question put to every control plane, and the replies as one output."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Final, Generic, Self, TypeVar

from rich.text import Text

from forewarn_cli.client.control import ControlClient, Refused
from forewarn_cli.contexts.saved import HOW_TO_ADD, read
from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.output import print_json, styled
from forewarn_cli.screens.screen import (
    BAD,
    FAINT,
    GAP,
    INDENT,
    MIN_LAST_COLUMN_CELLS,
    Cell,
    Screen,
    naming_context,
)
from forewarn_contract.wording import counted

T = TypeVar("T")
U = TypeVar("U")

OK: Final = "ok"
# The control plane said no, and so changed nothing.
REFUSED: Final = "refused"
UNKNOWN: Final = "unknown"


@dataclass(frozen=True)
class Replies(Generic[T]):
    """By context. Each context is in either `answers` or `failures`."""

    answers: Mapping[str, T]
    failures: Mapping[str, Failure]

    @property
    def names(self) -> list[str]:
        return sorted([*self.answers, *self.failures])

    def require(self, name: str) -> T:
        """For a second call, which is not made where the first failed."""
        if name in self.failures:
            raise self.failures[name]
        return self.answers[name]

    def state(self, name: str) -> str:
        if name in self.answers:
            return OK
        return REFUSED if isinstance(self.failures[name], Refused | UsageError) else UNKNOWN

    def trouble(self, name: str) -> str:
        return f"{self.state(name).capitalize()}: {self.failures[name]}"

    def print_json(self, document_of: Callable[[T], object] = lambda each: each) -> None:
        documents = [
            {
                "context": name,
                "state": self.state(name),
                "error": str(self.failures[name]) if name in self.failures else None,
                "answer": document_of(self.answers[name]) if name in self.answers else None,
            }
            for name in self.names
        ]
        print_json(documents)

    def write(
        self, screen: Screen, write: Callable[[Screen, T], None], *, everything: bool = False
    ) -> None:
        """A part for each context. Failures go last, where they do not scroll away."""
        margin = max(map(len, self.names)) + GAP
        for name in (*self.answers, *self.failures):
            part = _Part(name, everything=everything)
            with naming_context(name):
                if name in self.answers:
                    write(part, self.answers[name])
                else:
                    part.say(styled(self.trouble(name), BAD))
            screen.gap()
            if screen.is_terminal:
                title = f"== {name} ".ljust(screen.console.width, "=")
                screen.lines += [Text(title, "bold cyan"), *part.lines]
            else:
                screen.lines += (Text(name.ljust(margin)) + line for line in part.lines if line)

    def show(
        self: "Replies[tuple[Any, U]]", write: Callable[[Screen, U], None], *, as_json: bool
    ) -> None:
        """Where each answer is the control plane's JSON, and what was read from that."""
        if as_json:
            self.print_json(lambda answer: answer[0])
            return
        screen = Screen()
        self.write(screen, lambda part, answer: write(part, answer[1]))
        screen.show()

    def check(self, consequence: str = "") -> None:
        """Ends the command with exit code 1, unless every context answered."""
        if self.failures:
            which = ", ".join(f"{name} ({self.state(name)})" for name in self.failures)
            total = counted(len(self.names), "context")
            raise Failure(f"{len(self.failures)} of {total} failed: {which}. {consequence}".strip())


class _Part(Screen):
    """Its rows name their context. In a pipe every line is given the name, for `grep`."""

    def __init__(self, context: str, *, everything: bool) -> None:
        super().__init__(everything=everything)
        self._name = styled(context, FAINT)

    def table(
        self,
        headings: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        indent: int = INDENT,
        least_room: int = MIN_LAST_COLUMN_CELLS,
    ) -> None:
        if headings and self.is_terminal:
            headings = ("CONTEXT", *headings)
            rows = ([self._name, *row] if len(row) > 1 else row for row in rows)
        super().table(headings, rows, indent, least_room)


@dataclass(frozen=True)
class Planes:
    clients: Mapping[str, ControlClient]

    @classmethod
    def saved(cls) -> Self:
        """A control plane with two names is asked once, or its VMs would count twice."""
        by_url = {each.url.lower(): each for each in reversed(read().contexts.values())}
        if not by_url:
            raise UsageError(f"--all-contexts needs a saved context. {HOW_TO_ADD}")
        contexts = sorted(by_url.values(), key=lambda each: each.name)
        return cls({each.name: ControlClient(each.url, each.audience) for each in contexts})

    def ask(self, call: Callable[[ControlClient], T]) -> Replies[T]:
        return self.ask_each(lambda _, client: call(client))

    def ask_each(self, call: Callable[[str, ControlClient], T]) -> Replies[T]:
        """Calls them in parallel. If every context finds the input bad, that error is raised."""
        answers: dict[str, T] = {}
        failures: dict[str, Failure] = {}
        for name, future in list(self._start(call)):
            try:
                answers[name] = future.result()
            except Failure as failure:
                failures[name] = failure
        if not answers and all(isinstance(each, UsageError) for each in failures.values()):
            raise next(iter(failures.values()))
        return Replies(answers, failures)

    def _start(self, call: Callable[[str, ControlClient], T]) -> Iterator[tuple[str, Future[T]]]:
        def run(name: str, future: Future[T]) -> None:
            try:
                future.set_result(call(name, self.clients[name]))
            except Exception as error:
                future.set_exception(error)

        for name in self.clients:
            future: Future[T] = Future()
            # Not a pool, whose threads would keep Ctrl-C waiting for one that hangs.
            threading.Thread(target=run, args=(name, future), daemon=True).start()
            yield name, future
