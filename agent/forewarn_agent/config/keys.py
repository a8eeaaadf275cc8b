"""Each key of the config, and what it allows."""

import ipaddress
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, NamedTuple
from urllib.parse import SplitResult, urlsplit

from forewarn_agent.config.tasks import RebootWhen
from forewarn_agent.config.workload import DRIVERS, drivers_named
from forewarn_agent.lifecycle import Hook
from forewarn_protocol.hosts import is_loopback

DAY_S: Final = 86_400


class Rule(NamedTuple):
    allowed: str
    accepts: Callable[[Any], object]


def _is_word(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch("[!-~]+", value) is not None


def _url(value: Any) -> SplitResult | None:
    try:
        url = urlsplit(value) if _is_word(value) else None
        is_plain = url and url.hostname and url.port != 0 and not re.search("[@?#]", value)
    except ValueError:
        return None
    return url if is_plain else None


def _is_control_url(value: object) -> bool:
    url = _url(value)
    if url is None:
        return False
    return url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname))


def _is_imds_url(value: object) -> bool:
    url = _url(value)
    return url is not None and url.scheme == "http" and url.path in ("", "/")


def _is_path(value: object) -> bool:
    return isinstance(value, str) and value.isprintable() and Path(value).is_absolute()


def _is_command(value: Any) -> bool:
    if isinstance(value, str):
        # A file may have a space in its name. Words after a program are a shell string.
        program = value.partition(" ")[0]
        is_shell = program != value and not Path(value).exists()
        return _is_path(value) and not (is_shell and _has_arguments(program, value))
    if not (value and isinstance(value, list)):
        return False
    if not all(isinstance(word, str) and "\0" not in word for word in value):
        return False
    return _is_path(value[0]) or re.fullmatch(r"[^\s/\\]+", value[0]) is not None


def _has_arguments(program: str, line: str) -> bool:
    return Path(program).is_file() or re.search(r" [-/]|[;&|<>$]", line) is not None


def _is_address(value: object) -> bool:
    try:
        return isinstance(value, str) and ipaddress.ip_address(value) is not None
    except ValueError:
        return False


def _is_port(value: object) -> bool:
    return type(value) is int and 0 < value < 2**16


def _is_name(value: object) -> bool:
    """Never an option, a pattern or a list, whichever program it is given to."""
    return isinstance(value, str) and re.fullmatch(r"\w[-\w.:@\\]*", value) is not None


def _is_probe(value: Any) -> bool:
    """Unlike a workload's URL, a probe's may have a query."""
    checks: dict[str, Callable[[Any], object]] = {
        "url": lambda v: _is_word(v) and _is_probe_url(_url(v.partition("?")[0])),
        "statuses": _list_of("", lambda v: re.fullmatch(r"\d{3}(-\d{3})?", str(v))).accepts,
        "host": _is_word,
        "body": lambda v: isinstance(v, str),
        "timeout_s": _seconds(0.1, DAY_S).accepts,
    }
    if not (isinstance(value, dict) and "url" in value):
        return False
    return all(key in checks and checks[key](each) for key, each in value.items())


def _is_probe_url(url: SplitResult | None) -> bool:
    if url is None:
        return False
    return url.scheme in ("http", "https") or (url.scheme == "tcp" and url.port is not None)


def _list_of(allowed: str, accepts: Callable[[object], object]) -> Rule:
    return Rule(
        allowed, lambda value: isinstance(value, list) and value and all(map(accepts, value))
    )


def _seconds(least: float, most: float) -> Rule:
    return Rule(
        f"a number of seconds from {least:g} to {most:.0f}",
        lambda value: type(value) in (int, float) and least <= value <= most,
    )


_PATH: Final = Rule("an absolute path", _is_path)
_COMMAND: Final = Rule(
    'an absolute path, or a list of a program and its arguments such as ["systemctl", "stop", '
    '"app"], never a shell string',
    _is_command,
)
_WORKLOAD_URL: Final = Rule("a URL with no query and no password (a password goes in a file)", _url)
_SWITCH: Final = Rule("true or false", lambda value: isinstance(value, bool))
_INTERVAL: Final = _seconds(0.0001, DAY_S)

# By table. The top level is "".
RULES: Final[dict[str, dict[str, Rule]]] = {
    "": {
        "control_url": Rule("an https URL, or an http URL on loopback", _is_control_url),
        "audience": Rule("an application ID URI such as api://CLIENT-ID", _is_word),
        "identity_client_id": Rule("the client id of a user-assigned identity", _is_word),
        "imds_url": Rule("an http URL with no path", _is_imds_url),
        "state_dir": _PATH,
        "drain_lead_s": _seconds(0, 30 * DAY_S),
        "hook_timeout_s": _seconds(0.1, 7 * DAY_S),
        "observe": _SWITCH,
        "drain_on_shutdown": _SWITCH,
    },
    "hooks": dict.fromkeys(Hook.ALL, _COMMAND),
    # For each [tasks.NAME].
    "tasks": {
        "run": _COMMAND,
        "reboot": Rule('"never", "if_needed" or "always"', lambda value: value in RebootWhen.ALL),
        "timeout_s": _seconds(0.1, 7 * DAY_S),
    },
    "traffic": {
        "flag_file": _PATH,
        "probe_port": Rule("a port from 1 to 65535", _is_port),
        "probe_bind": Rule("an IP address such as 0.0.0.0", _is_address),
        "wait_s": _seconds(0, DAY_S),
    },
    # For [workload], and for each [workload.NAME].
    "workload": {
        "driver": Rule(f"{', '.join(DRIVERS)}, or a list of them", drivers_named),
        "url": _WORKLOAD_URL,
        "sentinel_url": _WORKLOAD_URL,
        "user": Rule("a user's name", lambda v: isinstance(v, str) and v and v.isprintable()),
        "password_file": _PATH,
        "sentinel_password_file": _PATH,
        "ca_file": _PATH,
        "cert_file": _PATH,
        "key_file": _PATH,
        "ports": _list_of("a list of ports, such as [80, 443]", _is_port),
        "probes": _list_of(
            'a list of checks, such as [{ url = "http://127.0.0.1/health" }], each with an http, '
            "https or tcp url, and if need be statuses, host, body and timeout_s",
            _is_probe,
        ),
        "limit_s": _seconds(0, DAY_S),
        "units": _list_of('a list of units, such as ["worker.service"]', _is_name),
        "node": Rule("the name of one node", _is_name),
    },
    "testing": {
        "boot_id_file": _PATH,
        "poll_s": _INTERVAL,
        "health_s": _INTERVAL,
        "offline_after_s": _seconds(0, DAY_S),
        "retry_s": _INTERVAL,
        "ending_grace_s": _seconds(0, DAY_S),
    },
}
