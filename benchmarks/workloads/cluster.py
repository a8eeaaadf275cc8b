"""A real program on several hosts, the load on it, and what became of that load."""

import json
import os
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Final, Self

from benchmarks.workloads import rig
from benchmarks.workloads.hosts import Host, loopback_only
from benchmarks.workloads.network import Network
from forewarn_agent.config.workload import build_workload

Tally = dict[str, float]

CALL_TIMEOUT_S: Final = 2
HOOK_TIMEOUT_S: Final = 120


class Cluster(ABC):
    driver: ClassVar[str]
    policy: ClassVar[str] = ""
    every_s: ClassVar[float] = 0.05

    def __init__(self, directory: Path, size: int, stack: ExitStack) -> None:
        self.directory = directory
        self.stack = stack
        (directory / "hosts").write_text("127.0.0.1 localhost\n")
        self.hosts = [Host(directory, index) for index in range(size)]
        for host in self.hosts:
            stack.callback(host.kill)
        self.network = Network(self.hosts)
        # The numbers of the clients' attempts: those that were acknowledged, and those that failed.
        self.acknowledged: list[int] = []
        self.failed: list[int] = []
        self._times: list[float] = []

    @classmethod
    @contextmanager
    def built(cls, size: int = 3) -> Iterator[Self]:
        """The cluster, installed but with its hosts switched off."""
        cls.download()
        with ExitStack() as stack:
            stack.enter_context(loopback_only())
            # Not a test's own folder, which only root can enter.
            directory = Path(stack.enter_context(TemporaryDirectory(prefix="forewarn-")))
            directory.chmod(0o755)
            cluster = cls(directory, size, stack)
            cluster.install()
            try:
                yield cluster
            except Exception as error:
                error.add_note("\n".join(f"{h.name}:\n{h.log_tail()}" for h in cluster.hosts))
                raise

    @classmethod
    @contextmanager
    def running(cls, size: int = 3) -> Iterator[Self]:
        """The cluster, running with no agent, so that its hooks can be called directly."""
        with cls.built(size) as cluster:
            for host in cluster.hosts:
                host.start()
            cluster.form()
            yield cluster

    @classmethod  # noqa: B027
    def download(cls) -> None:
        """Fetches what the system packages lack. `install` cannot, since it has no network."""

    @abstractmethod
    def install(self) -> None:
        """Gives each host its programs, and starts whatever runs outside the group."""

    @abstractmethod
    def is_up(self) -> bool: ...

    @abstractmethod
    def settings(self, host: Host) -> dict[str, Any]:
        """The host's `[workload]` table, without the `driver` key."""

    @abstractmethod
    def clients(self) -> list[Callable[[int], bool | None]]:
        """Each client is called repeatedly, with a new number each time.

        It returns whether its attempt succeeded, or None if it made no attempt.
        """

    def prepare(self) -> None:  # noqa: B027
        """Runs once, when the cluster is first up."""

    def leader(self) -> Host | None:
        return None

    def harm(self) -> Tally:
        """Counts of any other harm, such as lost writes, taken when the trial is over."""
        return {}

    def agent_config(self, host: Host) -> dict[str, Any]:
        return {"workload": {"driver": self.driver, **self.settings(host)}}

    def form(self) -> None:
        rig.wait_until(self.is_up, f"{self.driver} is up", every_s=0.5)
        self.prepare()

    def outsider(self) -> Host:
        """A host that Azure never touches."""
        host = Host(self.directory, len(self.hosts))
        self.stack.callback(host.kill)
        self.network.hosts.append(host)
        return host

    def hook(
        self, host: Host, hook: str, settings: Mapping[str, Any] | None = None, **told: object
    ) -> subprocess.CompletedProcess[str]:
        """Runs one of the driver's hooks as the agent would. `told` are FOREWARN_ variables."""
        table = {"driver": self.driver, **self.settings(host), **(settings or {})}
        timeout_s = table.pop("hook_timeout_s", HOOK_TIMEOUT_S)
        command = build_workload(Path(), table, timeout_s).command(hook)
        # Hide the other hosts' processes, so that the hook cannot take them for this host's.
        alone = host.inside("unshare", "--pid", "--fork", "--mount-proc", *command)
        variables = {
            f"FOREWARN_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in {"event_type": "Reboot", "seconds_left": 900, **told}.items()
        }
        return subprocess.run(
            host.among(*command) if host.is_running else alone,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    @contextmanager
    def loaded(self) -> Iterator[None]:
        stop, numbers = threading.Event(), count()

        def work(client: Callable[[int], bool | None]) -> None:
            while not stop.wait(self.every_s):
                outcome = client(number := next(numbers))
                if outcome is not None:
                    (self.acknowledged if outcome else self.failed).append(number)
                if outcome:
                    self._times.append(time.monotonic())

        threads = [threading.Thread(target=work, args=(each,)) for each in self.clients()]
        for thread in threads:
            thread.start()
        try:
            self.await_work()
            yield
            self.await_work()
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def await_work(self) -> None:
        wanted = len(self.acknowledged) + 3
        rig.wait_until(lambda: len(self.acknowledged) >= wanted, "the load is being served")

    def tally(self) -> Tally:
        gaps = (later - earlier for earlier, later in pairwise(sorted(self._times)))
        return {
            "served": len(self.acknowledged),
            "failed": len(self.failed),
            "longest gap, s": round(max(gaps, default=0), 1),
            **self.harm(),
        }


def ask(
    host: Host,
    port: int,
    request: str,
    body: object = None,
    timeout_s: float = CALL_TIMEOUT_S,
    **headers: str,
) -> Any:
    """The JSON of a good answer to a request such as "GET /health", or None."""
    method, path = request.split()
    connection = HTTPConnection(host.address, port, timeout=timeout_s)
    with suppress(OSError, HTTPException), ExitStack() as stack:
        stack.callback(connection.close)
        content = None if body is None else json.dumps(body)
        connection.request(method, path, content, {"Content-Type": "application/json", **headers})
        reply = connection.getresponse()
        return json.load(reply) if reply.status in (200, 201) else None
    return None
