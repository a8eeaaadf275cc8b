"""Runs one hook of a VM's drivers, one after another, as if they were a single program."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, Final, NamedTuple

from forewarn_agent.workloads.base import Driver, Failed
from forewarn_agent.workloads.occasion import Occasion, is_same_host
from forewarn_agent.workloads.presence import is_running
from forewarn_protocol.limits import MAX_NAME_CHARS, MAX_OUTSIDERS

# The setting of a driver that another brought in. It acts only while its program runs on the VM.
BROUGHT_IN: Final = "brought_in"
_NOT_A_PROXY: Final = "(?!grpc-proxy|gateway)"


class Part(NamedTuple):
    driver: str
    settings: Mapping[str, Any]


def run_hook(hook: str, parts: Sequence[Part], environment: Mapping[str, str]) -> str:
    """The sentences for history. Raises `Failed` unless every driver succeeds."""
    if hook == "survey":
        return _survey(parts, environment)
    occasion, began = Occasion(environment), time.monotonic()
    # A driver may rely on those before it. A VM that goes down regardless still does all it can.
    goes_on = hook in ("brace", "unbrace") or (hook == "drain" and _cannot_wait(environment))
    present = list(filter(_is_present, parts))
    said, failures = [], []
    for part in present:
        label = f"{part.driver}: " if len(present) > 1 else ""
        left_s = max(part.settings["hook_timeout_s"] - (time.monotonic() - began), 0)
        driver = load(part.driver)({**part.settings, "hook_timeout_s": left_s}, occasion)
        try:
            if sentence := _run_one(part, driver, hook):
                said.append(label + sentence)
        except Failed as failure:
            names_itself = str(failure).lower().startswith(part.driver)
            failures.append(str(failure) if names_itself else f"{label}{failure}")
            if not goes_on:
                break
    if failures:
        raise Failed(" ".join(failures))
    return " ".join(said)


def load(name: str) -> type[Driver]:
    module = import_module(f"forewarn_agent.workloads.{name.replace('-', '_')}")
    driver: type[Driver] = module.DRIVER
    return driver


def _run_one(part: Part, driver: Driver, hook: str) -> str | None:
    if not part.settings.get(BROUGHT_IN) or _members(driver) is not None:
        return _call(part, driver, hook)
    # Nobody asked for this driver, so missing keys fail only `can_spare` and `check`.
    if hook not in ("can_spare", "check"):
        return None
    try:
        return _call(part, driver, hook)
    except Failed as failure:
        raise Failed(
            f"An {part.driver} member runs on this VM, and cannot be asked. Set url in "
            f"[workload.{part.driver}], with ca_file, cert_file and key_file if it uses TLS, or "
            f"user and password_file. {failure}"
        ) from None


def _call(part: Part, driver: Driver, hook: str) -> str | None:
    try:
        if hook in ("drain", "brace") and driver.is_stopped():
            return "The workload is not running here."
        sentence: str | None = getattr(driver, hook)()
    except (LookupError, TypeError, AttributeError) as error:
        odd = f"The workload did not answer as {part.driver} does ({error!r}). Check [workload]."
        raise Failed(odd) from None
    return sentence


def _cannot_wait(environment: Mapping[str, str]) -> bool:
    return (
        environment.get("FOREWARN_FORCED") == "1"
        or environment.get("FOREWARN_EVENT_STATUS") == "Started"
        or environment.get("FOREWARN_EVENT_TYPE") in ("Preempt", "Shutdown")
    )


def _is_present(part: Part) -> bool:
    return not part.settings.get(BROUGHT_IN) or _runs_here(part.driver)


@cache
def _runs_here(program: str) -> bool:
    """Listing processes costs too much for every idle check, so only a survey looks again."""
    return is_running(program, _NOT_A_PROXY)


def _members(driver: Driver) -> dict[str, list[str]] | None:
    with suppress(Failed, LookupError, TypeError, AttributeError):
        return driver.members()
    return None


def _survey(parts: Sequence[Part], environment: Mapping[str, str]) -> str:
    """As JSON: the active drivers, and their clusters' members that match no VM of the group.

    `outsiders` is null if a cluster did not answer and the others show none.
    """
    _runs_here.cache_clear()
    present = list(filter(_is_present, parts))
    group = set(json.loads(environment.get("FOREWARN_GROUP_HOSTS", "[]")))
    occasion = Occasion(environment)
    clusters = [_members(load(each.driver)(each.settings, occasion)) for each in present if group]
    outsiders = {
        name[:MAX_NAME_CHARS]
        for members in clusters
        for name, aliases in (members or {}).items()
        if group.isdisjoint([name, *aliases])
        if not any(is_same_host(one, other) for one in (name, *aliases) for other in group)
    }
    is_known = outsiders or None not in clusters
    return json.dumps(
        {
            "drivers": [each.driver for each in present],
            "outsiders": sorted(outsiders)[:MAX_OUTSIDERS] if is_known else None,
        }
    )
