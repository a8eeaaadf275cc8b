"""The clusters that are damaged, each with a client that shares no code with the drivers.

Each runs on the default policy. Its agents are told the driver's name and a password, and no more.
"""

import socket
from abc import abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import BufferedRWPair
from typing import Any, ClassVar, Final

from benchmarks.workloads.cluster import Cluster, ask
from benchmarks.workloads.clusters import etcd, opensearch, patroni, redis_sentinel
from benchmarks.workloads.hosts import Host, Words

_REDIS_TIMEOUT_S: Final = 1
# The command line of each program's processes.
PROCESSES: Final = {
    "etcd": "etcd ",
    "patroni": r"\S+ /usr/bin/patroni|\S*postgres[ :]",
    "server": r"redis-server \S+(:6379|redis.conf)",
    "sentinel": r"redis-server \S+(:26379|sentinel.conf)",
    "opensearch": "java ",
}


class Subject(Cluster):
    every_s = 0.1
    local_ports: ClassVar[tuple[int, ...]]
    replication_port: ClassVar[int]
    # How long the cluster may take to replace a leader that it has lost.
    failover_s: ClassVar[float]
    # Whether the loss of a leader loses writes, whatever Forewarn does.
    is_asynchronous: ClassVar[bool] = False
    _answered: Host | None = None

    @abstractmethod
    def commands(self, host: Host) -> Mapping[str, Words]:
        """Each of the host's programs, by its name in `PROCESSES`."""

    @abstractmethod
    def write(self, number: int) -> bool:
        """Whether the write was acknowledged."""

    @abstractmethod
    def kept(self) -> set[int] | None:
        """The writes that the service has, or None if it cannot say."""

    @abstractmethod
    def has_quorum(self) -> bool: ...

    def clients(self) -> list[Callable[[int], bool | None]]:
        return [self.write]

    def agent_config(self, host: Host) -> dict[str, Any]:
        for port in self.local_ports:
            self.network.serve_on_localhost(host, port)
        login = {key: value for key, value in self.settings(host).items() if "url" not in key}
        tasks = {"restart": {"reboot": "always"}}
        return {"workload": {"driver": self.driver, **login}, "tasks": tasks}

    def ask_any(self, port: int, request: str, body: object = None, timeout_s: float = 2) -> Any:
        """From the first host that gives a good answer. That host is asked first next time."""
        for host in sorted(self.hosts, key=lambda each: each is not self._answered):
            if answer := ask(host, port, request, body, timeout_s):
                self._answered = host
                return answer
        return None

    def put_in_etcd(self, key: str) -> bool:
        return bool(self.ask_any(etcd.PORT, "POST /v3/kv/put", {"key": _encoded(key)}))


class Etcd(Subject, etcd.Etcd):
    local_ports = (etcd.PORT,)
    replication_port = 2380
    failover_s = 6

    def commands(self, host: Host) -> Mapping[str, Words]:
        return {"etcd": etcd.member(host, self.hosts)}

    def write(self, number: int) -> bool:
        return self.put_in_etcd(f"w{number}")

    def kept(self) -> set[int] | None:
        span = {"key": _encoded("w"), "range_end": _encoded("x"), "keys_only": True}
        answer = self.ask_any(etcd.PORT, "POST /v3/kv/range", span)
        return answer and {int(b64decode(each["key"])[1:]) for each in answer.get("kvs", ())}

    def has_quorum(self) -> bool:
        return self.put_in_etcd("quorum")


class Patroni(patroni.Patroni, Subject):
    """With etcd on three of its hosts."""

    etcd_members = 3
    dcs: ClassVar[dict[str, Any]] = {"ttl": 20, "retry_timeout": 9}
    local_ports = (patroni.PORT, etcd.PORT)
    replication_port = 5432
    failover_s = 30
    is_asynchronous = True
    _session: patroni.Session | None = None

    def clients(self) -> list[Callable[[int], bool | None]]:
        return [self.write]

    def write(self, number: int) -> bool:
        """It finds the leader as HAProxy would, by asking Patroni."""
        if not self._session and (leader := self.leader()):
            self._session = self.session(leader)
        if self._session and self._session.run(f"INSERT INTO writes VALUES ({number})") == []:
            return True
        self._session = None
        return False

    def kept(self) -> set[int] | None:
        leader = self.leader()
        rows = self.session(leader).run("SELECT number FROM writes") if leader else None
        return None if rows is None else set(map(int, rows))

    def has_quorum(self) -> bool:
        put = {"key": _encoded("quorum")}
        return any(ask(host, etcd.PORT, "POST /v3/kv/put", put) for host in self.stores)


