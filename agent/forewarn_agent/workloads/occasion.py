"""Why a hook runs, as its environment tells it, who else is going, and who should take over."""

import ipaddress
import json
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

# A peer that is out, or about to be.
NEVER: Final = -math.inf
# Every VM goes by these names, so they tell no two members apart.
ANY_VM: Final = frozenset({"", "localhost", "127.0.0.1", "::1", "::", "0.0.0.0"})

# Each member's name, with its host names and addresses.
Members = Mapping[str, Iterable[str]]


class Going(NamedTuple):
    """What else a cluster is about to lose."""

    members: frozenset[str] = frozenset()
    # VMs that run the same driver and match no member. Each may be any member.
    unmatched: tuple[str, ...] = ()

    def among(self, names: Iterable[str]) -> list[str]:
        return [*self.members.intersection(names), *self.unmatched]

    def spares(self, names: Iterable[str]) -> int:
        """How many of these members are sure to stay. The number may be negative."""
        return len(set(names) - self.members) - len(self.unmatched)


class Occasion:
    def __init__(self, environment: Mapping[str, str]) -> None:
        def told(name: str) -> str:
            return environment.get(f"FOREWARN_{name}", "")

        self.vm_name = told("VM_NAME")
        self.type = told("EVENT_TYPE")
        self.is_forced = told("FORCED") == "1"
        # Own work has no deadline, and an unknown length may be any length.
        self._deadline = time.monotonic() + float(told("SECONDS_LEFT") or math.inf)
        duration_s = float(told("DURATION") or -1)
        self.duration_s = duration_s if duration_s >= 0 else math.inf
        self.is_before_release = told("ASKED") == "before_release"
        # 0 if the hook was not told.
        self.group_size = int(told("GROUP_SIZE") or 0)
        self.driver_counts: dict[str, int] = json.loads(told("DRIVER_COUNTS") or "{}")
        self._going = {name: {"name": name} for name in told("GOING").split(",") if name}
        self._going |= {peer["name"]: peer for peer in json.loads(told("GOING_PEERS") or "[]")}
        self._turns: dict[str, float] = {}
        for peer in json.loads(told("PEERS") or "[]"):
            turn = NEVER if peer["unavailable"] else peer["next_event_at"] or time.time()
            self._turns |= dict.fromkeys(_names_of(peer), turn)
        for peer in self._going.values():
            self._turns |= dict.fromkeys(_names_of(peer), NEVER)
        for name in filter(None, f"{told('UNAVAILABLE')},{told('RESOURCES')}".split(",")):
            self._turns[_plain(name)] = NEVER

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    @property
    def ends_vm(self) -> bool:
        return self.type in ("Preempt", "Terminate")

    def going(self, driver: str, others: Members, own_hosts: Iterable[str] = ()) -> Going:
        """A member that shares one of `own_hosts` runs on this VM too, and goes with it."""
        aliases = {name: [name, *hosts] for name, hosts in others.items()}

        def members_on(vm: Iterable[str]) -> set[str]:
            return {
                member
                for name in set(vm) - ANY_VM
                for member, hosts in aliases.items()
                if any(is_same_host(name, host) for host in hosts)
            }

        gone, unmatched = members_on(own_hosts), []
        for name, peer in self._going.items():
            gone |= (found := members_on(_names_of(peer)))
            # A VM whose drivers are not known may run this one.
            if not found and driver in peer.get("drivers", [driver]):
                unmatched.append(name)
        return Going(frozenset(gone), tuple(unmatched))

    def turn_of(self, names: Iterable[str]) -> float:
        """When the peer with any of these names or addresses has its next event.

        Later is better.
        """
        names = list(names)
        turns = (
            turn
            for known, turn in self._turns.items()
            if any(is_same_host(known, name) for name in names)
        )
        return min(turns, default=math.inf)

    def successors(self, peers: Members, *, bracing: bool) -> list[str]:
        """Those of `peers`, each given with its other names, whose turn is furthest off.

        A peer whose turn comes before this Freeze may have braced already, and would be caught.
        """
        turns = {name: self.turn_of([name, *aliases]) for name, aliases in peers.items()}
        best = max(turns.values(), default=NEVER)
        too_soon = time.time() + self.seconds_left + 1 if bracing else NEVER
        return [name for name, turn in turns.items() if turn == best and turn > too_soon]


def _names_of(peer: Mapping[str, Any]) -> list[str]:
    names = (peer["name"], peer.get("host_name"), *peer.get("addresses", ()))
    return [_plain(name) for name in names if name]


def _plain(name: str) -> str:
    """One spelling for each address or name."""
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        return name.lower().rstrip(".")


def is_same_host(one: str, other: str) -> bool:
    """With or without a domain. A name may have dots of its own, but no domain ends in a number."""
    short, full = sorted((_plain(one), _plain(other)), key=len)
    has_domain = full.startswith(f"{short}.") and not full.rpartition(".")[2].isdigit()
    return short == full or has_domain
