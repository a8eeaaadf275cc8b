"""What Patroni's answers say of a cluster. Nothing here asks it."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Final, NamedTuple

from forewarn_agent.workloads.sparing import Replication, Server

# Patroni's own, for what the cluster's configuration leaves out.
DEFAULTS: Final = {
    "ttl": 30,
    "loop_wait": 10,
    "retry_timeout": 10,
    "maximum_lag_on_failover": 1024 * 1024,
}
LEADING: Final = ("leader", "standby_leader")
_SYNCHRONOUS: Final = ("sync_standby", "quorum_standby")
_ON: Final = ("true", "on", "yes", "1", "quorum")
# The states of a standby that `synchronous_standby_names` names.
_NAMED: Final = ("sync", "potential", "quorum")
_UNITS: Final = {
    **{unit: 1024**power for power, unit in enumerate(("b", "kb", "mb", "gb", "tb"))},
    **{unit: 60**power for power, unit in enumerate(("s", "min", "h"))},
    "": 1,
}
_AMOUNT: Final = re.compile(rf"([-+]?\d*\.?\d+(?:e[-+]?\d+)?) *({'|'.join(_UNITS)})")


def amount(value: object, usual: int) -> int:
    """In bytes or seconds. Patroni, too, takes its default in place of what it cannot read."""
    found = _AMOUNT.fullmatch(str(value).strip().lower())
    return round(float(found[1]) * _UNITS[found[2]]) if found else usual


def setting(config: Mapping[str, Any], key: str) -> int:
    return amount(config.get(key), DEFAULTS[key])


def is_on(config: Mapping[str, Any], key: str) -> bool:
    return str(config.get(key)).lower() in _ON


def priority(member: Any) -> int:
    """0 or less for a member that must never lead."""
    tags = member.get("tags") or {}
    return 0 if tags.get("nofailover") else amount(tags.get("failover_priority"), 1)


def fed_by(status: Any) -> set[str]:
    """The names of the replicas that stream from the server with this status, in lower case."""
    senders = (each for each in status.get("replication", ()) if each["state"] == "streaming")
    return {each["application_name"].lower() for each in senders}


def received(status: Any) -> int:
    log = status.get("xlog", {})
    return max(
        int(log.get(key) or 0) for key in ("location", "received_location", "replayed_location")
    )


def replayed(status: Any) -> int:
    log = status.get("xlog", {})
    return int(log.get("location") or log.get("replayed_location") or 0)


def is_serving(status: Any) -> bool:
    """For the member that has the leader lock."""
    return bool(status["state"] == "running" and status["role"] != "replica")


class Commits(NamedTuple):
    """How many members must confirm each commit, the setting that says so, and which may."""

    needed: int
    needed_by: str
    members: Collection[str]


def _is_synchronous(config: Mapping[str, Any]) -> bool:
    """Patroni ignores the mode in a standby cluster."""
    source = config.get("standby_cluster") or {}
    is_standby = any(source.get(key) for key in ("host", "port", "restore_command"))
    return is_on(config, "synchronous_mode") and not is_standby


def _commits(members: Mapping[str, Any], leader: Any, config: Mapping[str, Any]) -> Commits:
    if _is_synchronous(config):
        tags = {name: member.get("tags") or {} for name, member in members.items()}
        willing = [
            name
            for name, each in tags.items()
            if not each.get("nosync") and amount(each.get("sync_priority"), 1) > 0
        ]
        strict = "synchronous_mode_strict"
        return Commits(int(is_on(config, strict)), strict, willing)
    # PostgreSQL's own setting, which nothing relaxes when a standby leaves.
    key = "synchronous_standby_names"
    senders = [each for each in leader.get("replication", ()) if each.get("sync_state") in _NAMED]
    states = [each["sync_state"] for each in senders]
    needed = states.count("sync")
    if "quorum" in states:
        parameters = (config.get("postgresql") or {}).get("parameters") or {}
        number = re.match(r"\s*any\s+(\d+)", str(parameters.get(key)), re.IGNORECASE)
        needed = int(number[1]) if number else 1
    named = {each["application_name"].lower() for each in senders}
    # A standby that is no member, such as a backup server, stays.
    outsiders = named - {name.lower() for name in members}
    willing = [name for name in members if name.lower() in named]
    return Commits(max(0, needed - len(outsiders)), key, willing)


def replication(
    own: str,
    members: Mapping[str, Any],
    statuses: Mapping[str, Any],
    config: Mapping[str, Any],
    expected: int,
    stalled: Collection[str] = (),
) -> Replication:
    """`members` is the DCS's list, and `statuses` is what each member said of itself.

    A member that loses the DCS drops off that list, so `expected` says how many there should be.
    """
    running = {name: each for name, each in statuses.items() if each["state"] == "running"}
    leaders = (name for name in running if members[name]["role"] in LEADING)
    leader = next((name for name in leaders if is_serving(running[name])), None)
    upstream = running[leader] if leader else {}
    is_synchronous, commits = _is_synchronous(config), _commits(members, upstream, config)

    def server(name: str) -> Server:
        member, status = members[name], statuses[name]
        streams = name.lower() in fed_by(upstream) and name not in stalled
        is_trusted = member["role"] in _SYNCHRONOUS or not is_synchronous
        lag = replayed(upstream) - replayed(status)
        flaws = {
            "is tagged never to lead": priority(member) <= 0,
            "is not streaming from the leader": not streams,
            "has lost the DCS": status.get("cluster_unlocked"),
            "has no working watchdog": status.get("watchdog_failed"),
            "is not a synchronous standby": not is_trusted,
            f"is {lag} bytes behind": lag > setting(config, "maximum_lag_on_failover"),
        }
        return Server(
            name,
            received(status),
            leads=name == leader,
            confirms=streams and name in commits.members,
            unfit=next((flaw for flaw, applies in flaws.items() if applies), ""),
            is_electable=is_trusted and priority(member) > 0,
        )

    return Replication(
        "Patroni",
        server(own),
        [server(name) for name in running if name != own],
        down=members.keys() - running.keys() - {own},
        missing=max(0, expected - len(members)),
        needed=commits.needed,
        needed_by=commits.needed_by,
    )
