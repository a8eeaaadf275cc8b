"""Whether a cluster can spare this VM. Each rule is a pure function of what a driver has read.

A rule returns for a yes, and raises `Failed` for a no. Whether a cluster is already broken is
judged as it stands, since a VM that is only going may yet stay.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Final, NamedTuple

from forewarn_agent.workloads.base import Failed, listed, require, wait_for
from forewarn_agent.workloads.occasion import Going

# A healthy cluster takes a moment to settle after a change of leader.
SETTLE_S: Final = 3
SETTLE_POLL_S: Final = 0.5
# A stalled member of a quiet cluster is only a few bytes behind. So a member counts as keeping up
# if it reaches, within this time, the point that the cluster had reached when it was first asked.
CATCH_UP_S: Final = 1


def once_settled(require_spare: Callable[[], None]) -> None:
    wait_for(require_spare, SETTLE_S, SETTLE_POLL_S)


def reaching(position: int, read: Callable[[], int]) -> bool:
    try:
        wait_for(lambda: require(read() >= position, "It is behind."), CATCH_UP_S)
    except Failed:
        return False
    return True


class Votes(NamedTuple):
    """A cluster that needs a majority."""

    cluster: str
    needed: int
    # The votes of each other member that is working, and the names of the rest.
    up: Mapping[str, int]
    down: Collection[str] = ()


def majority(voters: int) -> int:
    return voters // 2 + 1


def require_quorum(votes: Votes, going: Going) -> None:
    """For a VM that votes in a cluster that has its quorum."""
    staying = sum(count for name, count in votes.up.items() if name not in going.members)
    left = max(0, staying - len(going.unmatched))
    why = _because(_are(votes.down, "down or cut off"), _are(going.among(votes.up), "going too"))
    needs = f"{votes.cluster} needs {votes.needed} vote{'s' * (votes.needed > 1)}"
    require(left >= votes.needed, f"{needs}, and would have {left} without this VM{why}.")


def require_copy(cluster: str, own: int, others: Mapping[str, int], going: Going) -> None:
    """For a cluster that has no leader. Each number says how far a member's log reaches."""
    level = [name for name, position in others.items() if position >= own]
    lone = f"{cluster} has no leader that this VM reaches, and this VM may hold writes that"
    require(going.spares(level) > 0, f"{lone} the others lack.")


class Server(NamedTuple):
    """A running member of a cluster with one leader and its replicas."""

    name: str
    # How far its log reaches.
    position: int = 0
    leads: bool = False
    # The leader feeds it, and could wait for it before acknowledging a write.
    confirms: bool = False
    # Why it could not become the leader now, such as "is not streaming". Empty if it could.
    unfit: str = ""
    # Whether the cluster would promote it if the leader were lost.
    is_electable: bool = True


class Replication(NamedTuple):
    cluster: str
    own: Server
    # The other members that answer, and the names of the rest.
    others: Sequence[Server] = ()
    down: Collection[str] = ()
    # How many more members there should be, whose names the cluster does not give.
    missing: int = 0
    # How many replicas the leader needs before it accepts a write, and the setting that says so.
    needed: int = 0
    needed_by: str = ""


def require_leader(view: Replication, going: Going, *, is_drained: bool) -> None:
    """The cluster keeps a leader that accepts writes, and has every write."""
    if not (view.others or view.down or view.missing):
        return
    leader = next((each for each in (view.own, *view.others) if each.leads), None)
    if leader is None:
        electable = {
            each.name: each.position
            for each in view.others
            if each.is_electable or not view.own.is_electable
        }
        require_copy(view.cluster, view.own.position, electable, going)
        enough = going.spares(each.name for each in view.others) > view.needed
        require(enough, f"{view.cluster} has no leader, and needs this VM for {view.needed_by}.")
        return
    if view.own.leads and is_drained:
        raise Failed(f"This VM has drained, but is {view.cluster}'s leader again.")
    replicas = [each for each in view.others if not each.leads]
    leader_goes = view.own.leads or leader.name in going.members
    # Any VM that matches no member may be the leader's.
    if view.own.leads or (not view.own.unfit and (leader_goes or going.unmatched)):
        heirs = going.spares(each.name for each in replicas if not each.unfit) + (not leader_goes)
        flaws = [f"{each.name} {each.unfit}" for each in replicas if each.unfit]
        whose = "this server" if view.own.leads else leader.name
        lack = f"No other {view.cluster} server could take over as leader from {whose}"
        require(heirs > 0, f"{lack}{_losses(view, going, flaws)}.")
    confirming = [each.name for each in replicas if each.confirms]
    is_writable = len(confirming) + view.own.confirms >= view.needed
    if view.needed and is_writable and (view.own.leads or view.own.confirms):
        # The replica that becomes the leader no longer confirms.
        left = max(0, going.spares(confirming) - leader_goes)
        flaws = [f"{each.name} is not replicating" for each in replicas if not each.confirms]
        lack = f"{view.cluster} would stop taking writes, with {left} of the {view.needed} replicas"
        why = _losses(view, going, flaws)
        require(left >= view.needed, f"{lack} that {view.needed_by} needs{why}.")


def _losses(view: Replication, going: Going, flaws: Sequence[str]) -> str:
    members = "1 member is" if view.missing == 1 else f"{view.missing} members are"
    return _because(
        listed(flaws),
        _are(view.down, "down or cut off"),
        f"{members} missing from the cluster" * bool(view.missing),
        _are(going.among(each.name for each in view.others), "going too"),
    )


def _are(names: Collection[str], state: str) -> str:
    return f"{listed(names)} {'is' if len(names) == 1 else 'are'} {state}" if names else ""


def _because(*reasons: str) -> str:
    return f": {', and '.join(filter(None, reasons))}" if any(reasons) else ""
