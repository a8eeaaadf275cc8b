"""A Redis server, and a Sentinel that watches it.

Sentinel's own failover leaves the old master taking writes, which are then thrown away. So writes
are paused until the replicas have them all, and the old master is a replica before they go on.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Final

from forewarn_agent.workloads import redis_view as view
from forewarn_agent.workloads.access import SURVEY_S, host_of
from forewarn_agent.workloads.base import Failed, answers, listed, require, wait_for
from forewarn_agent.workloads.presence import is_down, is_here
from forewarn_agent.workloads.redis_cluster import DISOWNED, PORT, SENTINEL_PORT, RedisCluster
from forewarn_agent.workloads.redis_view import MAX_LAG_BYTES, Table, place_of
from forewarn_agent.workloads.resp import Redis, Refused
from forewarn_agent.workloads.sparing import once_settled, require_leader

# Added to a replica's priority, so that Sentinel prefers any other. A priority above this also
# shows that the driver changed it.
LAST_RESORT: Final = 1_000_000
# Sentinel reads each server's id and priority every ten seconds.
STEER_S: Final = 12
CATCH_UP_S: Final = 2
FAILOVER_S: Final = 20
# Sentinels tell each other every two seconds.
SPREAD_S: Final = 3
# The pause of writes outlasts the three waits above, and ends by itself if the driver is killed.
PAUSE_S: Final = 30
QUICK_POLL_S: Final = 0.02
_NO_HEIR: Final = "No replica is in sync and free to take over."


class RedisSentinel(RedisCluster):
    def is_stopped(self) -> bool:
        if self._is_witness:
            return True
        # A Sentinel may be the same program.
        not_sentinel = r"(?!.*(--|\[)sentinel)"
        return is_down(self.settings["url"], "(redis|valkey)-server", not_sentinel, PORT)

    def drain(self) -> str:
        done = self._step_down(bracing=False)
        _put_last(self._local)
        return done

    def recover(self) -> str:
        wait_for(self.health, FAILOVER_S)
        restored = not self._is_witness and _restore(self._local)
        return "Restored this replica's priority." if restored else "There was nothing to undo."

    def brace(self) -> str:
        return self._step_down(bracing=True)

    def leader(self) -> None:
        require(self._local.info().get("role") == "master", "This server is not the master.")

    def health(self) -> None:
        (self._sentinel if self._is_witness else self._local)("PING")

    def ready(self) -> None:
        if self._is_witness:
            for each in self._sentinel.tables("SENTINEL", "MASTERS"):
                self._require_quorum(each)
            return
        own, master = self._local.info(), self._master()
        if own["role"] == "master":
            require(own["run_id"] == master["runid"], DISOWNED)
        else:
            require(own["master_link_status"] == "up", "This replica is not in sync.")
            lag = _offset(self._peer(master)) - _offset(self._local)
            require(lag <= MAX_LAG_BYTES, f"This replica is {lag} bytes behind.")
        self._sentinel("SENTINEL", "CKQUORUM", master["name"])

    def can_spare(self) -> None:
        once_settled(self._require_spare)

    def members(self) -> dict[str, list[str]]:
        """The servers, and the Sentinels that are on VMs with no server."""
        if self._is_witness:
            masters, own = self._sentinel.tables("SENTINEL", "MASTERS"), None
        else:
            masters, own = [self._master()], self._local.info()["run_id"]
        found: list[Table] = []
        for master in masters:
            found += [master, *self._sentinel.tables("SENTINEL", "REPLICAS", master["name"])]
            sentinels = self._sentinel.tables("SENTINEL", "SENTINELS", master["name"])
            found += [each for each in sentinels if each["ip"] not in {e["ip"] for e in found}]
        return {place_of(each): [each["ip"]] for each in found if each["runid"] != own}

    def check(self) -> str:
        self.ready()
        if self._is_witness:
            return "This VM has only a Sentinel, which reaches its quorum."
        version = self._local.info()["redis_version"]
        can_pause = tuple(map(int, version.split(".")[:2])) >= (6, 2)
        require(
            can_pause, f"Redis {version} cannot pause writes. The driver needs Redis 6.2 or later."
        )
        replicas = self._replicas(self._master())
        for server in (self._local, *map(self._peer, replicas.values())):
            _priority(server)
        return f"This server is in sync, and reaches the replicas {listed(replicas)}."

    def _require_spare(self) -> None:
        program = "(redis|valkey)-(server|sentinel)"
        url = self.settings["sentinel_url"]
        has_sentinel = not is_down(url, program, ".*sentinel", SENTINEL_PORT)
        if not self.is_stopped():
            self._require_server_spare(self._master() if has_sentinel else self._upstream())
        if has_sentinel and is_here(host_of(url)):
            for master in self._sentinel.tables("SENTINEL", "MASTERS"):
                self._require_sentinel_spare(master)

    def _require_server_spare(self, master: Table) -> None:
        cluster, known = self._replication(master)
        hosts = {place: [each["ip"]] for place, each in known.items()}
        own_hosts = hosts.pop(cluster.own.name, [])
        self.require_group(hosts)
        going = self.occasion.going("redis-sentinel", hosts, own_hosts)
        require_leader(cluster, going, is_drained=self.occasion.is_before_release)
        if cluster.own.leads and hosts:
            # The drain's failover needs both of these.
            self._require_quorum(master)
            fit = {each.name: hosts[each.name] for each in cluster.others if not each.unfit}
            require(self.occasion.successors(fit, bracing=False), _NO_HEIR)

    def _require_sentinel_spare(self, master: Table) -> None:
        tables = self._sentinel.tables("SENTINEL", "SENTINELS", master["name"])
        others = {f"the Sentinel at {place_of(each)}": each for each in tables}
        hosts = {name: [each["ip"]] for name, each in others.items()}
        self.require_group(hosts)

        def greet(name: str) -> None:
            # A Sentinel that wants another password is running too.
            with suppress(Refused):
                self._connect("sentinel_url", others[name])("PING")

        answering = answers(greet, others, SURVEY_S)
        going = self.occasion.going("redis-sentinel", hosts)
        view.require_sentinels(master, others, answering, going)

    def _require_quorum(self, master: Table) -> None:
        try:
            self._sentinel("SENTINEL", "CKQUORUM", master["name"])
        except Refused as refusal:
            raise Failed(f"Sentinel cannot fail this master over. {refusal}") from None

    def _step_down(self, *, bracing: bool) -> str:
        own = self._local.info()
        if own["role"] != "master":
            return "This server is a replica."
        master = wait_for(self._master, min(STEER_S, self.occasion.seconds_left))
        require(own["run_id"] == master["runid"], DISOWNED)
        name = master["name"]
        if master["num-slaves"] == "0" and not view.fed_by(own):
            return "This server has no replica."
        self._require_quorum(master)
        fit = {}
        for place, replica in self._replicas(master).items():
            with suppress(Failed):
                lag = int(own["master_repl_offset"]) - _offset(self._peer(replica))
                if lag <= MAX_LAG_BYTES and place not in view.silent(own):
                    fit[place] = [replica["ip"]]
        best = self.occasion.successors(fit, bracing=bracing)
        require(best, _NO_HEIR)
        # Sentinel reads every replica again as it chooses, so what it shows now may not hold.
        known = self._all_replicas(master)
        answering = answers(lambda place: self._peer(known[place])("PING"), known, SURVEY_S)
        replicas = {place: known[place] for place in {*answering, *best} & known.keys()}
        with self._steered(master, replicas, best):
            likely = {*best, *_favourites(self._replicas(master))} & replicas.keys()
            host, port = self._fail_over(name, replicas, likely)
        # The Sentinel that leads the failover may go down with this VM.
        wait_for(lambda: self._require_finished(name, [host, port]), FAILOVER_S)
        has_all = ", with every write" * (f"{host}:{port}" in likely)
        return f"Failed over to {host}:{port}{has_all}."

    @contextmanager
    def _steered(
        self, master: Table, replicas: dict[str, Table], best: list[str]
    ) -> Iterator[None]:
        """Sentinel cannot be told whom to promote, only whom to prefer."""
        with ExitStack() as undo:
            limit_s, blind_s = min(STEER_S, self.occasion.seconds_left / 2), 0.0
            for place, replica in replicas.items():
                with suppress(Failed):
                    if place not in best and _put_last(self._peer(replica)):
                        undo.callback(self._restore_peer, replica)
                        # Sentinel does not show when it has read an unannounced replica again.
                        blind_s = blind_s if "runid" in replica else limit_s
            time.sleep(blind_s)

            def has_noticed() -> None:
                require(set(_favourites(self._replicas(master))) <= set(best), "")

            # Any replica that has every write is better than none.
            with suppress(Failed):
                wait_for(has_noticed, limit_s - blind_s)
            yield

    def _restore_peer(self, replica: Table) -> None:
        # If it is down by now, its own `recover` does this.
        with suppress(Failed):
            _restore(self._peer(replica))

    def _fail_over(
        self, name: str, replicas: dict[str, Table], likely: set[str]
    ) -> tuple[str, str]:
        """Each of the `likely` replicas first gets every write."""

        def caught_up() -> None:
            for place in likely:
                has_all = _offset(self._peer(replicas[place])) >= written
                require(has_all, f"{place} did not catch up.")

        def promoted() -> Table:
            for each in replicas.values():
                with suppress(Failed):
                    if self._peer(each).info()["role"] == "master":
                        return each
            raise Failed("Sentinel promoted no replica that this server reaches.")

        self._local("CLIENT", "PAUSE", PAUSE_S * 1000, "WRITE")
        try:
            written = _offset(self._local)
            wait_for(caught_up, CATCH_UP_S, QUICK_POLL_S)
            self._begin_failover(name)
        except Failed:
            self._local("CLIENT", "UNPAUSE")
            raise
        # A write taken now would be thrown away, so a failure here leaves the pause to run out.
        successor = wait_for(promoted, FAILOVER_S, QUICK_POLL_S)
        self._local("REPLICAOF", successor["ip"], successor["port"])
        try:
            _save(self._local)
            # Clients ask a Sentinel again when their connection ends.
            address = [successor["ip"], successor["port"]]
            with suppress(Failed):
                wait_for(lambda: self._require_agreement(name, address), SPREAD_S, QUICK_POLL_S)
            self._local("CLIENT", "KILL", "TYPE", "normal")
        finally:
            self._local("CLIENT", "UNPAUSE")
        return successor["ip"], successor["port"]

    def _begin_failover(self, name: str) -> None:
        """Fails only if no failover can be under way. An earlier run may have begun a failover."""
        try:
            self._sentinel("SENTINEL", "FAILOVER", name)
        except Failed as failure:
            if isinstance(failure, Refused) and "INPROG" not in str(failure):
                raise

    def _require_agreement(self, name: str, address: list[str]) -> None:
        others = self._sentinel.tables("SENTINEL", "SENTINELS", name)
        answering = [self._connect("sentinel_url", e) for e in others if e["flags"] == "sentinel"]
        for sentinel in (self._sentinel, *answering):
            agrees = sentinel("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name) == address
            require(agrees, f"The Sentinel at {sentinel.place} still names the old master.")

    def _require_finished(self, name: str, address: list[str]) -> None:
        """Sentinel's table changes only when the other replicas follow the new master."""
        masters = self._sentinel.tables("SENTINEL", "MASTERS")
        has_ended = [name, *address] in ([e["name"], e["ip"], e["port"]] for e in masters)
        require(has_ended, "Sentinel has not finished the failover.")
        self._require_agreement(name, address)


def _favourites(replicas: dict[str, Table]) -> dict[str, Table]:
    first = min((int(each["slave-priority"]) for each in replicas.values()), default=0)
    return {place: e for place, e in replicas.items() if int(e["slave-priority"]) == first}


def _offset(server: Redis) -> int:
    facts = server.info()
    is_linked = facts["role"] == "master" or facts["master_link_status"] == "up"
    require(is_linked, f"{server.place} is not in sync.")
    return int(facts["master_repl_offset"])


def _priority(server: Redis) -> int:
    return int(server("CONFIG", "GET", "replica-priority")[1])


def _put_last(server: Redis) -> bool:
    if is_needed := 0 < (priority := _priority(server)) < LAST_RESORT:
        server("CONFIG", "SET", "replica-priority", priority + LAST_RESORT)
    return is_needed


def _restore(server: Redis) -> bool:
    if is_needed := (priority := _priority(server)) > LAST_RESORT:
        server("CONFIG", "SET", "replica-priority", priority - LAST_RESORT)
        _save(server)
    return is_needed


def _save(server: Redis) -> None:
    """As Sentinel does after each change of role. A server may have no file that it can write."""
    with suppress(Failed):
        server("CONFIG", "REWRITE")


DRIVER: Final = RedisSentinel
