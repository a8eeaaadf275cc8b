"""One VM: a real agent process, its files, and the workload that shares its fate."""

import json
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

from forewarn_sim.azure.imds import Endpoint, FakeImds
from forewarn_sim.fleet.processes import Program


class Workload(Protocol):
    """Whatever else runs on the VM. A `Program` is one."""

    def start(self) -> None: ...
    def kill(self) -> None: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...


class Power(Enum):
    OFF = "off"
    ON = "on"
    PAUSED = "paused"
    # Evicted or deleted. Only `Machine.revive` brings it back.
    ENDED = "ended"


# Gives the command that watches a VM's feed. An empty command runs nothing.
Watcher = Callable[["Machine"], Sequence[str | Path]]


def forewarn_agent(machine: "Machine") -> list[str]:
    return machine.agent_command("run")


class Machine:
    def __init__(
        self,
        imds: FakeImds,
        endpoint: Endpoint,
        directory: Path,
        config: Mapping[str, Any],
        environment: Mapping[str, str],
        watcher: Watcher,
        workload: Workload | None,
    ) -> None:
        self.imds = imds
        self.endpoint = endpoint
        self.vm = endpoint.vm
        self.name = endpoint.vm.name
        self.directory = directory
        self.config_file = directory / "agent.toml"
        self.state_dir = directory / "state"
        self.power = Power.OFF
        self.boots = 0
        self.booted_at = 0.0
        self._boot_id_file = directory / "boot_id"
        self.reboot_request = directory / "reboot-asked"
        self._lock = threading.RLock()
        # Whatever the umask: the agent refuses a config that others could change.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.config_file.touch(mode=0o600)
        self.configure(config)
        self.agent = Program(watcher(self), directory / "agent.log", environment)
        self._parts: list[Workload] = [workload] if workload else []
        if self.agent.command:
            self._parts.append(self.agent)

    def configure(self, config: Mapping[str, Any]) -> None:
        """Write the config that the agent's next start reads. It never names the real IMDS."""
        ours = {
            "imds_url": self.endpoint.url,
            "state_dir": self.state_dir,
            "testing": {"boot_id_file": self._boot_id_file},
        }
        self.config = merged(config, ours)
        self.config_file.write_text(_toml(self.config), encoding="utf-8")

    def agent_command(self, *words: str) -> list[str]:
        return [sys.executable, "-m", "forewarn_agent", *words, "--config", str(self.config_file)]

    def boot(self) -> None:
        with self._lock:
            if self.power is Power.OFF:
                self._boot_id_file.write_text(str(uuid4()))
                self.power = Power.ON
                for part in self._parts:
                    part.start()
                self.boots += 1
                self.booted_at = time.time()

    def power_off(self) -> None:
        with self._lock:
            if self.power in (Power.ON, Power.PAUSED):
                for part in reversed(self._parts):
                    part.kill()
                self.power = Power.OFF

    def pause(self) -> None:
        with self._lock:
            if self.power is Power.ON:
                for part in reversed(self._parts):
                    part.pause()
                self.power = Power.PAUSED

    def resume(self) -> None:
        with self._lock:
            if self.power is Power.PAUSED:
                for part in self._parts:
                    part.resume()
                self.power = Power.ON

    def end(self) -> None:
        with self._lock:
            self.power_off()
            self.power = Power.ENDED

    def revive(self) -> None:
        """Start an evicted Spot VM again, with its disk."""
        with self._lock:
            if self.power is Power.ENDED:
                self.power = Power.OFF
            self.boot()


def merged(*configs: Mapping[str, Any]) -> dict[str, Any]:
    """Agent configs laid one over another, table by table."""
    result: dict[str, Any] = {}
    for config in configs:
        for key, value in config.items():
            result[key] = {**result.get(key, {}), **value} if isinstance(value, Mapping) else value
    return result


def _toml(table: Mapping[str, Any], within: str = "") -> str:
    # The strings, numbers, booleans and lists of a config are written alike in JSON and TOML.
    values = [
        f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}\n"
        for key, value in table.items()
        if value is not None and not isinstance(value, Mapping)
    ]
    tables = [
        f"\n[{within}{key}]\n{_toml(sub, f'{within}{key}.')}"
        for key, sub in table.items()
        if isinstance(sub, Mapping)
    ]
    return "".join(values + tables)
