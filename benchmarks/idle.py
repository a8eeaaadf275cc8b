"""What an agent costs its VM while nothing happens."""

import ctypes
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import psutil

from benchmarks.figures import Figure, at_most
from benchmarks.watchers import add_agent, add_baseline, deployed_fleet, poll_times, wait_for_polls
from benchmarks.workloads.clusters import etcd
from benchmarks.workloads.clusters.patroni import Patroni
from benchmarks.workloads.rig import wait_until
from forewarn_agent.adapters.state_dir import StateDir
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.serving import LoopbackServer, Response
from forewarn_sim.fleet import Machine

# Long enough to include one survey, in which a driver lists the members of its cluster.
WINDOW_S: Final = 60
LEAK_POLLS: Final = 100_000
LEAK_POLL_S: Final = 0.0002
LEAK_LIMIT_S: Final = 600
# Polls are counted this often, so that they cannot overflow the fake IMDS's request log.
COUNT_EVERY_S: Final = 0.5
# The most that memory may grow. Even a leak of 16 bytes a poll would come to six times this.
FLAT_KIB: Final = 256


@dataclass(frozen=True)
class Usage:
    cpu_ms_per_s: float
    resident_mib: float
    hooks_cpu_ms_per_s: float


@dataclass(frozen=True)
class Leak:
    polls: int
    first_kib: int
    last_kib: int


def idle_usage(
    directory: Path, window_s: float = WINDOW_S, patroni: dict[str, Any] | None = None
) -> dict[str, Usage]:
    with deployed_fleet(directory) as fleet, LoopbackServer(lambda _: Response()) as web:
        driver = {"workload": {"driver": "web", "url": web.url}}
        machines = {
            "baseline": add_baseline(fleet, Vm("baseline")),
            "agent": add_agent(fleet, Vm("agent")),
            "Spot": add_agent(fleet, Vm("spot", spot=True)),
            "health hook": add_agent(fleet, Vm("checked"), {"health": ["true"]}),
            "web driver": fleet.add(
                Vm("web"), {**driver, "traffic": {"flag_file": directory / "out"}}
            ),
        }
        if patroni:
            machines["Patroni with etcd"] = database = fleet.add(Vm("db"), {"workload": patroni})
            wait_until(lambda: _checks_both(database), "the agent checks Patroni and etcd")
        wait_for_polls(fleet)
        before = {name: _cpu_s(machine) for name, machine in machines.items()}
        hooks_before = {name: _hooks_cpu_s(machine) for name, machine in machines.items()}
        time.sleep(window_s)
        return {
            name: Usage(
                (_cpu_s(each) - before[name]) * 1000 / window_s,
                _resident_kib(each) / 1024,
                (_hooks_cpu_s(each) - hooks_before[name]) * 1000 / window_s,
            )
            for name, each in machines.items()
        }


def leak(directory: Path, polls: int = LEAK_POLLS) -> Leak:
    with deployed_fleet(directory, rate_limit=False) as fleet:
        machine = add_agent(fleet, Vm("agent"), testing={"poll_s": LEAK_POLL_S})
        _count_polls(machine, polls // 10)
        first_kib = _resident_kib(machine)
        return Leak(_count_polls(machine, polls), first_kib, _resident_kib(machine))


def idle_figures(directory: Path) -> Iterator[Figure]:
    with Patroni.running() as cluster:
        # The agent sees the cluster's etcd running on this machine, and so brings in its driver.
        store = {"url": f"http://127.0.0.{10 + len(cluster.hosts)}:{etcd.PORT}"}
        patroni = {"driver": "patroni", **cluster.settings(cluster.hosts[0]), "etcd": store}
        usage = idle_usage(directory, patroni=patroni)
    baseline, agent = usage.pop("baseline"), usage.pop("agent")
    cpu = agent.cpu_ms_per_s / baseline.cpu_ms_per_s
    detail = f"{agent.cpu_ms_per_s:.2f} against {baseline.cpu_ms_per_s:.2f} ms a second"
    yield at_most("Idle CPU", cpu, 1, "{:.2f}x", detail)
    yield at_most("Idle CPU, stretch", cpu, 0.5, "{:.2f}x")
    for name, each in usage.items():
        yield Figure(f"Idle CPU, {name}", f"{each.cpu_ms_per_s / baseline.cpu_ms_per_s:.2f}x")
    detail = f"{agent.resident_mib:.1f} against {baseline.resident_mib:.1f} MiB"
    yield at_most("Idle memory", agent.resident_mib / baseline.resident_mib, 1.6, "{:.2f}x", detail)
    for name in ("web driver", "Patroni with etcd"):
        yield from _driver_figures(name, usage[name], agent, baseline)


def _driver_figures(name: str, driven: Usage, plain: Usage, baseline: Usage) -> Iterator[Figure]:
    """The checks' cost is the CPU of the agent and its hooks, less that of an agent with none."""
    checks_ms = driven.cpu_ms_per_s + driven.hooks_cpu_ms_per_s - plain.cpu_ms_per_s
    yield at_most(f"Idle CPU of all checks, {name}", checks_ms, 2, "{:.2f} ms a second")
    memory = driven.resident_mib / baseline.resident_mib
    yield at_most(f"Idle memory, {name}", memory, 2, "{:.2f}x", f"{driven.resident_mib:.1f} MiB")


def leak_figures(directory: Path) -> Iterator[Figure]:
    found = leak(directory)
    growth_kib = found.last_kib - found.first_kib
    yield at_most(f"Memory gained over {found.polls:,} polls", growth_kib, FLAT_KIB, "{:.0f} KiB")


def _checks_both(machine: Machine) -> bool:
    saved = StateDir(machine.state_dir).load()
    return saved is not None and saved.ready and saved.drivers == ("patroni", "etcd")


def _count_polls(machine: Machine, wanted: int) -> int:
    counted, until = 0, time.time()
    for _ in range(int(LEAK_LIMIT_S / COUNT_EVERY_S)):
        time.sleep(COUNT_EVERY_S)
        fresh = [moment for moment in poll_times(machine) if moment > until]
        counted, until = counted + len(fresh), max(fresh, default=until)
        if counted >= wanted:
            return counted
    raise TimeoutError(f"the agent made {counted} of {wanted} polls")


def _process(machine: Machine) -> psutil.Process:
    if machine.agent.pid is None:
        raise RuntimeError(f"the watcher on {machine.name} ended:\n{machine.agent.log_tail()}")
    return psutil.Process(machine.agent.pid)


def _resident_kib(machine: Machine) -> int:
    return _process(machine).memory_info().rss // 1024


def _hooks_cpu_s(machine: Machine) -> float:
    times = _process(machine).cpu_times()
    return times.children_user + times.children_system


def _cpu_s(machine: Machine) -> float:
    """The CPU time of all the process's threads.

    psutil is too coarse: it counts in ticks of 10 ms, and one tick is half a minute of idling.
    """
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(_process(machine).pid, ctypes.byref(clock)):
        raise OSError(error, "the process has no CPU clock")
    return time.clock_gettime(clock.value)
