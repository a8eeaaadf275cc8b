"""A PostgreSQL server under Patroni."""

from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from typing import Any, Final

from forewarn_agent.workloads.access import (
    PEER_TIMEOUT_S,
    Http,
    basic_authorization,
    host_of,
)
from forewarn_agent.workloads.base import Driver, Failed, listed, quoted, require, wait_for
from forewarn_agent.workloads.presence import is_down

SWITCHOVER_S: Final = 90
PROMOTION_S: Final = 30
# Patroni's own, for what the cluster's configuration leaves out.
DEFAULTS: Final = {"ttl": 30, "loop_wait": 10, "retry_timeout": 10}
DEFAULT_MAX_LAG_BYTES: Final = 1024 * 1024
_LEADING: Final = ("leader", "standby_leader")
_SYNCHRONOUS: Final = ("sync_standby", "quorum_standby")
_ON: Final = ("true", "on", "yes", "1", "quorum")


class Patroni(Driver):
    def is_stopped(self) -> bool:
        return is_down(self.settings["url"], "postgres|postmaster")

    def drain(self) -> str:
        return self._switch_over(bracing=False)

    def brace(self) -> str:
        """A switchover ends every session, so it is for a Freeze that could cost the lease."""
        timing = {key: int(self._config.get(key, usual)) for key, usual in DEFAULTS.items()}
        spare_s = timing["ttl"] - timing["loop_wait"] - timing["retry_timeout"]
        if self._leads() and self.occasion.duration_s <= spare_s:
            return f"Stays the leader: its lease can spare {spare_s} s."
        return self._switch_over(bracing=True)

    def leader(self) -> None:
        require(self._leads(), "This member does not lead.")

    def health(self) -> None:
        state = self._status()["state"]
        require(state == "running", f"PostgreSQL is not running. Patroni says: {state}.")

    def ready(self) -> None:
        self.health()
        if self._leads():
            return
        members = self._members()
        upstream, own = self._status(_leader_of(members)), self._status()
        if "replication_state" in own:
            is_streaming = own["replication_state"] == "streaming"
        else:
            # Before 3.0.4 only the leader can tell, and a member does not give its name.
            is_streaming = any(self._is_own(members[name]) for name in _fed(upstream, members))
        require(is_streaming, "This replica is not streaming.")
        lag = _lag(upstream, own)
        require(lag <= self._max_lag, f"This replica is {lag} bytes behind.")

    def check(self) -> str:
        self.ready()
        members = self._members()
        for member in members.values():
            self._status(member)
        # Patroni checks the caller first, and then refuses a switchover that names no leader.
        status, _ = self._local.call("POST", "/switchover", {"leader": ""})
        refused = f"Patroni would answer {status} to a switchover. Check user and password_file."
        require(status == HTTPStatus.BAD_REQUEST, refused)
        return f"This member may switch over, and reaches {listed(members)}."

    def _switch_over(self, *, bracing: bool) -> str:
        if not self._leads():
            # An earlier run may have been cut short, with the new leader not yet serving.
            with suppress(Failed):
                limit_s = min(PROMOTION_S, self.occasion.seconds_left / 2)
                return f"This member does not lead. {wait_for(self._other_leader, limit_s)} does."
            require(not self._leads(), "This member has just become the leader.")
            return "This member does not lead, and reaches no other that does."
        members = self._members()
        if len(members) == 1:
            return "This member has no replica."
        require(not self._config.get("pause"), "A person has paused Patroni, so it is left alone.")
        best = self.occasion.successors(self._candidates(members), bracing=bracing)
        require(best, "No replica is streaming, caught up and free to take the lead.")
        order = {"leader": _leader_of(members)["name"], "candidate": best[0]}
        status, said = self._local.call("POST", "/switchover", order, SWITCHOVER_S)
        # 503 may mean only that Patroni tired of waiting for the result.
        is_accepted = status in (HTTPStatus.OK, HTTPStatus.SERVICE_UNAVAILABLE)
        require(is_accepted, f"Patroni refused the switchover with {status}: {quoted(said)}")
        return f"Switched over to {wait_for(self._other_leader, SWITCHOVER_S)}."

    def _candidates(self, members: dict[str, Any]) -> dict[str, list[str]]:
        """With their other names. The most preferred and least behind come first."""
        own, found = self._status(), []
        is_synchronous = str(self._config.get("synchronous_mode")).lower() in _ON
        for name in _fed(own, members):
            member, tags = members[name], members[name].get("tags", {})
            priority = int(tags.get("failover_priority", 1))
            aliases = [member.get("host", name), host_of(member["api_url"])]
            may_lead = member["role"] in _SYNCHRONOUS or not is_synchronous
            if may_lead and priority > 0 and not tags.get("nofailover"):
                with suppress(Failed):
                    if (lag := _lag(own, self._status(member))) <= self._max_lag:
                        found.append((-priority, lag, name, aliases))
        return {name: aliases for _, _, name, aliases in sorted(found)}

    def _other_leader(self) -> str:
        require(not self._leads(), "This member still leads.")
        leader = _leader_of(self._members())
        self._require_leading(leader)
        return str(leader["name"])

    def _require_leading(self, member: Any) -> None:
        status = self._status(member)
        has_taken_over = status["state"] == "running" and status["role"] != "replica"
        require(has_taken_over, f"{member['name']} has the lease, and has not been promoted.")

    def _is_own(self, member: Any) -> bool:
        own, other = (
            each.get("postmaster_start_time") for each in map(self._status, (None, member))
        )
        return bool(own == other)

    def _leads(self) -> bool:
        return self._local.call("GET", "/leader")[0] == HTTPStatus.OK

    def _members(self) -> dict[str, Any]:
        return {each["name"]: each for each in self._local.ask("GET", "/cluster")["members"]}

    def _status(self, member: Any = None) -> Any:
        """Reading takes no password, so none is sent to a peer."""
        if member:
            return Http(member["api_url"], self.settings, "", PEER_TIMEOUT_S).ask("GET", "")
        return self._local.ask("GET", "/patroni")

    @property
    def _max_lag(self) -> int:
        return int(self._config.get("maximum_lag_on_failover", DEFAULT_MAX_LAG_BYTES))

    @cached_property
    def _config(self) -> Any:
        return self._local.ask("GET", "/config")

    @cached_property
    def _local(self) -> Http:
        return Http(self.settings["url"], self.settings, basic_authorization(self.settings))


def _leader_of(members: dict[str, Any]) -> Any:
    leader = next((each for each in members.values() if each["role"] in _LEADING), None)
    require(leader, "The cluster has no leader.")
    return leader


def _fed(upstream: Any, members: dict[str, Any]) -> list[str]:
    """The members that stream from the server with this status."""
    senders = (each for each in upstream.get("replication", ()) if each["state"] == "streaming")
    return [each["application_name"] for each in senders if each["application_name"] in members]


def _lag(upstream: Any, replica: Any) -> int:
    # A standby cluster's leader replays too.
    ahead, behind = upstream.get("xlog", {}), replica.get("xlog", {})
    written = ahead.get("location") or ahead.get("replayed_location") or 0
    return int(written - (behind.get("replayed_location") or 0))


DRIVER: Final = Patroni