class PatroniPair(Patroni):
    """With its etcd outside the group."""

    etcd_members = 0


class StrictPatroni(Patroni):
    dcs: ClassVar[dict[str, Any]] = {
        **Patroni.dcs,
        "synchronous_mode": True,
        "synchronous_mode_strict": True,
    }
    is_asynchronous = False

    def is_up(self) -> bool:
        members = (ask(self.hosts[0], patroni.PORT, "GET /cluster") or {}).get("members", ())
        return super().is_up() and any(each["role"] == "sync_standby" for each in members)


class Redis(redis_sentinel.RedisSentinel, Subject):
    every_s = 0.1
    local_ports = (redis_sentinel.PORT, redis_sentinel.SENTINEL_PORT)
    replication_port = redis_sentinel.PORT
    failover_s = 30
    is_asynchronous = True

    def clients(self) -> list[Callable[[int], bool | None]]:
        return [self.write]

    def write(self, number: int) -> bool:
        return bool(self._tell_master(f"SADD writes {number}") == "1")

    def kept(self) -> set[int] | None:
        members = self._tell_master("SMEMBERS writes")
        return None if members is None else set(map(int, members))

    def has_quorum(self) -> bool:
        """Counts the Sentinels here, since each goes on counting a dead peer for five seconds."""
        willing = list(filter(None, self._tell_sentinels("SENTINEL CKQUORUM main")))
        return len(willing) > len(self.hosts) // 2

    def _tell_master(self, command: str) -> Any:
        """Sends the command to the master that the most up-to-date Sentinel names."""
        tables = filter(None, self._tell_sentinels("SENTINEL MASTER main"))
        views = [dict(zip(each[::2], each[1::2], strict=True)) for each in tables]
        if not views:
            return None
        address = max(views, key=lambda view: int(view["config-epoch"]))["ip"]
        return _tell(address, redis_sentinel.PORT, f"AUTH {redis_sentinel.PASSWORD}", command)

    def _tell_sentinels(self, command: str) -> list[Any]:
        return [_tell(host.address, redis_sentinel.SENTINEL_PORT, command) for host in self.hosts]


class OpenSearch(opensearch.OpenSearch, Subject):
    local_ports = (opensearch.PORT,)
    replication_port = 9300
    failover_s = 50

    def clients(self) -> list[Callable[[int], bool | None]]:
        return [self.write]

    def commands(self, host: Host) -> Mapping[str, Words]:
        return {"opensearch": self.java[host]}

    def write(self, number: int) -> bool:
        return bool(self.ask_any(opensearch.PORT, f"PUT /writes/_doc/{number}?timeout=2s", {}, 3))

    def kept(self) -> set[int] | None:
        self.ask_any(opensearch.PORT, "POST /writes/_refresh", timeout_s=10)
        whole = "GET /writes/_search?size=10000&_source=false&allow_partial_search_results=false"
        found = self.has_quorum() and self.ask_any(opensearch.PORT, whole, timeout_s=10)
        return {int(hit["_id"]) for hit in found["hits"]["hits"]} if found else None

    def has_quorum(self) -> bool:
        """A cluster manager answers, and every shard has a primary."""
        request = "GET /_cluster/health?wait_for_status=yellow&timeout=1s"
        return bool(self.ask_any(opensearch.PORT, request, timeout_s=3))


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()


def _tell(address: str, port: int, *commands: str) -> Any:
    """Redis's answer to the last command, or None for an error or silence."""
    answer = None
    with (
        suppress(OSError),
        socket.create_connection((address, port), _REDIS_TIMEOUT_S) as link,
        link.makefile("rwb") as stream,
    ):
        stream.write("".join(f"{command}\r\n" for command in commands).encode())
        stream.flush()
        answer = [_answer(stream) for _ in commands][-1]
    return answer


def _answer(stream: BufferedRWPair) -> Any:
    line = stream.readline().decode().strip()
    if line.startswith("*"):
        return [_answer(stream) for _ in range(int(line[1:]))]
    if line.startswith("$"):
        return stream.readline().decode().strip()
    return line[1:] if line.startswith(("+", ":")) else None
