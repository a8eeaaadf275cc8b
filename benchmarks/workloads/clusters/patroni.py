"""PostgreSQL under Patroni, replicating asynchronously."""

import ctypes
import json
import select
import shutil
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Final

from benchmarks.workloads import rig
from benchmarks.workloads.cluster import Cluster, Tally, ask
from benchmarks.workloads.clusters import etcd
from benchmarks.workloads.hosts import Host, Words, as_user

PORT: Final = 8008
USER, PASSWORD = "operator", "patroni's own"
STATEMENT_S: Final = 10
_COMMAND_OK, _TUPLES_OK = 1, 2


class Patroni(Cluster):
    driver = "patroni"
    # How many of its hosts run etcd too. With none, etcd is outside the group.
    etcd_members: ClassVar[int] = 0
    dcs: ClassVar[dict[str, Any]] = {}

    def install(self) -> None:
        self.stores = self.hosts[: self.etcd_members] or [self.outsider()]
        if not self.etcd_members:
            self.stores[0].boots_with(etcd.member(self.stores[0], self.stores))
            self.stores[0].start()
        (self.directory / "password").write_text(f"{PASSWORD}\n")
        for host in self.hosts:
            shutil.chown(host.directory, "postgres")
            self.configure(host)
            host.boots_with(*self.commands(host).values())

    def configure(self, host: Host, tags: Any = None, **postgresql: Any) -> None:
        config = _config(host, self.stores)
        config["bootstrap"]["dcs"] |= self.dcs
        config["postgresql"] |= postgresql
        host.write("patroni.yml", json.dumps({**config, "tags": tags or {}}))

    def commands(self, host: Host) -> dict[str, Words]:
        own = {"patroni": as_user("postgres", "/usr/bin/patroni", host.directory / "patroni.yml")}
        return {**own, "etcd": etcd.member(host, self.stores)} if host in self.stores else own

    def reconfigure(self, **changes: object) -> None:
        """As `patronictl edit-config` does."""
        login = f"Basic {b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
        rig.wait_until(
            lambda: ask(self.hosts[0], PORT, "PATCH /config", changes, Authorization=login),
            "Patroni has the change",
        )

    def settings(self, host: Host) -> dict[str, Any]:
        password_file = str(self.directory / "password")
        return {
            "url": f"http://{host.address}:{PORT}",
            "user": USER,
            "password_file": password_file,
        }

    def is_up(self) -> bool:
        leader = self.leader()
        senders = ((leader and ask(leader, PORT, "GET /patroni")) or {}).get("replication", ())
        return sum(each["state"] == "streaming" for each in senders) == len(self.hosts) - 1

    def prepare(self) -> None:
        session = self.session()
        rig.wait_until(
            lambda: session.run("CREATE TABLE writes (number int)") == [], "the table exists"
        )

    def leader(self) -> Host | None:
        return next((h for h in self.hosts if h.is_running and ask(h, PORT, "GET /primary")), None)

    def clients(self) -> list[Callable[[int], bool | None]]:
        session = self.session()
        return [lambda number: session.run(f"INSERT INTO writes VALUES ({number})") is not None]

    def harm(self) -> Tally:
        kept = set(map(int, self.session().run("SELECT number FROM writes") or ()))
        timeline = ask(self.leader() or self.hosts[0], PORT, "GET /patroni")["timeline"]
        return {"lost": len(set(self.acknowledged) - kept), "promotions": timeline - 1}

    def session(self, *among: Host) -> "Session":
        hosts = ",".join(host.address for host in among or self.hosts)
        session = Session(f"host={hosts} user=postgres target_session_attrs=read-write")
        self.stack.callback(session.close)
        return session


class Session:
    """libpq, which finds the primary by itself, as an application's would."""

    def __init__(self, place: str) -> None:
        self._place = f"{place} connect_timeout=2 sslmode=disable gssencmode=disable".encode()
        self._pq = ctypes.CDLL("libpq.so.5")
        self._pq.PQconnectdb.restype = self._pq.PQgetResult.restype = ctypes.c_void_p
        self._pq.PQgetvalue.restype = ctypes.c_char_p
        self._link = ctypes.c_void_p()

    def run(self, statement: str) -> list[bytes] | None:
        """The first column, or None if it failed."""
        self._link = self._link or ctypes.c_void_p(self._pq.PQconnectdb(self._place))
        result = self._result_of(statement)
        rows = None
        if self._pq.PQresultStatus(result) in (_COMMAND_OK, _TUPLES_OK):
            rows = [self._pq.PQgetvalue(result, n, 0) for n in range(self._pq.PQntuples(result))]
        else:
            self.close()
        self._pq.PQclear(result)
        return rows

    def _result_of(self, statement: str) -> ctypes.c_void_p:
        """Null if it takes too long. A commit may wait for ever for a synchronous standby."""
        if not self._pq.PQsendQuery(self._link, statement.encode()):
            return ctypes.c_void_p()
        while self._pq.PQisBusy(self._link):
            has_news = select.select([self._pq.PQsocket(self._link)], [], [], STATEMENT_S)[0]
            if not has_news or not self._pq.PQconsumeInput(self._link):
                return ctypes.c_void_p()
        result = ctypes.c_void_p(self._pq.PQgetResult(self._link))
        while more := self._pq.PQgetResult(self._link):
            self._pq.PQclear(ctypes.c_void_p(more))
        return result

    def close(self) -> None:
        self._pq.PQfinish(self._link)
        self._link = ctypes.c_void_p()


def _config(host: Host, stores: list[Host]) -> dict[str, Any]:
    api, server = f"{host.address}:{PORT}", f"{host.address}:5432"
    login = {"username": USER, "password": PASSWORD}
    return {
        "scope": "bench",
        # Neither the VM's name nor the host's, so that the driver must match a member by its
        # address.
        "name": f"member{host.index}",
        "restapi": {"listen": api, "connect_address": api, "authentication": login},
        "etcd3": {"hosts": [f"{store.address}:{etcd.PORT}" for store in stores]},
        "bootstrap": {
            "dcs": {"loop_wait": 2, "postgresql": {"use_pg_rewind": True}},
            "initdb": ["no-sync", "data-checksums", {"locale": "C"}],
            "pg_hba": ["host all all 127.0.0.0/8 trust", "host replication all 127.0.0.0/8 trust"],
        },
        "postgresql": {
            "listen": server,
            "connect_address": server,
            "data_dir": str(host.directory / "data"),
            "bin_dir": str(max(Path("/usr/lib/postgresql").glob("*/bin"))),
            "pgpass": str(host.directory / "pgpass"),
            "authentication": {
                "superuser": {"username": "postgres"},
                "replication": {"username": "replicator"},
            },
            "basebackup": ["no-sync", {"checkpoint": "fast"}],
            "parameters": {"unix_socket_directories": "", "shared_buffers": "16MB"},
        },
    }
