"""A three-node etcd under writes, through overlapping Reboots and a rolling patch."""

import json
import platform
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import Any, Final

from benchmarks.workloads import rig
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.serving import reserve_port
from forewarn_sim.fleet import ControlProcess, Fleet, Impact, Machine, Program

NODES: Final = 3
POLICY: Final = "[defaults]\nmin_available = 2\nheartbeat_s = 2"
REBOOT_S: Final = 1
WRITE_EVERY_S: Final = 0.02
CALL_TIMEOUT_S: Final = 5
_PUT: Final = {"key": "a2V5", "value": "dmFsdWU="}


@dataclass(frozen=True)
class PowerCut:
    node: str
    was_leader: bool
    # The other two took a write while this one was down.
    quorum_held: bool


@dataclass
class ClusterLog:
    power_cuts: list[PowerCut] = field(default_factory=list)
    write_times: list[float] = field(default_factory=list)

    @property
    def longest_write_gap_s(self) -> float:
        return max(later - earlier for earlier, later in pairwise(self.write_times))


def _call(port: int, path: str, body: object) -> Any:
    """The answer of etcd's JSON gateway, or None."""
    connection = HTTPConnection("127.0.0.1", port, timeout=CALL_TIMEOUT_S)
    try:
        connection.request("POST", f"/v3/{path}", json.dumps(body))
        response = connection.getresponse()
        return json.load(response) if response.status == 200 else None
    except (OSError, HTTPException):
        return None
    finally:
        connection.close()


class _Node(Program):
    """An etcd process that notes, as it loses power, what that does to the cluster."""

    def __init__(self, cluster: "_Cluster", name: str) -> None:
        self._cluster, self._name = cluster, name
        client, peer = (f"http://127.0.0.1:{port}" for port in cluster.ports[name])
        peers = (f"{each}=http://127.0.0.1:{port}" for each, (_, port) in cluster.ports.items())
        command = [
            *("etcd", f"--name={name}", f"--data-dir={cluster.directory / name}"),
            *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            *(f"--initial-cluster={','.join(peers)}", "--pre-vote", "--election-timeout=2000"),
        ]
        environment = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}
        super().__init__(command, cluster.directory / f"{name}.log", environment)

    def kill(self) -> None:
        cluster = self._cluster
        if not cluster.is_watched:
            return super().kill()
        own = cluster.ports[self._name][0]
        status = _call(own, "maintenance/status", {})
        was_leader = bool(status) and status.get("leader") == status["header"]["member_id"]
        super().kill()
        others = (port for port, _ in cluster.ports.values() if port != own)
        held = any(_call(port, "kv/put", _PUT) for port in others)
        return cluster.outcome.power_cuts.append(PowerCut(self._name, was_leader, held))


@dataclass
class _Cluster:
    directory: Path
    fleet: Fleet
    # Each node's client and peer port.
    ports: dict[str, tuple[int, int]]
    outcome: ClusterLog = field(default_factory=ClusterLog)
    is_watched: bool = False

    def add(self, vm: Vm) -> Machine:
        endpoint = f"http://127.0.0.1:{self.ports[vm.name][0]}"
        hook = [sys.executable, self.directory / "etcd.py"]
        hooks = {
            "drain": [*hook, "drain", endpoint],
            "health": ["curl", "--fail", "--silent", "--noproxy", "*", f"{endpoint}/health"],
            "ready": [*hook, "ready", endpoint],
        }
        config = {"hooks": hooks, "testing": rig.AGENT_TIMINGS}
        return self.fleet.add(vm, config, workload=_Node(self, vm.name))

    def reboot(self, machine: Machine) -> None:
        impact = Impact(down_s=REBOOT_S)
        self.fleet.schedule("Reboot", machine, started_for_s=REBOOT_S + 1, impact=impact)

    def keep_writing(self) -> None:
        """Like a real client, it moves on to the next node when one fails."""
        ports = cycle(port for port, _ in self.ports.values())
        for port in islice(ports, int(rig.GIVE_UP_S / WRITE_EVERY_S)):
            if not self.is_watched:
                return
            if _call(port, "kv/put", _PUT):
                self.outcome.write_times.append(time.monotonic())
            time.sleep(WRITE_EVERY_S)


@contextmanager
def _cluster_under_writes(directory: Path) -> Iterator[_Cluster]:
    with ExitStack() as stack:
        control = ControlProcess(directory / "control", policy=POLICY, timings=rig.CONTROL_TIMINGS)
        stack.enter_context(control)
        vms = [Vm.uniform("etcd", index) for index in range(NODES)]
        ports = {vm.name: (reserve_port(stack), reserve_port(stack)) for vm in vms}
        rig.install_example("etcd.py", directory)
        cluster = _Cluster(directory, stack.enter_context(Fleet(directory, control.url)), ports)
        for vm in vms:
            cluster.add(vm)

        def settled() -> bool:
            available = sum(group.available for group in control.status().groups)
            serving = all(_call(port, "kv/put", _PUT) for port, _ in ports.values())
            return not cluster.fleet.events and available == NODES and serving

        rig.wait_until(settled, "the cluster has formed")
        cluster.is_watched = True
        writer = threading.Thread(target=cluster.keep_writing)
        writer.start()
        try:
            yield cluster
            rig.wait_until(settled, "every node is back")
        finally:
            cluster.is_watched = False
            writer.join()


def overlapping_reboots(directory: Path) -> ClusterLog:
    """Azure announces a Reboot of all three nodes at once."""
    with _cluster_under_writes(directory) as cluster:
        for machine in cluster.fleet.machines:
            cluster.reboot(machine)
    return cluster.outcome


def rolling_patch(directory: Path) -> ClusterLog:
    """A patch job starts on all three nodes at once, and Azure reboots one meanwhile."""
    with _cluster_under_writes(directory) as cluster, ThreadPoolExecutor(NODES) as pool:
        machines = cluster.fleet.machines
        patches = [pool.submit(_patch, machine) for machine in machines]
        rig.wait_until(lambda: cluster.outcome.power_cuts, "the first node is being patched")
        first = cluster.outcome.power_cuts[0].node
        cluster.reboot(next(machine for machine in machines if machine.name != first))
        for patch in patches:
            patch.result()
    return cluster.outcome


def _patch(machine: Machine) -> None:
    def succeeds(*words: str) -> Callable[[], bool]:
        command = machine.agent_command("maintenance", *words)
        return lambda: subprocess.run(command, capture_output=True).returncode == 0

    rig.wait_until(succeeds("begin", "--wait", f"{rig.GIVE_UP_S}s"), "the patch may begin")
    machine.power_off()
    time.sleep(REBOOT_S)
    machine.boot()
    rig.wait_until(succeeds("end"), "the patch has ended")
