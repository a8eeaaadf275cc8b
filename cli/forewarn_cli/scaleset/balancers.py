"""Load balancers and application gateways, as the routes by which traffic reaches a VM."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Final, TypeVar

from forewarn_cli.scaleset.resources import Document, Reference, at

R = TypeVar("R", bound=Reference)

DRAINED_STATUS: Final = 503


class Probe(Reference):
    name: str
    protocol: str = ""
    # A gateway's may leave it to the backend settings.
    port: int = 0
    request_path: str = ""
    interval_in_seconds: int = 15

    @property
    def speaks_http(self) -> bool:
        return self.protocol.lower() in ("http", "https")

    @property
    def notices_in_s(self) -> int:
        """A load balancer acts on the first answer that is not 200, whatever its threshold."""
        return self.interval_in_seconds

    @property
    def passes_a_drained_vm(self) -> bool:
        return False


class GatewayProbe(Probe):
    """The defaults are those of the probe that Azure runs when none is given, which has no id."""

    request_path: Annotated[str, at("path")] = "/"
    interval_in_seconds: Annotated[int, at("interval")] = 30
    unhealthy_threshold: int = 3
    # Such as "200" and "200-399".
    healthy_statuses: Annotated[list[str] | None, at("match", "statusCodes")] = None

    @property
    def notices_in_s(self) -> int:
        return self.interval_in_seconds * self.unhealthy_threshold

    @property
    def passes_a_drained_vm(self) -> bool:
        ranges = (text.split("-") for text in self.healthy_statuses or () if text)
        return any(int(ends[0]) <= DRAINED_STATUS <= int(ends[-1]) for ends in ranges)


@dataclass(frozen=True)
class Route:
    # Such as "load balancer front".
    balancer: str
    rule: str
    probe: Probe | None
    # The VM's admin state is Up, which overrides the probe.
    forced_up: bool = False


class Address(Document):
    network_interface: Annotated[Reference | None, at("networkInterfaceIPConfiguration")] = None
    admin_state: str = ""


class Pool(Reference):
    addresses: Annotated[tuple[Reference, ...], at("backendIPConfigurations")] = ()
    load_balancer_backend_addresses: tuple[Address, ...] = ()

    @property
    def forced_up(self) -> Collection[str]:
        listed = self.load_balancer_backend_addresses
        up = (each.network_interface for each in listed if each.admin_state == "Up")
        return {each.key for each in up if each}


class BalancingRule(Document):
    name: str = ""
    probe: Reference | None = None
    backend_address_pool: Reference | None = None
    backend_address_pools: tuple[Reference, ...] = ()


class LoadBalancer(Reference):
    name: str
    probes: tuple[Probe, ...] = ()
    backend_address_pools: tuple[Pool, ...] = ()
    load_balancing_rules: tuple[BalancingRule, ...] = ()

    def routes(self) -> Iterator[tuple[str, Route]]:
        """Each with the id of an IP configuration that it leads to."""
        for rule in self.load_balancing_rules:
            probe = next(_named(self.probes, rule.probe), None)
            pools = (rule.backend_address_pool, *rule.backend_address_pools)
            for pool in _named(self.backend_address_pools, *pools):
                up = pool.forced_up
                for key in (address.key for address in pool.addresses):
                    yield key, Route(f"load balancer {self.name}", rule.name, probe, key in up)


class BackendSettings(Reference):
    protocol: str = "Http"
    port: int = 80
    probe: Reference | None = None


class GatewayRule(Document):
    name: str = ""
    backend_address_pool: Reference | None = None
    backend_http_settings: Reference | None = None
    # In place of that, in a rule for TCP or TLS.
    backend_settings: Reference | None = None
    url_path_map: Reference | None = None


class PathMap(Reference):
    name: str = ""
    default_backend_address_pool: Reference | None = None
    default_backend_http_settings: Reference | None = None
    path_rules: tuple[GatewayRule, ...] = ()


class Gateway(Reference):
    name: str
    probes: tuple[GatewayProbe, ...] = ()
    backend_address_pools: tuple[Pool, ...] = ()
    backend_http_settings_collection: tuple[BackendSettings, ...] = ()
    backend_settings_collection: tuple[BackendSettings, ...] = ()
    request_routing_rules: tuple[GatewayRule, ...] = ()
    routing_rules: tuple[GatewayRule, ...] = ()
    url_path_maps: tuple[PathMap, ...] = ()

    def routes(self) -> Iterator[tuple[str, Route]]:
        every = (*self.backend_http_settings_collection, *self.backend_settings_collection)
        for rule in self._rules():
            for settings in _named(every, rule.backend_http_settings, rule.backend_settings):
                route = Route(f"application gateway {self.name}", rule.name, self._probe(settings))
                for pool in _named(self.backend_address_pools, rule.backend_address_pool):
                    yield from ((address.key, route) for address in pool.addresses)

    def _rules(self) -> Iterator[GatewayRule]:
        for rule in (*self.request_routing_rules, *self.routing_rules):
            if not rule.url_path_map:
                yield rule
            for paths in _named(self.url_path_maps, rule.url_path_map):
                yield from paths.path_rules
                default = {
                    "backend_address_pool": paths.default_backend_address_pool,
                    "backend_http_settings": paths.default_backend_http_settings,
                }
                yield rule.model_copy(update=default)

    def _probe(self, settings: BackendSettings) -> GatewayProbe:
        default = GatewayProbe(id="", name="default", protocol=settings.protocol)
        probe = next(_named(self.probes, settings.probe), default)
        return probe.model_copy(update={"port": probe.port or settings.port})


def _named(parts: Iterable[R], *references: Reference | None) -> Iterator[R]:
    keys = {reference.key for reference in references if reference}
    return (part for part in parts if part.key in keys)
