"""A service that needs a quorum, which can be degraded in ways that only `can_spare` sees."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from forewarn_sim.virtual.checker import Checker, Conduct, Promise, Quorum
from forewarn_sim.virtual.machine import Machine, Power


class Voters:
    """A cluster that needs a majority, and its driver's `can_spare`.

    Its members are the VMs that it began with, by name, and any that have no agent. A member
    votes while its VM runs, drained or not, unless it is sick or cut off from its peers.
    """

    def __init__(self, checker: Checker, group: str, names: Sequence[str]) -> None:
        self._checker, self._group, self.names = checker, group, list(names)
        self._quorum = Quorum(self.names)
        self._vms: dict[str, tuple[Machine, Conduct]] = {}
        self._cut_off: set[str] = set()
        # How often a majority has been lost.
        self.losses = 0
        self._voting: set[str] = set()
        for name in self.names:
            self._recount(name)

    def seat(self, machine: Machine, conduct: Conduct) -> None:
        if machine.name in self.names:
            self._vms[machine.name] = machine, conduct
            machine.listeners.append(partial(self._recount, machine.name))
            self._recount(machine.name)

    def set_cut_off(self, name: str, cut_off: bool) -> None:
        self._checker.timeline.note(
            self._group, name, "is cut off from its cluster" if cut_off else "rejoins its cluster"
        )
        (self._cut_off.add if cut_off else self._cut_off.discard)(name)
        self._recount(name)

    def why_not_spare(self, machine: Machine, told: Mapping[str, str]) -> str:
        """Why `can_spare` says no, or empty for a yes.

        Like a real hook, it can see the cluster, but learns which VMs are going only from its
        variables.
        """
        if told["FOREWARN_GROUP_SIZE"] == "1" and len(self.names) > 1:
            return "This VM is alone in its group, so it cannot know who else is going."
        staying = self._voting - {machine.name, *told["FOREWARN_GOING"].split(",")}
        is_no_worse = machine.name not in self._voting or not self._is_majority(self._voting)
        if is_no_worse or self._is_majority(staying):
            return ""
        return f"Only {len(staying)} of {len(self.names)} members would be left to vote."

    def _is_majority(self, names: Collection[str]) -> bool:
        return 2 * len(names) > len(self.names)

    def _recount(self, name: str) -> None:
        machine, conduct = self._vms.get(name, (None, None))
        runs = machine is None or (machine.power is Power.ON and not machine.workload.sick)
        votes, had_majority = runs and name not in self._cut_off, self._is_majority(self._voting)
        (self._voting.add if votes else self._voting.discard)(name)
        self.losses += had_majority and not self._is_majority(self._voting)
        findings = self._quorum.voting(name, conduct, self._checker.clock.now, votes=votes)
        self._checker.broken(Promise.SERVICE, self._group, findings)
