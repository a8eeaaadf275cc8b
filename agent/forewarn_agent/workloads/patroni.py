"""A PostgreSQL server under Patroni."""

import re
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, Final

from forewarn_agent.workloads import patroni_view as view
from forewarn_agent.workloads import presence
from forewarn_agent.workloads.access import (
    PEER_TIMEOUT_S,
    SURVEY_S,
    Http,
    basic_authorization,
    host_of,
)
from forewarn_agent.workloads.base import Driver, Failed, answers, listed, quoted, require, wait_for
from forewarn_agent.workloads.presence import is_down
from forewarn_agent.workloads.sparing import Replication, once_settled, reaching, require_leader

SWITCHOVER_S: Final = 90
PROMOTION_S: Final = 30
_DOWN: Final = ("stopped", "start failed", "crashed", "creating replica")
_PAUSED: Final = "Patroni is paused, so its leader is left alone. Run patronictl resume."
_NO_HEIR: Final = "No replica is streaming, caught up and free to become the leader."
_DELAY: Final = re.compile(r"^recovery_min_apply_delay *= *'?[0.]*[1-9]", re.MULTILINE)


class Patroni(Driver):
    def is_stopped(self) -> bool:
        return is_down(self.settings["url"], "postgres|postmaster")

    def drain(self) -> str:
        return self._switch_over(bracing=False)

    def brace(self) -> str:
        """A switchover ends every session, so do it only if the Freeze could cost the lock."""
        timing = (view.setting(self._config, key) for key in ("ttl", "loop_wait", "retry_timeout"))
        spare_s = next(timing) - sum(timing)
        if self._leads() and self.occasion.duration_s <= spare_s:
            return (
                "This member stays the leader, since its leader lock can outlast a pause of "
                f"{spare_s} s."
            )
        return self._switch_over(bracing=True)

    def leader(self) -> None:
        require(self._leads(), "This member is not the leader.")

    def health(self) -> None:
        state = self._status()["state"]
        require(state == "running", f"PostgreSQL is not running. Patroni says: {state}.")

    def ready(self) -> None:
        self.health()
        if self._leads():
            return
        members = self._members()
        upstream, own = self._status(_leader_of(members)), self._status()
        # After a restart, a delayed replica does not even stream until its delay has passed.
        if own.get("tags", {}).get("nostream") or _is_delayed(own):
            return
        if "replication_state" in own:
            is_streaming = own["replication_state"] == "streaming"
        else:
            # Before 3.0.4 only its sender can tell, and that may be another replica.
            name, statuses = self._survey(members, own)
            is_streaming = any(name.lower() in view.fed_by(each) for each in statuses.values())
        require(is_streaming, "This replica is not streaming.")
        reached = view.received if own.get("xlog", {}).get("paused") else view.replayed
        lag = view.replayed(upstream) - reached(own)
        is_close = lag <= view.setting(self._config, "maximum_lag_on_failover")
        require(is_close, f"This replica is {lag} bytes behind.")

    def can_spare(self) -> None:
        once_settled(self._require_spare)

    def _require_spare(self) -> None:
        if self.is_stopped() or (self._status()["state"] in _DOWN and not self._leads()):
            return
        cluster, hosts = self._replication()
        own_hosts = hosts.pop(cluster.own.name)
        self.require_group(hosts)
        going = self.occasion.going("patroni", hosts, own_hosts)
        require_leader(cluster, going, is_drained=self.occasion.is_before_release)
        if cluster.own.leads and hosts:
            require(not view.is_on(self._config, "pause"), _PAUSED)
            require(self._successors(cluster, hosts, bracing=False), _NO_HEIR)

    def members(self) -> dict[str, list[str]]:
        members = self._members()
        own = self._own_name(members, self._status())
        return {name: _hosts(member) for name, member in members.items() if name != own}

    def check(self) -> str:
        self.ready()
        members = self._members()
        for member in members.values():
            self._status(member)
        # Patroni checks the caller first, and then refuses a switchover that names no leader.
        status, _ = self._local.call("POST", "/switchover", {"leader": ""})
        advice = "Check user and password_file."
        if status == HTTPStatus.FORBIDDEN:
            advice = "Check cert_file, and Patroni's restapi.allowlist."
        refused = f"Patroni would answer {status} to a switchover. {advice}"
        require(status == HTTPStatus.BAD_REQUEST, refused)
        return f"This member is allowed to request a switchover, and reaches {listed(members)}."

    def _switch_over(self, *, bracing: bool) -> str:
        if not self._leads():
            # An earlier run may have been cut short, with the new leader not yet serving.
            with suppress(Failed):
                limit_s = min(PROMOTION_S, self.occasion.seconds_left / 2)
                return (
                    "This member is not the leader. The leader is "
                    f"{wait_for(self._other_leader, limit_s)}."
                )
            require(not self._leads(), "This member has just become the leader.")
            return "This member is not the leader, and cannot reach a leader."
        cluster, hosts = self._replication()
        if len(hosts) == 1 and not cluster.missing:
            return "Patroni lists no replica to switch over to."
        require(not view.is_on(self._config, "pause"), _PAUSED)
        best = self._successors(cluster, hosts, bracing=bracing)
        require(best, _NO_HEIR)
        order = {"leader": cluster.own.name, "candidate": best[0]}
        status, said = self._local.call("POST", "/switchover", order, SWITCHOVER_S)
        # 503 may mean only that Patroni tired of waiting for the result.
        is_accepted = status in (HTTPStatus.OK, HTTPStatus.SERVICE_UNAVAILABLE)
        require(is_accepted, f"Patroni refused the switchover with {status}: {quoted(said)}")
        return f"Switched over to {wait_for(self._other_leader, SWITCHOVER_S)}."

    def _successors(
        self, cluster: Replication, hosts: dict[str, list[str]], *, bracing: bool
    ) -> list[str]:
        """The most preferred and least behind come first."""
        members = self._members()
        fit = [each for each in cluster.others if not each.unfit and each.name in members]
        fit.sort(key=lambda each: (-view.priority(members[each.name]), -each.position))
        return self.occasion.successors({e.name: hosts[e.name] for e in fit}, bracing=bracing)

    def _replication(self) -> tuple[Replication, dict[str, list[str]]]:
        """The cluster, and the hosts of each member."""
        members, own = self._members(), self._status()
        name, statuses = self._survey(members, own)
        require(
            not any(each.get("failsafe_mode_is_active") for each in statuses.values()),
            "Patroni has lost its DCS, and in failsafe mode its leader needs every member.",
        )
        require(
            members[name]["role"] not in view.LEADING or view.is_serving(own),
            f"This member has the leader lock, but PostgreSQL is not serving: {own['state']}.",
        )
        expected = self.occasion.driver_counts.get("patroni", 0)
        hosts = {each: _hosts(member) for each, member in members.items()}
        stalled = self._stalled(members, statuses)
        return view.replication(name, members, statuses, self._config, expected, stalled), hosts

    def _stalled(self, members: dict[str, Any], statuses: dict[str, Any]) -> set[str]:
        """PostgreSQL calls a replica streaming for a minute after it has last heard from it."""
        leaders = (each for name, each in statuses.items() if members[name]["role"] in view.LEADING)
        upstream: Any = next(leaders, {})
        position, fed = view.replayed(upstream), view.fed_by(upstream)
        behind = [
            n for n, e in statuses.items() if n.lower() in fed and view.received(e) < position
        ]

        def catches_up(name: str) -> bool:
            return reaching(position, lambda: view.received(self._status(members[name])))

        caught_up = answers(catches_up, behind, SURVEY_S)
        return {name for name in behind if not caught_up.get(name)}

    def _survey(self, members: dict[str, Any], own: Any) -> tuple[str, dict[str, Any]]:
        """This member's name, and the status of each member that answers."""
        statuses = self._statuses(members)
        name = self._own_name(members, own, statuses)
        return name, {**statuses, name: own}

    def _statuses(self, members: dict[str, Any]) -> dict[str, Any]:
        return answers(lambda name: self._status(members[name]), members, SURVEY_S)

    def _own_name(self, members: dict[str, Any], own: Any, statuses: Any = None) -> str:
        name = own.get("patroni", {}).get("name")
        if not name and self._leads():
            name = _leader_of(members)["name"]
        if not name:
            # An older Patroni does not give its name.
            statuses = self._statuses(members) if statuses is None else statuses
            alike = [each for each, status in statuses.items() if _is_same(status, own)]
            name = alike[0] if len(alike) == 1 else None
        unlisted = "Patroni's cluster does not list this member at an address where it answers."
        require(name in members, unlisted)
        return str(name)

    def _other_leader(self) -> str:
        require(not self._leads(), "This member is still the leader.")
        leader = _leader_of(self._members())
        unpromoted = f"{leader['name']} has the leader lock, but has not been promoted."
        require(view.is_serving(self._status(leader)), unpromoted)
        return str(leader["name"])

    def _leads(self) -> bool:
        return self._local.call("GET", "/leader")[0] == HTTPStatus.OK

    def _members(self) -> dict[str, Any]:
        return {each["name"]: each for each in self._from_dcs("/cluster")["members"]}

    def _status(self, member: Any = None) -> Any:
        """Reading takes no password, so none is sent to a peer."""
        if member:
            return Http(member["api_url"], self.settings, "", PEER_TIMEOUT_S).ask("GET", "")
        return self._local.ask("GET", "/patroni")

    def _from_dcs(self, path: str) -> Any:
        try:
            return self._local.ask("GET", path, timeout_s=SURVEY_S)
        except Failed:
            # If Patroni itself does not answer, this says so.
            self._status()
            raise Failed("Patroni on this VM cannot read its cluster from the DCS.") from None

    @cached_property
    def _config(self) -> Any:
        return self._from_dcs("/config")

    @cached_property
    def _local(self) -> Http:
        return Http(self.settings["url"], self.settings, basic_authorization(self.settings))


def _leader_of(members: dict[str, Any]) -> Any:
    leader = next((each for each in members.values() if each["role"] in view.LEADING), None)
    require(leader, "The cluster has no leader.")
    return leader


def _hosts(member: Any) -> list[str]:
    return sorted({member.get("host", ""), host_of(member.get("api_url") or "")} - {""})


def _is_same(one: Any, other: Any) -> bool:
    return all(one.get(key) == other.get(key) for key in ("postmaster_start_time", "state"))


def _is_delayed(status: Any) -> bool:
    """Patroni's API does not say. The config file that it started PostgreSQL with does."""
    scope = f"--cluster_name={status.get('patroni', {}).get('scope')}"
    for process in presence.PROCESSES.glob("[0-9]*"):
        with suppress(OSError):
            words = (process / "cmdline").read_text(errors="replace").split("\0")
            files = [w.partition("=/")[2] for w in words if w.startswith("--config-file=/")]
            if scope in words and files:
                # Through the process's own root, since it may run in a container.
                config = Path(process, "root", files[0])
                return config.is_file() and bool(_DELAY.search(config.read_text(errors="replace")))
    return False


DRIVER: Final = Patroni
