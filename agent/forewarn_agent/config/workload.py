"""`[workload]`: the drivers, their keys, and the hooks that each supplies."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

from forewarn_agent.errors import ConfigError

_PROGRAM: Final = Path(__file__).absolute().parents[1] / "workloads" / "__main__.py"
_LAUNCH: Final = [sys.executable, "-s", "-Xutf8", str(_PROGRAM)]


class Offer(NamedTuple):
    hooks: str
    # Each key's default, or None.
    keys: Mapping[str, Any]
    linux_only: bool = False


_TLS: Final = dict.fromkeys(("ca_file", "cert_file", "key_file"))
_LOGIN: Final = {**_TLS, "user": None, "password_file": None}

DRIVERS: Final = {
    "web": Offer("drain health", {"url": "http://127.0.0.1", "ports": None, "limit_s": 30, **_TLS}),
    "systemd": Offer("drain recover health", {"units": None}, linux_only=True),
    "etcd": Offer("drain brace leader health ready", {"url": "http://127.0.0.1:2379", **_LOGIN}),
    "patroni": Offer("drain brace leader health ready", {"url": "http://127.0.0.1:8008", **_LOGIN}),
    "redis-sentinel": Offer(
        "drain recover brace leader health ready",
        {
            "url": "redis://127.0.0.1:6379",
            "sentinel_url": "redis://127.0.0.1:26379",
            "sentinel_password_file": None,
            **_LOGIN,
        },
    ),
    "opensearch": Offer(
        "drain recover leader health ready", {"url": "http://127.0.0.1:9200", **_LOGIN}
    ),
    "slurm": Offer("drain recover ready", {"node": None}, linux_only=True),
    "pacemaker": Offer("drain recover brace unbrace leader health ready", {}, linux_only=True),
}
_ALIASES: Final = {"elasticsearch": "opensearch"}


class Workload(NamedTuple):
    driver: str
    # These go on a command line, so they name files and never hold a secret.
    settings: Mapping[str, Any]

    @property
    def hooks(self) -> list[str]:
        return DRIVERS[self.driver].hooks.split()

    def command(self, hook: str) -> list[str]:
        return [*_LAUNCH, self.driver, hook, json.dumps(self.settings)]


def is_driver(command: str | list[str]) -> bool:
    return command[: len(_LAUNCH)] == _LAUNCH


def driver_named(name: object) -> str | None:
    plain = str(name).lower().replace("_", "-")
    return plain if plain in DRIVERS else _ALIASES.get(plain)


def build_workload(file: Path, table: Mapping[str, Any], hook_timeout_s: float) -> Workload:
    """`table` has been merged from every file, and each value checked by itself."""
    given = dict(table)
    driver = driver_named(given.pop("driver", ""))
    if driver is None:
        raise ConfigError(f"{file}: [workload] needs a driver. Allowed: {', '.join(DRIVERS)}.")
    if problem := _problem(driver, given):
        raise ConfigError(f"{file}: the {driver} driver {problem}.")
    defaults = {key: value for key, value in DRIVERS[driver].keys.items() if value is not None}
    return Workload(driver, {**defaults, **given, "hook_timeout_s": hook_timeout_s})


def _problem(driver: str, given: Mapping[str, Any]) -> str:
    offer = DRIVERS[driver]
    if offer.linux_only and sys.platform == "win32":
        return "runs only on Linux"
    for key, value in given.items():
        if key not in offer.keys:
            return f"has no key {key}. Allowed: {', '.join(['driver', *offer.keys])}"
        if key.endswith("url"):
            scheme = offer.keys[key].partition(":")[0]
            if value.lower().partition(":")[0] not in (scheme, f"{scheme}s"):
                return f"needs a {key} that starts with {scheme}:// or {scheme}s://"
    if "units" in offer.keys and "units" not in given:
        return 'needs units, such as units = ["worker.service"]'
    needs = {"key_file": "cert_file", "user": "password_file"}
    # Redis alone has passwords with no user.
    if driver != "redis-sentinel":
        needs["password_file"] = "user"
    for key, other in needs.items():
        if key in given and other not in given:
            return f"needs {other} beside {key}"
    return ""
