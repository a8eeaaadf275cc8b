"""Why a hook runs, as its environment tells it, and which peer should take over."""

import ipaddress
import json
import math
import time
from collections.abc import Iterable, Mapping
from typing import Final

# A peer that is out, or about to be.
NEVER: Final = -math.inf


class Occasion:
    def __init__(self, environment: Mapping[str, str]) -> None:
        def told(name: str) -> str:
            return environment.get(f"FOREWARN_{name}", "")

        self.vm_name = told("VM_NAME")
        self.type = told("EVENT_TYPE")
        self.is_forced = told("FORCED") == "1"
        # Own maintenance has no deadline, and an unknown length may be any length.
        self._deadline = time.monotonic() + float(told("SECONDS_LEFT") or math.inf)
        duration_s = float(told("DURATION") or -1)
        self.duration_s = duration_s if duration_s >= 0 else math.inf
        self._turns: dict[str, float] = {}
        for peer in json.loads(told("PEERS") or "[]"):
            turn = NEVER if peer["unavailable"] else peer["next_event_at"] or time.time()
            for name in filter(None, (peer["name"], peer["host_name"], *peer["addresses"])):
                self._turns[_plain(name)] = turn
        for name in filter(None, f"{told('UNAVAILABLE')},{told('RESOURCES')}".split(",")):
            self._turns[_plain(name)] = NEVER

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    @property
    def ends_vm(self) -> bool:
        return self.type in ("Preempt", "Terminate")

    def turn_of(self, names: Iterable[str]) -> float:
        """When the peer with any of these names or addresses is next hit. Later is better."""
        plain = [_plain(name) for name in names]
        turns = (
            turn
            for known, turn in self._turns.items()
            if any(_is_same_host(known, name) for name in plain)
        )
        return min(turns, default=math.inf)

    def successors(self, peers: Mapping[str, Iterable[str]], *, bracing: bool) -> list[str]:
        """Those of `peers`, each given with its other names, whose turn is furthest off.

        A peer whose turn comes before this Freeze may have braced already, and would be caught.
        """
        turns = {name: self.turn_of([name, *aliases]) for name, aliases in peers.items()}
        best = max(turns.values(), default=NEVER)
        too_soon = time.time() + self.seconds_left + 1 if bracing else NEVER
        return [name for name, turn in turns.items() if turn == best and turn > too_soon]


def _plain(name: str) -> str:
    """One spelling for each address or name."""
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        return name.lower().rstrip(".")


def _is_same_host(one: str, other: str) -> bool:
    """With or without a domain. A name may have dots of its own, but no domain ends in a number."""
    short, full = sorted((one, other), key=len)
    has_domain = full.startswith(f"{short}.") and not full.rpartition(".")[2].isdigit()
    return short == full or has_domain
