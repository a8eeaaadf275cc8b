"""Breadth first, so that the path to a broken promise is a shortest one."""

import gc
from collections.abc import Iterable
from dataclasses import dataclass

from forewarn_sim.virtual.checker import Promise
from forewarn_sim.virtual.search.moves import Move, Moves
from forewarn_sim.virtual.search.promises import Broken, is_at_rest
from forewarn_sim.virtual.search.states import Scenario, State


@dataclass(frozen=True)
class Finding:
    promise: Promise
    message: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join([*self.path, f"{self.promise} broke: {self.message}."])


@dataclass(frozen=True)
class Searched:
    states: int
    finding: Finding | None


class _Found(Exception):
    pass


class _Graph:
    """States are known by the order in which they were found."""

    def __init__(self, first: State) -> None:
        self.states, self._numbers = [first], {first: 0}
        # For each state: how it was first reached, and all the states that lead to it with no
        # mishap.
        self._reached_by = [(0, "")]
        self._sources: list[list[int]] = [[]]

    def add(self, source: int, words: str, state: State, *, is_mishap: bool) -> None:
        number = self._numbers.setdefault(state, len(self.states))
        if number == len(self.states):
            self.states.append(state)
            self._reached_by.append((source, words))
            self._sources.append([])
        if not is_mishap:
            self._sources[number].append(source)

    def path_to(self, number: int) -> tuple[str, ...]:
        path = []
        while number:
            number, words = self._reached_by[number]
            path.append(words)
        return tuple(reversed(path))

    def with_no_way_back(self) -> set[int]:
        found = [number for number, state in enumerate(self.states) if is_at_rest(state)]
        stuck = set(range(len(self.states))).difference(found)
        for number in found:
            sources = stuck.intersection(self._sources[number])
            stuck -= sources
            found.extend(sources)
        return stuck


def _beginning(moves: Moves) -> State:
    graph, wanted = _Graph(moves.first()), moves.scenario.begins_after
    for number, state in enumerate(graph.states if wanted else ()):
        for words, make, _ in (each for each in moves.out_of(state) if not each.is_mishap):
            if words == wanted:
                return make()
            graph.add(number, words, make(), is_mishap=False)
    if wanted:
        raise ValueError(f"no path leads to the move {wanted!r}")
    return graph.states[0]


def search(scenario: Scenario) -> Searched:
    # Every state is kept to the end, so the collector would walk them all again and again.
    gc.disable()
    try:
        return _search(Moves(scenario))
    finally:
        gc.enable()


def _search(moves: Moves) -> Searched:
    graph, done, waited = _Graph(_beginning(moves)), 0, set[int]()
    try:
        while True:
            while done < len(graph.states):
                _follow(graph, done, moves.out_of(graph.states[done]))
                done += 1
            stuck = graph.with_no_way_back()
            if stuck <= waited:
                break
            # These moves multiply the states, so they are made only where nothing else helps.
            for number in sorted(stuck - waited):
                _follow(graph, number, moves.last_resorts(graph.states[number]))
            waited |= stuck
    except _Found as found:
        return Searched(len(graph.states), found.args[0])
    message = "from here, no path leads to every event being over and every VM serving"
    finding = Finding(Promise.RECOVERY, message, graph.path_to(min(stuck))) if stuck else None
    return Searched(len(graph.states), finding)


def _follow(graph: _Graph, number: int, moves: Iterable[Move]) -> None:
    for words, make, is_mishap in moves:
        try:
            graph.add(number, words, make(), is_mishap=is_mishap)
        except Broken as broken:
            path = (*graph.path_to(number), words)
            raise _Found(Finding(broken.promise, str(broken), path)) from None
