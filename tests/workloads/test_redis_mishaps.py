"""What Redis and Sentinel seldom do on demand, played by a server that speaks their protocol."""

import socketserver
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from forewarn_agent.config.workload import build_workload
from forewarn_agent.workloads import (
    redis_sentinel,
)
from forewarn_agent.workloads.base import Failed
from forewarn_agent.workloads.resp import Redis
from tests.rigs.drivers import driver
from tests.rigs.processes.waiting import eventually


def encoded(value):
    if isinstance(value, dict):
        value = [word for pair in value.items() for word in pair]
    if isinstance(value, list):
        return f"*{len(value)}\r\n" + "".join(map(encoded, value))
    return f"{value}\r\n" if value.startswith("-") else f"${len(value)}\r\n{value}\r\n"


def info(role, run_id):
    return f"role:{role}\nrun_id:{run_id}\nmaster_link_status:up\nmaster_repl_offset:7"


@contextmanager
def redis(answer):
    """Gives its port. `answer` takes a command as one line, and hangs up by giving None."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while count := self.rfile.readline()[1:]:
                lines = [self.rfile.readline().decode().strip() for _ in range(2 * int(count))]
                if (reply := answer(" ".join(lines[1::2]))) is None:
                    return
                self.wfile.write(encoded(reply).encode())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield str(server.server_address[1])
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("sentinel_says", "is_promoted", "after_the_pause"),
    [
        ("OK", True, ["REPLICAOF", "UNPAUSE"]),
        (None, True, ["REPLICAOF", "UNPAUSE"]),
        ("-INPROG Failover already in progress", True, ["REPLICAOF", "UNPAUSE"]),
        ("OK", False, []),
        ("-NOGOODSLAVE No suitable replica to promote", False, ["UNPAUSE"]),
    ],
)
def test_redis_takes_no_write_while_a_failover_may_be_under_way(
    monkeypatch, sentinel_says, is_promoted, after_the_pause
):
    monkeypatch.setattr(redis_sentinel, "FAILOVER_S", 0)
    monkeypatch.setattr(redis_sentinel, "SPREAD_S", 0)
    heard = []

    def master(command):
        heard.append(command)
        return {"INFO": info("master", "a"), "CONFIG GET replica-priority": ["", "0"]}.get(
            command, "OK"
        )

    def replica(command):
        return info("master" if is_promoted and "SENTINEL FAILOVER main" in heard else "slave", "b")

    def sentinel(command):
        heard.append(command)
        place = {"name": "b", "ip": "127.0.0.1", "port": ports[1]}
        return {
            "MASTERS": [{**place, "name": "main", "runid": "a", "num-slaves": "1"}],
            "REPLICAS": [{**place, "runid": "b", "flags": "slave", "slave-priority": "100"}],
            "GET-MASTER-ADDR-BY-NAME": [place["ip"], place["port"]],
            "FAILOVER": sentinel_says,
        }.get(command.split()[1], [])

    with ExitStack() as stack, suppress(Failed):
        ports = [stack.enter_context(redis(each)) for each in (master, replica, sentinel)]
        url, _, sentinel_url = (f"redis://127.0.0.1:{port}" for port in ports)
        driver(redis_sentinel.RedisSentinel, url=url, sentinel_url=sentinel_url).drain()
    steps = ("PAUSE", "FAILOVER", "REPLICAOF", "UNPAUSE")
    taken = [word for word in " ".join(heard).split() if word in steps]
    assert taken == ["PAUSE", "FAILOVER", *after_the_pause]


def test_a_redis_drain_that_is_stopped_gives_a_peer_its_priority_back():
    priorities, looks = ["100"], []

    def behind(command):
        if command.startswith("CONFIG SET"):
            priorities.append(command.split()[-1])
        return "role:slave\nmaster_link_status:down" if command == "INFO" else ["", priorities[-1]]

    def sentinel(command):
        looks.append(priorities[-1])
        facts = {"ip": "127.0.0.1", "runid": "", "flags": "slave", "slave-priority": "100"}
        replicas = [{"name": port, "port": port, **facts} for port in ports[2:]]
        master = {"name": "main", "runid": "a", "num-slaves": "2"}
        return [master] if "MASTERS" in command else replicas

    with ExitStack() as stack:
        servers = (lambda _: info("master", "a"), sentinel, lambda _: info("slave", "b"), behind)
        ports = [stack.enter_context(redis(each)) for each in servers]
        url, sentinel_url = (f"redis://127.0.0.1:{port}" for port in ports[:2])
        table = {"driver": "redis-sentinel", "url": url, "sentinel_url": sentinel_url}
        with subprocess.Popen(build_workload(Path(), table, 600).command("drain")) as drain:
            eventually(lambda: "1000100" in looks, "it waits for Sentinel to notice")
            drain.terminate()
    assert (priorities, drain.returncode) == (["100", "1000100", "100"], 1)


def test_a_sentinel_with_no_password_need_not_know_the_user(tmp_path):
    (tmp_path / "password").write_text("hunter2")
    login = {"user": "me", "password_file": str(tmp_path / "password")}
    answers = {"PING": "PONG", "INFO": "-NOAUTH Authentication required."}
    with redis(lambda command: answers.get(command, f"-WRONGPASS {command}")) as port:
        server = Redis("127.0.0.1", int(port), login, secure=False)
        assert server("PING") == "PONG"
        with pytest.raises(Failed, match="did not accept the password") as failure:
            server("INFO")
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(("offset", "order"), [(7, "REPLICAOF"), (6, "UNPAUSE")])
def test_redis_expects_the_replica_whose_priority_sentinel_has_yet_to_read(
    monkeypatch, offset, order
):
    """That replica has just recovered. Sentinel reads it again only as the failover begins."""
    for limit in ("FAILOVER_S", "SPREAD_S", "CATCH_UP_S"):
        monkeypatch.setattr(redis_sentinel, limit, 0)
    heard = []

    def master(command):
        heard.append(command)
        return info("master", "a") if command == "INFO" else ["", "0"]

    def recovered(command):
        role = "master" if "SENTINEL FAILOVER main" in heard else "slave"
        return info(role, "c").replace("offset:7", f"offset:{offset}")

    def sentinel(command):
        heard.append(command)
        replicas = [
            {"ip": "127.0.0.1", "port": port, "runid": "", "flags": "slave", "slave-priority": rank}
            for port, rank in zip(ports[2:], ("100", "1000100"), strict=True)
        ]
        masters = [{"name": "main", "ip": "", "port": "", "runid": "a", "num-slaves": "2"}]
        return {"MASTERS": masters, "REPLICAS": replicas}.get(command.split()[1], [])

    with ExitStack() as stack, suppress(Failed):
        servers = (master, sentinel, lambda _: info("slave", "b"), recovered)
        ports = [stack.enter_context(redis(each)) for each in servers]
        url, sentinel_url = (f"redis://127.0.0.1:{port}" for port in ports[:2])
        driver(redis_sentinel.RedisSentinel, url=url, sentinel_url=sentinel_url).drain()
    steps = [word for word in " ".join(heard).split() if word in ("REPLICAOF", "UNPAUSE")]
    assert (steps[0], "SENTINEL FAILOVER main" in heard) == (order, order == "REPLICAOF")
