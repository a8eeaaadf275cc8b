"""Whether a group's limits protect the quorum of what runs there."""

from collections.abc import Iterable
from typing import Final

from forewarn_protocol.sync import AgentFacts

# Patroni needs no majority itself, but its store does, and usually shares its VMs.
QUORUM_DRIVERS: Final = frozenset({"etcd", "opensearch", "pacemaker", "patroni", "redis-sentinel"})


def quorum_of(members: int) -> int:
    """A majority. Two members need a witness or a tie-breaker, and then one of them is enough."""
    return members // 2 + 1 if members > 2 else members - 1


def unasked_drivers(agents: Iterable[AgentFacts]) -> tuple[str, ...]:
    """The drivers of the agents that have no `can_spare` hook, such as 0.2.0's."""
    return tuple(sorted({each for a in agents if not a.is_asked for each in a.all_drivers}))


def quorum_problem(unasked: Iterable[str], members: int, min_available: int | None) -> str:
    """Without `can_spare`, only `min_available` protects a quorum: a scale-in ignores the rest."""
    driver, needed = min(QUORUM_DRIVERS.intersection(unasked), default=""), quorum_of(members)
    if not driver or (min_available or 0) >= needed:
        return ""
    floor = f"min_available is {min_available}" if min_available else "there is no min_available"
    return (
        f"{driver} needs {needed} of its {members} members, and {floor}. "
        "An agent in the group is too old to ask the cluster."
    )


def quorum_remedy(members: int) -> str:
    return f"Upgrade the agents, or until then set min_available = {quorum_of(members)}."
