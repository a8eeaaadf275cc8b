"""`[workload]`: the drivers, their keys, and the hooks that each supplies."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

from forewarn_agent.errors import ConfigError
from forewarn_agent.lifecycle import Hook

_PROGRAM: Final = Path(__file__).absolute().parents[1] / "workloads" / "__main__.py"
# With the agent's own -O flags, since a package holds bytecode only for those.
_LAUNCH: Final = [sys.executable, *["-O"] * sys.flags.optimize, "-s", "-Xutf8", str(_PROGRAM)]


class Offer(NamedTuple):
    hooks: str
    # Each key's default, or None.
    keys: Mapping[str, Any]
    linux_only: bool = False


_TLS: Final = dict.fromkeys(("ca_file", "cert_file", "key_file"))
_LOGIN: Final = {**_TLS, "user": None, "password_file": None}

DRIVERS: Final = {
    "web": Offer(
        "drain health",
        {"url": "http://127.0.0.1", "probes": None, "ports": None, "limit_s": 30, **_TLS},
    ),
    "systemd": Offer("drain recover health", {"units": None}, linux_only=True),
    "etcd": Offer(
        "drain brace leader health ready can_spare", {"url": "http://127.0.0.1:2379", **_LOGIN}
    ),
    "patroni": Offer(
        "drain brace leader health ready can_spare", {"url": "http://127.0.0.1:8008", **_LOGIN}
    ),
    "redis-sentinel": Offer(
        "drain recover brace leader health ready can_spare",
        {
            "url": "redis://127.0.0.1:6379",
            "sentinel_url": "redis://127.0.0.1:26379",
            "sentinel_password_file": None,
            **_LOGIN,
        },
    ),
    "opensearch": Offer(
        "drain recover leader health ready can_spare", {"url": "http://127.0.0.1:9200", **_LOGIN}
    ),
    "slurm": Offer("drain recover ready", {"node": None}, linux_only=True),
    "pacemaker": Offer(
        "drain recover brace unbrace leader health ready can_spare", {}, linux_only=True
    ),
}
_ALIASES: Final = {"elasticsearch": "opensearch"}
# Patroni's VMs often carry its etcd too, whose quorum matters as much as the database's.
_BRINGS_IN: Final = {"patroni": "etcd"}
_BROUGHT_IN: Final = "brought_in"
_PREFIX: Final = "workload."


class Workload(NamedTuple):
    driver: str
    # These go on a command line, so they name files and never hold a secret.
    settings: Mapping[str, Any]

    @property
    def hooks(self) -> list[str]:
        return DRIVERS[self.driver].hooks.split()

    @property
    def is_brought_in(self) -> bool:
        """Whether another driver added this one.

        If so, it acts only while its program runs here.
        """
        return _BROUGHT_IN in self.settings

    def command(self, hook: str) -> list[str]:
        return _command(hook, [self])


def taking_part(workloads: Sequence[Workload], hook: str) -> list[Workload]:
    """The drivers that run for a hook, in order."""
    giving = [each for each in workloads if hook in (*each.hooks, Hook.SURVEY)]
    if hook == Hook.LEADER:
        # The leader goes last. That can hold for only one cluster, so only the first driver is
        # asked.
        return giving[:1]
    return giving[::-1] if hook in (Hook.RECOVER, Hook.UNBRACE) else giving


def command_for(workloads: Sequence[Workload], hook: str) -> list[str]:
    return _command(hook, taking_part(workloads, hook))


def _command(hook: str, workloads: Sequence[Workload]) -> list[str]:
    parts = (word for each in workloads for word in (each.driver, json.dumps(each.settings)))
    return [*_LAUNCH, hook, *parts]


def is_driver(command: str | list[str]) -> bool:
    return command[: len(_LAUNCH)] == _LAUNCH


def driver_named(name: object) -> str | None:
    plain = str(name).lower().replace("_", "-")
    return plain if plain in DRIVERS else _ALIASES.get(plain)


def drivers_named(value: object) -> list[str]:
    """From one name or a list. Empty if any name is unknown."""
    names = list(map(driver_named, value if isinstance(value, list) else [value]))
    return [] if None in names else list(dict.fromkeys(filter(None, names)))


def workload_tables(file: Path, table: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each [workload.NAME] as a table of its own, so that a drop-in can change one key of it."""
    tables: dict[str, dict[str, Any]] = {"workload": {}}
    for key, value in table.items():
        if not isinstance(value, dict):
            tables["workload"][key] = value
        elif driver := driver_named(key):
            tables.setdefault(_PREFIX + driver, {}).update(value)
        else:
            raise ConfigError(
                f"{file}: {json.dumps(_PREFIX + key[:80])} names no driver. "
                f"Allowed: {', '.join(DRIVERS)}."
            )
    return tables


def build_workloads(
    file: Path, tables: Mapping[str, Mapping[str, Any]], hook_timeout_s: float
) -> tuple[Workload, ...]:
    shared = dict(tables["workload"])
    named = drivers_named(shared.pop("driver", ""))
    if not named:
        raise ConfigError(f"{file}: [workload] needs a driver. Allowed: {', '.join(DRIVERS)}.")
    brought = [_BRINGS_IN[each] for each in named if _BRINGS_IN.get(each, each) not in named]
    keys = {each: dict(tables.get(_PREFIX + each, {})) for each in (*named, *brought)}
    for table in tables:
        if table.startswith(_PREFIX) and table.removeprefix(_PREFIX) not in keys:
            raise ConfigError(f"{file}: [{table}] is for a driver that `driver` does not name.")
    for key, value in shared.items():
        if len(named) > 1:
            raise ConfigError(
                f"{file}: with several drivers, {key} belongs in its own driver's table, such as "
                f"[workload.{named[0]}]."
            )
        if key in keys[named[0]]:
            raise ConfigError(f"{file}: {key} is in both [workload] and [workload.{named[0]}].")
        keys[named[0]][key] = value
    workloads = []
    for driver, given in keys.items():
        if "driver" in given:
            raise ConfigError(f"{file}: driver belongs in [workload], not in [workload.{driver}].")
        _, settings = build_workload(file, {**given, "driver": driver}, hook_timeout_s)
        mark = {_BROUGHT_IN: True} if driver in brought else {}
        workloads.append(Workload(driver, {**settings, **mark}))
    return tuple(workloads)


def build_workload(file: Path, table: Mapping[str, Any], hook_timeout_s: float) -> Workload:
    """One driver. `table` has been merged from every file, and each value checked by itself."""
    given = dict(table)
    (driver,) = drivers_named(given.pop("driver"))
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
            return f"needs {other} when {key} is set"
    return ""
