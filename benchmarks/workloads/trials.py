"""A cluster under load while Azure reboots or pauses its VMs, with Forewarn or without."""

import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Final, Generic, TypeVar

from benchmarks.workloads import rig
from benchmarks.workloads.cluster import Cluster, Tally
from benchmarks.workloads.hosts import Host
from forewarn_agent.config.workload import DRIVERS
from forewarn_sim.azure.compute import Vm
from forewarn_sim.fleet import ControlProcess, Fleet, Impact, Machine

C = TypeVar("C", bound=Cluster)

REBOOT_S: Final = 4
FREEZE_S: Final = 9
# Less than `drain_lead_s`, so the agent braces at once.
FREEZE_NOTICE_S: Final = 100
# With nobody to approve them, Reboots start at their deadlines, which fall this far apart.
DEADLINES_APART_S: Final = 3


@dataclass
class Site(Generic[C]):
    cluster: C
    fleet: Fleet
    # None where nothing runs on the VMs but the workload.
    control: ControlProcess | None
    # For each time that a host lost power or was paused: whether that host was the leader.
    hits: list[bool] = field(default_factory=list)

    def machine_of(self, host: Host) -> Machine:
        return self.fleet.machines[host.index]

    def is_settled(self) -> bool:
        if self.fleet.events or not all(host.is_running for host in self.cluster.hosts):
            return False
        if self.control:
            # As JSON, since the control plane may be an earlier version.
            groups = self.control.get("/api/v1/status")["groups"]
            if sum(group["available"] for group in groups) < len(self.fleet.machines):
                return False
            leaders = sum(len(group["leaders"]) for group in groups)
            is_whole = len(self.fleet.machines) == len(self.cluster.hosts)
            if self.has_hook("leader") and is_whole and leaders != 1:
                return False
        return self.cluster.is_up()

    def has_hook(self, hook: str) -> bool:
        return bool(self.control) and hook in DRIVERS[self.cluster.driver].hooks.split()

    def settle(self) -> None:
        # A wave takes one turn for each host.
        for _ in self.cluster.hosts[1:]:
            waiting = len(self.fleet.events)
            rig.wait_until(lambda: len(self.fleet.events) < max(waiting, 1), "a turn has ended")  # noqa: B023
        rig.wait_until(self.is_settled, "every VM is back", every_s=0.5)

    def reboot(self, machine: Machine, deadline_s: float = 1) -> None:
        self.fleet.schedule(
            "Reboot",
            machine,
            notice_s=900 if self.control else deadline_s,
            started_for_s=REBOOT_S + 1,
            impact=Impact(down_s=REBOOT_S),
        )

    def history(self) -> list[str]:
        records = self.control.history() if self.control else []
        return [f"{each.vm} {each.step}: {each.message}" for each in records]


def in_scale_set(host: Host) -> Vm:
    return Vm.uniform("set", host.index, host_name=host.name, addresses=(host.address,))


@contextmanager
def site(
    kind: type[C],
    size: int = 3,
    *,
    forewarn: bool = True,
    vm_of: Callable[[Host], Vm] = in_scale_set,
    without_agent: int = 0,
    timings: Mapping[str, float] | None = None,
    environment: Mapping[str, str] | None = None,
) -> Iterator[Site[C]]:
    """The cluster, up and settled. Use it from the thread that entered it.

    The last `without_agent` hosts are members that Forewarn knows nothing of.
    """
    with kind.built(size) as cluster, ExitStack() as stack:
        directory, control = cluster.directory / "forewarn", None
        if forewarn:
            policy = f"[defaults]\n{cluster.policy}\nheartbeat_s = 2"
            timings = {**rig.CONTROL_TIMINGS, **(timings or {})}
            control = ControlProcess(
                directory, policy=policy, timings=timings, environment=environment
            )
            stack.enter_context(control)
        url = control.url if control else ""
        fleet = stack.enter_context(Fleet(directory, url, environment=environment))
        made = Site(cluster, fleet, control)
        machines = [add(made, h, vm_of(h)) for h in cluster.hosts[: size - without_agent]]
        for host in cluster.hosts[len(machines) :]:
            host.start()
        try:
            cluster.form()
            made.settle()
            for host in cluster.hosts:
                host.before_hit = lambda host: made.hits.append(cluster.leader() is host)
            yield made
        except Exception as error:
            error.add_note("\n".join(f"{m.name}:\n{m.agent.log_tail()}" for m in machines))
            raise
        finally:
            for host in cluster.hosts:
                host.before_hit = host.before_boot = lambda _: None


def add(site: Site[C], host: Host, vm: Vm) -> Machine:
    def agent(machine: Machine) -> list[str]:
        return host.among(*machine.agent_command("run")) if site.control else []

    config = {**site.cluster.agent_config(host), "testing": rig.AGENT_TIMINGS}
    return site.fleet.add(vm, config, workload=host, watcher=agent)


Story = Callable[[Site[C]], None]


def wave(site: Site[C]) -> None:
    """Azure announces a Reboot of every VM at once."""
    for turn, machine in enumerate(site.fleet.machines):
        site.reboot(machine, 1 + turn * DEADLINES_APART_S)


def one_reboot(site: Site[C]) -> None:
    site.reboot(_busiest(site))


def pause(site: Site[C]) -> None:
    """Azure's usual host update, which is too short to drain for."""
    event = site.fleet.schedule(
        "Freeze",
        _busiest(site),
        notice_s=FREEZE_NOTICE_S,
        duration_s=FREEZE_S,
        started_for_s=FREEZE_S + 3,
    )
    if site.has_hook("brace"):
        # Start the Freeze as soon as the VM has braced. Azure would wait out the notice, which
        # could only help.
        rig.wait_until(lambda: " braced: " in "".join(site.history()), "the VM has braced", 0.5)
    site.fleet.start(event)


def rolling_patch(site: Site[C]) -> None:
    """A patch job starts on every VM at once, and Azure reboots one meanwhile."""
    machines = site.fleet.machines
    with ThreadPoolExecutor(len(machines)) as pool:
        patches = [pool.submit(_patch, machine) for machine in machines]
        rig.wait_until(lambda: site.hits, "the first VM is being patched")
        site.reboot(next(site.machine_of(h) for h in site.cluster.hosts if h.era == 0))
        for patch in patches:
            patch.result()


def _patch(machine: Machine) -> None:
    def succeeds(*words: str) -> Callable[[], bool]:
        command = machine.agent_command("maintenance", *words)
        return lambda: subprocess.run(command, capture_output=True).returncode == 0

    rig.wait_until(succeeds("begin", "--wait", f"{rig.GIVE_UP_S}s"), "the patch may begin")
    machine.power_off()
    time.sleep(REBOOT_S)
    machine.boot()
    rig.wait_until(succeeds("end"), "the patch has ended")


def _busiest(site: Site[C]) -> Machine:
    return site.machine_of(site.cluster.leader() or site.cluster.hosts[0])


def play(site: Site[C], story: Story[C]) -> Tally:
    """What became of the load, from the story's start until every VM is back."""
    with site.cluster.loaded():
        story(site)
        site.settle()
    tally = {**site.cluster.tally(), "hits": len(site.hits), "leader hit": sum(site.hits)}
    if site.control:
        tally["alerts"] = sum(each.step == "alert_opened" for each in site.control.history())
    return tally
