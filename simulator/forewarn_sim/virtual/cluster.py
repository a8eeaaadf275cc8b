"""Which VM leads a group that has a `leader` hook, and how hooks hand over leadership."""

import json
from collections.abc import Mapping

from forewarn_sim.virtual.machine import Machine, Power


class Cluster:
    def __init__(self) -> None:
        self.members: list[Machine] = []
        self.handovers = 0
        # How often a Freeze has paused the leader.
        self.stalls = 0
        self._leader: Machine | None = None

    @property
    def leader(self) -> Machine | None:
        """A leader that has died is replaced, as by an election."""
        if self._leader is None or self._leader.power not in (Power.ON, Power.PAUSED):
            self._leader = next((each for each in self.members if each.serving), None)
        return self._leader

    def hand_over(self, machine: Machine, told: Mapping[str, str], *, bracing: bool) -> bool:
        """Hands leadership to the peer whose event is furthest off, going by the hook's variables.

        A `brace` fails if that peer's event comes first, and a `drain` goes on regardless.
        """
        if machine is not self.leader:
            return True
        peers = {each["name"].lower(): each for each in json.loads(told["FOREWARN_PEERS"])}

        def turn_of(peer: Machine) -> float:
            known = peers.get(peer.name.lower())
            if known is None:
                return float("inf")
            return 0 if known["unavailable"] else known["next_event_at"] or 1

        able = [each for each in self.members if each.serving and each is not machine]
        best = max(able, key=turn_of, default=None)
        own_turn = machine.clock.now + machine.skew_s + int(told["FOREWARN_SECONDS_LEFT"] or 0)
        if best is None or turn_of(best) <= (own_turn if bracing else 0):
            return not bracing
        machine.note(f"hands leadership to {best.name}")
        self._leader = best
        self.handovers += 1
        return True
