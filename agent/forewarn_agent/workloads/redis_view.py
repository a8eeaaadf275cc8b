"""What the answers of Redis and Sentinel say of a cluster. Nothing here asks them."""

import re
from collections.abc import Collection, Mapping
from typing import Final

from forewarn_agent.workloads.occasion import Going
from forewarn_agent.workloads.sparing import Replication, Server, Votes, majority, require_quorum

MAX_LAG_BYTES: Final = 1024 * 1024
# A replica reports to its master every second.
MAX_SILENCE_S: Final = 2

# A server's INFO, or what Sentinel knows of a server.
Table = dict[str, str]


def place_of(table: Table) -> str:
    return f"{table['ip']}:{table['port']}"


def fed_by(info: Table) -> list[Table]:
    """The `ip` and `port` of each replica that is connected to the server with this INFO."""
    lines = (value for key, value in info.items() if re.fullmatch(r"slave\d+", key))
    return [dict(pair.partition("=")[::2] for pair in line.split(",")) for line in lines]


def silent(master: Table) -> set[str]:
    """The places of replicas whose link has stalled. Redis takes a minute to call it down."""
    return {place_of(each) for each in fed_by(master) if int(each["lag"]) > MAX_SILENCE_S}


def require_sentinels(
    master: Table, others: Mapping[str, Table], answering: Collection[str], going: Going
) -> None:
    """A failover takes both the master's `quorum` and a majority of all known Sentinels."""
    if not others:
        return
    needed = max(int(master["quorum"]), majority(len(others) + 1))
    alive = [name for name, each in others.items() if "s_down" not in each["flags"]]
    # A Sentinel holds no writes, so a quorum that is already lost has no use for this one.
    if len(alive) + 1 >= needed or len(answering) + 1 >= needed:
        up = {name: 1 for name in alive if name in answering}
        cluster = f"A Sentinel failover of {master['name']}"
        require_quorum(Votes(cluster, needed, up, others.keys() - up), going)


def replication(
    own: Table,
    known: Mapping[str, Table],
    infos: Mapping[str, Table],
    master: str,
    *,
    replica_count: int,
    needed: int,
) -> Replication:
    """`known` has the master and its replicas by place, and `infos` those that answered."""
    own_place = next((p for p, info in infos.items() if info["run_id"] == own["run_id"]), "")
    upstream = own if own_place == master else infos.get(master, {})
    has_master = upstream.get("role") == "master"

    def server(place: str, info: Table) -> Server:
        # Offsets compare only within one history.
        is_related = own["master_replid"] in (info["master_replid"], info.get("master_replid2"))
        position = int(info["master_repl_offset"])
        is_linked = place in known and info.get("master_link_status") == "up"
        follows = is_linked and place not in silent(upstream)
        lag = int(upstream.get("master_repl_offset", 0)) - position
        flaws = {
            "has replica-priority 0": info.get("slave_priority") == "0",
            "is not in sync": not follows,
            "is down, according to Sentinel": known.get(place, {}).get("flags", "slave") != "slave",
            f"is {lag} bytes behind": lag > MAX_LAG_BYTES,
        }
        return Server(
            place,
            position if is_related else -1,
            leads=has_master and place == master,
            confirms=follows,
            unfit=next((flaw for flaw, applies in flaws.items() if applies), ""),
            is_electable=info.get("slave_priority") != "0",
        )

    return Replication(
        "Redis",
        server(own_place, own),
        [server(place, info) for place, info in infos.items() if place != own_place],
        down=known.keys() - infos.keys(),
        missing=max(0, replica_count + 1 - len(known)),
        needed=needed,
        needed_by="min-replicas-to-write",
    )
