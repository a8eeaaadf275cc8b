"""Application gateways in the fake ARM."""

from dataclasses import dataclass, field

from tests.rigs.http.fake_azure.arm_documents import Document, nic_id
from tests.rigs.http.fake_azure.arm_model import Resource, Vm
from tests.rigs.http.fake_azure.arm_subscription import Subscription


@dataclass(kw_only=True, eq=False)
class Gateway(Resource):
    """One backend pool on port 80, and one rule that leads to it."""

    backends: list[Vm] = field(default_factory=list)
    # A custom probe's properties, as ARM names them. None leaves the default probe.
    probe: Document | None = None
    # How the rule names the pool: "basic", "path", "path default", or "tcp" for layer 4.
    rule: str = "basic"


def add_gateway(subscription: Subscription, resource_group: str, name: str, **fields) -> Gateway:
    kind = "Microsoft.Network/applicationGateways"
    return subscription._add(Gateway, kind, resource_group, name, fields)


def gateway_document(gateway: Gateway) -> Document:
    properties: Document = {}

    def add(collection: str, name: str, **fields) -> Document:
        reference = {"id": f"{gateway.id}/{collection}/{name}"}
        given = {key: value for key, value in fields.items() if value}
        properties.setdefault(collection, []).append(
            {**reference, "name": name, "properties": given}
        )
        return reference

    addresses = [{"id": f"{nic_id(vm)}/ipConfigurations/primary"} for vm in gateway.backends]
    pool = add("backendAddressPools", "pool", backendIPConfigurations=addresses)
    empty = add("backendAddressPools", "empty")
    probe = gateway.probe and add("probes", "custom", **gateway.probe)
    if gateway.rule == "tcp":
        tcp = add("backendSettingsCollection", "tcp", protocol="Tcp", port=80, probe=probe)
        add("routingRules", "rule", backendAddressPool=pool, backendSettings=tcp)
        return {"id": gateway.id, "name": gateway.name, "properties": properties}

    http = add("backendHttpSettingsCollection", "http", protocol="Http", port=80, probe=probe)
    if gateway.rule == "basic":
        add("requestRoutingRules", "rule", backendAddressPool=pool, backendHttpSettings=http)
    else:
        by_path, otherwise = (pool, empty) if gateway.rule == "path" else (empty, pool)
        path = {"paths": ["/api/*"], "backendAddressPool": by_path, "backendHttpSettings": http}
        paths = add(
            "urlPathMaps",
            "paths",
            defaultBackendAddressPool=otherwise,
            defaultBackendHttpSettings=http,
            pathRules=[{"name": "api", "properties": path}],
        )
        add("requestRoutingRules", "rule", urlPathMap=paths)
    return {"id": gateway.id, "name": gateway.name, "properties": properties}
