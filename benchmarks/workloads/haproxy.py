"""HAProxy before six backends under steady load, while a wave reboots or pauses each of them."""

import shlex
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Final

from benchmarks.workloads import rig
from forewarn_agent.config.workload import build_workload
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.feed import FeedEvent
from forewarn_sim.azure.serving import reserve_port
from forewarn_sim.fleet import ControlProcess, Fleet, Impact, Machine, Program

BACKENDS: Final = 6
REQUESTS_PER_S: Final = 60
TRAFFIC_WAIT_S: Final = 1.5
SERVER_TIMEOUT_S: Final = 5
REBOOT_S: Final = 1
FREEZE_S: Final = 6
POLICY: Final = "[defaults]\nmax_unavailable = 2\nride_out_freeze_s = 1"

# Like Azure's HTTP probe, one bad answer marks a backend down, and one good answer up.
_HAPROXY_CONFIG: Final = """
defaults
    mode http
    retries 0
    option http-server-close
    timeout connect 5s
    timeout client 30s
    timeout server {server_timeout_s}s
    timeout check 5s
listen web
    bind 127.0.0.1:{port}
    balance roundrobin
    option httpchk GET /healthz
    default-server check inter 250ms fall 1 rise 1
"""


class Strategy(StrEnum):
    FOREWARN = "Forewarn"
    BASELINE = "baseline"
    NOTHING = "do nothing"


@dataclass(frozen=True)
class Wave:
    name: str
    # Each event's type, and the backends that it names.
    events: Sequence[tuple[str, Sequence[int]]]
    # Whether the events are announced together, or each after the last has ended.
    overlapping: bool


_EVENTS: Final = (("Reboot", (0, 1)), ("Reboot", (2,)), ("Redeploy", (3, 4)), ("Freeze", (5,)))
IN_TURN: Final = Wave("one event at a time", _EVENTS, overlapping=False)
OVERLAPPING: Final = Wave("all announced together", _EVENTS, overlapping=True)


@dataclass(frozen=True)
class WaveTally:
    requests: int
    failed: int
    reboots: int


def run_wave(directory: Path, strategy: Strategy, wave: Wave) -> WaveTally:
    with ExitStack() as stack:
        control = ControlProcess(directory / "control", policy=POLICY, timings=rig.CONTROL_TIMINGS)
        stack.enter_context(control)
        fleet = stack.enter_context(Fleet(directory, control.url))
        front, *ports = (reserve_port(stack) for _ in range(BACKENDS + 1))
        machines = [_backend(fleet, strategy, index, port) for index, port in enumerate(ports)]
        rig.wait_until(lambda: all(_get(port, "/healthz") for port in ports), "backends serve")
        haproxy = _haproxy(directory, front, ports)
        stack.callback(haproxy.kill)
        haproxy.start()
        rig.wait_until(lambda: _get(front, "/"), "HAProxy serves")

        def settled() -> bool:
            if strategy is Strategy.BASELINE:
                _recover_for_free(fleet, machines)
            if strategy is Strategy.FOREWARN:
                groups = control.status().groups
                return not fleet.events and sum(group.available for group in groups) == BACKENDS
            return not fleet.events and all(_get(port, "/healthz") for port in ports)

        rig.wait_until(settled, "the group has formed")
        with _Load(front) as load:
            for number, (kind, indexes) in enumerate(wave.events):
                # With nobody to approve, each event starts at its own deadline.
                notice_s = 600.0
                if strategy is Strategy.NOTHING:
                    notice_s = 2 + (3 * number if wave.overlapping else 0)
                _announce(fleet, kind, [machines[index] for index in indexes], notice_s)
                if not wave.overlapping:
                    rig.wait_until(settled, "the event is over")
            rig.wait_until(settled, "the wave is over")
        reboots = sum(machine.boots - 1 for machine in machines)
        return WaveTally(len(load.results), load.results.count(False), reboots)


def _announce(fleet: Fleet, kind: str, machines: Sequence[Machine], notice_s: float) -> FeedEvent:
    down_s = FREEZE_S if kind == "Freeze" else REBOOT_S
    return fleet.schedule(
        kind,
        *machines,
        notice_s=notice_s,
        duration_s=FREEZE_S if kind == "Freeze" else -1,
        started_for_s=down_s + 2,
        impact=Impact(down_s=down_s),
    )


def _flag_file(fleet: Fleet, name: str) -> Path:
    return fleet.directory / f"{name}.drained"


def _backend(fleet: Fleet, strategy: Strategy, index: int, port: int) -> Machine:
    vm, directory = Vm.uniform("web", index), fleet.directory
    flag_file = _flag_file(fleet, vm.name)
    workload = {"driver": "web", "url": f"http://127.0.0.1:{port}/alive"}
    app = Program(
        [sys.executable, "-P", Path(__file__).with_name("backend.py"), str(port), flag_file],
        directory / f"{vm.name}.log",
    )
    if strategy is Strategy.NOTHING:
        return fleet.add(vm, workload=app, watcher=lambda _: [])
    if strategy is Strategy.BASELINE:
        # The same drain that Forewarn carries out.
        script = directory / f"{vm.name}-drain.sh"
        drain = shlex.join(build_workload(script, workload, rig.GIVE_UP_S).command("drain"))
        steps = f"touch '{flag_file}'; sleep {TRAFFIC_WAIT_S}; exec {drain}"
        script.write_text(f"#!/bin/sh\n{steps}\n")
        script.chmod(0o700)
        baseline = [sys.executable, "-P", str(Path(__file__).parents[1] / "baseline.py")]
        return fleet.add(vm, workload=app, watcher=lambda m: [*baseline, m.endpoint.url, script])
    config = {
        "workload": workload,
        "traffic": {"flag_file": flag_file, "wait_s": TRAFFIC_WAIT_S},
        "testing": rig.AGENT_TIMINGS,
    }
    return fleet.add(vm, config, workload=app)


def _recover_for_free(fleet: Fleet, machines: Sequence[Machine]) -> None:
    """The baseline script never undoes its drain, so the benchmark does that for it."""
    events = fleet.events.values()
    for machine in machines:
        if not any(event.names(machine.name) for event in events):
            _flag_file(fleet, machine.name).unlink(missing_ok=True)


def _haproxy(directory: Path, front: int, ports: Sequence[int]) -> Program:
    config = directory / "haproxy.cfg"
    servers = "".join(f"    server web{port} 127.0.0.1:{port}\n" for port in ports)
    head = _HAPROXY_CONFIG.format(port=front, server_timeout_s=SERVER_TIMEOUT_S)
    config.write_text(head + servers)
    return Program(["/usr/sbin/haproxy", "-db", "-f", config], directory / "haproxy.log")


def _get(port: int, path: str) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=4 * SERVER_TIMEOUT_S)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


class _Load:
    """Requests at a fixed rate, whatever becomes of the earlier ones. None is tried twice."""

    def __init__(self, port: int) -> None:
        self.results: list[bool] = []
        self._port = port
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> "_Load":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        started = time.monotonic()
        with ThreadPoolExecutor(max_workers=REQUESTS_PER_S) as pool:
            for sent in range(REQUESTS_PER_S * rig.GIVE_UP_S):
                if self._stop.wait(started + sent / REQUESTS_PER_S - time.monotonic()):
                    return
                pool.submit(lambda: self.results.append(_get(self._port, "/")))
