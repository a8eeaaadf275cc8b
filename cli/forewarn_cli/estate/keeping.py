"""A resource's next config: what the operator asked for, over what it has now. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

from forewarn_cli.estate.config import WEB, AgentConfig, as_toml, is_toml
from forewarn_cli.estate.package import File
from forewarn_cli.subscription.balancers import Route

MAX_SHOWN_CHARS: Final = 200


@dataclass(frozen=True, kw_only=True)
class Asked:
    """The command's options. None keeps what the target has."""

    control_url: str
    audience: str = ""
    drivers: Sequence[str] | None = None
    observe: bool | None = None
    files: Mapping[str, File] | None = None

    @property
    def says_how_to_drain(self) -> bool:
        return self.drivers is not None or self.files is not None

    def over(self, held: AgentConfig) -> AgentConfig:
        config = replace(
            held,
            control_url=self.control_url,
            audience=self.audience or held.audience,
            files=held.files if self.files is None else self.files,
            observe=held.observe and not self.says_how_to_drain,
        )
        if self.observe is not None:
            config = replace(config, observe=self.observe)
        if self.drivers is not None:
            return replace(config, drivers=self.drivers)
        # A new config folder that names a driver replaces the drivers of an earlier --driver.
        is_replaced = self.files is not None and config.theirs("workload.driver")
        return replace(config, drivers=()) if is_replaced else config


def takes_over_probe(config: AgentConfig, routes: Sequence[Route]) -> bool:
    """Whether a load balancer goes by the agent's answer, or is meant to."""
    is_asked = any(each.probe and each.probe.port == config.probe_port for each in routes)
    return bool(config.probe_port) and (is_asked or not config.theirs("traffic.flag_file"))


def replaced_routes(config: AgentConfig, routes: Sequence[Route]) -> list[Route]:
    """The routes whose probe is to be replaced by the agent's probe."""
    # With a flag file, the application's own page shows the drain, and its probe stays.
    if not config.probe_port or config.theirs("traffic.flag_file"):
        return []
    return [each for each in routes if not each.probe or each.probe.port != config.probe_port]


def sets_web_key(config: AgentConfig, key: str) -> bool:
    return config.theirs(f"workload.{key}") or config.theirs(f"workload.{WEB}.{key}")


def with_probes(config: AgentConfig, routes: Sequence[Route]) -> AgentConfig:
    """The agent's probe must fail whenever a probe that it replaces would have."""
    if WEB not in config.all_drivers or not takes_over_probe(config, routes):
        return replace(config, probes=(), ports=())
    replaced = replaced_routes(config, routes)
    probes = [each.probe.as_check() for each in replaced if each.probe]
    # Once a rule asks the agent, Azure no longer shows which probe the rule had.
    if len(replaced) < len(routes) or not routes:
        probes += map(dict, config.probes)
    unique = {as_toml(each): each for each in probes}
    # A rule for all ports has port 0.
    ports = sorted({each.backend_port for each in routes} - {0}) or config.ports
    return replace(
        config,
        probes=() if sets_web_key(config, "probes") else [unique[each] for each in sorted(unique)],
        ports=() if sets_web_key(config, "ports") or sets_web_key(config, "url") else ports,
    )


def changes_between(old: AgentConfig, new: AgentConfig) -> Iterator[str]:
    for key in sorted({*old.keys, *new.keys}):
        before, after = (_shown(each.keys.get(key)) for each in (old, new))
        if key not in new.keys:
            yield f"drop {key} = {before}"
        elif key not in old.keys:
            yield f"set {key} = {after}"
        elif old.keys[key] != new.keys[key]:
            yield f"change {key} from {before} to {after}"
    for name in sorted({*old.files, *new.files}):
        if not is_toml(name) and old.files.get(name) != new.files.get(name):
            verb = "add" if name not in old.files else "change" if name in new.files else "drop"
            yield f"{verb} the file {name}"


def _shown(value: object) -> str:
    text = as_toml(value)
    return text if len(text) <= MAX_SHOWN_CHARS else f"{text[:MAX_SHOWN_CHARS]}..."
